"""Checks a file of evidence with a public key alone. Nothing in it is parsed until its signature has been checked."""

import os
import struct
from array import array
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from typing import IO

import msgspec

from convlog.compliance import merkle, notes
from convlog.compliance.exports import bodies, page, records
from convlog.compliance.exports.records import Link, Opening, Record, Section, StandIns, Transcript
from convlog.compliance.exports.reports import Covered, Evidence
from convlog.compliance.merkle import Head
from convlog.domain.events import Assigned, Event, Forked, Redacted, Started
from convlog.errors import InvalidInputError, TamperedError, UnavailableError, WrongKeyError
from convlog.sealing import chain, kinds

_RECORD: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


class _Refused(Exception):
    pass


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise _Refused(otherwise)


def verify(file: IO[bytes], key: notes.PublicKey, held: Head | None, transcript: IO[bytes] | None) -> Evidence:
    try:
        _check_signature(file, key)
        return _check_records(file, key, held, transcript)
    except (_Refused, InvalidInputError, UnavailableError, WrongKeyError) as error:
        return Evidence(str(error))
    except TamperedError as error:
        return Evidence(f"version {error.version}: {error.cause}")
    except (ValueError, OverflowError, RecursionError, struct.error, msgspec.DecodeError):
        return Evidence("it was signed, but one of its records is malformed")


def _check_signature(file: IO[bytes], key: notes.PublicKey) -> None:
    length = file.seek(max(file.seek(0, os.SEEK_END) - records.TRAILER_BYTES, 0))
    trailer = records.TRAILER.fullmatch(file.read(records.TRAILER_BYTES))
    if not trailer:
        raise _Refused("it does not end with a signature: it is not evidence, or was cut short, added to or saved anew")
    digest, signature = trailer[1].decode(), bytes.fromhex(trailer[2].decode())
    _require(signature.startswith(key.id), f"it was not signed with the key {key.name}+{key.id.hex()}")
    _require(key.signed(records.signed_text(length, digest), signature), "it was changed after it was signed")
    file.seek(0)
    hash = sha256()
    for start in range(0, length, 2**20):
        hash.update(file.read(min(2**20, length - start)))
    _require(hash.hexdigest() == digest, "it was changed after it was signed")


def _records(file: IO[bytes], offset: int = 0) -> Iterator[tuple[int, Record]]:
    """Each with its offset. The file may be read elsewhere between two of them."""
    while file.seek(offset) == offset and (line := file.readline()):
        if line.startswith(records.PREFIX):
            yield offset, _RECORD.decode(line[len(records.PREFIX) : -len(records.SUFFIX)])
        offset += len(line)


def _check_records(file: IO[bytes], key: notes.PublicKey, held: Head | None, drawn: IO[bytes] | None) -> Evidence:
    file.seek(0)
    _require(file.read(len(page.START)) == page.START, "it does not start as evidence does")
    found = _records(file)
    _, opening = next(found, (0, None))
    if not isinstance(opening, Opening) or opening.format != records.FORMAT:
        raise _Refused("it is not in a format that this convlog knows; upgrade convlog")
    checkpoint = notes.open_checkpoint(opening.checkpoint, key)
    earlier = opening.earlier and Head(opening.earlier.size, opening.earlier.root)
    if opening.earlier and earlier:
        extended = merkle.extends(checkpoint.head, earlier, opening.earlier.proof)
        _require(extended, "its checkpoint does not extend the earlier one that it names")
    _require(held in (None, earlier, checkpoint.head), "it is not tied to your checkpoint; ask for it with --previous")
    report, current = Evidence(None, checkpoint, opening.user), None
    transcript = Transcript(drawn.write, opening) if drawn else None
    for offset, record in found:
        if isinstance(record, Link) and current:
            current.add(offset, record)
            report.events += record.payload is not None
        elif isinstance(record, Section):
            report.sessions += [current.finish()] if current else []
            _require(opening.user in (None, record.user), f"session {record.id!r} is another user's")
            current = _Chain(file, record, checkpoint.head, held, transcript)
        else:
            raise _Refused("its records are out of order")
    if current is None:
        raise _Refused("it holds no events")
    report.sessions.append(current.finish())
    return report


