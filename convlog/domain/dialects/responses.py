"""The items of OpenAI's Responses API. A reply is several items: reasoning, calls and a message."""

from msgspec.structs import replace

from convlog.domain.dialects import base
from convlog.domain.dialects.base import (
    Attachment,
    Dialect,
    Message,
    MessagePart,
    Reading,
    ToolResult,
    as_object,
    string,
)
from convlog.domain.shapes import JSON_SCHEMA, Fields, Slot, each, fields, type_of

# Calls that the application runs and must answer. The provider runs the others, and their item holds the result.
_ANSWERED_CALLS = frozenset(
    {"function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call"}
)
_OUTPUTS = ("output", "outputs", "result", "results", "tools", "error")  # of a step that the provider ran
_ID_IS_OPTIONAL = frozenset({"message", "function_call", "custom_tool_call", "shell_call", "apply_patch_call"})

_FILTER = fields("key value allowed_domains", words="type")
_FILTER |= {"filters": _FILTER}

# How a request or an item declares a tool. Chat Completions nests the same fields under the tool's type.
TOOL = base.CACHING | fields(
    "description server_description server_url headers authorization annotations",
    words="type search_context_size mode size quality background output_format moderation input_fidelity execution "
    "environment search_content_types",
    names="name model server_label connector_id tunnel_id vector_store_ids allowed_callers",
    numbers="strict defer_loading max_num_results display_width display_height partial_images output_compression "
    "async external_web_access",
    parameters=JSON_SCHEMA,
    input_schema=JSON_SCHEMA,
    output_schema=JSON_SCHEMA,
    format=fields("definition", words="type syntax", grammar=fields("definition", words="syntax")),
    user_location=fields("city country region timezone", words="type"),
    filters=_FILTER,
    image_settings=Slot.SETTINGS,
    input_image_mask=fields("image_url", names="file_id"),
    container=Slot.SETTINGS,
    allowed_tools=Slot.SETTINGS,
    require_approval=Slot.SETTINGS,
    ranking_options=Slot.SETTINGS,
)
TOOL |= {"function": TOOL, "custom": TOOL, "tools": TOOL, "replace": TOOL, "definition": TOOL}

_ANNOTATION = fields(
    "url title filename", words="type", names="file_id container_id", numbers="index start_index end_index"
)
_ACTION = fields(
    "query queries url pattern text keys command commands env user working_directory diff",
    words="type button",
    numbers="x y scroll_x scroll_y timeout_ms max_output_length",
    path=fields(numbers="x y"),
    sources=fields("url name", words="type"),
)
_SAFETY_CHECK = fields("message", names="id", words="code")
_FINDING = fields(
    "filename text attributes title url snippet caption image_url thumbnail_url source_website_url",
    words="type",
    names="file_id",
    numbers="score image_width image_height thumbnail_width thumbnail_height",
)
_SHELL_OUTPUT = fields("stdout stderr", names="created_by", outcome=fields(words="type", numbers="exit_code"))
_ITEM = fields(
    "arguments input code queries reason revised_prompt result",
    words="type status phase execution current_time deadline modalities",
    names="id call_id approval_request_id container_id server_label namespace encrypted_content created_by fingerprint "
    "file_id video_id",
    numbers="approve async max_output_length start_seconds end_seconds",
    role=base.ROLE,
    content=Slot.PART,
    summary=Slot.PART,
    output=Slot.RESULT,
    outputs=fields("logs url", words="type"),
    results=_FINDING,
    error=fields("message content", words="type code param", moderation_details=Slot.SETTINGS),
    **each("reasoning frames compression svg_usage", Slot.SETTINGS),
    action=_ACTION,
    actions=_ACTION,
    operation=_ACTION,
    pending_safety_checks=_SAFETY_CHECK,
    acknowledged_safety_checks=_SAFETY_CHECK,
    caller=fields(words="type", names="caller_id"),
    environment=fields(words="type", names="container_id", skills=fields("description path", names="name")),
    tools=TOOL,
)
_TOOL_ITEM = _ITEM | fields(names="name")
_ITEMS = {
    "message": base.TEXT_MESSAGE | fields("name", words="type status phase", names="id"),
    "reasoning": _ITEM | fields(words="format", names="signature"),
    "mcp_approval_request": _TOOL_ITEM,
    "image_generation_call": _ITEM | fields(words="action background output_format quality size", result=Slot.FILE),
    "shell_call_output": _ITEM | {"output": _SHELL_OUTPUT},
}


