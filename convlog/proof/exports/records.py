"""The records in a file of evidence, and the page drawn around them.

docs/reference/evidence-format.md specifies the file.
"""

import re
from collections.abc import Callable
from datetime import datetime

import msgspec

from convlog.domain.events import Assigned, Event, Forked, Redacted, Started
from convlog.proof.exports import reports
from convlog.proof.exports.bodies import Room, Speller
from convlog.proof.exports.page import HtmlPage
from convlog.recording.bodies import Read

PLAIN, CONTINUED = 1, 2  # the formats: a file has the second only if one of its chains continues another
PREFIX, SUFFIX = b"<!--convlog ", b"-->\n"
TRAILER = re.compile(rb"<!--signed ([0-9a-f]{64}) ([0-9a-f]{136})-->\n")
TRAILER_BYTES = 216
NAMING = (Started.kind, Forked.kind, Assigned.kind)
NEVER_WITHHELD = (*NAMING, Redacted.kind)


class Earlier(msgspec.Struct):
    """An older checkpoint, and the proof that the file's extends it."""

    size: int
    root: bytes
    proof: list[bytes]


class Opening(msgspec.Struct, tag="evidence", omit_defaults=True):
    format: int
    checkpoint: str
    exported: datetime
    user: str | None = None
    earlier: Earlier | None = None


class Section(msgspec.Struct, tag="chain", omit_defaults=True):
    id: str
    first: int
    last: int
    end: int
    user: str | None = None
    facts: bool = False  # the user's own stream, rather than a session
    calls: list[int] = []  # the requests before `first` that the range has replies to
    continues: tuple[int, int] | None = None  # an earlier chain's index, and the last version inherited from it
    deleted: str | None = None  # the session's opaque id, if it is deleted
    deleted_ancestors: list[str] = []  # the opaque ids of the deleted sessions whose events the chain starts with

    @property
    def handle(self) -> str:
        return self.deleted or self.id

    def writer(self, stream: int, id: str | None) -> str | None:
        """What to call a session that wrote some of the chain's events. A deleted one's id may have been reused."""
        opaque = f"{stream:016x}"
        return opaque if opaque == self.deleted or opaque in self.deleted_ancestors else id


class Link(msgspec.Struct, tag="event", omit_defaults=True):
    header: bytes
    digest: bytes
    salt: bytes | None = None  # without these two, its content is withheld
    payload: bytes | None = None
    previous: bytes | None = None  # only on a redaction that lies beyond the chain
    leaf: int | None = None
    proof: list[bytes] = []


Record = Opening | Section | Link


def line(record: Record) -> bytes:
    return PREFIX + msgspec.json.encode(record).replace(b"<", rb"\u003c").replace(b">", rb"\u003e") + SUFFIX


def signed_text(length: int, digest: str) -> str:
    """It has one line, so it cannot pass for a checkpoint."""
    return f"convlog evidence {length} {digest}\n"


class StandIns:
    """Follows which masked events no later `redacted` event has accounted for."""

    def __init__(self) -> None:
        self.pending: dict[tuple[int, int], bytes] = {}  # digests, by stream and version

    def note(self, stream: int, event: Event) -> None:
        if event.masked:
            self.pending[stream, event.version] = event.masked
        for version in self.explained_by(stream, event):
            del self.pending[stream, version]

    def explained_by(self, stream: int, event: Event) -> list[int]:
        digests = event.digests if isinstance(event, Redacted) else {}
        return [version for version, digest in digests.items() if self.pending.get((stream, version)) == digest]


class EvidencePage:
    """Draws the records. `verify_evidence` can draw them again, so this uses nothing that they do not hold."""

    def __init__(self, write: Callable[[bytes], object], opening: Opening) -> None:
        self._families: list[Room] = []  # one for each chain
        self._page = page = HtmlPage(write, "Evidence" if opening.user is None else f"Evidence about {opening.user}")
        page.html(
            "<p>This page proves nothing until the file is checked, with a public key that you got some other way: "
            "<code>convlog verify-evidence FILE --public-key KEY</code></p>"
        )
        page.note(f"If it passes: {reports.proved(opening.user is not None)}")
        page.fields({"exported": opening.exported, "checkpoint": opening.checkpoint.rstrip()})

    def section(self, section: Section, reader: Callable[[], Read]) -> None:
        self._section, self._calls = section, set(section.calls)
        self._speller = Speller(reader, self._families[section.continues[0]] if section.continues else None)
        self._families.append(self._speller.family)
        title = f"{'Deleted session' if section.deleted else 'Session'} {section.handle}"
        self._page.section("Outside any session" if section.facts else title, section.continues)
        extent = "the whole of it" if (section.first, section.last) == (0, section.end) else f"of 0 to {section.end}"
        self._page.fields({"user": section.user or "none", "versions": f"{section.first} to {section.last}, {extent}"})

    def event(self, event: Event, beyond: bool = False) -> None:
        section = self._section
        inside = not beyond and section.first <= event.version <= section.last
        remarks = [] if inside else ["outside the range"]
        if event.session != section.handle:
            remarks.append(f"{'in' if beyond else 'inherited from'} {event.session}")
        self._page.event(event, self._speller.body(event, inside or event.version in self._calls), *remarks)
