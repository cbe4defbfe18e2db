"""Runs a log's detectors, the supplied ones and the application's own, over one string."""

import os
import pkgutil
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from convlog.errors import DetectorError, InvalidInputError
from convlog.privacy import detectors, unescaping

Detector = str | Callable[[str], Iterable[Any]]

_REMEMBERED = 20_000  # strings


class Found(NamedTuple):
    start: int
    end: int
    detector: str


class Finder:
    """It remembers what it found in each string by the string's hash, so that no detector reads a string twice."""

    def __init__(self, given: Iterable[Detector]) -> None:
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise InvalidInputError('give the detectors as a list, such as ["card", "iban", my_function]')
        given = list(given)
        self._supplied = {each: _supplied(each) for each in given if isinstance(each, str)}
        self.own = [each for each in given if not isinstance(each, str)]
        if not all(map(callable, self.own)):
            raise InvalidInputError("a detector is a name, or a function that takes a text and returns what it finds")
        self.names = [*self._supplied, *map(_name, self.own)]
        self._recent: dict[bytes, list[Found]] = {}
        self._older: dict[bytes, list[Found]] = {}

    def find(self, text: str, label: str = "") -> list[Found]:
        """Ascending stretches that do not overlap. `label` is the key under which JSON holds the text."""
        lead = f"{label[-40:]}: " if label and len(text) <= 64 else ""
        found = [Found(max(start - len(lead), 0), end - len(lead), name) for start, end, name in self.scan(lead + text)]
        if self.own and text:
            key = _key(text)
            if (own := self._recent.get(key, self._older.get(key))) is None:
                own = _in_both_readings(text, self._by_own)
            self._remember(key, own)
            found += own
        return _merged(each for each in found if each.start < each.end)

    def scan(self, text: str) -> list[Found]:
        """What the supplied detectors find."""
        return _in_both_readings(text, self._by_supplied) if self._supplied else []

    def note_masked(self, text: str, found: list[Found]) -> None:
        """Spare the application's detectors what lies between the masks, which they have just read."""
        edges = [0, *(edge for each in found for edge in each[:2]), len(text)] if self.own else []
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if (key := _key(text[start:end])) not in self._recent:
                self._remember(key, [])

    def _remember(self, key: bytes, found: list[Found]) -> None:
        if len(self._recent) >= _REMEMBERED:
            self._recent, self._older = {}, self._recent
        self._recent[key] = found

    def _by_supplied(self, text: str) -> list[Found]:
        text, supplied = unescaping.folded(text), self._supplied
        names = [name for name in detectors.worth_running(text) if name in supplied]
        return [Found(start, end, name) for name in names for start, end in supplied[name](text)]

    def _by_own(self, text: str) -> list[Found]:
        return [found for detector in self.own for found in _run(detector, text)]


def _in_both_readings(text: str, find: Callable[[str], list[Found]]) -> list[Found]:
    """What looks like an escape may be none, so the text is also read as it stands."""
    found = find(text)
    if unescaping.may_be_escaped(text) and (plain := unescaping.unescaped(text)) != text and (more := find(plain)):
        stretches = unescaping.escaped_stretches(text, [each[:2] for each in more])
        after_escape = {start - 1 for start, _ in stretches if text[start - 2 : start - 1] == "\\"}
        found = [each for each in found if each.start not in after_escape]  # the n of \n starts no address
        found += [Found(*stretch, each.detector) for stretch, each in zip(stretches, more, strict=True)]
    return found


def _run(detector: Callable[[str], Iterable[Any]], text: str) -> list[Found]:
    """The error is raised outside the handler, so that it has no link to an exception that may quote the text."""
    name = _name(detector)
    try:
        results = detector(text)
        if isinstance(results, Iterable) and not isinstance(results, str | bytes):
            found = [Found(start, end, name) for result in results for start, end in _stretches(result, text)]
            if all(type(start) is type(end) is int and 0 <= start <= end <= len(text) for start, end, _ in found):
                return found
        problem = "must return a list of the texts that it finds, or of their (start, end) within the text"
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        problem = f"raised {type(error).__name__} at {frame.filename}:{frame.lineno}"
    raise DetectorError(f"the detector {name!r} {problem}. The text could not be checked, so it was not stored")


def _stretches(result: Any, text: str) -> Iterator[tuple[Any, Any]]:
    if isinstance(result, str):
        yield from (match.span() for match in re.finditer(re.escape(result), text))
        if result not in text:
            yield None, None
    elif isinstance(result, re.Match):
        yield result.span()
    elif hasattr(result, "start") and hasattr(result, "end"):
        yield result.start, result.end
    else:
        yield tuple(result) if isinstance(result, tuple | list) and len(result) == 2 else (None, None)


def _merged(found: Iterable[Found]) -> list[Found]:
    merged: list[Found] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if merged and each.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(each.end, merged[-1].end))
        else:
            merged.append(each)
    return merged


def _supplied(name: str) -> Callable[[str], Iterator[tuple[int, int]]]:
    if name not in detectors.SUPPLIED:
        raise InvalidInputError(f"there is no detector {name!r:.40}; choose from {', '.join(detectors.SUPPLIED)}")
    return detectors.SUPPLIED[name]


def _name(detector: object) -> str:
    return str(getattr(detector, "__name__", type(detector).__name__))


def _key(text: str) -> bytes:
    return sha256(text.encode(errors="surrogatepass")).digest()


def from_environment() -> list[Detector]:
    """The detectors that `CONVLOG_MASK` lists, each a name or `module:function`."""
    if (setting := os.environ.get("CONVLOG_MASK")) is None:
        return []
    if not (names := setting.replace(",", " ").split()):  # a variable that failed to expand must not turn masks off
        raise InvalidInputError("CONVLOG_MASK is empty; list detectors in it, such as card,iban, or unset it")
    try:
        return [pkgutil.resolve_name(name) if ":" in name else name for name in names]
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInputError(f"CONVLOG_MASK names a function that cannot be loaded: {error}") from None
