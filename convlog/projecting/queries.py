"""The queries of the feed, and of the catalogue and rows of stored tables."""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

import msgspec

from convlog.stores.contract import Store
from convlog.stores.records import as_json
from convlog.stores.tables import FIXED, Cursor, Layout, Values


class Appending(NamedTuple):
    """An append that has not yet ended."""

    tenant: int
    transaction: str


def appends_under_way(store: Store, tenants: Iterable[int] | None = None) -> set[Appending]:
    """Those of some tenants and of others on the same nodes, or of all."""
    listed = None if tenants is None else as_json([*tenants])
    return set(map(Appending._make, store.query("appends_under_way", tenants=listed)))


def last_position(store: Store) -> int:
    """The last that any tenant has taken, whether or not it has committed. On a cluster, the sum for its shards."""
    return int(store.query("last_position")[0][0])


def positions(store: Store, tenant: int, stream: int, first: int, last: int) -> list[int]:
    """Those of a stream's versions `first` to `last`."""
    return [at for (at,) in store.query("positions", tenant=tenant, stream=stream, first=first, last=last)]


def count_after(store: Store, tenant: int, position: int, *, but: int) -> int:
    """How many events follow a position, leaving out one stream's."""
    return int(store.query("feed_count", tenant=tenant, after=position, admin=but)[0][0])


def event_at(store: Store, tenant: int, position: int) -> tuple[int, int] | None:
    """Its stream and version."""
    return next(iter(store.query("feed_place", tenant=tenant, position=position)), None)


def drop_snapshots(store: Store, tenant: int, first: int, last: int, prefix: str) -> None:
    """Drop those of the streams `first` to `last` whose label starts so."""
    store.query("drop_snapshots", tenant=tenant, first=first, last=last, prefix=prefix)


def servers_started(store: Store, tenants: Iterable[int]) -> dict[int, str]:
    """When each tenant's server started, so a failover changes it. SQLite has no server."""
    return dict(store.query("servers_started", ids=as_json(list(tenants))))


def share_tenant(store: Store, tenant: int) -> int:
    """Hold off erasure and redaction until the transaction ends, and return the tenant's epoch."""
    return int(store.query("share_tenant", tenant=tenant)[0][0])


def lock_layouts(store: Store) -> None:
    """Keep everyone else from the stored tables until the transaction ends."""
    store.query("lock_layouts")


def layout_names(store: Store) -> set[str]:
    return {name for (name,) in store.query("layout_names")}


def layouts(store: Store, name: str) -> list[tuple[Layout, bool]]:
    """A projection's versions, oldest first, each with whether it is the live one."""
    return [(msgspec.json.decode(text, type=Layout), bool(live)) for text, live in store.query("layouts", name=name)]


class Catalogued:
    """What the catalogue says of one version of a table."""

    def __init__(self, store: Store, name: str, version: int) -> None:
        self._store, self._key = store, {"name": name, "version": version}

    def add(self, layout: Layout) -> None:
        self._store.query("put_layout", **self._key, layout=as_json(layout))

    def make_live(self) -> None:
        self._store.query("publish_layout", **self._key)

    def drop(self) -> None:
        self._store.query("drop_all_cursors", **self._key)
        self._store.query("drop_layout", **self._key)

    def obstacle(self) -> str | None:
        """What last kept it from being swapped in."""
        return next((obstacle for (obstacle,) in self._store.query("obstacle", **self._key)), None)

    def note_obstacle(self, obstacle: str) -> None:
        self._store.query("put_obstacle", **self._key, obstacle=obstacle)

    def cursors(self, tenants: Iterable[int] | None) -> list[Cursor]:
        """Those of some tenants, or of all."""
        if tenants is None:
            return [Cursor(*row) for row in self._store.query("cursors", **self._key)]
        return [Cursor(*row) for row in self._store.query("cursors_of", **self._key, ids=as_json([*tenants]))]

    def add_cursors(self, tenants: Iterable[int]) -> None:
        self._store.query("put_cursors", **self._key, ids=as_json(sorted(tenants)))

    def move_cursor(self, after: int, to: Cursor) -> bool:
        """False if it no longer stands at `after`. It stays ready once it was, and keeps its `repaired`."""
        moved = {"position": to.position, "ready": to.ready, "failed_position": to.failed_position}
        return bool(
            self._store.query("move_cursor", **self._key, **moved, failure=to.failure, tenant=to.tenant, after=after)
        )

    def move_repair(self, tenant: int, repaired: int | None) -> int | None:
        """Note how far a rebuild in place has come. Returns the cursor's position, which this locks."""
        rows = self._store.query("move_repair", **self._key, tenant=tenant, repaired=repaired)
        return next((position for (position,) in rows), None)

    def drop_cursor(self, tenant: int) -> None:
        self._store.query("drop_cursor", **self._key, tenant=tenant)

    def rows_beyond_cursor(self, table: str, tenant: int) -> list[Values]:
        """The fixed columns of some rows that no event up to the cursor can have given."""
        return self._store.tables.execute("rows_beyond_cursor", table, [*FIXED], **self._key, tenant=tenant)


def delete_rows(store: Store, table: str, tenant: int, after: int, last: int) -> None:
    """Delete the rows of the events after one position, up to another."""
    store.tables.execute("delete_table_rows", table, tenant=tenant, after=after, last=last)


def delete_stream_rows(store: Store, table: str, tenant: int, stream: int, before: int) -> None:
    store.tables.execute("delete_stream_rows", table, tenant=tenant, stream=stream, before=before)


def has_plain_row(store: Store, table: str, tenant: int) -> bool:
    """Whether a tenant has a row from before the table was concealed."""
    return bool(store.tables.execute("plain_row", table, tenant=tenant))


def daily_sums(store: Store, table: str, tenant: int, column: str, since: date) -> dict[date, int | None]:
    rows = store.tables.execute("daily_sums", table, ["day", column], tenant=tenant, since=since.isoformat())
    return {date.fromisoformat(str(day)): None if amount is None else int(amount) for day, amount in rows}
