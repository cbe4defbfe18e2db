"""Everything that a message holds, in order and whatever its dialect, for showing it to a person."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from convlog.domain import dialects
from convlog.domain.dialects import Message, MessagePart, Reading
from convlog.domain.dialects.base import in_words, objects, string
from convlog.domain.shapes import type_of
from convlog.domain.tokens import HOLDERS

_HINTS = frozenset({"text", "cachePoint", "cache_control", "annotations", "citations", "logprobs", "part_kind"})


def message_parts(message: Message, meta: dict[str, Any] | None = None) -> list[MessagePart]:
    """A message's text, reasoning, calls, results and files, in order. A part of an unknown type is kept as "other".

    Pass the `meta` that is stored with the message too, since LangChain's mark of a failed result is kept there.
    """
    if meta and message.get("role") == "tool" and _failed_in(meta):
        message = message | {"status": "error"}
    whole, asides = dialects.read(message), dialects.asides(message)
    if (key := _listed_under(message)) is None:
        said = [] if asides and (whole.reasoning or whole.hosted) else _of_reading(whole, message)
        return [*asides, *said, *_files(message)] or _unknown(message, "role" not in message)
    bare = {name: message[name] for name in ("role", "kind") if name in message}
    listed = [part for item in message[key] for part in _of_item(item, bare | {key: [item]}, whole)]
    kinds = {part.kind for part in listed if not part.hosted}
    if not kinds.isdisjoint({"result", "instructions"}):  # the reading repeats these as its text
        kinds.add("text")
    beside = [part for part in _of_reading(whole, message) if part.kind not in kinds]  # such as `tool_calls`
    cited = any(item.get("citations") or "citationsContent" in item for item in objects(message[key]))
    return _joined([*asides, *listed, *beside, *_files(message | {key: []})], "" if cited else "\n")


def _failed_in(meta: dict[str, Any]) -> bool:
    """A provider would refuse a tool message's `status`, so an import and the LangGraph adapter keep it beside it."""
    match meta:
        case {"source": {"status": "error"}}:
            return True
        case {"convlog.packed": {"shape": ["tool", _, {"fields": list(names), "items": list(shapes)}]}}:
            return ("status", {"is": "error"}) in zip(names, shapes, strict=False)
    return False


def _listed_under(message: Message) -> str | None:
    """The key of the parts that can each be read alone. Those of one result, or of one Responses item, cannot."""
    key = next((key for key in ("contents", "parts", "content") if isinstance(message.get(key), list)), None)
    return None if key == "content" and message.get("role") in ("tool", "function", None) else key


def _of_item(item: object, alone: Message, whole: Reading) -> list[MessagePart]:
    """`alone` is the message with no other part than `item`."""
    if not isinstance(item, dict):
        return [MessagePart("text" if isinstance(item, str) else "other", in_words(item))] if item else []
    reading = dialects.read(alone)
    found = dialects.asides(item) or _of_reading(reading, item)
    if reading.role == "system" != whole.role:
        found = [replace(part, kind="instructions") if part.kind == "text" else part for part in found]
    if not found and whole.calls and type_of(item) in ("function_call", "tool_call"):  # LangChain lists calls twice
        return []
    return [*found, *_files(item)] or _unknown(item, not _HINTS.issuperset(item.keys() - {"type", "$type"}))


def _of_reading(reading: Reading, source: Message) -> list[MessagePart]:
    failed = dialects.failed(source)
    results = [MessagePart("result", each.output, each.name, each.id, failed=failed) for each in reading.results]
    repeats_results = reading.text == "\n".join(each.output for each in reading.results)
    text = [] if repeats_results else [MessagePart("text", reading.text)] if reading.text else []
    return [*results, *text, *(MessagePart("call", each.arguments, each.name, each.id) for each in reading.calls)]


def _files(value: object) -> Iterator[MessagePart]:
    if isinstance(value, list):
        for item in value:
            yield from _files(item)
    elif isinstance(value, dict):
        if "role" not in value and (file := dialects.attachment(value)):
            inline = file.data[5:100].partition(",")[0].partition(";")[0] if file.data.startswith("data:") else ""
            yield MessagePart("file", in_words(value), inline or file.media_type)
        else:
            yield from _files([item for key, item in value.items() if key in HOLDERS])


def _unknown(value: Message, holds_something: bool) -> list[MessagePart]:
    name = type_of(value) or string(value.get("part_kind"))
    return [MessagePart("other", in_words(value), name)] if holds_something else []


def _joined(parts: list[MessagePart], joint: str) -> list[MessagePart]:
    """Neighbouring texts become one. Citations cut an answer within its sentences, so those pieces have no `joint`."""
    joined: list[MessagePart] = []
    for kind, run in groupby(parts, lambda part: part.kind):
        if kind in ("text", "reasoning"):
            joined.append(MessagePart(kind, joint.join(part.text for part in run if part.text)))
        else:
            joined += run
    return joined
