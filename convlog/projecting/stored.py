"""Keeps one version of a `Table` in the store. Rows and cursor commit together, so each event applies once."""

import math
from collections.abc import Callable, Iterable, Sequence

from convlog.errors import ConflictError, Error, UnavailableError
from convlog.projecting import feed, queries
from convlog.projecting.batches import Batch, Batches
from convlog.projecting.columns import embeddings
from convlog.projecting.projection import Table
from convlog.projecting.upcasts import Upcasts
from convlog.projecting.versions import Versions, layout_of
from convlog.repository.database import Database
from convlog.repository.tenant import Tenant
from convlog.stores.contract import PAGE_ROWS, Disconnected
from convlog.stores.records import End
from convlog.stores.tables import FOREVER, STREAM, Cursor


class SupersededError(ConflictError):
    """Newer code has put a later version of the table in place."""


class StoredTable:
    def __init__(self, database: Database, table: Table, upcast: Upcasts) -> None:
        self.database, self.store, self.table, self.layout = database, database.store, table, layout_of(table)
        self.versions, self.batches = Versions(database.store, table.name), Batches(table, upcast)
        self.entry = self.versions.entry(table.version)
        self.live = False  # when it was last looked at
        self._servers: dict[int, str] = {}  # when each tenant's server started, as of the tenant's last batch

    def prepare(self, tenants: Sequence[Tenant]) -> dict[int, Cursor]:
        """See that this version has a table and these tenants have cursors in it, and return those."""
        for model in embeddings(self.table.columns).values():
            model.require()
        if not self._is_there():
            self._create()
        number, ids = self.table.version, {tenant.id for tenant in tenants}
        if unseen := ids - self._servers.keys():
            self._servers |= queries.servers_started(self.store, unseen)
        cursors = self.versions.cursors(number, ids)
        if new := ids - cursors.keys():
            with self.store.transaction():
                self.store.share_layouts()
                if number in self.versions.all():
                    self.entry.add_cursors(new)
            cursors = self.versions.cursors(number, ids)
        return cursors

    def step(self, tenant: Tenant, after: int, end: End) -> Batch | None:
        """Store the next batch, and return it. None if someone else got there first."""
        batch = self.batches.derive(tenant, after, End(max(after, end.position), end.epoch), redo=True)
        try:
            self.batches.embed(batch)
        except Error as error:
            batch = Batch(after, end.epoch, error=error)
        moved = Cursor(
            tenant.id, batch.reached, batch.reached >= end.position, None, *self._failure(tenant, batch, end)
        )

        def move_cursor(table: str) -> bool:
            if not self.entry.move_cursor(after, moved):
                return False
            for stream, before in batch.redone.items():
                queries.delete_stream_rows(self.store, table, tenant.id, stream, before)
            return True

        return batch if self._write(tenant, batch, move_cursor) else None

    def repair(self, tenant: Tenant, after: int, last: int) -> Batch | None:
        """Replace the next batch of rows that are already stored. None if it must be tried again."""
        batch = self.batches.whole(tenant, after, last)
        self.batches.embed(batch)
        repaired = batch.reached if batch.reached < last else None

        def delete_rows(table: str) -> bool:
            """The cursor is locked first, so a follower or another rebuild is never at the same rows."""
            position = self.entry.move_repair(tenant.id, repaired)
            if position is None or position < last:  # the tenant was dropped, and may be being stored anew
                return False
            if any(row.owner for row in self.store.directory.rows(tenant.id, batch.anonymous)):
                self.entry.move_repair(tenant.id, after)  # a follower may have given these rows their user since
                return False
            queries.delete_rows(self.store, table, tenant.id, after, batch.reached)
            if repaired is None:
                queries.delete_rows(self.store, table, tenant.id, position, FOREVER)
            return True

        return batch if self._write(tenant, batch, delete_rows) else None

    def publish(self, tenants: Sequence[Tenant]) -> bool:
        """Swap this version in, once it has all that the live one has. False if it is not in place yet."""
        self._draw_level(tenants, math.inf)
        was_plain = self.has_plain_rows(self._live_cursors())
        with self.store.transaction():
            queries.lock_layouts(self.store)  # which stops the old version's follower, and on SQLite every writer
            if not self._is_there() or self.live:
                return self.live
            # A model is never called under the lock, and Citus lets no role store rows beside the owner's swap.
            allowed = 0 if self.layout.vectors or self.store.is_sharded() else PAGE_ROWS
            if self.awaited(tenants) or not self._draw_level(tenants, allowed):
                return False
            swap = self.store.tables.publish(self.layout)
            if swap.done:
                self._retire_older()
                self.entry.make_live()
            elif swap.obstacle:
                self.entry.note_obstacle(swap.obstacle)
        if swap.obstacle:
            raise UnavailableError(obstructed(self.table.name, self.table.version, swap.obstacle))
        self.live = swap.done
        if swap.done and was_plain:
            self.scrub()
        return swap.done

    def has_plain_rows(self, tenants: Iterable[int]) -> bool:
        """Whether the live table has rows of these tenants from before the projection was concealed."""
        live = self.versions.live() if self.table.concealed else None
        if live is None or not self.versions.exists(live):
            return False
        return any(queries.has_plain_row(self.store, live.table, tenant) for tenant in tenants)

    def scrub(self) -> None:
        """Leave no copy of replaced rows in the database's files."""
        self.store.tables.sweep()
        self.store.scrub()

    def awaited(self, tenants: Sequence[Tenant]) -> set[int]:
        """The tenants that a swap would leave half built or, unless they are among these, set back in time."""
        old, new, ours = self._live_cursors(), self.versions.cursors(self.table.version), {each.id for each in tenants}
        unbuilt = (old.keys() - new.keys()) | {id for id, cursor in new.items() if not cursor.ready}
        return unbuilt | {id for id in old.keys() - unbuilt - ours if new[id].position < old[id].position}

    def _write(self, tenant: Tenant, batch: Batch, make_way: Callable[[str], bool]) -> bool:
        """Insert a batch in one transaction with `make_way`, which is given the table's name and may refuse."""
        try:
            with self.store.transaction():
                self.store.share_layouts()  # these two hold off any swap and any erasure
                epoch = queries.share_tenant(self.store, tenant.id)
                mine = self.versions.all().get(self.table.version)
                if mine is None or self._failed_over(tenant):
                    return False
                if (epoch != batch.epoch and self._overtaken(tenant, batch)) or not make_way(mine.table):
                    return False
                if batch.rows:
                    self.store.tables.insert(mine.table, self.layout, batch.rows)
        except Disconnected:  # after a lost reply, the cursor tells whether the batch landed
            return False
        return True

    def _failed_over(self, tenant: Tenant) -> bool:
        """Whether the server has changed since the last batch. This one may then hold commits that were lost."""
        before = self._servers.get(tenant.id)
        self._servers |= queries.servers_started(self.store, [tenant.id])
        if changed := before != self._servers.get(tenant.id):
            self.batches.forget_keys()
        return changed

    def _overtaken(self, tenant: Tenant, batch: Batch) -> bool:
        """Whether a removal may have reached a batch since it was read. Even its error may be a half-seen erasure."""
        streams = self.store.directory.rows(tenant.id, {row[STREAM] for row in batch.rows})
        return batch.error is not None or any(stream.tip.epoch for stream in streams)

    def _failure(self, tenant: Tenant, batch: Batch, end: End) -> tuple[int | None, str | None]:
        """The position that stopped a batch, and why.

        The error's own message may quote a user, so only its class is stored. The follower logs all of it.
        """
        if batch.error is None:
            return None, None
        position = self.batches.reader(tenant).next_position(batch.reached, end.position)
        return position, type(batch.error.__cause__ or batch.error).__name__

    def _draw_level(self, tenants: Sequence[Tenant], allowed: float) -> bool:
        """Come as far as the live version has, starting no batch once so many events are applied."""
        old, new = self._live_cursors(), self.versions.cursors(self.table.version)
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

    def _live_cursors(self) -> dict[int, Cursor]:
        live = self.versions.live()
        return self.versions.cursors(live.number) if live else {}

    def _retire_older(self) -> None:
        for version in self.versions.all().values():
            if version.number < self.table.version:
                if not version.live:  # the swap has dropped the live one
                    self.store.tables.drop(version.table)
                self.versions.forget(version)

    def _is_there(self) -> bool:
        """Whether this version's table is. It is an error if it cannot be."""
        versions, number = self.versions.all(), self.table.version
        for other in versions.values():
            if other.live and other.number > number and self.versions.exists(other):
                raise SupersededError(
                    f"table {self.table.name!r} is at version {other.number}, and this code has {number}; "
                    "to go back, give the old code a higher version"
                )
        mine = versions.get(number)
        self.live = False
        if mine is None or not self.versions.exists(mine):
            return False
        mine.require(self.layout)
        self.live = mine.live
        return True

    def _create(self) -> None:
        with self.store.transaction():
            queries.lock_layouts(self.store)
            if self._is_there():
                return
            for version in self.versions.all().values():
                if not self.versions.exists(version):
                    self.versions.forget(version)
            self.store.tables.drop(self.layout.aside)
            self.store.tables.create(self.layout)
            self.entry.add(self.layout)


def obstructed(name: str, version: int, obstacle: str) -> str:
    return f"version {version} of table {name!r} is built, but cannot be swapped in: {obstacle}"
