"""Bedrock Converse's messages. A block of their content has no type, but one key that says what it is."""

import base64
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
    as_object,
    objects,
    string,
)
from convlog.domain.shapes import Slot, fields, type_of

_SOURCE = fields("text", bytes=Slot.FILE, content=fields("text"), s3Location=fields("uri bucketOwner"))
_FILE = fields("name context", words="format", source=_SOURCE, citations=fields(numbers="enabled"))
_MEDIA = fields("text json", image=_FILE, document=_FILE, video=_FILE, audio=_FILE)
_CITATION = fields("title source", sourceContent=_MEDIA, location=fields(web=fields("url domain")))
_BLOCK = _MEDIA | fields(
    toolUse=fields("input", words="type", names="toolUseId name"),
    toolResult=fields(words="type status", names="toolUseId", content=_MEDIA),
    reasoningContent=fields(names="redactedContent", reasoningText=fields("text", names="signature")),
    citationsContent=fields(content=_MEDIA, citations=_CITATION),
    guardContent=fields(text=fields("text", words="qualifiers"), image=_FILE),
    cachePoint=fields(words="type ttl"),
)
_TEXT_FORMATS = ("txt", "md", "csv", "html")


class Bedrock(Dialect):
    steps = {"": _BLOCK}

    def read(self, message: Message) -> Reading | None:
        if not (blocks := _blocks(message)):
            return None
        calls = tuple(
            ToolCall(string(use.get("toolUseId")), string(use.get("name")), base.as_json(use.get("input")))
            for use in objects([block.get("toolUse") for block in blocks])
        )
        results = tuple(
            ToolResult(string(result.get("toolUseId")), _text(result.get("content")))
            for result in objects([block.get("toolResult") for block in blocks])
        )
        role, said = base.role_of(message), [block for block in blocks if not _says_nothing(block)]
        if role == "user" and results and len(results) == len(said):
            return Reading("tool", "\n".join(result.output for result in results), results=results)
        return Reading(role, _text(blocks), calls, results, refused=role == "assistant" and not said)

    def user_message(self, text: str, like: Message) -> Message | None:
        return {"role": "user", "content": [{"text": text}]} if _blocks(like) else None

    def attachment(self, part: Message) -> Attachment | None:
        kind = next((key for key in ("image", "document", "video", "audio") if key in part), "")
        file = as_object(part.get(kind))
        source = as_object(file.get("source"))
        if "bytes" not in source and "s3Location" not in source:
            return None
        return Attachment("text" if file.get("format") in _TEXT_FORMATS else kind, string(source.get("bytes")))

    def asides(self, part: Message) -> list[MessagePart]:
        if "reasoningContent" not in part:
            return []
        thought = as_object(as_object(part["reasoningContent"]).get("reasoningText"))
        return [MessagePart("reasoning", string(thought.get("text")))]

    def failed(self, part: Message) -> bool:
        return as_object(part.get("toolResult")).get("status") == "error"

    def without_signed_reasoning(self, message: Message, holding: str) -> Message | None:
        thoughts = objects([block.get("reasoningContent") for block in objects(message.get("content"))])
        texts = objects([thought.get("reasoningText") for thought in thoughts])
        if holding not in base.as_json([text.get("text") for text in texts if text.get("signature")]):
            return message
        return base.without_parts(message, "content", lambda block: "reasoningContent" in block)


def as_sent(message: Any) -> Any:
    """A message from boto3 with its files and redacted reasoning in base64, as on the wire. Any other is unchanged."""
    if not isinstance(message, dict) or isinstance(message.get("content"), str) or not _blocks(message):
        return message
    return message | {"content": _encoded(message["content"], _BLOCK, "content")}


def _encoded(value: Any, shape: object, key: str) -> Any:
    if isinstance(value, bytes | bytearray) and (shape is Slot.FILE or (shape and key == "redactedContent")):
        return base64.b64encode(value).decode()
    if isinstance(shape, dict) and isinstance(value, list | tuple):
        return [_encoded(item, shape, key) if isinstance(item, dict) else item for item in value]
    if isinstance(shape, dict) and isinstance(value, dict):
        return {name: _encoded(item, shape.get(name), name) for name, item in value.items()}
    return value


def _blocks(message: Message) -> list[Message]:
    """The message's blocks, or none if it is in another dialect."""
    blocks = objects(message.get("content"))
    other = any(map(type_of, blocks)) or "tool_calls" in message or base.role_of(message) in ("tool", "function", "")
    return [] if other else blocks


def _says_nothing(block: Message) -> bool:
    return block.keys() <= {"text", "reasoningContent", "cachePoint"} and base.is_blank(block.get("text"))


def _text(blocks: object) -> str:
    texts = (
        string(block.get("text"))
        or base.as_json(block.get("json"))
        or base.text_of(as_object(block.get("citationsContent")).get("content"))
        or string(as_object(as_object(block.get("guardContent")).get("text")).get("text"))
        for block in objects(blocks)
    )
    return "\n".join(filter(None, texts))
