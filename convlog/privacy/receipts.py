"""Receipts say what must be done again after a restore: removals, deletions, holds, releases and revocations.

Each is one line, sealed under the tenant's key, and most are made from one entry of the administrative record. It
holds opaque ids, times and numbers, and neither the entry's actor nor its reason.
"""

import base64
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import chain

import msgspec

from convlog.domain.events import Administered, Assigned
from convlog.errors import InvalidInputError, TamperedError
from convlog.privacy import deletion
from convlog.privacy.ranges import Range
from convlog.privacy.splits import Share
from convlog.privacy.targets import Scope, own_span
from convlog.repository import admin
from convlog.repository.database import Database
from convlog.repository.tenant import Tenant
from convlog.sealing import keyrings, keys
from convlog.sealing.keyrings import Keyring
from convlog.sealing.keys import Key
from convlog.sealing.streams import USER
from convlog.stores.contract import PAGE_ROWS

WHOLE_TENANT = "tenant"  # in the `meta` of the entry that ends a tenant's erasure, and as its receipt's action
DELETE = "delete"
# A backup may be older than what ties a hold to a session. The streams of these receipts are a held fork and then its
# ancestors, nearest first, or a held user and then the sessions that were assigned to them.
HELD_FORK, HELD_USER = "held-fork", "held-user"

_PREFIX, _FIRST_PREFIX = "convlog-receipt-2:", "convlog-erasure-1:"
_CHANGED_PREFIX = "convlog-receipt-3:"  # once the key has been changed
_PURPOSE, _FIRST_PURPOSE = b"receipt 2", b"receipt"


class Masked(msgspec.Struct, frozen=True, array_like=True):
    """An event that a redaction changed."""

    stream: int
    version: int
    micros: int  # tells the event from another that took its version after a restore
    range: Range | None  # where the text stood
    layout: int  # of the masked payload
    approval: str = ""  # the new, random id of its approval
    split: tuple[Share, ...] = ()  # where the text stood, if no one string held all of it


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    action: str  # "erase", "redact", "hold", "release", "revoke-token", or one of the constants above
    micros: int  # when it was first done, which orders receipts. It is 0 if the receipt has no time
    streams: tuple[int, ...] = ()
    masked: tuple[Masked, ...] = ()
    token: str = ""  # the hash of its random secret


def of(entry: Administered) -> Iterator[Receipt]:
    """An entry's receipt. The last entry of a tenant's erasure has a second, for the tenant itself."""
    meta, micros = entry.meta or {}, admin.first_done(entry)
    if entry.action not in admin.ERASING:
        masked = msgspec.convert(meta.get("masked", ()), tuple[Masked, ...])
        yield Receipt(entry.action, micros, tuple(entry.targets), masked, meta.get("sha256", ""))
    elif entry.targets:
        yield Receipt("erase", micros, tuple(entry.targets))
    if meta.get(WHOLE_TENANT):
        yield Receipt(WHOLE_TENANT, micros)


def write(tenant: Tenant, receipts: Iterable[Receipt]) -> str:
    """Each line also has the tenant's id and secrets, sealed, for a backup that lacks the tenant or its newest secret.

    After a key change they are sealed under the key itself, since an older backup has no secret that may open them.
    """
    database, ring, id = tenant.database, tenant.renew(), struct.pack(">q", tenant.id)
    if database.was_changed or ring.generation or ring.adopted:
        prefix, holder, secrets = _CHANGED_PREFIX, keys.wrapper(database.key), keyrings.pack(ring)
    else:
        prefix, holder, secrets = _PREFIX, database.ring().key, ring.key.secret
    record = _encoded(id + holder.seal(secrets, _tenant_place(id, tenant.name)))
    sealed = (ring.key.seal(msgspec.msgpack.encode(receipt), _PURPOSE) for receipt in receipts)
    return "".join(f"{prefix}{record}.{_encoded(each)}\n" for each in sealed)


def of_all(tenant: Tenant) -> str:
    recorded = dict.fromkeys(receipt for entry in admin.receipted(tenant) for receipt in of(entry))
    return write(tenant, [*recorded, *_of_deletions(tenant), *_of_holds(tenant)])


def _of_deletions(tenant: Tenant) -> Iterator[Receipt]:
    """They need no time, since a deletion gives the same result before and after any other receipt."""
    for row in chain.from_iterable(tenant.store.directory.deleted(tenant.id, PAGE_ROWS)):
        with suppress(TamperedError):  # `verify` reports it
            deletion.confirm(tenant, row)
            yield Receipt(DELETE, 0, (row.id,))


