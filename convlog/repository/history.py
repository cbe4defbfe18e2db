"""A stream's events from version 0, following fork pointers back through its ancestors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload
from uuid import UUID

from eventsourcing.persistence import AggregateRecorder, IntegrityError, StoredEvent

from convlog.domain.events import Emitted, Event
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import ERASED, GENESIS, Chain, Row, open_alone
from convlog.sealing.mapper import SealedEvent
from convlog.sealing.streams import Stream
from convlog.stores.records import Snapshot, Span, Write

Range = tuple[int, int]
E = TypeVar("E", bound=Event)


class History(AggregateRecorder):
    """One stream's recorder, in eventsourcing's sense. A missing row is an error."""

    def __init__(self, tenant: Tenant, stream: Stream, streams: dict[int, Stream] | None = None) -> None:
        self.tenant, self.stream = tenant, stream
        self.streams = streams or {ancestor.id: ancestor for ancestor in stream.lineage()}
        self.held: dict[int, Row] = {}

    def holding(self, rows: Iterable[Row]) -> "History":
        """The same history, which does not fetch these rows again. Each is still authenticated whenever it is read."""
        history = History(self.tenant, self.stream, self.streams)
        history.held = {row.version: row for row in rows}
        return history

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> None:
        """`complete` turns the sealed rows into a write, with the snapshots and names that must commit with them."""
        complete: Callable[[list[Row]], Write] = kwargs["complete"]
        rows = [event.row for event in stored_events if isinstance(event, SealedEvent)]
        if not self.tenant.store.append(self.tenant.id, complete(rows)):
            raise IntegrityError("another writer came first")

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[StoredEvent]:
        if originator_id != self.stream.label:
            return []
        if lte is None:
            tip = self.tenant.store.tip(self.tenant.id, self.stream.id)
            lte = tip.version if tip else -1
        versions = range(0 if gt is None else gt + 1, lte + 1)
        return _Selection(self, (versions[::-1] if desc else versions)[:limit])

    def after(self, version: int, link: bytes, last: int) -> Iterator[Event]:
        """The events after `version`, which must chain to its `link`.

        Folds read these, so each keeps its session's id even after a deletion: a replay must match the snapshots.
        """
        return map(Chain(self.streams, version, link).open, self.rows([(version + 1, last)]))

    def upto(self, last: int) -> Iterator[Event]:
        return self._named(self.after(-1, GENESIS, last))

    def read(self, ranges: Sequence[Range]) -> Iterator[Event]:
        """The events in some ascending ranges of versions. Within each range they must chain."""
        return self._named(map(Chain(self.streams).open, self.rows(ranges)))

    def event(self, version: int) -> Event:
        return next(self.read([(version, version)]))

    def retractions(self, first: int, last: int) -> list[Event]:
        rows = self.tenant.store.landmarks(self.tenant.id, self.spans(first, last), retractions=True)
        return [open_alone(self._unless_erased(row), self.streams) for row in rows]

    def keyed(self, kind: str, key: str, last: int) -> Emitted | None:
        """The newest own event that has this kind and key, up to a version."""
        while spans := [part for span in self.spans(0, last) for part in self._by_secret(span)]:
            hashes = [self.streams[span.stream].key_hash(kind, key, span.last) for span in spans]
            if (row := self.tenant.store.keyed(self.tenant.id, spans, hashes)) is None:
                break
            event = open_alone(self._unless_erased(row), self.streams)
            if isinstance(event, Emitted) and (event.kind, event.key) == (kind, key):
                return self._with_handle(event)
            last = row.version - 1  # another key has the same hash
        return None

    def snapshot(self, fold: str, last: int) -> Snapshot | None:
        return self.tenant.store.snapshot(self.tenant.id, self.spans(0, last), fold)

    def holder(self, version: int) -> Stream:
        """The stream that wrote a version."""
        stream = self.stream
        while version <= stream.base and stream.parent:
            stream = stream.parent
        return stream

    def spans(self, first: int, last: int) -> list[Span]:
        """Which stream wrote which of these versions, oldest first."""
        if first > self.stream.base:
            return [Span(self.stream.id, first, last)] if first <= last else []
        spans = []
        for stream in self.stream.lineage():
            if last < first:
                break
            if last > stream.base:
                spans.append(Span(stream.id, max(first, stream.base + 1), last))
                last = stream.base
        return spans[::-1]

    def rows(self, ranges: Sequence[Range]) -> Iterator[Row]:
        spans, held = [span for first, last in ranges for span in self.spans(first, last)], self.held
        fetched = self.tenant.store.scan(self.tenant.id, _lacking(spans, held) if held else spans)
        for stream, first, last in spans:
            for version in range(first, last + 1):
                row = held.get(version) or next(fetched, None)
                if row is None or row.version != version or row.stream != stream:
                    raise self.streams[stream].tampered("the event is missing", version)
                yield self._unless_erased(row) if row.body[:1] == ERASED else row

    def _by_secret(self, span: Span) -> Iterator[Span]:
        """A span, cut wherever the key was changed."""
        id, first, last = span
        for era in self.streams[id].eras:
            if first <= era.last < last:
                yield Span(id, first, era.last)
                first = era.last + 1
        yield Span(id, first, last)

    def _named(self, events: Iterator[Event]) -> Iterator[Event]:
        return map(self._with_handle, events) if self.stream.parent else events

    def _with_handle(self, event: E) -> E:
        """An event inherited from a deleted session names it by its opaque id, since its own id may be reused."""
        if event.version <= self.stream.base and self.streams[int(event.stream, 16)].deleted:
            event.session = event.stream
        return event

    def _unless_erased(self, row: Row) -> Row:
        if row.body[:1] == ERASED and self.stream.session and self.tenant.is_erased(row.stream):
            raise self.tenant.vanished(self.stream.name, row.stream)
        return row


class _Selection(Sequence[StoredEvent]):
    """Fetches a page at a time as it is iterated, since a session with no snapshot may not fit in memory."""

    def __init__(self, history: History, versions: range) -> None:
        self._history, self._versions = history, versions

    def __len__(self) -> int:
        return len(self._versions)

    @overload
    def __getitem__(self, index: int) -> StoredEvent: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[StoredEvent]: ...
    def __getitem__(self, index: int | slice) -> StoredEvent | Sequence[StoredEvent]:
        if isinstance(index, slice):
            return _Selection(self._history, self._versions[index])
        version = self._versions[index]
        return next(iter(_Selection(self._history, range(version, version + 1))))

    def __iter__(self) -> Iterator[StoredEvent]:
        versions, id = self._versions, self._history.stream.label
        ranges = [(versions.start, versions.stop - 1)] if versions.step == 1 else [(each, each) for each in versions]
        return (SealedEvent(id, row) for row in self._history.rows(ranges))


def _lacking(spans: Iterable[Span], held: dict[int, Row]) -> Iterator[Span]:
    """What is left of some spans without the versions that are held."""
    versions = sorted(held)
    for stream, first, last in spans:
        for version in versions:
            if first <= version <= last:
                if first < version:
                    yield Span(stream, first, version - 1)
                first = version + 1
        if first <= last:
            yield Span(stream, first, last)
