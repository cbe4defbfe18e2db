"""Builds the response that a stream's chunks add up to.

The chunks themselves are not kept: a secret split between two of them would survive redaction.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from convlog.recording import wire
from convlog.recording.wire import Json

# Providers repeat these rather than add to them.
_NAMES = frozenset({"role", "id", "type", "name", "format", "channel"})
_ENDINGS = frozenset({"response.completed", "response.incomplete", "response.failed"})
_EVENT_END = re.compile(rb"\n\r?\n|\r\r")


class _Text(list[str]):
    """A string that is still arriving. Adding to a real one would take quadratic time."""


class Assembly(ABC):
    def __init__(self) -> None:
        self.begun = False  # an event has come
        self.ended = False  # nothing more will come
        self._unfinished = bytearray()
        self._response: Json = {}

    @property
    @abstractmethod
    def complete(self) -> bool:
        """Whether the model had said all that it had to."""

    @abstractmethod
    def response(self) -> Json: ...

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Yields the same bytes an event at a time, so that only what the caller took counts as delivered."""
        edge = bytes(self._unfinished[-2:])  # the blank line that ends an event may have begun in the last chunk
        start = 0
        for match in _EVENT_END.finditer(edge + chunk):
            end = match.end() - len(edge)
            piece, start = chunk[start:end], end
            lines, self._unfinished = bytes(self._unfinished + piece).splitlines(), bytearray()
            self._event(b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip())
            yield piece
        if rest := chunk[start:]:
            self._unfinished += rest
            yield rest

    def _event(self, data: bytes) -> None:
        self.begun |= bool(data)
        if data.startswith(b"[DONE]"):
            self.ended = True
        elif not self.ended and isinstance(event := wire.parse(data), dict):
            if failure := event.get("error") or (event.get("type") == "error" and event):
                self._response["error"], self.ended = failure, True
            self._add(event)

    @abstractmethod
    def _add(self, event: Json) -> None: ...


class ChatAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, Json] = {}

    @property
    def complete(self) -> bool:
        finished = bool(self._choices) and all(choice.get("finish_reason") for choice in self._choices.values())
        return (finished or self.ended) and "error" not in self._response

    def response(self) -> Json:
        choices = [_settled(self._choices[index]) for index in sorted(self._choices)]
        for choice in choices:
            for call in wire.objects(choice["message"].get("tool_calls")):
                call.pop("index", None)
        return self._response | {"object": "chat.completion", "choices": choices}

    def _add(self, event: Json) -> None:
        self._response |= {name: value for name, value in event.items() if value and name != "obfuscation"}
        for part in wire.objects(event.get("choices")):
            index = _index(part, "index")
            choice = self._choices.setdefault(
                index, {"index": index, "message": {"role": "assistant", "content": None}}
            )
            if isinstance(delta := part.pop("delta", None), dict):
                _merge(choice["message"], delta)
            if logprobs := part.pop("logprobs", None):
                _merge(choice, {"logprobs": logprobs})
            choice |= {name: value for name, value in part.items() if value is not None and name != "message"}


class ResponsesAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, Json] = {}
        self._texts: dict[int, list[str]] = {}

    @property
    def complete(self) -> bool:
        return self.ended and not self._response.get("error")

    def response(self) -> Json:
        if self._response.get("output"):
            return self._response
        items = self._items | {
            index: {"type": "message", "role": "assistant", **self._items.get(index, {})}
            | {"status": "incomplete", "content": [{"type": "output_text", "text": "".join(text), "annotations": []}]}
            for index, text in self._texts.items()
        }
        return self._response | {"output": [items[index] for index in sorted(items)]}

    def _add(self, event: Json) -> None:
        kind, index = wire.text(event.get("type")), _index(event, "output_index")
        if isinstance(event.get("response"), dict):
            self._response |= event["response"]
            self.ended |= kind in _ENDINGS
        elif kind.startswith("response.output_item.") and isinstance(event.get("item"), dict):
            self._items[index] = event["item"]
            self._texts.pop(index, None)
        elif kind == "response.output_text.delta" and isinstance(event.get("delta"), str):
            self._texts.setdefault(index, []).append(event["delta"])


def _index(value: Json, name: str) -> int:
    return value[name] if type(value.get(name)) is int else 0


def _merge(whole: Json, delta: Json) -> None:
    """Strings and lists grow, objects merge, and any other value replaces the one before it."""
    for name, value in delta.items():
        held = whole.get(name)
        if isinstance(value, str) and name not in _NAMES:
            if not isinstance(held, _Text):
                held = whole[name] = _Text()
            held.append(value)
        elif isinstance(value, dict):
            if not isinstance(held, dict):
                held = whole[name] = {}
            _merge(held, value)
        elif isinstance(value, list):
            for item in value:
                if type(held) is not list:
                    held = whole[name] = []
                _merge_item(held, item)
        elif value is not None and (value != "" or name not in whole):
            whole[name] = value


def _merge_item(items: list[Any], item: object) -> None:
    """An item goes on with the last one of its index, unless it names another id or type."""
    if not isinstance(item, dict):
        items.append(item)
        return
    for held in reversed(items if "index" in item or "function" in item else ()):
        if isinstance(held, dict) and held.get("index") == item.get("index"):
            if all(not item.get(name) or held.get(name) in (None, "", item[name]) for name in ("id", "type")):
                _merge(held, item)
                return
            break
    items.append({})
    _merge(items[-1], item)


def _settled(value: Any) -> Any:
    if isinstance(value, list):
        return "".join(value) if isinstance(value, _Text) else list(map(_settled, value))
    return {name: _settled(item) for name, item in value.items()} if isinstance(value, dict) else value
