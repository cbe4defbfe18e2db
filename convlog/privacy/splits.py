"""Finds and masks a text that runs from one string into the next, so that no string holds all of it.

The strings are the successive texts of one role in a message or a request, or one field's values in the events of a
stream that is stored as bytes. A request's messages may lie in different events, so all events are read first.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count, groupby
from typing import NamedTuple

import msgspec

from convlog.domain import fragments
from convlog.domain.events import MessageAppended, MessageReplaced, ModelAnswered, ModelCalled, Part
from convlog.domain.fragments import Fragment, Stretch
from convlog.domain.values import MASK
from convlog.privacy import documents, said
from convlog.stores.records import StreamRow

KINDS = {MessageAppended.kind, MessageReplaced.kind, ModelCalled.kind, ModelAnswered.kind}

Place = tuple[int, int]  # a stream and a version


class Share(msgspec.Struct, frozen=True, array_like=True):
    """Where a part of a split text stands, in numbers alone."""

    stream: int
    version: int
    document: int  # in the order of `documents.changed`
    string: int  # see `Fragment.number`
    start: int
    end: int
    size: int  # of the string, which tells whether another redaction has changed it


class _Edge(NamedTuple):
    """A string, or one end of a long one."""

    lane: object  # only neighbours in one lane join. None joins nothing
    text: str = ""
    source: tuple[int, int, int, int] = (0, 0, 0, 0)  # the first four fields of a `Share`
    offset: int = 0
    size: int = 0


class _Run(NamedTuple):
    """Pieces `start` to `stop - 1` of an earlier body."""

    body: Place
    start: int
    stop: int


class _Parts(msgspec.Struct):
    parts: list[Part] = []


_BREAK = _Edge(None)


class Splits:
    """Give `read` every event, ancestors' first, and then ask for each one `masked`."""

    def __init__(self, text: str) -> None:
        self._text, self._reach = text, len(text) + len(MASK)
        self._pattern = re.compile(f"{re.escape(MASK)}|({re.escape(text)})")
        self._texts: dict[tuple[Place, int], list[_Edge]] = {}  # by event, and index of its text
        self._bodies: dict[Place, tuple[list[int], list[_Run | list[_Edge]]]] = {}  # where each part starts, and it
        self._pieces: dict[tuple[Place, int], list[_Edge]] = {}  # by body and index, those that were looked up
        self._stretches: dict[Place, dict[int, dict[int, set[Stretch]]]] = {}  # by event, document and string
        self.first: dict[Place, tuple[Share, ...]] = {}  # for each event, a split text that it has a share of

    def read(self, lineage: Sequence[StreamRow], version: int, payload: bytes) -> None:
        """`lineage` is the event's stream, its parent, and so on."""
        place, lanes = (lineage[0].id, version), dict[object, list[_Edge]]()
        for number, (index, streamed, document) in enumerate(_documents(payload)):
            own = [] if streamed else self._texts.setdefault((place, index), [])
            for fragment in _strings(document):
                if streamed:
                    lanes.setdefault(fragment.keys, []).extend(self._edges(fragment, "", (*place, number)))
                elif fragment.is_text:
                    own += self._edges(fragment, fragment.role, (*place, number))
            self._search(own)
        for edges in lanes.values():
            self._search(edges)
        if parts := [self._part(lineage, place, part) for part in msgspec.json.decode(payload, type=_Parts).parts]:
            sizes = (part.stop - part.start if isinstance(part, _Run) else 1 for part in parts)
            self._bodies[place] = list(accumulate(sizes, initial=0)), parts
            self._search(edge for part in parts for edge in (self._ends(part) if isinstance(part, _Run) else part))

    def masked(self, place: Place, payload: bytes) -> bytes:
        """The payload with each of its shares of the text masked."""
        if not (found := self._stretches.get(place)):
            return payload
        numbers = count()
        return documents.changed(payload, lambda _, __, text: fragments.masked(text, found.get(next(numbers), {})))

    def _edges(self, fragment: Fragment, lane: str, document: tuple[int, int, int]) -> list[_Edge]:
        text, reach, source = fragment.text, self._reach, (*document, fragment.number)
        if (size := len(text)) <= 2 * reach:
            return [_Edge(lane, text, source, 0, size)] if text else []
        return [
            _Edge(lane, text[:reach], source, 0, size),
            _BREAK,
            _Edge(lane, text[-reach:], source, size - reach, size),
        ]

    def _part(self, lineage: Sequence[StreamRow], place: Place, part: Part) -> _Run | list[_Edge]:
        version, first, *stop = (part, 0) if isinstance(part, int) else part
        source = (next((held.id for held in lineage if version > held.base), 0), version) if version else place
        return _Run(source, first, stop[0]) if stop else self._texts.get((source, first), [])

    def _ends(self, run: _Run) -> list[_Edge]:
        """The two ends of a run. The rest was searched with the body that it repeats, which keeps this linear."""
        head, tail, start, stop = list[_Edge](), list[_Edge](), run.start, run.stop
        for edges in (head, tail):
            length = 0
            while start < stop and length < self._reach:
                if edges is head:
                    piece, start = self._piece(run.body, start), start + 1
                else:
                    piece, stop = self._piece(run.body, stop - 1)[::-1], stop - 1
                edges += piece
                length += sum(len(edge.text) for edge in piece)
        return [*head, *([_BREAK] if start < stop else []), *reversed(tail)]

    def _piece(self, body: Place, index: int) -> list[_Edge]:
        """One piece of a body. A run may lead through every earlier call, so each step on the way is remembered."""
        passed = []
        while (found := self._pieces.get((body, index))) is None:
            passed.append((body, index))
            starts, parts = self._bodies.get(body, ([0], []))
            part = parts[at] if 0 <= (at := bisect_right(starts, index) - 1) < len(parts) else []
            if not isinstance(part, _Run):
                found = part
                break
            body, index = part.body, part.start + index - starts[at]
        self._pieces.update(dict.fromkeys(passed, found))
        return found

    def _search(self, edges: Iterable[_Edge]) -> None:
        for _, group in groupby(edges, lambda edge: edge.lane):
            joined = list(group)
            texts = [edge.text for edge in joined]
            if len(texts) < 2 or self._text not in (whole := "".join(texts)):
                continue
            for found in fragments.shares(texts, (at.span() for at in self._pattern.finditer(whole) if at[1])):
                if len(found) > 1:
                    self._keep(tuple(_share(joined[index], start, end) for index, start, end in found))

    def _keep(self, split: tuple[Share, ...]) -> None:
        for share in split:
            self.first.setdefault(place := (share.stream, share.version), split)
            strings = self._stretches.setdefault(place, {}).setdefault(share.document, {})
            strings.setdefault(share.string, set()).add((share.start, share.end))