class Responses(Dialect):
    media = {
        "input_text": fields("text"),
        "output_text": fields("text", annotations=_ANNOTATION, logprobs=base.LOGPROBS),
        "input_image": fields("image_url", words="detail", names="file_id"),
        "input_file": fields("filename file_url", words="detail", names="file_id", file_data=Slot.FILE),
        "input_audio": fields("audio_url", names="file_id", format=Slot.SETTINGS),
        "input_video_reference": fields(words="execution", names="file_id video_id"),
        "computer_screenshot": fields("image_url", words="detail", names="file_id"),
    }
    steps = {"summary_text": fields("text"), "reasoning_text": fields("text")}

    def read(self, message: Message) -> Reading | None:
        if not (kind := _kind(message)):
            return None
        reading, caller = _read_item(kind, message), as_object(message.get("caller"))
        if type_of(caller) != "program":
            return reading
        running = kind == "shell_call" and message.get("status") in (None, "in_progress")  # OpenAI runs it
        optional = (reading.calls[0].id,) if running else reading.optional
        return replace(reading, needs=string(caller.get("caller_id")), optional=optional)

    def fields(self, message: Message) -> Fields | None:
        if message.get("type") == "additional_tools":  # the one item besides a message that has a role
            return _ITEM
        if not (kind := _kind(message)):
            return None
        return _ITEMS.get(kind, _TOOL_ITEM if kind.endswith(("_call", "_output")) else _ITEM)

    def attachment(self, part: Message) -> Attachment | None:
        if (kind := type_of(part)) in ("input_image", "computer_screenshot", "image_generation_call"):
            return Attachment("image")
        return Attachment("", string(part.get("file_data"))) if kind == "input_file" else None

    def asides(self, part: Message) -> list[MessagePart]:
        kind = _kind(part)
        if kind == "reasoning":  # LangChain's block of this type has its text under `reasoning`
            texts = (base.text_of(part.get(key)) for key in ("summary", "content", "reasoning"))
            return [MessagePart("reasoning", "\n".join(filter(None, texts)))]
        if kind == "tool_call" or not _read_item(kind, part).hosted:
            return []
        name, id = part.get("name") or kind.removesuffix("_output").removesuffix("_call"), part.get("id")
        output = [part[key] for key in _OUTPUTS if part.get(key)]
        failed = part.get("status") == "failed" or bool(part.get("error"))
        given = base.without_keys(part, "id", "call_id", "container_id", "name", "status", *_OUTPUTS)
        results = [base.hosted_result(name, output, id, failed=failed)] if output or failed else []
        return [base.hosted_call(name, given.get("action") or given, id), *results]

    def without_signed_reasoning(self, message: Message, holding: str) -> Message | None:
        signed = _kind(message) == "reasoning" and (message.get("encrypted_content") or message.get("signature"))
        return None if signed and holding in base.as_json([message.get("summary"), message.get("content")]) else message

    def detached(self, message: Message) -> Message | None:
        """OpenAI knows an item by its `id`, and refuses a known item that comes without its reasoning."""
        if "id" not in message or "contents" in message:
            return message
        return base.without_keys(message, "id") if (_kind(message) or "message") in _ID_IS_OPTIONAL else None


def _read_item(kind: str, item: Message) -> Reading:
    call_id = string(item.get("call_id"))
    if kind == "message":
        return _read_message(item)
    if kind == "reasoning":
        return Reading("assistant", reasoning=True, partial=True)
    if kind in _ANSWERED_CALLS:
        function = {"name": kind, "input": item.get("action") or item.get("operation"), **item}
        pending = item.get("async") is True and item.get("status") in (None, "completed")
        return Reading(
            "assistant",
            calls=(base.tool_call(call_id, function),),
            partial=True,
            refused=item.get("call_id") is None,
            cut_off=kind == "function_call" and base.is_cut_off(item),
            optional=(call_id,) if pending and call_id else (),
        )
    if kind.removesuffix("_output") in _ANSWERED_CALLS:
        output = base.text_of(item.get("output")) or base.as_json(item.get("output"))
        return Reading("tool", output, results=(ToolResult(call_id or string(item.get("id")), output),))
    if kind == "mcp_approval_request":
        return Reading("assistant", calls=(base.tool_call(item.get("id"), item),), partial=True)
    if kind == "mcp_approval_response":
        verdict = "approved" if item.get("approve") else "declined"
        return Reading("tool", verdict, results=(ToolResult(string(item.get("approval_request_id")), verdict),))
    hosted = kind.endswith(("_call", "_output")) or kind in ("mcp_list_tools", "program")
    return Reading(
        "assistant",
        base.text_of(item.get("content")),
        partial=hosted,
        hosted=hosted,
        opens=call_id if kind in ("program", "tool_search_call") else None,
        needs=call_id if kind in ("program_output", "tool_search_output") else None,
        final=kind == "compaction_trigger",
    )


def _read_message(item: Message) -> Reading:
    """OpenAI ties an empty reply that has an id to the reasoning before it, so that reply is treated as reasoning."""
    role, content = base.role_of(item), item.get("content")
    empty = role == "assistant" and base.is_blank(content)
    tied = empty and "id" in item and "stop_reason" not in item  # Anthropic's whole response has this type too
    return Reading(role, base.text_of(content), reasoning=tied, partial=role == "assistant", refused=empty and not tied)


def _kind(message: Message) -> str:
    """The item's type, or "" if the message is another dialect's."""
    kind = message.get("type")
    return kind if isinstance(kind, str) and (kind == "message" or "role" not in message) else ""
