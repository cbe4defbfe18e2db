"""Keeps one version of a `Table` in the store. Rows and cursor commit together, so each event applies once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from convlog.columns import embeddings, with_vectors
from convlog.domain.events import Redacted
from convlog.errors import ConflictError, ErasedError, Error, InvalidInputError, ProjectionError, TamperedError
from convlog.plugins import Tabulator, indexes
from convlog.projection import Table
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.repository.vault import Vault
from convlog.runner import feed
from convlog.runner.feed import End, Positioned
from convlog.stores.contract import PAGE_ROWS, Disconnected, Store, as_json
from convlog.stores.tables import STREAM, Cursor, Layout, Values

_EMBEDDED_EVENTS = 32  # in a batch that calls a model. If a call fails, each retry pays for the whole batch again


class SupersededError(ConflictError):
    """Newer code has put a later version of the table in place."""


class _Moved(Exception):
    """Another process moved the cursor, or dropped or replaced the table."""


class Batch(msgspec.Struct):
    """The rows for the events after one position, up to `reached`."""

    reached: int
    rows: list[Values] = []
    redone: dict[int, int] = {}  # streams that were redacted, and the position below which `rows` replaces theirs
    events: int = 0
    error: Error | None = None  # what stopped it at the next position


class Versions:
    """What the store holds of one projection: the live table, and any that are being built beside it."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name

    def layouts(self) -> dict[int, tuple[Layout, bool]]:
        """Each version, and whether it is the one that readers see."""
        rows = self.store.query("layouts", name=self.name)
        found = [(msgspec.json.decode(text, type=Layout), bool(live)) for text, live in rows]
        return {layout.version: (layout, live) for layout, live in found}

    def cursors(self, version: int) -> dict[int, Cursor]:
        rows = self.store.query("cursors", name=self.name, version=version)
        return {cursor.tenant: cursor for cursor in (Cursor(*row) for row in rows)}

    def live_cursors(self) -> dict[int, Cursor]:
        return next((self.cursors(version) for version, (_, live) in self.layouts().items() if live), {})

    def discard(self, layout: Layout, table: str | None) -> None:
        if table is not None:
            self.store.tables.drop(table)
        self.store.query("drop_cursors", name=layout.name, version=layout.version, tenant=None)
        self.store.query("drop_layout", name=layout.name, version=layout.version)


