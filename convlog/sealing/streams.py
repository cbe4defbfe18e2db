"""A stream is one chain of events with a key of its own: a session, a user, or a tenant's administration."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import force_setattr

from convlog.errors import TamperedError
from convlog.sealing.keys import Key

SESSION, USER, ADMIN, ERASED = "session", "user", "admin", "erased"
DELETED = "deleted"  # the type that a deleted session is filed under. Opened, it is a session with `deleted` set


class Era(NamedTuple):
    """A secret that a key change retired, and where the stream ended then. The secret opens nothing after that."""

    key: Key
    generation: int
    last: int
    link: bytes
    revision: int  # in a user's stream, their newest fact


class Stream(msgspec.Struct, frozen=True):
    tenant: int
    id: int
    type: str
    name: str
    key: Key
    root: int  # the first session of its fork family
    epoch: int = 0
    parent: "Stream | None" = None
    base: int = -1  # its own events are those after this version
    deleted: bool = False  # when its record was read
    label: str = ""  # the id, as events and users see it
    generation: int = 0  # of `key`: how many key changes its tenant had been through
    eras: tuple[Era, ...] = ()  # oldest first
    stamp: tuple[int, bytes] = (-1, b"")  # its version at the last key change, and what that added to its stored link
    reopen: "Callable[[Stream], Stream | None] | None" = None  # see `renewed`
    newer: "Stream | None" = None

    def __post_init__(self) -> None:
        force_setattr(self, "label", f"{self.id:016x}")

    @property
    def session(self) -> str | None:
        return self.name if self.type == SESSION else None

    @property
    def handle(self) -> str:
        """What a report calls it, and a request can name it by. A deleted session's name may be another's by now."""
        return self.label if self.deleted else self.name

    def reserved_name(self, purpose: str, name: str) -> int:
        """A name that can be taken once in this stream's scope, hashed with a key that erasure destroys."""
        return self.rehashed(self.lasting_hash(purpose, name), 0)

    def lasting_hash(self, purpose: str, text: str) -> int:
        """Under the stream's first secret, so no key change alters it. It must only be stored sealed."""
        first = self.eras[0].key if self.eras else self.key
        return int.from_bytes(first.hash(purpose, text.encode())[:8], signed=True)

    def rehashed(self, name: int, generation: int) -> int:
        """What a reserved name of some generation is now. Each key change hashes it again, under the new secret."""
        for index, era in enumerate(self.eras, 1):
            if era.generation >= generation:
                name = rehash(self.eras[index].key if index < len(self.eras) else self.key, name)
        return name

    def key_hash(self, kind: str, key: str, version: int) -> int:
        """A negative 32-bit number by which an own event at this version is indexed. Two keys may share one."""
        secret = era.key if (era := self.era_of(version)) else self.key
        return int.from_bytes(secret.hash("key", f"{kind}\0{key}".encode())[:4]) % 2**31 - 2**31

    def era_of(self, version: int) -> Era | None:
        """None if the version comes after the last key change."""
        return next((era for era in self.eras if version <= era.last), None)

    def generation_at(self, version: int) -> int:
        """How many key changes came before an event that was read through this stream."""
        if self.newer:
            return self.newer.generation_at(version)
        return era.generation if (era := self.era_of(version)) else self.generation

    def last_revision(self, generation: int) -> int | None:
        """A user's newest fact when a generation ended, or None if it has not ended or the user is erased."""
        if generation >= self.generation or self.type == ERASED:
            return None
        return next((era.revision for era in self.eras if era.generation == generation), 0)

    def stamp_at(self, version: int) -> bytes:
        """What follows the link in the stream's record while it ends here. A writer that leaves it out is refused."""
        return self.stamp[1] if version == self.stamp[0] else b""

    def renewed(self) -> "Stream | None":
        """This stream with its new secret, if the key was changed after the stream was opened."""
        if self.newer is None and self.reopen:
            force_setattr(self, "newer", self.reopen(self))
        return self.newer

    def lineage(self) -> "Iterator[Stream]":
        """This stream, its parent, and so on to the root."""
        stream: Stream | None = self
        while stream:
            yield stream
            stream = stream.parent

    def tampered(self, cause: str, version: int | None = None) -> TamperedError:
        if self.session:
            return TamperedError(cause, self.handle, version)
        return TamperedError(f"{cause} ({self._described})", None, version)

    @property
    def _described(self) -> str:
        if self.type == ADMIN:
            return "the administrative record"
        return f"user {self.name!r}" if self.type == USER else f"{self.type} stream {self.id}"

    def seal_snapshot(self, fold: str, version: int, state: bytes) -> bytes:
        return self.key.seal(state, self._snapshot_place(fold, version))

    def open_snapshot(self, fold: str, version: int, sealed: bytes) -> bytes:
        state = self.key.open(sealed, self._snapshot_place(fold, version))
        if state is None:
            if newer := self.renewed():
                return newer.open_snapshot(fold, version, sealed)
            name = "--all" if fold.startswith("_") else fold.partition("@")[0].removeprefix(".")
            raise self.tampered(f"a snapshot was changed; `convlog rebuild {name}` makes it again", version)
        return state

    def _snapshot_place(self, fold: str, version: int) -> bytes:
        return b"snapshot" + struct.pack(">qqq", self.tenant, self.id, version) + fold.encode()


def rehash(key: Key, name: int) -> int:
    """A reserved name as a key change leaves it. The name itself is not needed, since it may have been erased."""
    if 0 < name < 2**31:  # a switch's number, which is no hash and must keep its order
        return name
    return int.from_bytes(key.hash("mark", name.to_bytes(8, signed=True))[:8], signed=True)
