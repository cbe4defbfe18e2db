"""Runs detectors over what is already stored, and redacts what they find."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from convlog.domain.events import Administered
from convlog.errors import HeldError, InvalidInputError, TamperedError
from convlog.privacy import detectors, redaction, targets
from convlog.privacy.detecting import DetectingMasker
from convlog.privacy.finding import Detector, Finder
from convlog.privacy.redaction import Redaction
from convlog.privacy.targets import Scope
from convlog.progress import Counter
from convlog.repository.database import Database
from convlog.repository.tenant import Tenant
from convlog.sealing import chain, kinds
from convlog.sealing.streams import ADMIN, ERASED, USER, Stream
from convlog.stores.records import StreamRow


class Finding(msgspec.Struct, frozen=True):
    """The events of one stream in which one detector found something. It never holds what was found."""

    detector: str
    session: str | None  # None for a user's facts from outside any session, and for the administrative record
    user: str | None
    versions: list[int]


class Scan(msgspec.Struct):
    """What a scan found and, unless it is a `dry_run`, redacted. Apart from `receipt` it names people."""

    dry_run: bool
    scanned: int = 0  # events
    findings: list[Finding] = []
    redacted: int = 0  # events, each counted once for every text that was masked in it
    held: list[str] = []  # the users, and the sessions without one, in which a hold kept a text from being redacted
    receipt: str = ""  # see `Redaction`
    scrubbed: bool = False  # see `Erasure`
    scrub_error: str | None = None


def finder(database: Database, detect: Iterable[Detector] | None) -> Finder:
    """The detectors that were asked for, or else the log's own, or else all that are supplied."""
    if detect is None and isinstance(screen := database.screen, DetectingMasker):
        return screen.finder
    if not (chosen := Finder(detectors.SUPPLIED if detect is None else detect)).names:
        raise InvalidInputError("detect needs at least one detector")
    return chosen


class Scanner:
    """Carries out one request, and fills in its report."""

    def __init__(self, tenant: Tenant, finder: Finder, report: Scan, counter: Counter) -> None:
        self._tenant, self._finder, self._report, self._counter = tenant, finder, report, counter
        self._subjects: set[int] = set()  # each user that has a finding, or for an anonymous session its family's root

    def scan(self, target: StreamRow | None) -> None:
        """Read a user, a session with what it inherits, or else the whole tenant."""
        tenant, directory = self._tenant, self._tenant.store.directory
        if target is None:
            pages = directory.pages(tenant.id)
        else:
            rows = (
                Scope(tenant).of_user(target.id) if target.type == USER else directory.ancestors(tenant.id, target.id)
            )
            pages = iter([rows])
        for page in pages:
            self._scan_page(page)

    def redact(self, request: Administered) -> None:
        """Each text is one redaction, with a receipt. Texts are read again here, so only one user's are in memory."""
        tenant, report = self._tenant, self._report
        for target in Scope(tenant).rows(self._subjects):
            texts = {text for _, _, found in self._read(redaction.covered(Scope(tenant), target)) for _, text in found}
            for text in sorted(texts, key=lambda text: (-len(text), text)):  # one text may be a part of another
                done = Redaction(dry_run=False)
                try:
                    scope, entry = Scope(tenant, lock=True), msgspec.structs.replace(request)
                    redaction.redact(scope, target, text, entry, done, Counter(None))
                except HeldError:
                    report.held += [] if (name := tenant.open(target).handle) in report.held[-1:] else [name]
                finally:
                    report.redacted += done.events
                    report.receipt += done.receipt

    def _scan_page(self, page: list[StreamRow]) -> None:
        with suppress(TamperedError):  # an erasure may have come between the keys and the rows
            return self._note(page)
        return self._note(self._tenant.store.directory.rows(self._tenant.id, [row.id for row in page]))

    def _note(self, page: list[StreamRow]) -> None:
        versions: dict[tuple[int, str], list[int]] = {}
        streams, rows, count = dict[int, Stream](), {row.id: row for row in page}, 0
        for stream, version, found in self._counter.counting(self._read(page)):
            count += 1
            for detector in sorted({detector for detector, _ in found}):
                versions.setdefault((stream.id, detector), []).append(version)
                streams[stream.id] = stream
        users = self._tenant.streams({rows[id].owner for id in streams} - {0}) if streams else {}
        self._report.scanned += count
        for (id, detector), found_in in versions.items():
            row, stream = rows[id], streams[id]
            user = users[row.owner].name if row.owner in users else None
            self._report.findings.append(Finding(detector, stream.handle if stream.session else None, user, found_in))
            if stream.type != ADMIN:
                self._subjects.add(row.owner or row.root)

    def _read(self, rows: list[StreamRow]) -> Iterator[tuple[Stream, int, list[tuple[str, str]]]]:
        """Each event of these streams, with each detector that finds something in it and the text that it finds."""
        tenant, found = self._tenant, list[tuple[str, str]]()
        rows = [row for row in rows if row.type != ERASED]
        streams = {row.id: tenant.open(row) for row in rows}
        masker = DetectingMasker(self._finder, lambda detector, text: found.append((detector, text)))
        for row in tenant.store.scan(tenant.id, map(targets.own_span, rows)):
            stream = streams[row.stream]
            if (opened := chain.unseal(stream, row)).form != chain.ERASED:
                masker.masked(kinds.decode(row.kind, row.schema, opened.payload), opened.payload)
            yield stream, row.version, found[:]
            found.clear()
