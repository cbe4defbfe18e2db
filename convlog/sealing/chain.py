"""The stored form of an event, and the chain that ties it to those before it.

docs/reference/format.md specifies both.
"""

import os
import struct
import zlib
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

import msgspec

from convlog.domain.events import Emitted, Erased, Event, ProfileUpdated, TranscriptChange
from convlog.sealing import kinds
from convlog.sealing.streams import ERASED as ERASED_STREAM
from convlog.sealing.streams import Stream

FORMAT = 1
GENESIS = bytes(32)
ORIGINAL, MASKED, ERASED = b"\x00", b"\x01", b"\x02"  # a body's first byte
CORE_LINKED = 1  # on a change to the transcript: no plug-in had a say in its pointers, as one could in format 1
DETACHED = -2  # a version that no row follows

_HEADER = struct.Struct(">Bqqiqqiih")
_PLAIN, _ZLIB = b"\x00", b"\x01"
_REPEATED = b"\x01"  # all that the stand-in of an erased fact may hold
_COMPRESS_FROM = 768  # bytes. Shorter prose saves too little to be worth the time on every turn
_COMPRESS_OWN_FROM = 256  # an application's own events are mostly keys and ids, which repeat
_SALT_BYTES = 16


class Row(msgspec.Struct, frozen=True, gc=False):
    """An event as a store holds it."""

    stream: int
    version: int
    kind: str
    body: bytes
    schema: int
    micros: int
    owner: int  # this and `revision` are 0 unless it is one of a user's facts
    revision: int
    replaces: int  # a fact's earlier revision, the hash of an own event's key, or CORE_LINKED
    digest: bytes
    link: bytes


class Unsealed(NamedTuple):
    header: bytes
    salt: bytes
    payload: bytes
    form: bytes  # ORIGINAL, MASKED or ERASED


class Chain:
    """Opens a run of events. Each read or write has its own, since it holds the running link.

    A row that follows the one before it must chain to it. One that does not is authenticated on its own.
    """

    def __init__(self, streams: Mapping[int, Stream], version: int = -1, link: bytes = GENESIS) -> None:
        self.streams, self.version, self.link = streams, version, link

    def open(self, row: Row) -> Event:
        stream, version, link = self.streams[row.stream], row.version, row.link
        follows, previous = version == self.version + 1, self.link
        self.version, self.link = version, link
        header, salted, form = _open(stream, row)
        if follows and sha256(previous + header + row.digest).digest() != link:
            raise stream.tampered("the event does not follow the one before it", version)
        payload = salted[_SALT_BYTES:]
        if form == ERASED:
            event: Event = Erased(replaces=row.replaces, repeated=salted == _REPEATED)
        else:
            event = kinds.decode(row.kind, row.schema, payload)
        event.session, event.version, event.micros, event.link = stream.session, version, row.micros, link
        event.stream = stream.label
        if form == MASKED:
            event.masked = sha256(salted).digest()
        return event


def open_alone(row: Row, streams: Mapping[int, Stream]) -> Event:
    """Authenticate a row that was not read together with the one before it."""
    return Chain(streams, DETACHED).open(row)


class Writer(Chain):
    """Seals new events onto the end of one stream, and fills in their header fields."""

    def __init__(self, stream: Stream, version: int, link: bytes, micros: int, owner: int) -> None:
        super().__init__({stream.id: stream}, version, link)
        self.stream, self.micros, self.owner = stream, micros, owner

    def seal(self, event: Event) -> Row:
        stream, version, micros = self.stream, self.version + 1, self.micros
        owner, revision, replaces = 0, 0, 0
        if isinstance(event, TranscriptChange):
            replaces = CORE_LINKED
        elif isinstance(event, ProfileUpdated) and event.revision:
            owner, revision, replaces = self.owner, event.revision, event.replaces
        elif isinstance(event, Emitted) and event.key is not None:
            replaces = stream.key_hash(event.kind, event.key, version)
        fields = (stream.tenant, stream.id, version, micros, owner, revision, replaces, event.schema)
        header = _HEADER.pack(FORMAT, *fields) + event.kind.encode()
        payload, salt = msgspec.json.encode(event), os.urandom(_SALT_BYTES)
        digest = sha256(salt + payload).digest()
        link = sha256(self.link + header + digest).digest()
        least = _COMPRESS_OWN_FROM if type(event) is Emitted else _COMPRESS_FROM
        body = _body(stream, header + digest + link, ORIGINAL, salt, payload, least)
        event.session, event.version, event.micros, event.link = stream.session, version, micros, link
        event.stream = stream.label
        self.version, self.link, self.micros = version, link, micros + 1
        return Row(stream.id, version, event.kind, body, event.schema, micros, owner, revision, replaces, digest, link)


