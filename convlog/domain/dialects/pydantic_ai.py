"""Pydantic AI's messages. A request or a response lists `parts`, and each part has a `part_kind`."""

from typing import Any

from convlog.domain.dialects import base
from convlog.domain.dialects.base import (
    Attachment,
    Dialect,
    Message,
    MessagePart,
    Reading,
    ToolCall,
    ToolResult,
    objects,
    string,
)
from convlog.domain.shapes import OTHERS, Fields, Shape, Slot, each, fields

_FILES = ("binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")

_FILE = fields(
    "url identifier vendor_metadata",
    words="kind media_type force_download provider_name",
    names="file_id",
    data=Slot.FILE,
)
_USER_CONTENT = _FILE | fields("content value metadata tag description", words="ttl")
_ERROR = fields("loc msg input ctx url", words="type")
_TOOL_SEARCH = fields("queries message", discovered_tools=fields(names="name"))
_LOADING = fields("message instructions", names="id")


def _result(value: dict[str, Any]) -> Shape:
    """A tool's result is free JSON, with files anywhere in it."""
    return _FILE if _is_file(value) else {OTHERS: _result}


def _is_file(value: dict[str, Any]) -> bool:
    return value.get("kind") in _FILES and "media_type" in value


_DETAILS = fields(  # what a provider needs back, beside whatever else it said
    words="finish_reason phase timestamp",
    names="thought_signature encrypted_content thread_fingerprint conversation_id container_id",
    logprobs=base.LOGPROBS,
)
_SPAN = fields(words="kind", numbers="start end")
_CITATION = fields(sources=fields("url title excerpts", words="kind", names="document_id"), anchor=_SPAN)
_SOURCE = fields("path author", words="source_kind authority harness", names="capability_id tool_name tool_call_id")
_SOURCE |= fields(numbers="own_model")
_PART = fields(
    "args metadata transcript change description data key",
    words="part_kind timestamp scope kind base_kind tool_kind ui_visibility outcome speaker on_change placement",
    names="id signature encrypted_content provider_name tool_name tool_call_id dynamic_ref context_id capability_id "
    "record_id origin_run_id base_hash loaded unloaded tools_added tools_removed _private_tools",
    numbers="own_model reloadable top_level withdrawn forwarded interrupted_at_ms",
    answered_by=Slot.SAID,
    content=_USER_CONTENT,
    audio=_FILE,
    citations=_CITATION,
    source=_SOURCE,
    provider_details=_DETAILS,
    timestamps=fields("text speaker_id", words="granularity", numbers="start_ms duration_ms"),
    rendering=fields("note", words="voice tag attributes", numbers="attribution_only"),
    instructions=fields("content", words="part_kind on_change", names="id name content_hash", numbers="dynamic"),
    _prepared_tools=fields("changed definitions", names="hidden member_tools private hash"),
    **each("retry settings compaction_survival", Slot.PROTOCOL),
)


def _part(part: dict[str, Any]) -> Shape:
    kind = string(part.get("part_kind"))
    if typed := {"tool-search": _TOOL_SEARCH, "capability-load": _LOADING}.get(string(part.get("tool_kind"))):
        return _PART | each("args content", typed)
    if kind.endswith("tool-return"):
        return _PART | {"content": _result}
    return _PART | {"content": _ERROR} if kind.startswith("retry-") else _PART


_MODEL = fields(words="kind timestamp duration", names="model_name provider_name", usage=Slot.PROTOCOL)
_MESSAGE = _MODEL | fields(
    "instructions metadata provider_url",
    words="state finish_reason request_timestamp",
    names="run_id conversation_id model_id pricing_provider canonical_system provider_response_id history_digest",
    role=base.ROLE,
    parts=_part,
    provider_details=_DETAILS,
    workspace_ref=fields(names="provider id"),
    failed_attempts=_MODEL | fields("error", words="outcome", numbers="retry_after"),
)


