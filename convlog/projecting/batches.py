"""Turns a tenant's feed into a table's rows, a bounded batch at a time. It writes nothing."""

import msgspec

from convlog.domain.events import Assigned, Deleted, Event, MessageAppended, Redacted
from convlog.errors import ErasedError, Error, ProjectionError, TamperedError
from convlog.projecting import feed, plugins, queries
from convlog.projecting.columns import with_vectors
from convlog.projecting.concealing import Concealer
from convlog.projecting.feed import Positioned
from convlog.projecting.owners import with_user
from convlog.projecting.projection import Table
from convlog.projecting.upcasts import Upcasts
from convlog.projecting.versions import layout_of
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import Stream
from convlog.stores.contract import PAGE_ROWS
from convlog.stores.records import End
from convlog.stores.tables import STREAM, Values

_EMBEDDED_EVENTS = 32  # in a batch that calls a model. If a call fails, each retry pays for the whole batch again
_MESSAGE_BYTES = 32 * 2**20  # a page is bounded by its stored size, and messages may unpack to 200 times that
REDOING_KINDS = (Redacted.kind, Deleted.kind, Assigned.kind)  # these change the rows of a stream's earlier events


class Batch(msgspec.Struct):
    """The rows for the events after one position, up to `reached`."""

    reached: int
    epoch: int  # the tenant's, when it was read
    rows: list[Values] = []
    redone: dict[int, int] = {}  # streams that were changed, and the position below which `rows` replaces theirs
    anonymous: set[int] = set()  # the streams that had no user when it was read
    events: int = 0
    error: Error | None = None  # what stopped it at the next position
    passages: dict[str, str] = {}  # the text of each passage that `rows` has as a hash


class Batches:
    def __init__(self, table: Table, upcast: Upcasts) -> None:
        self._table, self._layout = table, layout_of(table)
        self._tabulator = plugins.Tabulator(table, upcast, words_as_text=table.concealed)
        self._limit = plugins.IndexLimit(table)
        self._keeps_deleted = table.keeps_deleted or self._layout.searchable  # forks are found by inherited rows
        self._reader: feed.Reader | None = None
        self._concealer: Concealer | None = None  # kept from batch to batch of one backlog

    def derive(self, tenant: Tenant, after: int, end: End, *, redo: bool = False) -> Batch:
        """One batch, which ends early at an event that the projection or the seal refuses.

        With `redo`, a redaction or a deletion among its events brings back the rows that it took and that belong,
        and an assignment gives the session's earlier rows their user.
        """
        reader, batch, size = self.reader(tenant), Batch(after, end.epoch), 0
        if self._table.concealed:
            if self._concealer is None or self._concealer.made_for != (tenant, end.epoch):
                self._concealer = Concealer(tenant, end.epoch, self._table)
            self._concealer.passages = batch.passages
        reader.expect(end.epoch)
        try:
            page, reached = reader.page(after, end.position, _EMBEDDED_EVENTS if self._layout.vectors else PAGE_ROWS)
            for found in page:
                if isinstance(found.event, MessageAppended):
                    size += len(found.event.raw)
                elif redo and (self._purged_by(found.event) or self._gives_user(tenant, found)):
                    self._redo(tenant, found, batch)
                if found.event.user is None and found.stream.session:
                    batch.anonymous.add(found.stream.id)
                batch.rows += self._rows(tenant, found)
                batch.reached = found.position
                batch.events += 1
                if size >= _MESSAGE_BYTES:
                    break
            else:
                batch.reached = reached
        except (ProjectionError, TamperedError, ErasedError) as error:
            batch.error = error
        if batch.error or batch.reached >= end.position:
            self._concealer = None
        batch.rows = tenant.store.tables.encode(self._layout, batch.rows)
        return batch

    def whole(self, tenant: Tenant, after: int, last: int) -> Batch:
        """A batch that no error cut short. An error is raised only if no erasure can explain it."""
        while True:
            batch = self.derive(tenant, after, End(last, feed.epoch(tenant)))
            if not batch.error:
                return batch
            if feed.epoch(tenant) == batch.epoch:
                raise batch.error

    def embed(self, batch: Batch) -> None:
        """Add the vectors of a batch that is about to be written. It calls a model, so no transaction may be open."""
        batch.rows = with_vectors(self._table.columns, batch.rows, batch.passages)

    def reader(self, tenant: Tenant) -> feed.Reader:
        if self._reader is None or self._reader.tenant is not tenant:
            kinds = self._table.kinds
            self._reader = feed.Reader(tenant, None if kinds is None else {*kinds, *REDOING_KINDS})
        return self._reader

    def forget_keys(self) -> None:
        self._reader = self._concealer = None

    def _purged_by(self, event: Event) -> bool:
        return isinstance(event, Redacted) or (isinstance(event, Deleted) and not self._layout.searchable)

    def _gives_user(self, tenant: Tenant, assignment: Positioned) -> bool:
        """Whether an event is an assignment that changes earlier rows. If it changes none, no vector is paid again."""
        if not isinstance(assignment.event, Assigned):
            return False
        stream, last, values = assignment.stream, assignment.event.version - 1, self._tabulator.values
        earlier = History(tenant, stream).read([(stream.base + 1, last)])
        return any(values(event) != values(with_user(event, assignment.event.user)) for event in earlier)

    def _holds(self, stream: Stream) -> bool:
        return self._keeps_deleted or not stream.deleted

    def _rows(self, tenant: Tenant, found: Positioned) -> list[Values]:
        event, concealer = found.event, self._concealer
        names = (None, None) if concealer else (tenant.name, event.session)
        rows: list[Values] = []
        for values in self._tabulator.values(event) if found.shown and self._holds(found.stream) else ():
            place = (*names, event.version, tenant.id, found.stream.id, found.position, len(rows))
            rows.append(place + (concealer.concealed(found.stream, event.version, values) if concealer else values))
            if self._limit.indexes:
                self._limit.check(tenant.name, event, values)
        return rows

    def _redo(self, tenant: Tenant, redaction: Positioned, batch: Batch) -> None:
        """Derive a stream's rows again, from its events as they are now."""
        stream, first, last = redaction.stream, redaction.stream.base + 1, redaction.event.version - 1
        rows = [row for row in batch.rows if row[STREAM] != stream.id]
        if self._holds(stream):
            positions = queries.positions(tenant.store, tenant.id, stream.id, first, last)
            for event, position in zip(History(tenant, stream).read([(first, last)]), positions, strict=True):
                rows += self._rows(tenant, Positioned(position, stream, with_user(event, redaction.event.user)))
        batch.rows, batch.redone[stream.id] = rows, redaction.position
