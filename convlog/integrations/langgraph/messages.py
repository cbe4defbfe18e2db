"""Turns LangChain's messages into Chat Completions messages, and back without loss.

What that form has no place for, such as the class, the id and the usage, goes into the event's `meta`.
"""

import copy
import json
from collections.abc import Hashable, Sequence
from typing import Any

import msgspec
from langchain_core import messages as langchain
from langgraph.checkpoint.serde.base import SerializerProtocol
from pydantic_core import to_jsonable_python

from convlog import Session, commands, events
from convlog.domain.window import MASKED_REASONING
from convlog.integrations._shared.tagged import Fields
from convlog.integrations.langgraph import values

KIND = "langgraph.message"  # a message outside the transcript, such as a pending write's or a subgraph's
_META, _MASK = "convlog.packed", "[redacted]"

_CLASSES: dict[str, type[langchain.BaseMessage]] = {
    "human": langchain.HumanMessage,
    "ai": langchain.AIMessage,
    "system": langchain.SystemMessage,
    "tool": langchain.ToolMessage,
}
_TYPES = {kind: name for name, kind in _CLASSES.items()}
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_SPARED = ("usage_metadata", "status")
_NAMED = ("additional_kwargs", "response_metadata")  # their keys are a provider's, and nobody's words
_COUNTS = ("usage_metadata", "response_metadata")
_IMMUTABLE = (str, int, float, bool, type(None))
_ABSENT = object()
_new, _set = object.__new__, object.__setattr__
_DICTS = (("additional_kwargs", dict), ("response_metadata", dict))
# The containers of a message that has only text, which most have. They are quicker made anew than copied.
_EMPTY = dict.fromkeys(_CLASSES, _DICTS) | {"ai": (*_DICTS, ("tool_calls", list), ("invalid_tool_calls", list))}

Json = dict[str, Any]