def _of_holds(tenant: Tenant) -> Iterator[Receipt]:
    """What else each standing hold keeps."""
    directory, scope = tenant.store.directory, Scope(tenant)
    for row in scope.rows(admin.holds(tenant)):
        if row.type == USER:
            spans = [own_span(each) for each in scope.rows(scope.sessions_of(row.id))]
            landmarks = tenant.store.landmarks(tenant.id, spans, retractions=False)
            action, kept = HELD_USER, [each.stream for each in landmarks if each.kind == Assigned.kind]
        else:
            ancestors = directory.ancestors(tenant.id, row.parent) if row.parent else []
            action, kept = HELD_FORK, [each.id for each in ancestors]
        if kept:
            yield Receipt(action, 0, (row.id, *kept))


def read(tenant: Tenant, text: str) -> list[Receipt]:
    """Oldest first and each once, however the files were joined."""
    later = [ring.key for ring in _rings(tenant, text)]
    secrets, found = [*tenant.renew().secrets, *later], dict[Receipt, None]()
    for number, line in _lines(text):
        if (receipt := next(filter(None, (_opened(key, line) for key in secrets)), None)) is None:
            raise InvalidInputError(
                f"line {number} is not a receipt of tenant {tenant.name!r}{advice(line)}; nothing was erased"
            )
        found[receipt] = None
    return sorted(found, key=lambda receipt: receipt.micros)


def advice(text: str) -> str:
    """What to add to an error about receipts that did not open."""
    needed = ", or the key that the store had when the receipt was made is not among those given"
    return needed if _CHANGED_PREFIX in text else ""


def lost_tenant(database: Database, name: str, text: str) -> Tenant | None:
    """The tenant that made these receipts, if it came into being after the backup. This does not store it.

    Its secrets may be in a leaked dump, so after a key change it gets a new one, and keeps only its first.
    """
    for id, ring in _makers(database, name, text):
        first = Keyring(ring.secrets[-1:])
        changed = _CHANGED_PREFIX in text or database.was_changed
        return Tenant(database, name, id, first.changed() if changed else first)
    return None


def adopt_importers(tenant: Tenant, text: str) -> None:
    """Let a restored tenant recognise the ids of sessions that were imported after a key change, and then erased."""
    made = _rings(tenant, text)
    if reduce(Keyring.adopting, made, ring := tenant.ring) is not ring:
        with admin.locked(tenant):
            ring = reduce(Keyring.adopting, made, tenant.renew())
            tenant.database.reseal(tenant.name, tenant.id, ring, tenant.database.keeps_name(tenant.id))
        tenant.renew()


def _rings(tenant: Tenant, text: str) -> list[Keyring]:
    made = _makers(tenant.database, tenant.name, text)
    return list({keyrings.pack(ring): ring for id, ring in made if id == tenant.id}.values())


def _makers(database: Database, name: str, text: str) -> Iterator[tuple[int, Keyring]]:
    """The ids and secrets that receipts carry for a tenant of this name, as far as the given keys open them."""
    holders = {_PREFIX: database.possible_secrets(), _CHANGED_PREFIX: [keys.wrapper(key) for key in database.given]}
    for head in dict.fromkeys(line.partition(".")[0] for _, line in _lines(text)):
        prefix, record = head[: len(_PREFIX)], _decoded(head[len(_PREFIX) :])
        for holder in holders.get(prefix, ()):
            if plain := holder.open(record[8:], _tenant_place(record[:8], name)):
                yield int.from_bytes(record[:8]), Keyring([Key(plain)]) if prefix == _PREFIX else keyrings.unpack(plain)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    lines = (line.strip().removeprefix("\ufeff") for line in text.splitlines())
    return ((number, line) for number, line in enumerate(lines, 1) if line)


def _opened(key: Key, line: str) -> Receipt | None:
    if line.startswith((_PREFIX, _CHANGED_PREFIX)):
        plain = key.open(_decoded(line.partition(".")[2]), _PURPOSE)
        return None if plain is None else msgspec.msgpack.decode(plain, type=Receipt)
    plain = key.open(_decoded(line.removeprefix(_FIRST_PREFIX)), _FIRST_PURPOSE)
    return None if plain is None else Receipt("erase", 0, struct.unpack(f">{len(plain) // 8}q", plain))


def _tenant_place(id: bytes, name: str) -> bytes:
    return b"receipt's tenant" + id + name.encode()


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode()


def _decoded(text: str) -> bytes:
    """Nothing, which no key opens, if the text is not base64."""
    with suppress(ValueError):
        return base64.urlsafe_b64decode(text)
    return b""
