"""What a session is known to hold, so that a call can refer to it. It is cached, and checked by the chain.

Large pieces are known by their hashes and large messages are abridged, so a turn costs what its own request holds,
however many images or documents came before it.
"""

import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import cast

import msgspec
from msgspec.structs import replace

from convlog.domain.events import Event, MessageAppended, ModelAnswered, ModelCalled, Part, Recorded, Reduced
from convlog.domain.transcript import Transcript
from convlog.domain.values import MASK
from convlog.errors import TamperedError
from convlog.recording import abridging, bodies, gists, origins
from convlog.recording.abridging import LARGE, Key
from convlog.recording.cutting import CutBody, Layout
from convlog.recording.gists import NOTHING, Gist, Line
from convlog.recording.reading import Reader
from convlog.recording.remasking import Masked
from convlog.repository import screening, transcripts
from convlog.repository.heads import Head
from convlog.sealing.chain import open_alone

_RECENT = 48  # a cold process looks for earlier calls in so many events before the newest one
_CATCH_UP = 256
_BYTES_AN_EVENT = 8  # a large piece is sought one event further back for so many bytes, which costs what it can save
_MAX_WEIGHT = 16 * 2**20
_MAX_RESENT = 2**20  # bytes of a request's large messages that are kept, to spare parsing them if they are resent