class StoredTable(Versions):
    def __init__(self, vault: Vault, table: Table) -> None:
        super().__init__(vault.store, table.name)
        self.vault, self.table = vault, table
        self._tabulator = Tabulator(table, vault.plugins.upcast, indexed=True)
        columns = {name: column.type for name, column in self._tabulator.columns.items()}
        self.layout = Layout(table.name, table.version, columns, indexes(table))
        self.key = {"name": table.name, "version": table.version}
        self.live = False
        self._encode = self.store.tables.encoder(self.layout)
        self._reader: feed.Reader | None = None

    def own_cursors(self) -> dict[int, Cursor]:
        return self.cursors(self.table.version)

    def prepare(self, tenants: Iterable[Tenant]) -> dict[int, Cursor]:
        """See that this version has a table, and each of these tenants a cursor in it."""
        for model in embeddings(self.table.columns).values():
            model.require()
        if not self._in_order(self.layouts()):
            with self.store.transaction():
                self.store.query("lock_layouts")
                self._create()
            self.store.tables.sweep()
        cursors = self.own_cursors()
        if new := [tenant.id for tenant in tenants if tenant.id not in cursors]:
            with self.store.transaction():
                self.store.query("share_layouts")
                for tenant in new if self.table.version in self.layouts() else ():
                    self.store.query("put_cursor", **self.key, tenant=tenant)
            cursors = self.own_cursors()
        return cursors

    def derive(self, tenant: Tenant, after: int, last: int, epoch: int, redo: bool = False) -> Batch:
        """One batch, which ends early at an event that the projection or the seal refuses."""
        reader, batch = self._reader_for(tenant), Batch(after)
        reader.expect(epoch)
        try:
            page, reached = reader.page(after, last, _EMBEDDED_EVENTS if self.layout.vectors else PAGE_ROWS)
            for found in page:
                if redo and isinstance(found.event, Redacted):
                    self._redo(tenant, found, batch)
                batch.rows += self.rows(tenant, found)
                batch.reached, batch.events = found.position, batch.events + 1
            batch.reached = reached
        except (ProjectionError, TamperedError, ErasedError) as error:
            batch.error = error
        return batch

    def rows(self, tenant: Tenant, found: Positioned) -> list[Values]:
        stream, event = found.stream, found.event
        if not found.shown:
            return []
        place, rows = (tenant.name, event.session, event.version, tenant.id, stream.id, found.position), []
        for number, values in enumerate(self._tabulator.values(event)):  # a comprehension costs a call per event
            rows.append(self._encode((*place, number, *values)))
        return rows

    def embed(self, batch: Batch) -> Batch:
        """Add the vectors of a batch that is about to be written. It calls a model, so no transaction may be open."""
        batch.rows = with_vectors(self.table.columns, batch.rows)
        return batch

    def step(self, tenant: Tenant, after: int, end: End) -> Batch | None:
        """Store the next batch, and return it. None if someone else got there first."""
        batch = self.derive(tenant, after, max(after, end.position), end.epoch, redo=True)
        try:
            self.embed(batch)
        except Error as error:
            batch = Batch(after, error=error)
        failed, failure = None, None
        if batch.error:
            failed = self._reader_for(tenant).next_position(batch.reached, end.position)
            failure = type(batch.error.__cause__ or batch.error).__name__

        def move(table: str) -> None:
            state = {"ready": batch.reached >= end.position, "failed_position": failed, "failure": failure}
            if not self.store.query(
                "move_cursor", **self.key, **state, tenant=tenant.id, after=after, position=batch.reached
            ):
                raise _Moved
            for stream, before in batch.redone.items():
                self.store.tables.execute("delete_stream_rows", table, tenant=tenant.id, stream=stream, before=before)

        return batch if self.write(tenant, batch, end.epoch, move) else None

    def write(self, tenant: Tenant, batch: Batch, epoch: int, before: Callable[[str], None]) -> bool:
        """Insert a batch in one transaction with `before`, unless some of it may have been erased since it was read."""
        try:
            with self.locked(tenant) as (table, epoch_now):
                if epoch_now != epoch:  # then even an error may be a half-seen erasure rather than damage
                    ids = as_json({row[STREAM] for row in batch.rows})
                    if batch.error or any(
                        row.tip.epoch for row in self.store.streams("streams", tenant=tenant.id, ids=ids)
                    ):
                        raise _Moved
                before(table)
                if batch.rows:
                    self.store.tables.insert(table, self.layout, batch.rows)
        except (_Moved, Disconnected):  # after a lost reply, the cursor tells whether the batch landed
            return False
        return True

    @contextmanager
    def locked(self, tenant: Tenant) -> Iterator[tuple[str, int]]:
        """A transaction in which no swap or erasure can happen. It gives the table's name and the tenant's epoch."""
        with self.store.transaction():
            self.store.query("share_layouts")
            [(epoch,)] = self.store.query("share_tenant", tenant=tenant.id)
            mine = self.layouts().get(self.table.version)
            if mine is None:
                raise _Moved
            yield self.layout.table(live=mine[1]), epoch

    def publish(self, tenants: Sequence[Tenant]) -> bool:
        """Swap this version in, once it has all that the live one has. False if it is not in place yet."""
        self._draw_level(tenants, math.inf)
        with self.store.transaction():
            self.store.query("lock_layouts")  # which stops the old version's follower, and on SQLite every writer
            layouts = self.layouts()
            if not self._in_order(layouts) or self.live:
                return self.live
            allowed = 0 if self.layout.vectors else PAGE_ROWS  # a model is never called under the lock
            if self.awaited(tenants) or not self._draw_level(tenants, allowed):
                return False
            if not self.store.tables.publish(self.layout):
                return False
            self.store.query("publish_layout", **self.key)
            for version, (layout, live) in layouts.items():
                if version < self.table.version:
                    self.discard(layout, table=None if live else layout.table(live=False))
        self.store.tables.sweep()
        self.live = True
        return True

    def awaited(self, tenants: Sequence[Tenant]) -> set[int]:
        """The tenants that a swap would leave half built or, unless they are among these, set back in time."""
        new, ours = self.own_cursors(), {tenant.id for tenant in tenants}
        return {id for id, cursor in new.items() if not cursor.ready} | {
            id
            for id, old in self.live_cursors().items()
            if id not in new or (id not in ours and new[id].position < old.position)
        }

    def _draw_level(self, tenants: Sequence[Tenant], allowed: float) -> bool:
        """Come as far as the live version has, starting no batch once so many events are applied."""
        old, new = self.live_cursors(), self.own_cursors()
        for tenant in (tenant for tenant in tenants if tenant.id in old and tenant.id in new):
            position, goal = new[tenant.id].position, old[tenant.id].position
            while position < goal:
                batch = self.step(tenant, position, End(goal, feed.epoch(tenant))) if allowed > 0 else None
                if batch is None:
                    return False
                if batch.error:
                    raise batch.error
                position, allowed = batch.reached, allowed - batch.events
        return True

    def _redo(self, tenant: Tenant, redaction: Positioned, batch: Batch) -> None:
        """Redaction deleted the stream's rows. Derive them again, from the masked events."""
        stream, first, last = redaction.stream, redaction.stream.base + 1, redaction.event.version - 1
        positions = self.store.query("positions", tenant=tenant.id, stream=stream.id, first=first, last=last)
        events = zip(History(tenant, stream).read([(first, last)]), positions, strict=True)
        rows = [row for event, (position,) in events for row in self.rows(tenant, Positioned(position, stream, event))]
        batch.rows = [row for row in batch.rows if row[STREAM] != stream.id] + rows
        batch.redone[stream.id] = redaction.position

    def _reader_for(self, tenant: Tenant) -> feed.Reader:
        if self._reader is None or self._reader.tenant is not tenant:
            self._reader = feed.Reader(tenant, None if self.table.kinds is None else {*self.table.kinds, Redacted.kind})
        return self._reader

    def _in_order(self, layouts: dict[int, tuple[Layout, bool]]) -> bool:
        """Whether this version's table is there. It is an error if it cannot be."""
        name, version = self.table.name, self.table.version
        for layout, live in layouts.values():
            if live and layout.version > version and self.store.tables.exists(name):
                raise SupersededError(
                    f"table {name!r} is at version {layout.version}, and this code has {version}; "
                    "to go back, give the old code a higher version"
                )
        layout, self.live = layouts.get(version, (self.layout, False))
        if version not in layouts or not self.store.tables.exists(layout.table(self.live)):
            return False
        if as_json(layout) != as_json(self.layout):
            other = "columns or indexes" + (", or another embedding model," if self.layout.vectors else "")
            raise InvalidInputError(f"projection {name!r} has other {other} than its stored table; raise its version")
        return True

    def _create(self) -> None:
        layouts = self.layouts()
        if self._in_order(layouts):
            return
        for layout, live in layouts.values():
            if not self.store.tables.exists(layout.table(live)):  # someone dropped it by hand
                self.discard(layout, table=None)
        self.store.tables.drop(self.layout.table(live=False))
        self.store.tables.create(self.layout)
        self.store.query("put_layout", **self.key, layout=as_json(self.layout))
        self.live = False
