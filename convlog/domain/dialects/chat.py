"""Chat Completions messages, with the fields that compatible providers add."""

import re
from itertools import takewhile

from convlog.domain.dialects import base
from convlog.domain.dialects.base import (
    Attachment,
    Dialect,
    Message,
    MessagePart,
    Reading,
    ToolResult,
    as_object,
    objects,
    string,
)
from convlog.domain.shapes import NAME, Fields, Slot, fields, one_of, type_of

_FUNCTION = fields("arguments input", names="name")
_GOOGLE = fields(google=fields(names="thought_signature", numbers="thought"))
_CITATION = fields("url title content", numbers="start_index end_index")
REASONING_DETAIL = fields("text summary", words="type format", names="id signature data", numbers="index")
_CALL = fields(
    words="type",
    names="id thought_signature",
    numbers="index",
    function=_FUNCTION,
    custom=_FUNCTION,
    extra_content=_GOOGLE,
)
_MESSAGE = base.TEXT_MESSAGE | fields(
    "name refusal reasoning reasoning_content",  # a `name` is a person's, unless the message is a tool's
    names="tool_call_id thought_signature",
    numbers="prefix weight",
    channel=one_of("analysis commentary final"),
    tool_calls=_CALL,
    function_call=_FUNCTION,
    annotations=fields(words="type", url_citation=_CITATION),
    audio=fields("transcript", names="id", numbers="expires_at", data=Slot.FILE),
    images=Slot.PART,
    thinking_blocks=Slot.PART,
    reasoning_details=REASONING_DETAIL,
    extra_content=_GOOGLE,
    # A Responses message may lack its type, and then looks like this dialect's.
    id=re.compile(r"msg_[\w-]+"),
    status=one_of("in_progress completed incomplete"),
    phase=one_of("commentary final_answer"),
)
_TOOL_MESSAGE = _MESSAGE | fields(name=NAME, content=Slot.RESULT)
_LINK = fields("url", words="detail format")
_SIGNED_LISTS = ("reasoning_details", "thinking_blocks")  # OpenRouter's and LiteLLM's


