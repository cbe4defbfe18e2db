"""Anthropic's messages, whose calls, results and reasoning are blocks of their content."""

from typing import Any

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
from convlog.domain.shapes import Fields, Shape, Slot, each, fields, type_of

_SOURCE = fields("data url", words="type media_type", names="file_id", content=Slot.RESULT)
_CITATIONS = fields(
    "cited_text document_title title url source",
    words="type",
    names="encrypted_index file_id",
    numbers="enabled document_index search_result_index start_char_index end_char_index start_page_number "
    "end_page_number start_block_index end_block_index",
)
_CALLER = fields(words="type", names="tool_id")
_CALL = fields("input", names="id name server_name", caller=_CALLER)
_RESULT = fields(names="tool_use_id name", numbers="is_error", content=Slot.RESULT, caller=_CALLER)
_OUTCOME = fields(  # of a tool that Anthropic runs itself
    "text title url page_age stdout stderr lines error_message",
    words="type error_code stop_reason retrieved_at file_type",
    names="encrypted_content encrypted_stdout file_id",
    numbers="return_code is_file_update num_lines start_line total_lines old_start old_lines new_start new_lines",
    content=Slot.PART,
    tool_references=Slot.PART,
)
_SERVER_TOOLS = (
    "web_search web_fetch code_execution bash_code_execution text_editor_code_execution tool_search advisor".split()
)
_RESPONSE = base.TEXT_MESSAGE | fields(
    "stop_sequence",
    words="type stop_reason",
    names="id model",
    usage=Slot.SETTINGS,
    context_management=Slot.SETTINGS,
    container=fields(names="id", words="expires_at"),
    stop_details=fields("explanation", words="type category"),
)
_THOUGHTS = ("thinking", "redacted_thinking")


def _source(source: dict[str, Any]) -> Shape:
    return _SOURCE | {"data": Slot.FILE} if type_of(source) == "base64" else _SOURCE


class Anthropic(Dialect):
    media = {
        "text": fields("text", citations=_CITATIONS),
        "image": fields(source=_source),
        "document": fields("title context", source=_source, citations=_CITATIONS),
        "search_result": fields("title source", content=Slot.RESULT, citations=_CITATIONS),
        "tool_reference": fields(names="tool_name"),
    }
    steps = {
        "thinking": fields(names="signature", numbers="closed", thinking=Slot.PART),  # Mistral's is a list of parts
        "redacted_thinking": fields(names="data"),
        "compaction": fields("content", names="encrypted_content"),
        **each("container_upload code_execution_output bash_code_execution_output", _OUTCOME),
        **each("tool_use server_tool_use mcp_tool_use", _CALL),
        **each("tool_result mcp_tool_result", _RESULT),
        **{f"{tool}_tool_result": _RESULT | {"content": _OUTCOME} for tool in _SERVER_TOOLS},
    }

    def read(self, message: Message) -> Reading | None:
        """Reads only a message with calls or results. Any other reads the same as in Chat Completions."""
        if not isinstance(message.get("content"), list):
            return None
        blocks = objects(message["content"])
        calls = tuple(base.tool_call(block.get("id"), block) for block in blocks if block.get("type") == "tool_use")
        results = tuple(
            ToolResult(string(block.get("tool_use_id")), base.text_of(block.get("content")))
            for block in blocks
            if block.get("type") == "tool_result"
        )
        if results and len(results) == len(blocks):  # it has the user's role, but the user said none of it
            return Reading("tool", "\n".join(result.output for result in results), results=results)
        return Reading(base.role_of(message), base.text_of(blocks), calls, results) if calls or results else None

    def fields(self, message: Message) -> Fields | None:
        """Only a whole response that was appended as a message has fields that Chat Completions lacks."""
        return _RESPONSE if "stop_reason" in message and type_of(message) == "message" else None

    def attachment(self, part: Message) -> Attachment | None:
        """A document that is given as text or as blocks is no attachment, and counts as what it holds."""
        kind, source = type_of(part), as_object(part.get("source"))
        if kind == "image":
            return Attachment("image")
        if kind == "document" and type_of(source) in ("base64", "url", "file"):
            return Attachment(string(source.get("media_type")), string(source.get("data")))
        return None

    def asides(self, part: Message) -> list[MessagePart]:
        kind, content = type_of(part), part.get("content")
        if kind in _THOUGHTS:
            return [MessagePart("reasoning", base.text_of(part.get("thinking")))]
        if kind in ("server_tool_use", "mcp_tool_use"):
            return [base.hosted_call(part.get("name"), part.get("input"), part.get("id"))]
        if kind.endswith("_tool_result") and "tool_use_id" in part:
            failed = part.get("is_error") is True or type_of(as_object(content)).endswith("_error")
            return [base.hosted_result(kind.removesuffix("_tool_result"), content, part["tool_use_id"], failed=failed)]
        return []

    def failed(self, part: Message) -> bool:
        return part.get("is_error") is True

    def without_signed_reasoning(self, message: Message, holding: str) -> Message | None:
        blocks = objects(message.get("content"))
        signed = [block.get("thinking") for block in blocks if type_of(block) == "thinking" and block.get("signature")]
        if holding not in base.as_json(signed):
            return message
        return base.without_parts(message, "content", lambda block: type_of(block) in _THOUGHTS)