class _Chain:
    def __init__(self, file: IO[bytes], section: Section, head: Head, held: Head | None, drawn: Transcript | None):
        self._file, self._section, self._head, self._held, self._drawn = file, section, head, held, drawn
        self._covered = Covered(None if section.facts else section.id, section.user, section.first, section.last, 0)
        self._link, self._proved, self._offsets = chain.GENESIS, False, array("q")
        self._names: dict[int, str] = {}
        self._user: str | None = None
        self._stream = 0
        self._stand_ins = StandIns()
        if drawn:
            drawn.section(section, lambda: self._read)

    def add(self, offset: int, record: Link) -> None:
        section, (stream, version, _, _, kind) = self._section, chain.read_header(record.header)
        require = partial(self._require, version)
        require(len(record.digest) == len(record.previous or self._link) == 32, "a hash has the wrong length")
        link = sha256((record.previous or self._link) + record.header + record.digest).digest()
        if record.leaf is not None:
            included = merkle.includes(self._head, record.leaf, merkle.leaf_hash(link), record.proof)
            require(included, "the events up to here are not those in the checkpoint")
        if record.previous is not None:
            require(kind == Redacted.kind and record.leaf is not None, "an event outside the chain is not proved")
        else:
            require(version == len(self._offsets), "an event before it is missing")
            self._link, self._proved, self._stream = link, record.leaf is not None, stream
            self._offsets.append(offset)
            if self._held and record.leaf is not None and record.leaf < self._held.size:
                self._covered.anchored = version
        if record.payload is None:
            require(
                not section.first <= version <= section.last and kind not in records.NEVER_WITHHELD, "it is withheld"
            )
        else:
            self._shown(stream, _event(record), beyond=record.previous is not None)

    def _shown(self, stream: int, event: Event, beyond: bool) -> None:
        if isinstance(event, Started | Forked):
            self._names[stream] = event.id
        if isinstance(event, Started | Forked | Assigned):
            self._user = event.user
        self._stand_ins.note(stream, event)
        if event.masked and not beyond:
            self._covered.redacted.append(event.version)
        if self._drawn:
            event.session = self._names.get(stream)
            self._drawn.event(event, beyond)

    def finish(self) -> Covered:
        section, reached = self._section, len(self._offsets) - 1
        require = partial(self._require, reached)
        require(0 <= section.first <= section.last <= reached <= section.end, "the events do not span the range")
        require(self._proved, "the last event has no proof")
        require((self._names.get(self._stream), self._user) == (section.id, section.user), "it is another session's")
        for _, version in self._stand_ins.pending:
            self._require(version, False, "the event does not match its digest, and no redaction accounts for that")
        if section.first:
            bodies.needed(map(self._read, range(section.first, section.last + 1)), section.first, self._read)
        self._covered.end = section.end
        return self._covered

    def _read(self, version: int) -> Event:
        record = next(_records(self._file, self._offsets[version]))[1] if 0 <= version < len(self._offsets) else None
        self._require(version, isinstance(record, Link) and record.payload, "a request needs it, and it is withheld")
        assert isinstance(record, Link)
        return _event(record)

    def _require(self, version: int, holds: object, otherwise: str) -> None:
        if not holds:
            raise _Refused(f"session {self._section.id!r}, version {version}: {otherwise}")


def _event(record: Link) -> Event:
    _, version, micros, schema, kind = chain.read_header(record.header)
    if record.payload is None or record.salt is None or len(record.salt) != 16:
        raise ValueError
    event, digest = kinds.decode(kind, schema, record.payload), sha256(record.salt + record.payload).digest()
    event.version, event.micros, event.masked = version, micros, b"" if digest == record.digest else digest
    return event
