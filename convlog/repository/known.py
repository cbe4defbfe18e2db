"""What a session is known to hold, so that a call can refer to it. It is cached, and checked by the chain."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

import msgspec

from convlog.domain import bodies, likeness
from convlog.domain.cutting import Cut, Layout
from convlog.domain.events import Event, MessageAppended, ModelCalled, Part, Recorded, Retracted
from convlog.domain.likeness import Gist
from convlog.domain.overlap import Line
from convlog.errors import TamperedError
from convlog.repository import transcripts
from convlog.repository.calls import Reader
from convlog.repository.sessions import Head

_RECENT = 48  # a cold process looks for earlier calls in so many events before the newest one
_CATCH_UP = 256
_LARGE = 2048  # a piece of this size is looked for in the history before it is stored,
_BYTES_AN_EVENT = 8  # one event further back for so many of its bytes, so the search costs as much as it can save
_MAX_WEIGHT = 16 * 2**20


class Known:
    """Redacted events are left out, so that a new call does not inherit their inexactness."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._reset()

    def _reset(self) -> None:
        self._end = (-2, b"")  # the version and link that it has reached
        self._calls: dict[str | None, ModelCalled] = {}  # the newest call for each purpose
        self._layouts: dict[str | None, Layout] = {}
        self.sent: dict[str | None, Sequence[bytes]] = {}  # for each purpose, messages that may well be sent again
        self._large: dict[int, Part] = {}  # large pieces by their hash, in the events from `_searched` on
        self._searched = 0
        self.shed()

    def shed(self) -> None:
        """Keep only the last requests, which are all that a caller who resends its history needs."""
        pieces = [piece for layout in self._layouts.values() for piece in layout.pieces]
        self.weight = 1000 + sum(map(len, pieces)) + 150 * (len(pieces) + len(self._large))
        self._sources: dict[bytes, Part] = {}
        self._gists: dict[bytes, Gist] = {}
        self._lines: list[Line] = []  # the transcript's end, oldest first

    def move_to(self, head: Head) -> None:
        self._head, (version, link), state = head, self._end, head.state
        if version >= 0 and 0 < state.version - version <= _CATCH_UP:
            with suppress(TamperedError):  # if the rows are damaged rather than rolled back, the fresh load says so
                self.follow(head.history.after(version, link, state.version))
        if self._end != (state.version, head.link):
            self._reset()
            if state.called:
                first, last = max(state.called - _RECENT, 0), min(state.called + _RECENT, state.version)
                for event in head.history.read([(first, last)]):
                    self._learn(event)
            self._end, self._searched = (state.version, head.link), state.version + 1

    def landed(self, head: Head, events: Sequence[Event], body: Cut) -> None:
        """Events that were decided on `head` are committed. `body` is that of the last."""
        if self._end == (head.state.version, head.link):
            self.follow(events)
            if isinstance(call := events[-1], ModelCalled):
                self._layouts[call.purpose] = Layout(call.version, body.pieces, call.parts)
                # The last message often changes before it is resent. Only a list of objects can have been cut.
                self.sent[call.purpose] = body.items[:-1] if len(body.pieces) > 1 else ()

    def follow(self, events: Iterable[Event]) -> None:
        for event in events:
            self._learn(event)
            if isinstance(event, MessageAppended):
                self._lines.append(self._line(event))
            elif isinstance(event, Retracted):
                while self._lines and self._lines[-1].event.version > event.keep:
                    self._lines.pop()
            self._end = (event.version, event.link)

    def newest(self, count: int) -> list[Line]:
        """The transcript's last messages, newest first."""
        missing = count - len(self._lines)
        version = self._lines[0].event.previous if self._lines else self._head.state.last
        if missing > 0 and version:
            older = list(islice(transcripts.newest_first(self._head, version, 0, 2 * missing), missing))
            for event in older:
                self._learn(event)
            self._lines[:0] = map(self._line, reversed(older))
        return self._lines[: -count - 1 : -1]

    def gist(self, raw: bytes) -> Gist:
        if (found := self._gists.get(raw)) is None:
            found = likeness.NOTHING
            with suppress(ValueError, RecursionError):
                found = likeness.gist(msgspec.json.decode(raw))
            self._gists[raw] = found
            self.weight += 2 * len(raw) + 200
        return found

    def layout(self, purpose: str | None) -> Layout | None:
        """Of the last request that had this purpose."""
        call, layout = self._calls.get(purpose), self._layouts.get(purpose)
        if call and (layout is None or layout.version != call.version):
            read = Reader(self._head.history, call.version, self._learn)
            body = bodies.reassemble(call, read, {layout.version: layout.pieces} if layout else None)
            if body.redacted:
                return None
            layout = self._layouts[purpose] = Layout(call.version, body.pieces, call.parts)
        return layout

    def find(self, piece: bytes) -> Part | None:
        if piece not in self._sources and len(piece) >= _LARGE:
            self._search_from(max(self._head.state.version - len(piece) // _BYTES_AN_EVENT, 0))
            if part := self._large.get(hash(piece)):
                self._learn(self._head.history.event(part if isinstance(part, int) else part[0]))
        return self._sources.get(piece)

    def _search_from(self, first: int) -> None:
        if first < self._searched:
            for event in self._head.history.read([(first, self._searched - 1)]):
                for piece, part in _pieces(event):
                    self._index(piece, part)
            self._searched = first

    def _index(self, piece: bytes, part: Part) -> None:
        if len(piece) >= _LARGE and self._large.setdefault(hash(piece), part) is part:
            self.weight += 150

    def _line(self, event: MessageAppended) -> Line:
        return Line(event, self.gist(bytes(event.raw)))

    def _learn(self, event: Event) -> None:
        for piece, part in _pieces(event):
            self._sources.setdefault(piece, part)
            self._index(piece, part)
            self.weight += 2 * len(piece) + 400
        if isinstance(event, ModelCalled) and event.version > getattr(self._calls.get(event.purpose), "version", 0):
            self._calls[event.purpose] = event


@contextmanager
def known(head: Head) -> Iterator[Known]:
    """For one thread at a time."""
    cache, key, found = head.history.tenant.cache, _key(head), peek(head) or Known()
    with found.lock:
        try:
            yield found
        except BaseException:
            cache.drop(key)
            raise
        if found.weight > _MAX_WEIGHT:
            found.shed()
        if found.weight <= _MAX_WEIGHT:
            cache.put(key, found, found.weight)
        else:
            cache.drop(key)


def peek(head: Head) -> Known | None:
    found: Known | None = head.history.tenant.cache.get(_key(head))
    return found


def _key(head: Head) -> Hashable:
    """A redaction starts a new epoch, and so leaves behind what was known."""
    return head.stream.tenant, "known", head.stream.id, head.stream.epoch


def _pieces(event: Event) -> Iterator[tuple[bytes, Part]]:
    if isinstance(event, MessageAppended) and not event.masked:
        yield bytes(event.raw), event.version
    elif isinstance(event, Recorded) and not event.masked:
        yield from ((bodies.text(event, index), (event.version, index)) for index in range(len(event.texts)))