class ChatCompletions(Dialect):
    media = {
        "text": fields("text"),
        "image_url": fields(image_url=_LINK),
        "video_url": fields(video_url=_LINK),
        "input_audio": fields(input_audio=fields(words="format", data=Slot.FILE)),
        "file": fields(file=fields("filename", names="file_id", words="format", file_data=Slot.FILE)),
    }
    steps = {"refusal": fields("refusal")}

    def read(self, message: Message) -> Reading:
        role, text = base.role_of(message), base.text_of(message.get("content")) or string(message.get("refusal"))
        if role in ("tool", "function"):
            return Reading("tool", text, results=(ToolResult(string(message.get("tool_call_id")), text),))
        listed, legacy = objects(message.get("tool_calls")), as_object(message.get("function_call"))
        calls = [base.tool_call(call.get("id"), call.get("function") or call.get("custom")) for call in listed]
        if legacy.get("name"):  # Snowflake adds a blank one to every reply
            calls.append(base.tool_call("", legacy))
        if not calls:
            reply = role == "assistant"  # Responses takes such a message as an item too, so it may be partial
            return Reading(role, text, partial=reply, refused=reply and _is_empty(message))
        cut_off = any(map(base.is_cut_off, [legacy, *(call.get("function") for call in listed)]))
        return Reading(
            role, text, tuple(calls), refused=any(call.get("id") is None for call in listed), cut_off=cut_off
        )

    def fields(self, message: Message) -> Fields:
        return _TOOL_MESSAGE if base.role_of(message) in ("tool", "function") else _MESSAGE

    def user_message(self, text: str, like: Message) -> Message:
        return {"role": "user", "content": text}

    def joined(self, earlier: Message, later: Message) -> Message | None:
        """This serves every dialect whose messages have `content`. Each result of a tool needs a message of its own."""
        if base.role_of(later) in ("tool", "function") or any(key in earlier | later for key in ("contents", "parts")):
            return None
        if earlier.get("phase") != later.get("phase"):  # Responses wants each message back with its own phase
            return None
        named = earlier.get("name") != later.get("name")
        first, second = _content(earlier, named), _content(later, named)
        content: object
        if isinstance(first, str) and isinstance(second, str):
            content = base.JOINT.join(filter(None, [first, second]))
        else:
            like = objects(first) + objects(second)
            content = _thinking_first(_as_parts(first, like), _as_parts(second, like))
        both = earlier | {key: value for key, value in later.items() if value} | {"content": content}
        if "id" in earlier:  # Responses ties the reasoning before a message to that message's id
            both["id"] = earlier["id"]
        if calls := objects(earlier.get("tool_calls")):
            both["tool_calls"] = calls + objects(later.get("tool_calls"))
        return base.without_keys(both, "refusal", *["name"] * named)

    def attachment(self, part: Message) -> Attachment | None:
        kind = type_of(part)
        if kind in ("image_url", "video_url"):
            return Attachment(kind.removesuffix("_url"), string(as_object(part.get(kind)).get("url")))
        if kind == "input_audio":
            return Attachment("audio", string(as_object(part.get(kind)).get("data")))
        if kind == "file" and isinstance(file := part.get(kind), dict):
            return Attachment("", string(file.get("file_data")))
        if not kind and "transcript" in part and "id" in part:  # the `audio` of a spoken reply
            return Attachment("audio", string(part.get("data")))
        return None

    def asides(self, part: Message) -> list[MessagePart]:
        """Gateways repeat one reasoning in several fields, so only the first that has text is taken."""
        details = [detail for key in _SIGNED_LISTS for detail in objects(part.get(key))]
        detailed = "\n".join(
            string(each.get("text") or each.get("summary") or each.get("thinking")) for each in details
        )
        text = string(part.get("reasoning_content")) or string(part.get("reasoning")) or detailed.strip()
        return [MessagePart("reasoning", text)] if text or details else []

    def failed(self, part: Message) -> bool:
        """The API has no such field, but LangChain's form of the message has."""
        return part.get("role") == "tool" and part.get("status") == "error"

    def without_signed_reasoning(self, message: Message, holding: str) -> Message | None:
        details = [detail for key in _SIGNED_LISTS for detail in objects(message.get(key))]
        texts = [detail.get(key) for detail in details for key in ("text", "summary", "thinking")]
        signed = any(detail.get("signature") or detail.get("data") for detail in details)
        if not signed or holding not in base.as_json([*texts, message.get("reasoning")]):
            return message
        rest = base.without_keys(message, *_SIGNED_LISTS, "reasoning")
        return rest if any(rest.get(key) for key in ("content", "refusal", "tool_calls", "function_call")) else None


def _is_empty(reply: Message) -> bool:
    return base.is_blank(reply.get("content")) and not any(map(reply.get, ("refusal", "audio", "images")))


def _content(message: Message, named: bool) -> str | list[object]:
    """What a message says. If `named`, that starts with the speaker's name, which a joined message has no field for."""
    content = message.get("content") or message.get("refusal") or as_object(message.get("audio")).get("transcript")
    prefix = f"{message['name']}: " if named and message.get("name") else ""
    if isinstance(content, list):
        return _as_parts(prefix, objects(content)) + content
    return prefix + base.as_json(content)


def _thinking_first(earlier: list[object], later: list[object]) -> list[object]:
    """Claude refuses a message that holds thinking and does not start with it."""
    lead = [] if any(map(_is_thinking, earlier[:1])) else list(takewhile(_is_thinking, later))
    return lead + earlier + later[len(lead) :]


def _is_thinking(part: object) -> bool:
    return type_of(block := as_object(part)) in ("thinking", "redacted_thinking") or "reasoningContent" in block


def _as_parts(content: str | list[object], like: list[Message]) -> list[object]:
    """Text becomes a part in the dialect of the parts that it will stand beside."""
    if isinstance(content, list) or not content:
        return list(content)
    kinds = set(map(type_of, like))
    if kinds == {""}:
        return [{"text": content}]
    if kinds & {"input_text", "input_image", "input_file"}:
        return [{"type": "input_text", "text": content}]
    return [{"type": "output_text" if "output_text" in kinds else "text", "text": content}]
