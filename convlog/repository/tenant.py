"""A tenant's directory: from a name to its stream, and from a stream's row to its name and key."""

import struct
from collections.abc import Iterable

from convlog.errors import ErasedError, TamperedError
from convlog.repository.database import Database
from convlog.sealing import keys
from convlog.sealing.keys import Key
from convlog.sealing.streams import ADMIN, DELETED, ERASED, SESSION, Stream
from convlog.stores.records import NewStream, Snapshot, StreamRow, freed

# An erased tenant's record loses its name. If it is used again, a job that covers every tenant learns it from a stream.
_AND_TENANT = b"\xff"  # which UTF-8 never holds


class Tenant:
    def __init__(self, database: Database, name: str, id: int, key: Key) -> None:
        self.database, self.name, self.id, self.key = database, name, id, key
        self.store, self.cache = database.store, database.cache

    @property
    def secrets(self) -> tuple[Key, ...]:
        """The tenant's secrets, newest first. Only the first may protect anything new."""
        return (self.key,)

    def renew(self) -> None:
        """Read the store's keys again."""
        self.database.check(self.name)

    def new_stream(
        self, type: str, name: str, parent: Stream | None = None, base: int = -1, id: int | None = None
    ) -> tuple[Stream, NewStream]:
        """A stream that exists once its first write lands."""
        id, secret, hashed = id or keys.new_id(), keys.new_secret(), self.key.hash(type, name.encode())
        parent_id, root = (parent.id, parent.root) if parent else (0, id)
        names = name.encode() + (b"" if type == ADMIN else _AND_TENANT + self.name.encode())
        sealed = self.key.seal(secret + names, self._place(id, type, hashed, parent_id, base, root))
        stream = Stream(self.id, id, type, name, Key(secret), root, 0, parent, base)
        return stream, NewStream(type, hashed, sealed, parent_id, root)

    def fingerprint(self, data: bytes) -> str:
        return self.key.hash("fingerprint", data).hex()

    def find(self, type: str, name: str, fold: str) -> tuple[Stream, StreamRow, Snapshot | None] | None:
        """The stream with this name, with its ancestors and its newest snapshot of a fold."""
        found = self.store.find(self.id, self.key.hash(type, name.encode()), fold)
        if found is None:
            return None
        row, snapshot = found
        try:
            return self.with_ancestors(row), row, snapshot
        except TamperedError as error:
            raise TamperedError(error.cause, name if type == SESSION else None) from None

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
            opened[member.id] = self.open(member, opened.get(member.parent))
        return opened[row.id]

    def streams(self, ids: Iterable[int]) -> dict[int, Stream]:
        """These streams, without their ancestors."""
        return {row.id: self.open(row) for row in self.store.directory.rows(self.id, list(ids))}

    def open(self, row: StreamRow, parent: Stream | None = None) -> Stream:
        if row.type == ERASED and row.name is None:
            return self.erased(row, parent)
        if row.name is None or row.sealed is None:
            raise TamperedError(f"the name and key of stream {row.id} are gone")
        deleted = row.type == DELETED and row.name == freed(row.name[:-8], row.id)
        type, hashed = (SESSION, row.name[:-8]) if deleted else (row.type, row.name)  # as the record was sealed
        try:
            plain = self.key.open(row.sealed, self._place(row.id, type, hashed, row.parent, row.base, row.root))
        except struct.error:  # the name leads to no stream
            plain = None
        if plain is None:
            cause = f"the record that leads from a name to stream {row.id} was changed"
            raise TamperedError(cause, self._session_in(hashed, row.sealed))
        key, (name, _, tenant) = Key(plain[: keys.KEY_BYTES]), plain[keys.KEY_BYTES :].partition(_AND_TENANT)
        self.name = tenant.decode() or self.name
        return Stream(self.id, row.id, type, name.decode(), key, row.root, row.tip.epoch, parent, row.base, deleted)

    def erased(self, row: StreamRow, parent: Stream | None = None) -> Stream:
        """What is left of an erased stream is sealed under the tenant's key."""
        return Stream(self.id, row.id, ERASED, "", self.key, row.root, row.tip.epoch, parent, row.base)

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

    def _session_in(self, hashed: bytes, sealed: bytes) -> str | None:
        """The session that a damaged record was made for, if a keyed hash in the store bears its name out."""
        name = self.key.peek(sealed)[keys.KEY_BYTES :].partition(_AND_TENANT)[0]
        proof = self.key.hash(SESSION, name)
        return name.decode() if proof == hashed or self.store.find(self.id, proof, "") else None

    def _place(self, id: int, type: str, hashed: bytes, parent: int, base: int, root: int) -> bytes:
        return b"stream" + struct.pack(">qqqiq", self.id, id, parent, base, root) + hashed + type.encode()
