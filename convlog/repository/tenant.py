"""A tenant's directory: from a name to its stream, and from a stream's row to its name and key."""

import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from convlog.errors import ErasedError, TamperedError
from convlog.repository.database import Database
from convlog.sealing import keyrings, keys
from convlog.sealing.keyrings import Keyring
from convlog.sealing.keys import Key
from convlog.sealing.streams import ADMIN, DELETED, ERASED, SESSION, Era, Stream
from convlog.stores.records import NewStream, Snapshot, StaleKey, StreamRow, freed

T = TypeVar("T")

_AND = b"\xff"  # which UTF-8 never holds


class Tenant:
    def __init__(self, database: Database, name: str, id: int, unstored: Keyring | None = None) -> None:
        """Give the secrets of a tenant that the store does not have."""
        self.database, self.name, self.id, self._unstored = database, name, id, unstored
        self.store, self.cache = database.store, database.cache

    @property
    def ring(self) -> Keyring:
        return self._unstored or self.database.ring_of(self.id)

    @property
    def key(self) -> Key:
        return self.ring.key

    @property
    def secrets(self) -> tuple[Key, ...]:
        """The tenant's secrets, newest first. Only the first may protect anything new."""
        return self.ring.secrets

    def renew(self) -> Keyring:
        """Read the tenant's secrets again, in case the key was changed."""
        return self._unstored or self.database.read_ring_of(self.id)

    def steadily(self, read: Callable[[], T]) -> T:
        """Do a read, and do it again if a key change made it fail, even one that a failover has since lost."""
        repeated = False
        while True:
            ring = self.ring
            try:
                return read()
            except StaleKey:
                if self.renew().id == ring.id and repeated:
                    raise TamperedError("a tenant's record was changed") from None
            except TamperedError:
                if not self._changed_since(ring.generation) and repeated:
                    raise
            repeated = True

    def hashed(self, type: str, name: str) -> bytes:
        """What the store finds a stream by. A look-up with it belongs in `steadily`."""
        return self.ring.hashed(type, name.encode())

    def new_stream(
        self, type: str, name: str, parent: Stream | None = None, base: int = -1, id: int | None = None
    ) -> tuple[Stream, NewStream]:
        """A stream that exists once its first write lands."""
        id, ring, key = id or keys.new_id(), self.ring, Key(keys.new_secret())
        parent_id, root = (parent.id, parent.root) if parent else (0, id)
        stream = Stream(
            self.id, id, type, name, key, root, 0, parent, base, generation=ring.generation, reopen=self._reopen
        )
        return stream, NewStream(type, *self.record(ring, stream, parent_id), parent_id, root)

    def record(self, ring: Keyring, stream: Stream, parent: int) -> tuple[bytes, bytes]:
        """A stream's hashed name, and its sealed secrets and name.

        The tenant's name is there too. An erased tenant's record loses it, and a job that covers every tenant then
        learns it from a stream.
        """
        hashed, parts = ring.hashed(stream.type, stream.name.encode()), [stream.name.encode(), self.name.encode()]
        if stream.type == ADMIN:
            parts = [b"", b""] if stream.eras else []
        if stream.eras:
            parts.append(keyrings.pack_eras(stream.eras))
        place = self._place(stream.id, stream.type, hashed, parent, stream.base, stream.root)
        sealed = ring.key.seal(stream.key.secret + _AND.join(parts), place)
        return freed(hashed, stream.id) if stream.deleted else hashed, sealed

    def fingerprint(self, data: bytes) -> str:
        """Under the tenant's first secret, so that no key change alters it."""
        return self.secrets[-1].hash("fingerprint", data).hex()

    def row_named(self, type: str, name: str) -> StreamRow | None:
        found = self.steadily(lambda: self.store.find(self.id, self.hashed(type, name), ""))
        return found and found[0]

    def find(self, type: str, name: str, fold: str) -> tuple[Stream, StreamRow, Snapshot | None] | None:
        """The stream with this name, with its ancestors and its newest snapshot of a fold."""
        while True:
            generation = self.ring.generation
            if (found := self.steadily(lambda: self.store.find(self.id, self.hashed(type, name), fold))) is None:
                return None
            row, snapshot = found
            try:
                stream = self.with_ancestors(row)
            except TamperedError as error:
                raise TamperedError(error.cause, name if type == SESSION else None) from None
            if stream.generation == generation:  # or else the snapshot may be from before a key change
                return stream, row, snapshot

    def with_ancestors(
        self, row: StreamRow, opened: dict[int, Stream] | None = None, ancestors: list[StreamRow] | None = None
    ) -> Stream:
        """Open a stream and its ancestors, whose rows are fetched unless they are given.

        Pass the same `opened` for many members of a family, and each ancestor is read and opened once.
        """
        opened = {} if opened is None else opened
        line = [row]
        if row.parent and row.parent not in opened:
            ancestors = self.store.directory.ancestors(self.id, row.parent) if ancestors is None else ancestors
            rows = {found.id: found for found in ancestors}
            while (parent := line[-1].parent) and parent not in opened:
                if parent not in rows:
                    raise self.open(row).tampered("a session that it was forked from is gone")
                line.append(rows.pop(parent))
        for member in reversed(line):
            opened[member.id] = stream = self.open(member, opened.get(member.parent))
            if stream.parent and stream.parent.generation != stream.generation:  # the key was changed in between
                opened.clear()
                return self.with_ancestors(row, opened)
        return opened[row.id]

    def streams(self, ids: Iterable[int]) -> dict[int, Stream]:
        """These streams, without their ancestors."""
        return {row.id: self.open(row) for row in self.store.directory.rows(self.id, list(ids))}

    def open(self, row: StreamRow, parent: Stream | None = None) -> Stream:
        """If a key change came between the row and this process's secrets, whichever is older is read again."""
        ring = self.ring
        try:
            return self._open(ring, row, parent)
        except TamperedError:
            again = self.store.directory.rows(self.id, [row.id]) if self._changed_since(0) else []
            if not again or (again[0].sealed, self.ring.id) == (row.sealed, ring.id):
                raise
        return replace(self.open(again[0], parent), epoch=row.tip.epoch)

    def erased(self, row: StreamRow, parent: Stream | None = None) -> Stream:
        """What is left of an erased stream is sealed under the tenant's secret of that time."""
        ring, tip = self.ring, row.tip
        era = ring.erased_in(row.id, tip.version, tip.link, row.stamp)
        stream = Stream(self.id, row.id, ERASED, "", ring.key, row.root, tip.epoch, parent, row.base)
        eras, stamp = (era,) if era else (), (tip.version, row.stamp)
        return replace(stream, generation=ring.generation, eras=eras, stamp=stamp, reopen=self._reopen)

    def is_erased(self, stream: int) -> bool:
        return any(row.type == ERASED for row in self.store.directory.rows(self.id, [stream]))

    def is_gone(self, stream: int, since: int = 0) -> bool:
        """Whether a stream was erased or deleted, at or after a time."""
        return any(row.is_gone and row.tip.updated >= since for row in self.store.directory.rows(self.id, [stream]))

    def vanished(self, name: str, stream: int) -> ErasedError | TamperedError:
        """Why a name no longer leads to the stream that a handle was reading."""
        for row in self.store.directory.rows(self.id, [stream]):
            if row.is_gone:
                return ErasedError(f"session {name!r} was {row.type}; open it again to start a new one")
        return TamperedError("it is gone from the store, which was edited or rolled back", name)

    def _open(self, ring: Keyring, row: StreamRow, parent: Stream | None) -> Stream:
        if row.type == ERASED and row.name is None:
            return self.erased(row, parent)
        if row.name is None or row.sealed is None:
            raise TamperedError(f"the name and key of stream {row.id} are gone")
        deleted = row.type == DELETED and row.name == freed(row.name[:-8], row.id)
        type, hashed = (SESSION, row.name[:-8]) if deleted else (row.type, row.name)  # as the record was sealed
        try:
            plain = ring.key.open(row.sealed, self._place(row.id, type, hashed, row.parent, row.base, row.root))
        except struct.error:  # the name leads to no stream
            plain = None
        if plain is None:
            cause = f"the record that leads from a name to stream {row.id} was changed"
            raise TamperedError(cause, self._session_in(ring, hashed, row.sealed))
        key, (name, _, rest) = Key(plain[: keys.KEY_BYTES]), plain[keys.KEY_BYTES :].partition(_AND)
        tenant, _, packed = rest.partition(_AND)
        self.name = tenant.decode() or self.name
        eras: tuple[Era, ...] = keyrings.unpack_eras(packed) if packed else ()
        stream = Stream(
            *(self.id, row.id, type, name.decode(), key, row.root, row.tip.epoch, parent, row.base, deleted),
            generation=ring.generation,
            eras=eras,
            stamp=(eras[-1].last, ring.id) if eras else (-1, b""),
            reopen=self._reopen,
        )
        if eras and row.tip.version < eras[-1].last:
            raise stream.tampered("its newest events are missing", row.tip.version + 1)
        return stream

    def _reopen(self, stream: Stream) -> Stream | None:
        """See `Stream.renewed`. An erased stream's stamp may also be older than the secrets that it was opened with."""
        since = 0 if stream.type == ERASED else stream.generation
        with suppress(TamperedError):
            newer = self.streams([stream.id]).get(stream.id) if self._changed_since(since) else None
            changed = newer and (newer.generation, newer.stamp) != (stream.generation, stream.stamp)
            return newer if newer and changed and newer.type == stream.type else None
        return None

    def _changed_since(self, generation: int) -> bool:
        """A damaged record of the secrets counts as no change, so that the caller reports the damage that it met."""
        with suppress(TamperedError):
            return self.renew().generation > generation
        return False

    def _session_in(self, ring: Keyring, hashed: bytes, sealed: bytes) -> str | None:
        """The session that a damaged record was made for, if a keyed hash in the store bears its name out."""
        name = ring.key.peek(sealed)[keys.KEY_BYTES :].partition(_AND)[0]
        proof = ring.hashed(SESSION, name)
        with suppress(StaleKey):
            return name.decode() if proof == hashed or self.store.find(self.id, proof, "") else None
        return None

    def _place(self, id: int, type: str, hashed: bytes, parent: int, base: int, root: int) -> bytes:
        return b"stream" + struct.pack(">qqqiq", self.id, id, parent, base, root) + hashed + type.encode()
