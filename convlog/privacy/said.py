"""Finds the places in an event's payload that hold what people, models and tools said. The rest is protocol.

Places are ranges of the JSON text, so that a caller can change them and leave every other byte as it is.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from convlog.domain import dialects
from convlog.domain.dialects import agent_framework
from convlog.domain.shapes import NAME, NUMBER, OTHERS, WORD, Sealed, Shape, Slot, fields, one_of, settings
from convlog.domain.window import MASKED_REASONING
from convlog.privacy import body_shapes, conventions


class Place(NamedTuple):
    """A range of JSON text that is one key, or one value with all that it contains."""

    start: int
    end: int
    file: bool = False  # a string that should hold a file in base64
    field: bool = False  # an unknown key of a protocol's object, which may be a newer key of the protocol
    within: "Callable[[str], list[Place] | None] | None" = None  # for a string of JSON: finds the places inside it


_DEEPEST = 32  # each level of protocol reads its text once more, so anything deeper counts as said
_SEPARATORS = re.compile(r"[\s,:]*+")
_decode = json.JSONDecoder(parse_int=float).raw_decode  # Python refuses to read a very long integer

# The key of `meta` under which an adapter keeps what its framework's message has besides the stored form.
_PACKED: dict[str, Shape] = {"convlog.packed": fields("value", shape=Slot.PROTOCOL)}

# An event's other fields hold versions and sizes if they are numbers, and otherwise what was said.
_EVENT = fields(
    "value data",
    names="id user parent kind api approval trace tool call_id model action",
    purpose=one_of("memory summary"),
    meta=fields("source_id", numbers=MASKED_REASONING) | _PACKED | {OTHERS: Slot.SAID},
    message=Slot.MESSAGE,
    key=Slot.PROTOCOL,
    protocol=Slot.PROTOCOL,
    usage=Slot.SETTINGS,
    digests=lambda digests: dict.fromkeys(digests, NAME),
)
_SOURCE_KEYS = "tools functions system model toolConfig tool_config systemInstruction system_instruction"
_SOURCE_FIELDS = {key: body_shapes.BODY[key] for key in _SOURCE_KEYS.split()}
_OWN_DATA: dict[str, Shape] = {  # of the events that convlog itself emits, by their kind
    "convlog.source-fields": _SOURCE_FIELDS | {OTHERS: Slot.SAID},
    "agent.called": fields(names="session", numbers="version"),
    "agent.called-by": fields(names="session", numbers="version"),
    "agent.state": agent_framework.SESSION,
    "langgraph.message": Slot.MESSAGE,
}

# What a piece that was cut from between a body's values lacks at its start and at its end. See `cutting.cut`.
_OPENINGS = ("", '{"":null', '{"":[', '{"choices":[{"message":null')
_CLOSINGS = ("", "null}", "]}", "null}]}")
_LAST_KEY = re.compile(r'"([^"]*)":\[?\Z')


def in_payload(payload: str, ids: Collection[str] = ()) -> Iterator[Place]:
    """The places in an event's payload, in order. `ids` names more fields that hold nobody's words."""
    members = list(_members(payload, _skip(payload, 0)))
    event = {member.key: member.value for member in members}
    known = _EVENT | {"data": _OWN_DATA.get(event.get("kind", ""), Slot.SAID)}
    if spared := event.get("protocol"):  # an own event's fields that the application marked
        known["data"] = dict.fromkeys(spared, Slot.PROTOCOL) | {OTHERS: Slot.SAID}
    known |= dict.fromkeys(ids, Slot.PROTOCOL)
    for member in members:
        if member.key == "texts":
            shapes = _shapes_of_texts(member.value, event.get("parts", []))
            for index, (_, start, end) in enumerate(_items(payload, member.start)):
                yield Place(start, end, within=partial(_in_piece, shape=shapes.get(index)))
        elif member.key != "parts":
            yield from _in_value(payload, member.value, member.start, member.end, known.get(member.key, NUMBER), 0)


def _shapes_of_texts(texts: list[str], parts: list[Any]) -> dict[int, Shape]:
    """The shape of each of a recorded event's texts that is a whole body, or whose key ends the text before it."""
    own = [int(part[1]) if isinstance(part, list) and part[0] == 0 else None for part in parts]
    if own == [0]:
        return {0: body_shapes.BODY}
    shapes: dict[int, Shape] = {}
    for before, index in pairwise(own):
        if before is not None and index is not None and (key := _LAST_KEY.search(texts[before][-200:])):
            shapes[index] = body_shapes.BODY.get(key[1], Slot.SAID)
    return shapes


