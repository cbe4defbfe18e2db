"""The queries of a key change. They belong in one transaction of the store's owner."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from convlog.sealing.chain import MASKED
from convlog.stores.records import SecretRow, TenantRow

if TYPE_CHECKING:
    from convlog.stores.contract import Store


class Rekeying:
    def __init__(self, store: "Store") -> None:
        self._store = store

    def keep_writers_out(self) -> None:
        """Wait for the writes that are under way, and let no other start. Reads go on."""
        self._store.query("keep_writers_out")

    def redacted_streams(self, tenant: int) -> set[int]:
        return {id for (id,) in self._store.query("redacted_streams", tenant=tenant, form=MASKED)}

    def replace_names(self, tenant: int, names: Sequence[tuple[int, bytes, bytes]]) -> None:
        """Give each stream its new hashed name and sealed record. They are a page of the directory, in its order."""
        if names:
            self._store.query("drop_changed_names", tenant=tenant, first=names[0][0], last=names[-1][0])
            self._store.load("names", ("tenant", "stream", "name", "sealed"), [(tenant, *name) for name in names])

    def stamp_erased(self, tenant: int, links: Sequence[tuple[int, bytes]]) -> None:
        self._store.query_many("stamp_erased", [{"tenant": tenant, "stream": id, "link": link} for id, link in links])

    def replace_marks(self, tenant: int, pages: Iterable[Iterable[tuple[int, ...]]]) -> None:
        self._store.query("drop_tenants_marks", tenant=tenant)
        for page in pages:
            self._store.load("marks", ("tenant", "scope", "name", "stream", "version"), [(tenant, *m) for m in page])

    def fence(self, tenant: int, key_id: bytes) -> None:
        """Void every cache of the tenant's streams, and refuse the appends of whoever lacks the new secret."""
        self._store.query("stamp_streams", tenant=tenant, key_id=key_id)
        self._store.query("drop_tenants_snapshots", tenant=tenant)
        self._store.query("drop_tenants_tiles", tenant=tenant)

    def replace_tenant(self, row: TenantRow) -> None:
        self._store.query("replace_tenant", **row._asdict())

    def replace_secret(self, row: SecretRow) -> None:
        self._store.query("replace_secret", **row._asdict())