class Stored(values.Reference):
    """A message in the log. It hands out copies, since a node may change a message in place."""

    def __init__(self, message: Json, meta: Json, serde: SerializerProtocol, *, masked: bool = False) -> None:
        self.message, self.meta, self.masked = message, meta, masked
        self.version = self.place = 0  # its event, and its version in the transcript if it was put there
        self.call: int | None = None
        packed = meta[_META]
        type_, self.id, *shape = packed["shape"]
        rest = values.unpacked(packed["value"], shape[0], serde) if shape else {}
        spoiled = masked or meta.get(MASKED_REASONING)
        fields = _fields_of(type_, self.id, _without_masked_reasoning(message) if spoiled else message)
        fields = fields | rest if rest else fields
        if type_ == "object":
            self._kind, self._fields = type(fields["object"]), dict(_state_of(fields["object"]))
        else:
            self._kind, self._fields = _CLASSES.get(type_, dict), fields
        self._private = getattr(fields["object"], "__pydantic_private__", None) if type_ == "object" else None
        self._extra = self._fields.pop("__extra__", None) if self._kind is not dict else None
        self._empty: Sequence[tuple[str, type]] = _EMPTY.get(type_, ())
        self._mutable: Sequence[str] = ()
        if rest or type_ == "dict" or type(message["content"]) is not str or "tool_calls" in message:
            self._empty = ()
            self._mutable = [name for name, field in self._fields.items() if type(field) not in _IMMUTABLE]
        self._numeric: Sequence[str] | None = None if self._mutable or self._kind is dict else ()
        self.key = self.id or _key_of_content(self._fields.get("content"))

    @classmethod
    def of_event(cls, event: events.Event, serde: SerializerProtocol) -> "Stored":
        assert isinstance(event, events.MessageAppended | events.Emitted) and event.meta
        if isinstance(event, events.Emitted):
            stored = cls(event.data, event.meta, serde, masked=bool(event.masked))
            stored.call = event.about
        else:
            stored = cls(event.message, event.meta, serde, masked=bool(event.masked))
            stored.call, stored.place = event.call, event.place
        stored.version = event.version
        return stored

    @classmethod
    def of_message(cls, message: Any, serde: SerializerProtocol, session: Session) -> "Stored":
        """Equal to what another process will read, so that a cached thread behaves like any other."""
        chat, meta = _encoded(message, serde)
        [draft] = session.masked(commands.append([chat], meta=meta)).drafts
        return cls(draft.message, draft.meta or {}, serde)

    @property
    def is_instruction(self) -> bool:
        return self.message.get("role") in ("system", "developer")

    def fresh(self) -> Any:
        """Fills a model as its `__setstate__` does. Validating each message again would take most of a turn's time."""
        fields = self._fields.copy()
        for name, kind in self._empty:
            fields[name] = kind()
        for name in self._mutable:
            fields[name] = _copied(fields[name])
        if self._kind is dict:
            return fields
        _set(message := _new(self._kind), "__dict__", fields)
        _set(message, "__pydantic_fields_set__", set(fields))
        _set(message, "__pydantic_extra__", _copied(self._extra) if self._extra else {})
        _set(message, "__pydantic_private__", self._private and copy.deepcopy(self._private))
        return message

    def equals(self, message: Any) -> bool:
        """Quick, and never wrongly true. It is wrongly false if storing changes a value, as it does a tuple."""
        try:
            if (kind := type(message)) is not self._kind or kind is dict:
                return kind is self._kind and message == self._fields and self._has_types_of(message)
            if message.__dict__ != self._fields or (message.__pydantic_extra__ or None) != self._extra:
                return False
            return self._numeric == () or self._has_types_of(message.__dict__)
        except ValueError:  # numpy refuses to compare arrays so
            return False

    def _has_types_of(self, fields: Json) -> bool:
        """Tells apart 1, 1.0 and True, which Python takes as equal. A provider's counts are skipped, for speed."""
        if self._numeric is None:
            self._numeric = tuple(name for name, own in self._fields.items() if name not in _COUNTS and _numbers(own))
        return all(_numbers(fields[name]) == _numbers(self._fields[name]) for name in self._numeric)

    @property
    def form(self) -> bytes:
        """The same for two messages exactly if they are stored alike."""
        return msgspec.json.encode([self.message, self.meta], order="sorted")

    def may_hide(self, other: "Stored") -> bool:
        """Whether masking some of the other message's text could have given this one."""
        mine, theirs = (json.dumps([each.message, each.meta], ensure_ascii=False) for each in (self, other))
        first, *pieces = mine.split(_MASK)
        end = len(first) if theirs.startswith(first) else -1
        for piece in pieces:
            if end < 0 or (end := theirs.find(piece, end)) < 0:
                return False
            end += len(piece)
        return end >= 0


def key_of(message: Any) -> Hashable:
    """What a message keeps when it is edited: its id. One that has none is known by its content."""
    if type(message) is dict:
        return id if isinstance(id := message.get("id"), str) and id else _key_of_content(message.get("content"))
    return message.key if type(message) is Stored else message.id or _key_of_content(message.content)


def _numbers(value: Any) -> list[type]:
    """The type of each number in a value."""
    if isinstance(value, dict | list):
        return [kind for item in (value.values() if isinstance(value, dict) else value) for kind in _numbers(item)]
    return [type(value)] if isinstance(value, int | float) else []


def _key_of_content(content: Any) -> Hashable:
    return (content if isinstance(content, str) else repr(content),)


def _state_of(message: Any) -> Json:
    if isinstance(message, dict):
        return message
    extra = message.__pydantic_extra__
    state: Json = message.__dict__
    return state | {"__extra__": extra} if extra else state


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _copied(item) for key, item in value.items()} if value else {}
    if kind is list:
        return list(map(_copied, value)) if value else []
    return value if kind in _IMMUTABLE else copy.deepcopy(value)


