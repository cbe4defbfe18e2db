"""Microsoft Agent Framework's messages, as Python and .NET write them. .NET has `$type` and camel case."""

from typing import Any

from convlog.domain.dialects import base
from convlog.domain.dialects.base import Attachment, Dialect, Message, MessagePart, Reading, ToolResult, objects, string
from convlog.domain.dialects.chat import REASONING_DETAIL
from convlog.domain.shapes import OTHERS, Fields, Sealed, Shape, Slot, both_cases, each, fields, one_of, type_of

_THOUGHTS = ("text_reasoning", "reasoning")
_APPROVALS = ("function_approval_response", "functionApprovalResponse", "toolApprovalResponse")
_NEEDS_NO_RESULT = ("informational_only", "informationalOnly", "hosted")

# Clients keep what a provider needs here, beside whatever the application adds.
_PROPERTIES = fields(
    "reasoning_text",
    names="fc_id item_id reasoning_id encrypted_content thought_signature server_label",
    status=one_of("in_progress completed incomplete"),
    summary=Slot.PART,
)
_PROPERTIES |= {"openai": _PROPERTIES, "core": base.CACHING}
_REGION = fields(words="type $type", numbers="start_index end_index")
_ANNOTATION = fields("title url snippet", words="type $type", names="file_id tool_name", annotated_regions=_REGION)
_COMMON = fields(words="type $type", annotations=both_cases(_ANNOTATION), additional_properties=_PROPERTIES)
_TEXT = both_cases(_COMMON | fields("text uri", words="media_type merge_mode"))


def _content(content: dict[str, Any]) -> Shape:
    if not (kind := type_of(content).lower()):
        return Slot.SAID
    return _STEP if any(word in kind for word in ("function", "tool", "reasoning", "hosted", "shell")) else _OTHER


_OTHER = _TEXT | both_cases(
    fields("message error_details consent_link", words="error_code", usage_details=Slot.SETTINGS, usage=Slot.SETTINGS)
)
_STEP = _OTHER | both_cases(
    fields(
        "arguments result exception commands stdout stderr actions",
        words="status",
        names="id call_id fc_id name tool_name server_name file_id vector_store_id image_id",
        numbers="approved hosted informational_only user_input_request exit_code timed_out timeout_ms "
        "max_output_length",
        protected_data=Sealed(REASONING_DETAIL),
        output=Slot.RESULT,
        **each("function_call items inputs outputs screenshot", _content),
    )
)


_MESSAGE = both_cases(
    _COMMON | fields("author_name", words="created_at", names="message_id", role=base.ROLE, contents=_content)
)
_OLDER_MESSAGE = _MESSAGE | {"role": fields(words="type", value=base.ROLE)}


def _state(value: dict[str, Any]) -> Shape:
    """A session's state is free JSON, among which the framework keeps messages and open approvals."""
    if type_of(value) in (
        "function_call",
        "function_result",
        "function_approval_request",
        "function_approval_response",
    ):
        return _STEP
    return _MESSAGE if "contents" in value and "role" in value else {OTHERS: _state}


SESSION = fields(
    words="type",
    names="session_id service_session_id",
    state={"convlog": {"asked": _state}, OTHERS: _state},
)


class AgentFramework(Dialect):
    def read(self, message: Message) -> Reading | None:
        if "contents" not in message:
            return None
        texts, calls, results, optional = [], [], [], []
        thoughts, nameless, cut_off = 0, False, False
        contents = objects(message["contents"])
        for part in contents:
            kind, call_id = part.get("type") or part.get("$type"), part.get("call_id", part.get("callId"))
            if kind == "text":
                texts.append(string(part.get("text")))
            elif kind in ("function_call", "functionCall"):
                calls.append(base.tool_call(call_id, part))
                if any(map(part.get, _NEEDS_NO_RESULT)):
                    optional.append(string(call_id))
                else:
                    nameless |= call_id is None
                    cut_off |= base.is_cut_off(part)
            elif kind in ("function_result", "functionResult"):
                results.append(ToolResult(string(call_id), base.as_json(part.get("result"))))
            elif kind in _THOUGHTS:
                thoughts += 1
        role, reasoning = base.role_of(message), 0 < thoughts == len(contents)
        partial = role == "assistant" and not calls and not results
        text = "\n".join(texts or [result.output for result in results])
        return Reading(
            role,
            text,
            tuple(calls),
            tuple(results),
            reasoning,
            partial,
            refused=nameless or (partial and not reasoning and base.is_blank(message["contents"])),
            cut_off=cut_off,
            optional=tuple(optional),
            approval=bool(contents) and all(type_of(part) in _APPROVALS for part in contents),
        )

    def fields(self, message: Message) -> Fields | None:
        if "contents" not in message:
            return None
        return _OLDER_MESSAGE if isinstance(message.get("role"), dict) else _MESSAGE

    def user_message(self, text: str, like: Message) -> Message | None:
        return {"role": "user", "contents": [{"type": "text", "text": text}]} if "contents" in like else None

    def joined(self, earlier: Message, later: Message) -> Message | None:
        return base.joined_parts(earlier, later, "contents")

    def attachment(self, part: Message) -> Attachment | None:
        if type_of(part) not in ("data", "uri") or "uri" not in part:
            return None
        return Attachment(string(part.get("media_type") or part.get("mediaType")), string(part["uri"]))

    def asides(self, part: Message) -> list[MessagePart]:
        kind, id = type_of(part), part.get("call_id", part.get("callId"))
        if kind in _THOUGHTS and not part.keys() & {"summary", "content", "reasoning"}:  # other dialects have those
            return [MessagePart("reasoning", string(part.get("text")))]
        if id is None or not kind.endswith(("_tool_call", "_tool_result")) or kind == "custom_tool_call":
            return []
        name = part.get("tool_name") or kind.rpartition("_tool_")[0]
        held = base.without_keys(part, "call_id", "callId", "tool_name", "additional_properties")
        return [(base.hosted_call if kind.endswith("call") else base.hosted_result)(name, held, id)]

    def failed(self, part: Message) -> bool:
        return bool(part.get("exception"))

    def without_signed_reasoning(self, message: Message, holding: str) -> Message | None:
        thoughts = [part for part in objects(message.get("contents")) if type_of(part) in _THOUGHTS]
        if not any(map(_is_signed, thoughts)) or holding not in base.as_json(thoughts):
            return message
        rest = base.without_parts(message, "contents", lambda part: type_of(part) in _THOUGHTS)
        return rest and self.detached(rest)

    def detached(self, message: Message) -> Message:
        """The framework sends the item ids that it finds in a part, and OpenAI would then ask for their reasoning."""
        if not isinstance(message.get("contents"), list):
            return message
        return message | {"contents": [_without_item_id(part) for part in message["contents"]]}


def _is_signed(thought: Message) -> bool:
    properties = base.as_json(thought.get("additional_properties"))
    return bool(thought.get("protected_data") or thought.get("protectedData")) or '"encrypted_content":"' in properties


def _without_item_id(value: object) -> object:
    if not isinstance(value, dict):
        return value
    nested = {key: _without_item_id(value[key]) for key in ("additional_properties", "openai") if key in value}
    return base.without_keys(value, "fc_id", "item_id") | nested