def lanes(payload: bytes) -> Iterator[list[tuple[int, Fragment]]]:
    """Each run of one event's strings that a reader would join, with the number of each string's document."""
    streams: dict[object, list[tuple[int, Fragment]]] = {}
    runs: list[list[tuple[int, Fragment]]] = []
    for number, (_, streamed, document) in enumerate(_documents(payload)):
        strings = [(number, fragment) for fragment in _strings(document) if fragment.text]
        if streamed:
            for each in strings:
                streams.setdefault(each[1].keys, []).append(each)
        else:
            texts = (each for each in strings if each[1].is_text)
            runs += [list(run) for _, run in groupby(texts, lambda each: each[1].role)]
    return (lane for lane in (*runs, *streams.values()) if len(lane) > 1)


def text_of(split: Iterable[Share], payloads: Mapping[Place, bytes]) -> str | None:
    """The text that these shares spell. None if another redaction has changed one of their strings."""
    texts = []
    for share in split:
        found = _documents(payloads[share.stream, share.version])[share.document :]
        strings = _strings(found[0][2])[share.string :] if found else []
        if not strings or len(string := strings[0].text) != share.size:
            return None
        if MASK in string[max(share.start - len(MASK) + 1, 0) : share.end + len(MASK) - 1]:
            return None
        texts.append(string[share.start : share.end])
    return "".join(texts)


def _strings(document: str) -> list[Fragment]:
    """Completing a piece of a body adds only keys, so its strings keep their numbers."""
    return fragments.of(document) or (fragments.of(whole[0]) if (whole := said.completed(document)) else [])


def _share(edge: _Edge, start: int, end: int) -> Share:
    return Share(*edge.source, edge.offset + start, edge.offset + end, edge.size)


def _documents(payload: bytes) -> list[tuple[int, bool, str]]:
    found = []

    def note(index: int, streamed: bool, document: str) -> str:
        found.append((index, streamed, document))
        return document

    documents.changed(payload, note)
    return found
