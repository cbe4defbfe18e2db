"""Changes a store's key, and with it the secrets of the store, of each tenant and of each stream.

No event is rewritten. Each stream's record notes where the stream ended, under the new secret, and the old secret
opens nothing after that point. The rest of what an old secret could forge is sealed anew or dropped.
"""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from convlog.domain.events import Administered
from convlog.errors import TamperedError
from convlog.privacy import queries, removal, targets
from convlog.repository import admin
from convlog.repository.database import Database, changed_record
from convlog.repository.handles import AllTenants
from convlog.repository.tenant import Tenant
from convlog.sealing import chain, keyrings, keys
from convlog.sealing.keyrings import GENERATION, Keyring
from convlog.sealing.keys import Key
from convlog.sealing.streams import ERASED, Era, Stream, rehash
from convlog.stores.records import SecretRow, StreamRow

_MARK = struct.Struct(">qqqi")
_MARKS_A_PAGE = 5000


def change_key(database: Database, key: bytes, request: Administered) -> None:
    """One transaction, which writers wait for. So the change lands whole or not at all."""
    store = database.store
    database.given = list(dict.fromkeys([*database.given, key]))  # first, since the commit's reply may be lost
    database.renew()  # outside the transaction, where it can wait for the standby to have an earlier try
    with store.exclusive():
        store.share_layouts()
        store.rekeying.keep_writers_out()
        old = database.renew()
        new, records = old.changed(), {row.tenant: row for row in store.tenants.all()}
        for tenant in AllTenants(database)():
            ring = tenant.renew().changed()
            try:
                _Change(tenant, ring).carry_out()
            except TamperedError as error:
                advice = "the key was not changed; `convlog verify` lists what must be repaired or erased first"
                raise TamperedError(f"{error.cause}, so {advice}", error.session, error.version) from None
            store.rekeying.replace_tenant(changed_record(records[tenant.id], old, new, ring))
        store.rekeying.replace_secret(SecretRow(keys.wrap(keyrings.joined(new.secrets), key), new.id))
        # Other threads of this process must not see the new secrets before they are committed.
        for tenant in AllTenants(database.beside(store, key))():
            admin.record(tenant, replace(request, meta={GENERATION: tenant.ring.generation}))
    database.renew()


class _Change:
    """Moves one tenant's streams to the newest secret of a `ring`, a page at a time."""

    def __init__(self, tenant: Tenant, ring: Keyring) -> None:
        self._tenant, self._ring, self._rekeying = tenant, ring, tenant.store.rekeying
        self._seed = Key(keys.new_secret())

    def carry_out(self) -> None:
        tenant, rekeying = self._tenant, self._rekeying
        redacted = rekeying.redacted_streams(tenant.id)
        for page in tenant.store.directory.pages(tenant.id):
            names, stamps = [], []
            for row in page:
                if (old := tenant.open(row)).type == ERASED:
                    stamps.append((row.id, row.tip.link + self._erasure_stamp(old, row)))
                    continue
                era = Era(old.key, old.generation, row.tip.version, row.tip.link, row.tip.revision)
                new = replace(old, key=self._key_of(row.id), eras=(*old.eras, era))
                names.append((row.id, *tenant.record(self._ring, new, row.parent)))
                if row.id in redacted:
                    removal.replace_bodies(tenant, self._stand_ins(old, new, row))
            rekeying.replace_names(tenant.id, names)
            rekeying.stamp_erased(tenant.id, stamps)
        self._rehash_marks()
        rekeying.fence(tenant.id, self._ring.id)

    def _key_of(self, stream: int) -> Key:
        """A stream's new secret. It comes from a seed that is never stored, so none has to be kept for its marks."""
        id = stream.to_bytes(8, signed=True)
        return Key(self._seed.hash("first half", id) + self._seed.hash("second half", id))

    def _erasure_stamp(self, stream: Stream, row: StreamRow) -> bytes:
        return self._ring.erasure_stamp(row.id, row.tip.version, row.tip.link, stream.generation_at(row.tip.version))

    def _stand_ins(self, old: Stream, new: Stream, row: StreamRow) -> Iterator[tuple[chain.Row, bytes]]:
        for stored in self._tenant.store.scan(self._tenant.id, [targets.own_span(row)]):
            if stored.body[:1] == chain.MASKED:
                with suppress(TamperedError):  # it stays damaged, and `verify` goes on reporting it
                    yield stored, chain.resealed_body(old, new, stored)

    def _rehash_marks(self) -> None:
        """They pass through a file, since a mark that was renamed in place could be met again on a later page."""
        with tempfile.TemporaryFile() as file:
            for page in queries.reservations(self._tenant):
                scopes = {scope: self._key_of(scope) for scope in {mark.scope for mark in page}}
                file.writelines(_MARK.pack(*mark._replace(name=rehash(scopes[mark.scope], mark.name))) for mark in page)
            file.seek(0)
            chunks = iter(partial(file.read, _MARK.size * _MARKS_A_PAGE), b"")
            self._rekeying.replace_marks(self._tenant.id, map(_MARK.iter_unpack, chunks))