def _encoded(message: Any, serde: SerializerProtocol) -> tuple[Json, Json]:
    """The Chat Completions message, and a `meta` with each field that cannot be read back from it."""
    packer, fields = values.Packer(serde), _state_of(message)
    type_ = "dict" if type(message) is dict else _TYPES.get(type(message), "object")
    chat = _as_json(message) if type_ == "dict" else _as_chat(message)
    id = fields.get("id") if isinstance(fields.get("id"), str) else None
    implied = _fields_of(type_, id, chat)
    spared, named = ((), ()) if type_ == "dict" else (_SPARED, _NAMED)
    rest = Fields(
        (name, packer.spared(field) if name in spared else values.as_fields(field) if name in named else field)
        for name, field in ({"object": message} if type_ == "object" else fields).items()
        if _differs(implied.get(name, _ABSENT), field)
    )
    if not rest:
        return chat, {_META: {"shape": [type_, id]}}
    said, shape = packer.pack(rest)
    return chat, {_META: {"shape": [type_, id, shape], "value": said}}


def _differs(implied: Any, field: Any) -> bool:
    try:
        return type(implied) is not type(field) or bool(implied != field)
    except ValueError:
        return True


def _as_json(value: Any) -> Any:
    if type(value) is str:
        return value
    json_ = to_jsonable_python(_mended(value), fallback=str, bytes_mode="base64")
    return json.loads(json.dumps(json_), parse_constant=str)


def _mended(value: Any) -> Any:
    """Replaces lone surrogates, as the log would, since pydantic refuses them."""
    if type(value) is dict:
        return {_mended(key): _mended(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_mended, value))
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if type(value) is str else value


def _as_chat(message: langchain.BaseMessage) -> Json:
    role = next((_ROLES[name] for name, kind in _CLASSES.items() if isinstance(message, kind)), None)
    chat = {"role": role or getattr(message, "role", message.type), "content": _as_json(message.content)}
    if message.name is not None:
        chat["name"] = message.name
    if isinstance(message, langchain.ToolMessage):
        chat["tool_call_id"] = message.tool_call_id
    if isinstance(message, langchain.AIMessage) and message.tool_calls:
        chat["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(_as_json(call["args"]), ensure_ascii=False)},
            }
            for call in message.tool_calls
        ]
    return chat


def _fields_of(type_: str, id: str | None, chat: Json) -> Json:
    """The fields of a LangChain message that has no more than its Chat Completions form says."""
    if type_ not in _CLASSES:
        return {} if type_ == "object" else chat if id is None else chat | {"id": id}
    fields = {
        "content": chat["content"],
        "additional_kwargs": {},
        "response_metadata": {},
        "type": type_,
        "name": chat.get("name"),
        "id": id,
    }
    if type_ == "ai":
        fields["tool_calls"] = list(map(_tool_call, chat.get("tool_calls", ())))
        fields["invalid_tool_calls"], fields["usage_metadata"] = [], None
    elif type_ == "tool":
        fields |= {"tool_call_id": chat["tool_call_id"], "artifact": None, "status": "success"}
    return fields


def _tool_call(call: Json) -> Json:
    arguments = json.loads(call["function"]["arguments"])  # masking leaves JSON, but may make a string of an object
    arguments = arguments if isinstance(arguments, dict) else {}
    return {"name": call["function"]["name"], "args": arguments, "id": call["id"], "type": "tool_call"}


def _without_masked_reasoning(chat: Json) -> Json:
    """A provider refuses reasoning whose text no longer matches its signature."""

    def is_spoiled(part: Any) -> bool:
        signed = isinstance(part, dict) and part.get("type") in ("thinking", "reasoning") and "signature" in str(part)
        return signed and _MASK in str(part)

    content = chat.get("content")
    return chat | {"content": [part for part in content if not is_spoiled(part)]} if isinstance(content, list) else chat
