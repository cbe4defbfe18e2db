"""Gemini's contents. Its API writes camel case, and its Python SDK also snake case."""

from convlog.domain.dialects import adk_requests, base
from convlog.domain.dialects.base import (
    Attachment,
    Dialect,
    Message,
    MessagePart,
    Reading,
    ToolCall,
    ToolResult,
    as_object,
    objects,
    string,
)
from convlog.domain.shapes import Fields, Slot, both_cases, each, fields

_CALL = both_cases(fields("args response", words="tool_type scheduling", names="id name", parts=Slot.PART))


def _call(call: Message) -> Fields:
    return {**_CALL, **adk_requests.FIELDS.get(string(call.get("name")), {})}


_FILE = both_cases(fields("file_uri display_name", words="mime_type", data=Slot.FILE))
_PART = both_cases(
    fields(
        "text",
        names="thought_signature",
        numbers="thought",
        executable_code=fields("code", words="language", names="id"),
        code_execution_result=fields("output", words="outcome", names="id"),
        video_metadata=Slot.SETTINGS,
        media_resolution=Slot.SETTINGS,
        **each("function_call function_response tool_call tool_response", _call),
        **each("inline_data file_data", _FILE),
    )
)
_MESSAGE = fields(role=base.ROLE, parts=Slot.PART)
_TEXT_KEYS = frozenset({"text", "thought", "thoughtSignature", "thought_signature"})


class Gemini(Dialect):
    steps = {"": _PART}

    def read(self, message: Message) -> Reading | None:
        if not is_content(message):
            return None
        said = [part for part in objects(message.get("parts")) if not _says_nothing(part)]
        calls = tuple(
            ToolCall(string(call.get("id")), string(call.get("name")), base.as_json(call.get("args") or {}))
            for call in objects([part.get("functionCall") or part.get("function_call") for part in said])
        )
        results = tuple(
            ToolResult(string(result.get("id")), base.as_json(result.get("response")), string(result.get("name")))
            for result in objects([part.get("functionResponse") or part.get("function_response") for part in said])
        )
        if results and len(results) == len(said):
            return Reading("tool", "\n".join(result.output for result in results), results=results, by_name=True)
        role = base.role_of(message) or "user"
        role = "assistant" if role == "model" else role
        return Reading(role, base.text_of(said), calls, results, refused=role == "assistant" and not said, by_name=True)

    def fields(self, message: Message) -> Fields | None:
        return _MESSAGE if "parts" in message and "content" not in message else None

    def user_message(self, text: str, like: Message) -> Message | None:
        return {"role": "user", "parts": [{"text": text}]} if is_content(like) else None

    def joined(self, earlier: Message, later: Message) -> Message | None:
        return base.joined_parts(earlier, later, "parts")

    def attachment(self, part: Message) -> Attachment | None:
        keys = ("inlineData", "inline_data", "fileData", "file_data")
        if not (file := as_object(next(filter(None, map(part.get, keys)), None))):
            return None
        return Attachment(string(file.get("mimeType") or file.get("mime_type")), string(file.get("data")))

    def asides(self, part: Message) -> list[MessagePart]:
        if part.get("thought") and "text" in part:
            return [MessagePart("reasoning", string(part["text"]))]
        if code := _either(part, "executableCode", "executable_code"):
            return [base.hosted_call("code_execution", code.get("code"), code.get("id"))]
        if ran := _either(part, "codeExecutionResult", "code_execution_result"):
            failed = ran.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
            return [base.hosted_result("code_execution", ran.get("output"), ran.get("id"), failed=failed)]
        if call := _either(part, "toolCall", "tool_call"):
            return [base.hosted_call(call.get("toolType") or call.get("tool_type"), call.get("args"), call.get("id"))]
        if got := _either(part, "toolResponse", "tool_response"):
            return [base.hosted_result(got.get("toolType") or got.get("tool_type"), got.get("response"), got.get("id"))]
        return []

    def failed(self, part: Message) -> bool:
        return bool(as_object(_either(part, "functionResponse", "function_response").get("response")).get("error"))

    def without_signed_reasoning(self, message: Message, holding: str) -> Message | None:
        """The thoughts' signature may be on a later part. It stays there, since Gemini refuses a call without it."""
        parts = objects(message.get("parts"))
        thoughts = [part for part in parts if part.get("thought")]
        if not any(map(_is_signed, parts)) or holding not in base.as_json(thoughts):
            return message
        return base.without_parts(message, "parts", lambda part: part.get("thought"))


def is_content(message: Message) -> bool:
    """A user's content may lack its role, and a reply that was blocked lacks its parts."""
    return "content" not in message and (isinstance(message.get("parts"), list) or message.get("role") == "model")


def rejoined(chunks: list[Message]) -> Message | None:
    """The one reply that a stream's contents add up to. None unless they are all the model's."""
    if not all(is_content(chunk) and chunk.get("role") == "model" for chunk in chunks):
        return None
    parts: list[Message] = []
    for part in (part for chunk in chunks for part in objects(chunk.get("parts"))):
        last = parts[-1] if parts else {}
        if continues(last, part):
            parts[-1] = last | part | {"text": string(last["text"]) + string(part["text"])}
        elif part != {"text": ""}:
            parts.append(part)
    return {"role": "model", "parts": parts}


def continues(last: Message, part: Message) -> bool:
    """Whether two neighbours in a stream are fragments of one text. A part can have only one signature."""
    if not ("text" in last and "text" in part and _TEXT_KEYS.issuperset(last) and _TEXT_KEYS.issuperset(part)):
        return False
    return bool(last.get("thought")) == bool(part.get("thought")) and not (_is_signed(part) and _is_signed(last))


def _either(part: Message, camel: str, snake: str) -> Message:
    return as_object(part.get(camel) or part.get(snake))


def _is_signed(part: Message) -> bool:
    return bool(part.get("thoughtSignature") or part.get("thought_signature"))


def _says_nothing(part: Message) -> bool:
    keys = {key for key, value in part.items() if value is not None}
    return keys <= _TEXT_KEYS and (bool(part.get("thought")) or base.is_blank(part.get("text")))
