"""One open store, with what its tenants share: the secrets, the cache and the clock."""

import hmac
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from convlog.domain.events import Event
from convlog.errors import ConflictError, TamperedError, UnavailableError, WrongKeyError
from convlog.repository.cache import Cache
from convlog.sealing import keyrings, keys
from convlog.sealing.keyrings import Keyring
from convlog.sealing.keys import Key
from convlog.stores.contract import Store
from convlog.stores.records import StaleKey, TenantRow

_SETTLE_SECONDS = 3.0
_AND_KEYRING = b"\xff"  # which UTF-8 never holds
_CHANGED = "the store's key was changed, and this process lacks the new one; open the store again with that key"


class Screen(Protocol):
    """A log's detectors, as a write uses them."""

    def mask(self, event: Event) -> bool:
        """Mask an event that is not yet sealed, in place. Returns whether that changed it."""

    def string(self, string: str) -> str:
        """The string, masked."""


class _Secrets:
    """The store's secrets as they were last read, and what was opened with them. A key change replaces all of it."""

    def __init__(self, wrapped: bytes, given: Sequence[bytes | None]) -> None:
        self.wrapped, self.key = wrapped, keys.fitting(wrapped, given)
        self.ring = Keyring(keyrings.split(keys.unwrap(wrapped, self.key)))
        self.tenants: dict[int, Keyring] = {}


