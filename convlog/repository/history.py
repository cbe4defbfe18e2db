"""A stream's events from version 0, following fork pointers back through its ancestors."""

from collections.abc import Iterator, Sequence
from typing import Any

from eventsourcing.persistence import AggregateRecorder, EventStore, RecordConflictError

from convlog.domain.events import Event
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import ERASED, GENESIS, Chain, Row, open_alone
from convlog.sealing.streams import Stream
from convlog.stores.contract import as_json
from convlog.stores.records import Snapshot, Span, Write

Range = tuple[int, int]


class History(AggregateRecorder):
    """One stream's recorder, in eventsourcing's sense. A missing row is an error."""

    def __init__(self, tenant: Tenant, stream: Stream) -> None:
        self.tenant, self.stream = tenant, stream
        self._streams = {ancestor.id: ancestor for ancestor in stream.lineage()}

    def __len__(self) -> int:
        """How many streams it spans."""
        return len(self._streams)

    def insert_events(self, write: Write) -> None:  # type: ignore[override]
        if not self.tenant.store.append(self.tenant.id, write):
            raise RecordConflictError

    def select_events(  # type: ignore[override]
        self, originator_id: int, *, gt: int, lte: int, desc: bool = False, limit: None = None
    ) -> Iterator[Row]:
        return self._rows([(gt + 1, lte)])

    def after(self, version: int, link: bytes, last: int) -> Iterator[Event]:
        """The events after `version`, which must chain to its `link`."""
        store: EventStore[Any] = EventStore(Chain(self._streams, version, link), self)
        return store.get(self.stream.id, gt=version, lte=last)  # type: ignore[return-value]

    def upto(self, last: int) -> Iterator[Event]:
        return self.after(-1, GENESIS, last)

    def read(self, ranges: Sequence[Range]) -> Iterator[Event]:
        """The events in some ascending ranges of versions. Within each range they must chain."""
        return map(Chain(self._streams).to_domain_event, self._rows(ranges))

    def event(self, version: int) -> Event:
        return next(self.read([(version, version)]))

    def retractions(self, first: int, last: int) -> list[Event]:
        spans = as_json(self._spans(first, last))
        rows = self.tenant.store.rows("landmarks", tenant=self.tenant.id, spans=spans, retractions=True)
        return [open_alone(self._unless_erased(row), self._streams) for row in rows]

    def snapshot(self, fold: str, last: int) -> Snapshot | None:
        return self.tenant.store.snapshot(self.tenant.id, self._spans(0, last), fold)

    def holder(self, version: int) -> Stream:
        """The stream that wrote a version."""
        return next(stream for stream in self.stream.lineage() if version > stream.base)

    def _spans(self, first: int, last: int) -> list[Span]:
        spans = []
        for stream in self.stream.lineage():
            if last < first:
                break
            if last > stream.base:
                spans.append(Span(stream.id, max(first, stream.base + 1), last))
                last = stream.base
        return spans[::-1]

    def _rows(self, ranges: Sequence[Range]) -> Iterator[Row]:
        spans = [span for first, last in ranges for span in self._spans(first, last)]
        rows = self.tenant.store.scan(self.tenant.id, spans)
        for stream, first, last in spans:
            for version in range(first, last + 1):
                row = next(rows, None)
                if row is None or row.version != version or row.stream != stream:
                    raise self._streams[stream].tampered("the event is missing", version)
                yield self._unless_erased(row) if row.body[:1] == ERASED else row

    def _unless_erased(self, row: Row) -> Row:
        if row.body[:1] == ERASED and self.stream.session and self.tenant.is_erased(row.stream):
            raise self.tenant.vanished(self.stream.name, row.stream)
        return row
