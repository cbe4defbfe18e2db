"""All the secrets that a store or a tenant has had. Only the newest protects anything new."""

import struct
from collections.abc import Iterable, Sequence
from functools import cached_property

from convlog.sealing.keys import KEY_BYTES, Key, new_secret
from convlog.sealing.streams import Era

GENERATION = "generation"  # in the `meta` of a key change, how many the tenant has then been through

_ID_BYTES = 4
_ERA = struct.Struct(">32sii32si")
_ERASURE = struct.Struct(">qii")


class Keyring:
    def __init__(self, secrets: Sequence[Key], adopted: Sequence[Key] = ()) -> None:
        """`secrets` are newest first. `adopted` are the `importers` that receipts brought from after a backup."""
        self.secrets, self.adopted = tuple(secrets), tuple(adopted)
        self.key, self.generation = secrets[0], len(secrets) - 1
        # It ends each hashed name, so that a store can tell a writer whose secret is out of date.
        self.id = self.key.hash("id", b"")[:_ID_BYTES] if self.generation else b""

    @classmethod
    def new(cls) -> "Keyring":
        return cls([Key(new_secret())])

    def changed(self) -> "Keyring":
        return Keyring([Key(new_secret()), *self.secrets], self.adopted)

    def hashed(self, type: str, name: bytes) -> bytes:
        """What a tenant's stream is found by."""
        return self.key.hash(type, name) + self.id

    def hashed_tenant(self, name: str) -> bytes:
        """What a store's tenant is found by. Each secret hashes the last result, since an erased tenant has no name."""
        hashed = name.encode()
        for generation in range(len(self.secrets)):
            hashed = Keyring(self.secrets[-1 - generation :]).hashed("tenant", hashed)
        return hashed

    @cached_property
    def importers(self) -> list[Key]:
        """What an imported session's stream id may be hashed with. The first is for new ones.

        After a key change they are derived, so that a restored backup can hold them without holding its successor's
        secrets.
        """
        derived = [Key(key.hash("importer", b"\0") + key.hash("importer", b"\1")) for key in self.secrets[:-1]]
        return [*derived, self.secrets[-1], *self.adopted]

    def adopting(self, other: "Keyring") -> "Keyring":
        known = {key.secret for key in self.importers}
        new = [key for key in other.importers if key.secret not in known]
        return Keyring(self.secrets, [*self.adopted, *new]) if new else self

    def erasure_stamp(self, stream: int, version: int, link: bytes, generation: int) -> bytes:
        """Vouches that a stream was erased in an earlier generation, whose secret therefore sealed its stand-ins."""
        return generation.to_bytes(4) + self.key.hash("erased", _ERASURE.pack(stream, version, generation) + link)

    def erased_in(self, stream: int, version: int, link: bytes, stamp: bytes) -> Era | None:
        """The era that an erased stream's stamp vouches for, if it is genuine."""
        generation = int.from_bytes(stamp[:4])
        if stamp and generation < self.generation and stamp == self.erasure_stamp(stream, version, link, generation):
            return Era(self.secrets[-1 - generation], generation, version, link, 0)
        return None


def joined(keys: Iterable[Key]) -> bytes:
    return b"".join(key.secret for key in keys)


def split(secrets: bytes) -> list[Key]:
    return [Key(secrets[start : start + KEY_BYTES]) for start in range(0, len(secrets), KEY_BYTES)]


def pack(ring: Keyring) -> bytes:
    return len(ring.secrets).to_bytes(4) + joined([*ring.secrets, *ring.adopted])


def unpack(packed: bytes) -> Keyring:
    count, keys = int.from_bytes(packed[:4]), split(packed[4:])
    return Keyring(keys[:count], keys[count:])


def pack_eras(eras: Iterable[Era]) -> bytes:
    return b"".join(_ERA.pack(era.key.secret, *era[1:]) for era in eras)


def unpack_eras(packed: bytes) -> tuple[Era, ...]:
    return tuple(Era(Key(secret), *rest) for secret, *rest in _ERA.iter_unpack(packed))