class Database:
    def __init__(self, store: Store, given: Sequence[bytes | None], create: bool, screen: Screen | None = None) -> None:
        """`given` are the keys that the store may have, now or later. A new store takes the first real one."""
        self.store, self.cache, self.closed = store, Cache(), False
        self.given, self.screen, self._micros = list(given), screen, 0
        self._secrets: _Secrets | None = None
        self._ids: dict[str, int] = {}
        # Without a key, the secret is made by the first write. So a store that was only migrated can still take one.
        self._read(create and self.keyed)

    @property
    def key(self) -> bytes | None:
        """The key that the store had when this process last looked."""
        return self._secrets.key if self._secrets else next(filter(None, self.given), None)

    @property
    def keyed(self) -> bool:
        return self.key is not None

    @property
    def was_changed(self) -> bool:
        """Whether the store's key was ever changed, as far as this process has seen."""
        return bool(self._secrets and self._secrets.ring.generation)

    def close(self) -> None:
        self.closed = True
        self.store.close()
        self.cache.clear()

    def now(self, count: int) -> int:
        """The clock in microseconds, for so many events in a row. Within a process it always moves on."""
        micros = max(time.time_ns() // 1000, self._micros + 1)
        self._micros = micros + count - 1
        return micros

    def ring(self) -> Keyring:
        """The store's secrets. If it has none yet, this stores its first."""
        return self._ensure().ring

    def possible_secrets(self) -> Sequence[Key]:
        """The store's secrets or, before the first write, those that its seed can lead to. This stores nothing."""
        seeded = [Key(self._first_secret(key)) for key in self.given]  # first, since another process may spend the seed
        return secrets.ring.secrets if (secrets := self._read(create=False)) else seeded

    def renew(self) -> Keyring:
        """Read the store's secrets again, in case the key was changed. They must include those that were known.

        A change counts only once the standby has it, since a failover could lose it. If one is lost all the same, the
        same change made again is accepted: only a holder of the new key can make it.
        """
        known, found = self._ensure(), self.store.tenants.secret()
        if found and found.wrapped != known.wrapped and self.store.confirm():
            found = self.store.tenants.secret()
        if found and found.wrapped == known.wrapped:
            return known.ring
        lost = TamperedError("its secret was changed or is gone; if a backup was restored, open the store again")
        try:
            secrets = _Secrets(found.wrapped if found else b"", self.given)
        except (TamperedError, WrongKeyError):
            raise (WrongKeyError(_CHANGED) if found and found.key_id not in (b"", known.ring.id) else lost) from None
        again = known.key and secrets.key == known.key and secrets.ring.generation >= max(known.ring.generation, 1)
        if not again and known.ring.key.secret not in [key.secret for key in secrets.ring.secrets]:
            raise lost
        self._secrets = secrets
        self.cache.clear()
        return secrets.ring

    def tenant(self, name: str, create: bool) -> int | None:
        """A tenant's id. It comes into being with its first write."""
        while name not in self._ids and (secrets := self._read(create)):
            if found := self.store.tenants.named(secrets.ring.hashed_tenant(name)):
                secrets.tenants[found.tenant] = _open(secrets.ring, found)[1]
                self._ids[name] = found.tenant
            elif self._is_current(secrets):
                if not create:
                    return None
                with suppress(StaleKey):
                    self.store.tenants.put(tenant_record(secrets.ring, name, keys.new_id(), Keyring.new()))
        return self._ids.get(name)

    def adopt(self, name: str, tenant: int, ring: Keyring) -> None:
        """Store a tenant that has its id and secrets already, unless its id or name is taken."""
        holder = self.renew()
        with self.store.transaction():
            self.store.tenants.adopt(tenant_record(holder, name, tenant, ring))
            if self.renew() is not holder:
                raise ConflictError("the store's key was changed meanwhile, so nothing was done; run it again")

    def ring_of(self, tenant: int) -> Keyring:
        """A tenant's secrets, as this process last read them."""
        return (self._secrets and self._secrets.tenants.get(tenant)) or self.read_ring_of(tenant)

    def read_ring_of(self, tenant: int) -> Keyring:
        """The same, as the store has them now."""
        while True:
            secrets, row = self._ensure(), self.store.tenants.of(tenant)
            if row is None:
                raise TamperedError(f"the record of tenant {tenant} is gone")
            try:
                secrets.tenants[tenant] = ring = _open(secrets.ring, row)[1]
                return ring
            except TamperedError:
                if self._stands(secrets, lambda: self.store.tenants.of(tenant), row):
                    raise

    def keeps_name(self, tenant: int) -> bool:
        """Whether a tenant's record still holds its name."""
        ring, record = self.renew(), self.store.tenants.of(tenant)
        return record is not None and bool(_open(ring, record)[0])

    def reseal(self, name: str, tenant: int, ring: Keyring, named: bool) -> None:
        """Rewrite a tenant's record. Unless `named`, only the keyed hash stays, by which the name can be used again."""
        self.store.tenants.reseal(tenant_record(self.renew(), name, tenant, ring, named))

    def beside(self, store: Store, key: bytes | None) -> "Database":
        """Another store, with this one's detectors, and under its key unless it is given its own."""
        return Database(store, [key or self.key], create=False, screen=self.screen)

    def check(self, name: str) -> None:
        """Read again what this process has kept since it opened the store, as the next one to open it must."""
        while secrets := self._read(create=False):
            record = self.store.tenants.named(secrets.ring.hashed_tenant(name))
            if self._is_current(secrets):
                if record is None:
                    break
                _open(secrets.ring, record)
                return
        self.tenants()  # a tenant whose record was edited must not pass for an empty one
        if name in self._ids:
            raise TamperedError(f"the record of tenant {name!r} is gone")

    def tenants(self) -> dict[str, int]:
        while secrets := self._read(create=False):
            rows = self.store.tenants.all()
            try:
                opened = {row.tenant: _open(secrets.ring, row) for row in rows}
            except TamperedError:
                if self._stands(secrets, self.store.tenants.all, rows):
                    raise
                continue
            secrets.tenants |= {id: ring for id, (_, ring) in opened.items()}
            return {name or stand_in_name(id): id for id, (name, _) in opened.items()}
        return {}

    def _stands(self, secrets: _Secrets, read: Callable[[], object], found: object) -> bool:
        """Whether records that did not open are damaged, and were not just read in the middle of a key change."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while self.renew() is secrets.ring:
            settled = self.store.is_settled()
            if read() != found:
                break
            if settled:
                return True
            if time.monotonic() > deadline:
                raise UnavailableError("a worker of the cluster has yet to commit a tenant's record; try again")
            time.sleep(0.05)
        return False

    def _is_current(self, secrets: _Secrets) -> bool:
        """False if the key was changed since. A secret that the tenants are not filed under must not start new ones."""
        found, filed_under = self.store.tenants.secret(), self.store.tenants.filed_under()
        if self.renew() is not secrets.ring:
            return False
        if (found and found.key_id != secrets.ring.id) or filed_under not in (None, secrets.ring.id):
            raise TamperedError("its secret is not the one that its tenants are filed under; one was put back")
        return True

    def _ensure(self) -> _Secrets:
        secrets = self._read(create=True)
        assert secrets
        return secrets

    def _read(self, create: bool) -> _Secrets | None:
        if self._secrets is None:
            had_tenants = self.store.tenants.any()
            found = self.store.tenants.secret()
            if had_tenants and not found:
                raise TamperedError("it holds data, but its secret is gone")
            if create and not found:
                self.store.tenants.put_secret(keys.wrap(self._first_secret(self.key), self.key))
                found = self.store.tenants.secret()
            if found:
                self._secrets = self._secrets or _Secrets(found.wrapped, self.given)
        return self._secrets

    def _first_secret(self, key: bytes | None) -> bytes:
        seed = self.store.tenants.seed()
        return hmac.digest(key or b"", seed, "sha256") if seed else keys.new_secret()


def stand_in_name(tenant: int) -> str:
    """For a tenant whose record lost its name to an erasure."""
    return f"(erased tenant {tenant:016x})"


def tenant_record(store: Keyring, name: str, id: int, ring: Keyring, named: bool = True) -> TenantRow:
    return _sealed(store, store.hashed_tenant(name), name if named else "", id, ring)


def changed_record(row: TenantRow, old: Keyring, new: Keyring, ring: Keyring) -> TenantRow:
    """A tenant's record with a new `ring`, moved from the store's `old` secrets to its `new` ones."""
    return _sealed(new, new.hashed("tenant", row.name), _open(old, row)[0], row.tenant, ring)


def _sealed(store: Keyring, hashed: bytes, name: str, id: int, ring: Keyring) -> TenantRow:
    more = _AND_KEYRING + keyrings.pack(ring) if ring.generation or ring.adopted else b""
    return TenantRow(id, hashed, store.key.seal(ring.key.secret + name.encode() + more, _place(id, hashed)), ring.id)


def _open(store: Keyring, row: TenantRow) -> tuple[str, Keyring]:
    """The tenant's name, which is empty once it is erased, and its secrets."""
    if plain := store.key.open(row.sealed, _place(row.tenant, row.name)):
        name, _, packed = plain[keys.KEY_BYTES :].partition(_AND_KEYRING)
        ring = keyrings.unpack(packed) if packed else Keyring([Key(plain[: keys.KEY_BYTES])])
        if ring.id == row.key_id:
            return name.decode(), ring
    raise TamperedError("a tenant's record was changed")


def _place(tenant: int, hashed: bytes) -> bytes:
    return b"tenant" + struct.pack(">q", tenant) + hashed