def unseal(stream: Stream, row: Row) -> Unsealed:
    """Authenticate one row. An erased stream has the tenant's key, so only stand-ins open under it."""
    header, salted, form = _open(stream, row)
    return Unsealed(header, salted[:_SALT_BYTES], salted[_SALT_BYTES:], form)


def _open(stream: Stream, row: Row) -> tuple[bytes, bytes, bytes]:
    """The header, the salt and payload end to end, and the form."""
    form, key = row.body[:1], stream.key
    # A retired secret opens only the form of body that a key change leaves as it is.
    if stream.eras and form == (ERASED if stream.type == ERASED_STREAM else ORIGINAL):
        era = stream.era_of(row.version)
        if era and (row.version < era.last or row.link == era.link):
            key = era.key
    try:
        header = header_of(stream.tenant, row)
        plain = key.open(row.body[1:], header + row.digest + row.link + form)
    except struct.error:
        plain = None
    if plain is None:
        if newer := stream.renewed():
            return _open(newer, row)
        raise stream.tampered("the event was changed, or belongs elsewhere", row.version)
    salted = plain[1:]
    if plain[:1] == _ZLIB:
        salted = salted[:_SALT_BYTES] + zlib.decompress(salted[_SALT_BYTES:])
    if form == ORIGINAL and sha256(salted).digest() != row.digest:
        raise stream.tampered("the event does not match its digest", row.version)
    return header, salted, form


def header_of(tenant: int, row: Row) -> bytes:
    stream, version = row.stream, row.version
    fixed = _HEADER.pack(FORMAT, tenant, stream, version, row.micros, row.owner, row.revision, row.replaces, row.schema)
    return fixed + row.kind.encode()


def read_header(header: bytes) -> tuple[int, int, int, int, str]:
    """Its stream, version, time, schema and kind."""
    _, _, stream, version, micros, _, _, _, schema = _HEADER.unpack_from(header)
    return stream, version, micros, schema, header[_HEADER.size :].decode()


def masked_body(stream: Stream, row: Row, payload: bytes) -> tuple[bytes, bytes]:
    """A stand-in and its digest. The salt is new: with the old one, the digest would give the text away."""
    salt, place = os.urandom(_SALT_BYTES), header_of(stream.tenant, row) + row.digest + row.link
    return _body(stream, place, MASKED, salt, payload), sha256(salt + payload).digest()


def resealed_body(old: Stream, new: Stream, row: Row) -> bytes:
    """A redaction's stand-in under another secret. Its salt stays, so the `redacted` event still describes it."""
    header, salt, payload, form = unseal(old, row)
    return _body(new, header + row.digest + row.link, form, salt, payload)


def erased_body(stream: Stream, row: Row, repeated: bool = False) -> bytes:
    """`repeated` marks a fact that only repeated the value before it, so that the older source counts again."""
    plain = _PLAIN + _REPEATED if repeated else b""
    return ERASED + stream.key.seal(plain, header_of(stream.tenant, row) + row.digest + row.link + ERASED)


def _body(stream: Stream, place: bytes, form: bytes, salt: bytes, payload: bytes, least: int = _COMPRESS_FROM) -> bytes:
    plain = _PLAIN + salt + payload if len(payload) < least else _ZLIB + salt + zlib.compress(payload, 1)
    return form + stream.key.seal(plain, place + form)