class PydanticAI(Dialect):
    def read(self, message: Message) -> Reading | None:
        if not _is_own(message):
            return None
        parts = objects(message["parts"])
        if message["kind"] == "response":
            return _reply(parts)
        results = tuple(
            ToolResult(string(part.get("tool_call_id")), _output(part), string(part["tool_name"]))
            for part in _of_kind(parts, "tool-return", "retry-prompt")
            if part.get("tool_name")
        )
        if asked := _of_kind(parts, "user-prompt", "speech"):
            return Reading("user", _text(asked), results=results)
        if results:
            return Reading("tool", "\n".join(result.output for result in results), results=results)
        return Reading("system", _text(parts))  # the framework's own words, such as a request to try again

    def fields(self, message: Message) -> Fields | None:
        return _MESSAGE if _is_own(message) else None

    def user_message(self, text: str, like: Message) -> Message | None:
        prompt = {"part_kind": "user-prompt", "content": text}
        return {"role": "user", "kind": "request", "parts": [prompt]} if _is_own(like) else None

    def joined(self, earlier: Message, later: Message) -> Message | None:
        return base.joined_parts(earlier, later, "parts") if _is_own(earlier) and _is_own(later) else None

    def attachment(self, part: Message) -> Attachment | None:
        if part.get("kind") not in _FILES:
            return None
        return Attachment(string(part.get("media_type")), string(part.get("data") or part.get("url")))

    def asides(self, part: Message) -> list[MessagePart]:
        kind, name, id = part.get("part_kind"), part.get("tool_name"), part.get("tool_call_id")
        if kind == "thinking":
            return [MessagePart("reasoning", string(part.get("content")))]
        if kind == "builtin-tool-call":
            return [base.hosted_call(name, part.get("args"), id)]
        if kind == "builtin-tool-return":
            return [base.hosted_result(name, part.get("content"), id, failed=self.failed(part))]
        if _is_own(part) and (instructions := string(part.get("instructions"))):
            return [MessagePart("instructions", instructions)]
        return []

    def failed(self, part: Message) -> bool:
        return part.get("part_kind") == "retry-prompt" or part.get("outcome") == "failed"

    def without_signed_reasoning(self, message: Message, holding: str) -> Message | None:
        thoughts = _of_kind(objects(message["parts"]), "thinking") if _is_own(message) else []
        if not any(part.get("signature") for part in thoughts) or holding not in base.as_json(thoughts):
            return message
        rest = base.without_parts(message, "parts", lambda part: part.get("part_kind") == "thinking")
        return rest and self.detached(rest)

    def detached(self, message: Message) -> Message:
        """The framework sends a part's id, and OpenAI would then ask for its reasoning."""
        if not _is_own(message):
            return message
        return message | {"parts": [base.without_keys(part, "id") for part in objects(message["parts"])]}


def _is_own(message: Message) -> bool:
    return message.get("kind") in ("request", "response") and isinstance(message.get("parts"), list)


def _reply(parts: list[Message]) -> Reading:
    called = _of_kind(parts, "tool-call")
    calls = tuple(
        ToolCall(string(part.get("tool_call_id")), string(part.get("tool_name")), base.as_json(part.get("args")))
        for part in called
    )
    text = _text(_of_kind(parts, "text", "speech"))
    blank = not text.strip() and len(_of_kind(parts, "text", "thinking")) == len(parts)
    cut_off = any(base.is_cut_off({"arguments": part.get("args")}) for part in called)
    return Reading("assistant", text, calls, refused=blank, cut_off=cut_off)


def _output(part: Message) -> str:
    return base.as_json(_without_data(part.get("content")))


def _without_data(value: Any) -> Any:
    """A tool's result with each file described, but without the file's bytes, which are no text."""
    if isinstance(value, list):
        return list(map(_without_data, value))
    if not isinstance(value, dict):
        return value
    return base.without_keys(value, "data") if _is_file(value) else {k: _without_data(v) for k, v in value.items()}


def _of_kind(parts: list[Message], *kinds: str) -> list[Message]:
    return [part for part in parts if part.get("part_kind") in kinds]


def _text(parts: list[Message]) -> str:
    """A part's content is a string, or a list of strings, texts with metadata and files."""
    contents = [part.get("content") or part.get("transcript") for part in parts]
    items = [item for content in contents for item in (content if isinstance(content, list) else [content])]
    return "\n".join(filter(None, (string(item.get("content") if isinstance(item, dict) else item) for item in items)))