class BodyIndex:
    """Redacted events are left out, so that a new call does not inherit their inexactness."""

    def __init__(self) -> None:
        self.in_use = threading.Lock()
        self.forget()
        self.end_use()

    def end_use(self) -> None:
        """Let go of what was worked out about the large pieces of one request."""
        self._keys: dict[bytes, Key] = {}

    def forget(self) -> None:
        self._end = (-2, b"")  # the version and link that it has reached
        self._calls: dict[str | None, int] = {}  # the version of the newest call for each purpose
        self._layouts: dict[str | None, Layout] = {}
        self.sent: dict[str | None, Sequence[bytes]] = {}  # for each purpose, messages that may well be sent again
        self._large: dict[Key, Part] = {}  # the large pieces, among them all in the events from `_searched` on
        self._searched = 0
        self._choices: dict[int, int] = {}  # for each call that may have had several choices, its outcome's version
        self.shed()

    def shed(self) -> None:
        """Keep only the last requests, which are all that a caller who resends its history needs."""
        pieces = [piece for layout in self._layouts.values() for piece in layout.pieces]
        held = [*pieces, *(item for items in self.sent.values() for item in items if len(item) >= LARGE)]
        self.weight = 1000 + sum(len(piece) for piece in held if isinstance(piece, bytes))
        self.weight += 150 * (len(pieces) + len(self._large))
        self._sources: dict[bytes, Part] = {}  # the small pieces
        self._pieces: dict[Part, Key] = {}  # what each part refers to, small or large
        self._gists: dict[Key, Gist] = {}
        self._masked: list[Masked] | None = None
        self._instructions: dict[int, Line] = {}
        self._beside: dict[int, dict[int, Line]] = {}
        self._lines = Transcript(self._line)

    def move_to(self, head: Head) -> None:
        self._head, self._history, (version, link), state = head, head.recent, self._end, head.state
        if version >= 0 and 0 < state.version - version <= _CATCH_UP:
            with suppress(TamperedError):  # if the rows are damaged rather than rolled back, the fresh load says so
                self.follow(self._history.after(version, link, state.version))
        if self._end != (state.version, head.link):
            self.forget()
            if state.called:
                self._read_around(head, state.called)
            self._end, self._searched = (state.version, head.link), state.version + 1

    def landed(self, head: Head, events: Sequence[Event], body: CutBody, keys: Sequence[Key]) -> None:
        """Take in events that were decided on `head` and are committed. The last has this body, with these keys."""
        if self._end == (head.state.version, head.link):
            self.follow(events)
            if isinstance(call := events[-1], ModelCalled):
                self._layouts[call.purpose] = Layout(call.version, keys, call.parts)
                # The last message often changes before it is resent. Only a list of objects can have been cut.
                self.sent[call.purpose] = _worth_keeping(body.items[:-1]) if len(body.pieces) > 1 else ()

    def follow(self, events: Iterable[Event]) -> None:
        for event in events:
            self._learn(event)
            self._lines.apply(event)
            self._end = (event.version, event.link)

    def newest(self, count: int) -> list[Line]:
        """The transcript's last messages, oldest first."""
        lines = self._lines
        missing, version = count - len(lines.kept), lines.before if lines.kept else self._head.state.last
        if missing > 0 and version:
            older = []
            for event in islice(transcripts.newest_first(self._head, version, 2 * missing), missing):
                self._learn(event)
                older.append(self._line(event))
            older.reverse()
            lines.prepend([line.place for line in older], older, older[0].previous)
        return lines.kept[-count:]

    def text(self, line: Line) -> str:
        """A line's text, not abridged."""
        return gists.gist(self._event(line).message, whole=True).text if line.gist.abridged else line.gist.text

    def appended_text(self, line: Line) -> str | None:
        """The whole text of a question that the application appended. None if it was written with a call."""
        event = self._event(line)
        recorded = origins.came_in_request(self._history, self._head.state.version, event)
        return None if recorded else gists.gist(event.message, whole=True).text

    def passed_over(self, reply: Sequence[Line], question: int) -> list[MessageAppended]:
        """The replies that a recorded one replaced since the version of its question, and its call's other choices."""
        first, standing = reply[0], self._lines.places
        assert first.call
        others = origins.other_choices(self._history, self._choices[first.call]) if first.call in self._choices else []
        if first.place > first.call + 1:  # or else no retraction came between the request and its reply
            others += [
                event for event in origins.replies(self._history, question, first.place) if event.place not in standing
            ]
        return others

    def beside(self, place: int) -> dict[int, Line]:
        """The messages that were written right before and after one, under -1 and 1, though they may be retracted."""
        if place not in self._beside:
            found = origins.neighbours(self._history, self._head.state.version, place)
            self._beside[place] = {step: self._line(event) for step, event in found.items()}
        return self._beside[place]

    def instruction(self, place: int) -> Line:
        if place not in self._instructions:
            pinned = self._head.pinned.get(place)
            event = None if pinned and not self._head.state.masked else self._history.event(place)
            raw = bytes(event.raw if isinstance(event, MessageAppended) else getattr(pinned, "raw", b""))
            self._instructions[place] = Line(self.gist(self._compared(raw)), place, masked=bool(event and event.masked))
        return self._instructions[place]

    def summary(self) -> str:
        """The text of the summary in force, if there is one."""
        version = self._head.state.summary
        found = self._head.pinned.get(version) or (version and self._history.event(version))
        return found.summary if isinstance(found, Reduced) else found if isinstance(found, str) else ""

    def masked(self) -> list[Masked]:
        """Every redacted message that the session holds, even one that was retracted or only sent."""
        if self._masked is None:
            self._masked = []
            for event in self._history.read(self._head.state.masked):
                if event.masked and isinstance(event, MessageAppended):
                    self._masked.append(Masked(self.gist(bytes(event.raw)), bytes(event.raw), event.place))
                elif event.masked and isinstance(event, ModelCalled):
                    raws = (text.encode() for text in event.texts if MASK in text)
                    self._masked += [Masked(found, raw) for raw in raws if (found := self.gist(raw)) is not NOTHING]
            self.weight += sum(len(each.raw) + 200 for each in self._masked)
        return self._masked

    def keys(self, pieces: Iterable[bytes]) -> list[Key]:
        """The keys of a request's pieces. Each large one is hashed once."""
        return [piece if len(piece) < LARGE else self._key(piece) for piece in pieces]

    def gist(self, raw: bytes) -> Gist:
        key = raw if len(raw) < LARGE else self._key(raw)
        if (found := self._gists.get(key)) is None:
            found = self._gists[key] = _gist(raw)
            self.weight += 2 * (len(key) if isinstance(key, bytes) else len(found.text)) + 200
        return found

    def layout(self, purpose: str | None) -> Layout | None:
        """The layout of the last request that had this purpose."""
        version, layout = self._calls.get(purpose), self._layouts.get(purpose)
        if version and (layout is None or layout.version != version):
            read = Reader(self._history, version, self._learn, few=layout is not None)
            call = read(version)
            assert isinstance(call, ModelCalled)
            earlier = {layout.version: cast(list[bytes], layout.pieces)} if layout else None  # they are only copied
            body = bodies.reassemble(call, read, earlier, cast(dict[Part, bytes], self._pieces))
            if body.redacted:
                return None
            keys = [abridging.key(piece) if isinstance(piece, bytes) else piece for piece in body.pieces]
            layout = self._layouts[purpose] = Layout(version, keys, call.parts)
        return layout

    def find(self, piece: bytes) -> Part | None:
        """The part that refers to a piece, if the session is known to hold it."""
        if len(piece) < LARGE:
            return self._sources.get(piece)
        if (key := self._key(piece)) not in self._large:
            self._search_from(max(self._head.state.version - len(piece) // _BYTES_AN_EVENT, 0))
        return self._large.get(key)

    def _read_around(self, head: Head, called: int) -> None:
        """Learn the events near the newest call, fetching in the same round trip the older ones that it refers to."""
        row = self._history.held.get(called)
        call = open_alone(row, self._history.streams) if row else None
        first, last = max(called - _RECENT, 0), min(called + _RECENT, head.state.version)
        sources = (
            [part if isinstance(part, int) else part[0] for part in call.parts] if isinstance(call, Recorded) else []
        )
        older = {near for source in sources[:_RECENT] for near in (1, source - 1, source) if 0 < near < first}
        rows = list(self._history.rows([*((version, version) for version in sorted(older)), (first, last)]))
        self._history = self._history.holding([*rows, *head.rows])
        if last == head.state.version:
            self._head = replace(head, rows=rows[len(older) :])
        for event in self._history.read([(first, last)]):
            self._learn(event)

    def _event(self, line: Line) -> MessageAppended:
        event = self._history.event(transcripts.edits_after(self._head, line.place).source(line.place) or line.place)
        assert isinstance(event, MessageAppended)
        return event

    def _key(self, piece: bytes) -> Key:
        if piece not in self._keys:
            self._keys[piece] = abridging.key(piece)
        return self._keys[piece]

    def _search_from(self, first: int) -> None:
        if first < self._searched:
            for event in self._history.read([(first, self._searched - 1)]):
                for piece, part in _pieces(event):
                    if len(piece) >= LARGE:
                        self._index(piece, part)
            self._searched = first

    def _index(self, piece: bytes, part: Part) -> None:
        self._pieces[part] = key = abridging.key(piece)
        if self._large.setdefault(key, part) is part:
            self.weight += 150

    def _line(self, event: MessageAppended) -> Line:
        return Line.of(event, self.gist(self._compared(bytes(event.raw))))

    def _compared(self, raw: bytes) -> bytes:
        """A stored message as a request's copy of it is masked. It may be older than the log's detectors."""
        return screening.message(self._history.tenant.database, raw)

    def _learn(self, event: Event) -> None:
        for piece, part in _pieces(event):
            if len(piece) >= LARGE:
                self._index(piece, part)
            else:
                self._sources.setdefault(piece, part)
                self._pieces[part] = piece
                self.weight += 2 * len(piece) + 400
        if isinstance(event, ModelCalled) and event.version > self._calls.get(event.purpose, 0):
            self._calls[event.purpose] = event.version
        elif isinstance(event, ModelAnswered) and origins.may_have_choices(event):
            self._choices[event.call] = event.version


@contextmanager
def known(head: Head) -> Iterator[BodyIndex]:
    """The session's index, for one thread at a time.

    A thread that finds it in use works with a new one. It must not wait: it may hold the database's lock, for which the
    other thread's reads are waiting.
    """
    cache, key, found = head.history.tenant.cache, _key(head), peek(head) or BodyIndex()
    if not found.in_use.acquire(blocking=False):
        yield BodyIndex()
        return
    try:
        yield found
        found.end_use()
        if found.weight > _MAX_WEIGHT:
            found.shed()
        if found.weight <= _MAX_WEIGHT:
            cache.put(key, found, found.weight)
        else:
            cache.drop(key)
    except BaseException:
        found.forget()
        found.end_use()
        raise
    finally:
        found.in_use.release()


def peek(head: Head) -> BodyIndex | None:
    found: BodyIndex | None = head.history.tenant.cache.get(_key(head))
    return found


def _key(head: Head) -> Hashable:
    """A redaction starts a new epoch, and so leaves behind what was known."""
    return head.stream.tenant, "known", head.stream.id, head.stream.epoch


def _worth_keeping(items: list[bytes]) -> list[bytes]:
    """A request's last messages, as far back as the large ones fit. The layout holds the small ones anyway."""
    room = _MAX_RESENT
    for place in reversed([place for place, item in enumerate(items) if len(item) >= LARGE]):
        if (room := room - len(items[place])) < 0:
            return items[place + 1 :]
    return items


def _gist(raw: bytes) -> Gist:
    with suppress(ValueError, RecursionError):
        return gists.gist(msgspec.json.decode(raw))
    return NOTHING


def _pieces(event: Event) -> Iterator[tuple[bytes, Part]]:
    if isinstance(event, MessageAppended) and not event.masked:
        yield bytes(event.raw), event.version
    elif isinstance(event, Recorded) and not event.masked:
        yield from ((bodies.text(event, index), (event.version, index)) for index in range(len(event.texts)))
