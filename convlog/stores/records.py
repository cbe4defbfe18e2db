"""What goes into a store and comes out of it. Ids are opaque, names are keyed hashes, and 0 stands for no id."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from convlog.errors import WrongKeyError
from convlog.sealing.chain import Row
from convlog.sealing.streams import DELETED, ERASED, SESSION

_LINK_BYTES, _HASH_BYTES = 32, 16


class StaleKey(WrongKeyError):
    """A name was hashed under a secret that a key change has replaced, so failing to find it proves nothing."""


class Span(NamedTuple):
    """Versions `first` to `last` of one stream, both included."""

    stream: int
    first: int
    last: int


class Tip(msgspec.Struct, frozen=True):
    """Where a stream ends."""

    version: int
    link: bytes
    updated: int
    revision: int  # in a user's stream, their newest fact, whichever session holds it
    revision_link: bytes
    epoch: int  # rises when stored events are masked, which voids every cache and snapshot made before

    def __post_init__(self) -> None:
        if self.link and len(self.link) > _LINK_BYTES:  # a key change stamped it
            force_setattr(self, "link", self.link[:_LINK_BYTES])


class StreamRow(msgspec.Struct, frozen=True):
    id: int
    type: str
    name: bytes | None  # these two are gone once the stream is erased
    sealed: bytes | None
    parent: int
    base: int
    root: int
    owner: int
    tip: Tip
    stamp: bytes = b""  # what a key change added to its link, if nothing was written since

    @property
    def is_session(self) -> bool:
        """Whether it is a session that is still stored, which a deleted one is."""
        return self.type in (SESSION, DELETED)

    @property
    def is_gone(self) -> bool:
        """Whether the application can no longer reach it."""
        return self.type in (DELETED, ERASED)

    @classmethod
    def of(cls, row: Sequence[Any]) -> "StreamRow":
        """From a row of the view `directory`."""
        _tenant, stream, type_, name, sealed, parent, base, root, owner, *tip = row
        return cls(stream, type_, name, sealed, parent, base, root, owner, Tip(*tip), (tip[1] or b"")[_LINK_BYTES:])


class TenantRow(NamedTuple):
    tenant: int
    name: bytes
    sealed: bytes
    key_id: bytes  # of its newest secret


class SecretRow(NamedTuple):
    wrapped: bytes
    key_id: bytes  # of the store's newest secret


class End(msgspec.Struct, frozen=True):
    """Where a tenant's feed ends."""

    position: int
    epoch: int  # rises with each erasure or redaction in the tenant


class Snapshot(msgspec.Struct, frozen=True):
    stream: int
    fold: str
    version: int  # for a user's fold, a revision
    sealed: bytes


class News(NamedTuple):
    """What a process that has cached a session lacks."""

    tip: Tip
    rows: list[Row]  # the first of the events that it has not seen, if they are few
    user_tip: Tip | None


class Recent(NamedTuple):
    """What a session at some version is most likely built from. Any row may be left out."""

    snapshot: Snapshot | None = None
    rows: Sequence[Row] = ()  # its newest events and its first message, in any order


class Located(NamedTuple):
    """What a session's name leads to."""

    lineage: list[StreamRow]  # the session and its ancestors. Empty if there is no such session,
    recent: Recent = Recent()
    user: StreamRow | None = None  # in which case this is the user who was asked for


class NewStream(msgspec.Struct, frozen=True):
    type: str
    name: bytes
    sealed: bytes
    parent: int
    root: int


class Reservation(msgspec.Struct, frozen=True):
    """A name that can be taken once in its scope: an idempotency key in a session, or a claim in a fork family."""

    scope: int
    name: int
    version: int


class Write(msgspec.Struct):
    """Rows for the end of one stream, and all that must commit with them."""

    rows: list[Row]
    previous: bytes  # the link that the stream must still end with
    owner: int
    new: NewStream | None = None
    reservation: Reservation | None = None
    snapshots: list[Snapshot] = []
    epoch: int = 0  # the epoch in which a fork's parent, or a user's earlier facts, were read

    def place(self, tenant: int) -> dict[str, int | bytes]:
        """Where the stream ends before it and after it, as both stores' queries name that."""
        last = self.rows[-1]
        return {
            "tenant": tenant,
            "stream": last.stream,
            "owner": self.owner,
            "after": self.rows[0].version - 1,
            "previous": self.previous,
            "version": last.version,
            "link": last.link,
            "updated": last.micros,
            "epoch": self.epoch,
        }

    def facts(self) -> tuple[int, int, bytes] | None:
        """The first and last revision of the user's facts in it, and the last one's link, if there are any."""
        rows = [row for row in self.rows if row.revision]
        return (rows[0].revision, rows[-1].revision, rows[-1].link) if rows else None


def as_json(value: object) -> str:
    """Lists reach both databases as JSON, so that one query serves any length."""
    return msgspec.json.encode(value).decode()


def key_id(hashed: bytes) -> bytes:
    """The id of the secret that a name was hashed under. It is empty until the first key change."""
    return hashed[_HASH_BYTES:]


def freed(hashed: bytes, stream: int) -> bytes:
    """What the hash of a deleted session's name becomes, so that no look-up finds it and no two are alike."""
    return hashed + stream.to_bytes(8, signed=True)