def completed(piece: str) -> tuple[str, int, Any] | None:
    """A piece of a recorded body as whole JSON, the piece's offset in it, and its value. None if it is not JSON."""
    for opening in _OPENINGS:
        for closing in _CLOSINGS:
            text = opening + piece + closing
            try:
                value, end = _decode(text, len(text) - len(text.lstrip()))
            except (ValueError, RecursionError):
                continue
            if not text[end:].strip():
                return text, len(opening), value
    return None


def _in_piece(piece: str, shape: "Shape | None") -> list[Place] | None:
    """The places in a piece of a recorded body, or None if the body is not JSON."""
    if not (whole := completed(piece)):
        return None
    text, offset, value = whole
    found = body_shapes.BODY if text != piece else shape or body_shapes.recognised(value)
    places = _in_value(text, value, len(text) - len(text.lstrip()), len(text.rstrip()), found, 0)
    return list(_clipped(places, offset, len(piece)))


def _clipped(places: Iterable[Place], offset: int, length: int) -> Iterator[Place]:
    """The places within a stretch of their text, counted from its start."""
    for place in places:
        start, end = max(place.start - offset, 0), min(place.end - offset, length)
        if start < end:
            yield place._replace(start=start, end=end)


def _in_value(text: str, value: Any, start: int, end: int, shape: Shape, depth: int) -> Iterator[Place]:
    if isinstance(value, dict):
        if shape is Slot.MESSAGE or shape is Slot.PART or shape is Slot.RESULT:
            known = dialects.shape_of(shape, value)
            shape = conventions.of_result(value) if known is Slot.SAID else known
        elif shape is Slot.SETTINGS:
            shape = settings(value)
        elif callable(shape):
            shape = shape(value)
    if value is None or isinstance(value, bool) or shape is Slot.PROTOCOL:
        return
    if shape is Slot.SAID or depth > _DEEPEST:
        yield Place(start, end)
    elif isinstance(value, list):
        for item in _items(text, start):
            yield from _in_value(text, *item, shape, depth + 1)
    elif isinstance(value, dict) and isinstance(shape, Mapping):
        shape = shape if OTHERS in shape else conventions.extended(shape, value)
        for member in _members(text, start):
            if member.key not in shape:
                yield member.key_place._replace(field=OTHERS not in shape)
            inner = shape.get(member.key, shape.get(OTHERS, Slot.SAID))
            yield from _in_value(text, member.value, member.start, member.end, inner, depth + 1)
    elif isinstance(value, str) and isinstance(shape, Sealed):
        if value.startswith(("[", "{")):
            yield Place(start, end, within=partial(_in_piece, shape=shape.shape))
    elif not _is_spared(value, WORD if shape is Slot.SETTINGS else shape):
        yield Place(start, end, file=shape is Slot.FILE and isinstance(value, str))


def _is_spared(value: Any, shape: Shape) -> bool:
    if not isinstance(shape, re.Pattern):
        return False
    return bool(shape.fullmatch(value)) if isinstance(value, str) else isinstance(value, float)


class _Member(NamedTuple):
    key: str
    key_place: Place
    value: Any
    start: int
    end: int


def _members(text: str, opening: int) -> Iterator[_Member]:
    """The members of the object that opens at an offset."""
    items = _items(text, opening)
    for (key, start, end), value in zip(items, items, strict=True):
        yield _Member(key, Place(start, end), *value)


def _items(text: str, opening: int) -> Iterator[tuple[Any, int, int]]:
    """Each item of the list that opens at an offset, with its range. Of an object, its keys and values in turn."""
    start = _skip(text, opening + 1)
    while text[start] not in "]}":
        value, end = _decode(text, start)
        yield value, start, end
        start = _skip(text, end)


def _skip(text: str, offset: int) -> int:
    separators = _SEPARATORS.match(text, offset)
    return separators.end() if separators else offset
