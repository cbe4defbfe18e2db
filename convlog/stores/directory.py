"""The queries that find streams and tenants. They read the same on both stores."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from convlog.stores.records import SecretRow, StaleKey, StreamRow, TenantRow, as_json, key_id

if TYPE_CHECKING:
    from convlog.stores.contract import Store


class Directory:
    """A tenant's streams, by their ids, their family or their user."""

    def __init__(self, store: "Store") -> None:
        self._store = store

    def rows(self, tenant: int, ids: Iterable[int]) -> list[StreamRow]:
        """Those of these streams that exist."""
        return self._rows("streams", tenant=tenant, ids=as_json(list(ids)))

    def pages(self, tenant: int) -> Iterator[list[StreamRow]]:
        """All of a tenant's streams, in the order of their ids."""
        after = -(2**63)
        while page := self._rows("streams_after", tenant=tenant, after=after):
            yield page
            after = page[-1].id

    def ancestors(self, tenant: int, parent: int) -> list[StreamRow]:
        """A stream, its parent, and so on to the root."""
        return self._rows("ancestors", tenant=tenant, parent=parent)

    def family(self, tenant: int, root: int) -> list[StreamRow]:
        """A session that is no fork, and then all that descend from it."""
        return self._rows("family", tenant=tenant, root=root)

    def forks_of(self, tenant: int, roots: Iterable[int]) -> list[int]:
        return self._ids("forks_of", tenant=tenant, ids=as_json(list(roots)))

    def sessions_of(self, tenant: int, owner: int) -> list[int]:
        """A user's sessions, with those that are deleted."""
        return self._ids("sessions_of", tenant=tenant, owner=owner)

    def deleted(self, tenant: int, limit: int) -> Iterator[list[StreamRow]]:
        """The deleted sessions that are not yet erased, a page at a time."""
        owner = stream = 0
        while page := self._store.query("deleted_after", tenant=tenant, owner=owner, stream=stream, limit=limit):
            yield [row for row in self.rows(tenant, [id for _, id in page]) if row.is_session]
            owner, stream = page[-1]

    def started_by(self, tenant: int, owner: int) -> list[int]:
        """A user's sessions, in the order in which they were stored."""
        return self._ids("started_by", tenant=tenant, owner=owner)

    def newest(
        self, tenant: int, owner: int | None, since: int, before: tuple[int, int], limit: int
    ) -> list[StreamRow]:
        """Sessions, or one user's, by their last write. `before` is a time, and a stream's id to settle a tie."""
        place = {"tenant": tenant, "since": since, "until": before[0], "stream": before[1], "limit": limit}
        return self._rows("newest", **place) if owner is None else self._rows("newest_of_user", owner=owner, **place)

    def undecided(self, tenant: int) -> list[int]:
        """The sessions that have more requests for approval than decisions."""
        return self._ids("undecided", tenant=tenant)

    def _rows(self, query: str, /, **parameters: Any) -> list[StreamRow]:
        return list(map(StreamRow.of, self._store.query(query, **parameters)))

    def _ids(self, query: str, /, **parameters: Any) -> list[int]:
        return [id for (id,) in self._store.query(query, **parameters)]


class Tenants:
    """The store's wrapped secret, and the record of each tenant."""

    def __init__(self, store: "Store") -> None:
        self._store = store

    def secret(self) -> SecretRow | None:
        return next((SecretRow(*row) for row in self._store.query("secret")), None)

    def seed(self) -> bytes | None:
        """The random bytes that the secret will be derived from. Storing the secret deletes them."""
        return next((seed for (seed,) in self._store.query("seed")), None)

    def put_secret(self, wrapped: bytes) -> None:
        """It does nothing if the store has one."""
        self._store.query("put_secret", secret=wrapped)

    def filed_under(self) -> bytes | None:
        """The id of the store's secret, going by one tenant's hashed name. None if there is no tenant."""
        return next((key_id(name) for (name,) in self._store.query("any_tenant_name")), None)

    def check_key(self, tenant: int, hashed: bytes) -> None:
        """Raise `StaleKey` unless a stream's name was hashed under the tenant's newest secret."""
        if (row := self.of(tenant)) and row.key_id != key_id(hashed):
            raise StaleKey("the store's key was changed")

    def of(self, tenant: int) -> TenantRow | None:
        return next((TenantRow(*row) for row in self._store.query("tenant_by_id", tenant=tenant)), None)

    def any(self) -> bool:
        return bool(self._store.query("any_tenant"))

    def ids(self) -> set[int]:
        return {id for (id,) in self._store.query("tenant_ids")}

    def all(self) -> list[TenantRow]:
        return [TenantRow(*row) for row in self._store.query("tenants")]

    def named(self, hashed: bytes) -> TenantRow | None:
        return next((TenantRow(*row) for row in self._store.query("tenant", name=hashed)), None)

    def put(self, row: TenantRow) -> None:
        """Add a new tenant, unless its id or name is taken. It raises `StaleKey` if the store has a newer secret."""
        self._store.query("put_tenant", **row._asdict())

    def adopt(self, row: TenantRow) -> bool:
        """As `put`, for the store's owner, within a transaction. False if the id or the name is taken."""
        return bool(self._store.query("adopt_tenant", **row._asdict()))

    def reseal(self, row: TenantRow) -> None:
        self._store.query("reseal_tenant", tenant=row.tenant, sealed=row.sealed)
