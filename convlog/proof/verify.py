"""Checks all that is stored for a tenant, and goes on past each problem to find the next."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec.structs import astuple, replace

from convlog.conversations import rewriters, said
from convlog.domain.events import Assigned, Deleted, Erased, Event, Forked, Redacted, Started, TranscriptChange
from convlog.domain.state import State
from convlog.errors import ErasedError, TamperedError
from convlog.privacy import deletion, targets
from convlog.privacy.reserved import ReservationCheck
from convlog.progress import Counter, Progress
from convlog.proof import queries, tree
from convlog.proof.notes import Checkpoint
from convlog.proof.pointers import Pointers
from convlog.repository import sessions, users
from convlog.repository.folding import SESSION_STATE
from convlog.repository.handles import TenantRef
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import CORE_LINKED, DETACHED, GENESIS, Chain, Row
from convlog.sealing.streams import ERASED, SESSION, USER, Stream
from convlog.stores.contract import PAGE_ROWS
from convlog.stores.records import Span, StreamRow, Tip

_LIMIT = "A cut tail, a missing session or a restored backup shows only against a checkpoint kept outside the database."
_LATER = "The loss of later events shows only against a later checkpoint."
_WRONG_POINTER = "the event points to the wrong place in the transcript, so a window can leave out a message"
_UNDELETED = "it was deleted, but is not filed as deleted"
_MISPLACED = {
    queries.reused_positions: "the event's position was reused",
    queries.backward_positions: "the event's position is below that of the event before it",
}


class Verification(msgspec.Struct):
    keyed: bool
    sessions: int = 0
    events: int = 0
    problems: list[TamperedError] = []  # each has .session, .version and .cause
    notes: list[TamperedError] = []  # faults that the first release wrote, which are no sign of tampering
    checkpoint: int | None = None  # how many events the checkpoint covers, if one was given
    unknown_tenant: bool = False  # the store has tenants, and this is not one of them

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def proved(self) -> str:
        """What this result does and does not show, in words."""
        if not self.ok:
            return "The log was damaged or edited."
        if self.unknown_tenant:
            return "Nothing: the store has no such tenant."
        if self.checkpoint is not None:
            covered = f"The first {self.checkpoint:,} events are those that the checkpoint covers, in the same order"
            if self.keyed:
                return f"{covered}. Nobody without the key has changed or forged a later one. {_LATER}"
            return f"{covered}. With no key, a forger could have masked or erased some, or written later ones. {_LATER}"
        if self.keyed:
            return f"Nobody without the key has changed, forged, moved or removed an event within a session. {_LIMIT}"
        return f"No corruption or careless edit was found. With no key, a forger could have rewritten it all. {_LIMIT}"

    def __bool__(self) -> bool:
        return self.ok


def verify(ref: TenantRef, checkpoint: Checkpoint | None, progress: Progress | None) -> Verification:
    report, tenant, store = Verification(ref.database.keyed), None, ref.database.store
    with _noted(report):
        ref.database.check(ref.name)
    report.problems += [
        TamperedError(f"events belong to tenant {id}, whose record is gone") for id in queries.lost_tenants(store)
    ]
    with _noted(report):
        if tenant := ref.find():
            _Check(tenant, report, progress).run()
        report.unknown_tenant = tenant is None and store.tenants.any()
    if checkpoint:
        report.checkpoint = checkpoint.size
        with _noted(report):
            tree.check(tenant, checkpoint.head)
    return report


@contextmanager
def _noted(report: Verification) -> Iterator[None]:
    try:
        yield
    except TamperedError as problem:
        report.problems.append(problem.with_traceback(None))


class _Seen:
    """What a stream's events say, to compare with its record."""

    def __init__(self) -> None:
        self.last: Row | None = None
        self.user: str | None = None
        self.deleted = False
        self.wrong_pointers: list[Row] = []
        self._stand_ins: dict[int, bytes] = {}
        self._redacted: dict[int, bytes] = {}

    def note(self, row: Row, event: Event) -> None:
        self.last = row
        if isinstance(event, (Started, Forked, Assigned)):
            self.user = event.user
        self.deleted |= isinstance(event, Deleted)
        if isinstance(event, Redacted):
            self._redacted |= event.digests
        if event.masked:
            self._stand_ins[event.version] = event.masked

    def unmatched(self) -> list[int]:
        """The stand-ins that no `redacted` event lists, and those that one lists in vain."""
        return sorted({version for version, _ in self._stand_ins.items() ^ self._redacted.items()})


class _Check:
    """Each stream is checked up to where it ended when its page was listed, so writers need not stop."""

    def __init__(self, tenant: Tenant, report: Verification, progress: Progress | None) -> None:
        self.tenant, self.store, self.report, self.counter = tenant, tenant.store, report, Counter(progress)
        self.reserved = ReservationCheck(tenant)
        self.after_snapshot = (-(2**63), "", -(2**31))

    def run(self) -> None:
        for page in self.store.directory.pages(self.tenant.id):
            self.steady_page(page)
        self.snapshots({}, 2**63 - 1)
        self.strays()
        self.positions()
        if self.report.ok:
            self.report.problems += rewriters.problems(self.tenant)
        with _noted(self.report):
            self.report.problems += self.reserved.finish(sound=self.report.ok)
        self.report.events = self.counter.total
        for found in (self.report.problems, self.report.notes):
            found[:] = {each.args: each for each in found}.values()

    def strays(self) -> None:
        for id, version in queries.strays(self.tenant):
            with _noted(self.report):
                stream = self.tenant.streams([id]).get(id)
                if stream is None:
                    raise TamperedError(f"rows belong to stream {id}, which is gone", None, version)
                raise stream.tampered("an event lies outside the session's recorded versions", version)

    def positions(self) -> None:
        """Positions are not sealed, but whatever follows the feed misses an event whose position is out of order."""
        for query, cause in _MISPLACED.items():
            for id, version, count in query(self.tenant):
                with _noted(self.report):
                    problem = f"{cause} ({count:,} in all), so the feed, search and checkpoints can miss events"
                    stream = self.tenant.streams([id]).get(id)
                    raise stream.tampered(problem, version) if stream else TamperedError(problem)

    def steady_page(self, page: list[StreamRow]) -> None:
        """An erasure or redaction that lands while a page is read looks like damage, so then the page is read again."""
        report, known = self.report, len(self.report.problems)
        before = (report.sessions, self.counter.total, self.reserved.matched, self.after_snapshot)
        self.page(page)
        while len(report.problems) > known and (again := targets.overtaken(self.tenant, page)):
            del report.problems[known:]
            report.sessions, self.counter.total, self.reserved.matched, self.after_snapshot = before
            self.page(page := again)

    def page(self, page: list[StreamRow]) -> None:
        streams, opened = dict[int, Stream](), dict[int, Stream]()
        for row in page:
            with _noted(self.report):
                streams[row.id] = self.tenant.with_ancestors(row, opened)
        self.snapshots(streams, page[-1].id)
        page = [row for row in page if row.id in streams]
        owners = self.store.directory.rows(self.tenant.id, {row.owner for row in page})
        hashed_names = {row.id: row.name for row in owners if row.type == USER}
        spans = [Span(row.id, row.base + 1, self.end(row)) for row in page]
        rows = self.counter.counting(self.store.scan(self.tenant.id, spans))
        pending = next(rows, None)

        def rows_of(stream: int) -> Iterator[Row]:
            nonlocal pending
            while pending is not None and pending.stream == stream:
                yield pending
                pending = next(rows, None)

        for row in page:
            stream, known = streams[row.id], len(self.report.problems)
            self.report.sessions += stream.type == SESSION
            seen = self.events(stream, row.tip, rows_of(row.id))
            if len(self.report.problems) == known:
                self.record(stream, row, seen, hashed_names.get(row.owner))
        self.report.problems += self.reserved.missing()
        if self.report.ok:  # or else a damaged event would be reported twice
            self.report.problems += said.problems(self.tenant, page, streams)

    def end(self, row: StreamRow) -> int:
        """Its last version. If that was edited to be vast, where its rows stop, since a scan would go all the way."""

        def missing(version: int) -> bool:
            return not self.store.select(self.tenant.id, [Span(row.id, version, version)])

        if row.tip.version - row.base <= PAGE_ROWS or not missing(row.tip.version):
            return row.tip.version
        return row.base + bisect_left(range(row.base + 1, min(row.tip.version, 2**31)), True, key=missing)

    def events(self, stream: Stream, tip: Tip, rows: Iterator[Row]) -> _Seen:
        problems, seen, root = self.report.problems, _Seen(), targets.root_of(stream)
        chain, expected, pointers = self.chain(stream), stream.base + 1, self.pointers(stream)
        if stream.root != root.id:  # an erased stream has no sealed record to say so
            problems.append(stream.tampered("it is filed under another family than its own"))
        for row in rows:
            if row.version != expected:
                problems.append(stream.tampered("the event is missing", expected))
            expected = row.version + 1
            try:
                event = chain.open(row)
            except TamperedError as problem:
                problems.append(problem.with_traceback(None))
                chain.version = DETACHED
                continue
            seen.note(row, event)
            if pointers and isinstance(event, TranscriptChange) and not pointers.are_right(event):
                seen.wrong_pointers.append(replace(row, body=b""))
            if self.reserved.expect(stream, root, event):
                problems += self.reserved.missing()
        if expected <= max(tip.version, stream.base + 1):
            problems.append(stream.tampered("the event is missing", expected))
        return seen

    def record(self, stream: Stream, row: StreamRow, seen: _Seen, hashed_owner: bytes | None) -> None:
        """Compare a stream's record, which is not sealed, with its events, which are all there and sound."""
        problems, tip, last = self.report.problems, row.tip, seen.last
        assert last
        stamp = stream.stamp_at(tip.version) if stream.eras else b""
        if (last.link, last.micros, stamp) != (tip.link, tip.updated, row.stamp):
            problems.append(stream.tampered("the session does not end as the store recorded", tip.version))
        misfiled = row.owner if seen.user is None else hashed_owner != self.tenant.hashed(USER, seen.user)
        if misfiled:
            problems.append(stream.tampered("it is filed under another user"))
        if stream.type == ERASED and last.kind != Erased.kind:
            problems.append(stream.tampered("its erasure is not on record", tip.version))
        if stream.deleted != seen.deleted:
            problems.append(stream.tampered(deletion.NOT_ON_RECORD if stream.deleted else _UNDELETED))
        problems += [stream.tampered("the event is not as its redaction recorded", v) for v in seen.unmatched()]
        for wrong in seen.wrong_pointers:  # in format 1, a subclass of the window projection could write these
            found = problems if wrong.replaces == CORE_LINKED else self.report.notes
            found.append(stream.tampered(_WRONG_POINTER, wrong.version))
        with _noted(self.report):
            self.facts(stream, tip)

    def facts(self, stream: Stream, tip: Tip) -> None:
        link = b""
        for fact in users.read(self.tenant, stream, 1, tip.revision):
            link = fact.link
        if link != tip.revision_link or tip.revision < 0:
            raise stream.tampered("the facts do not end as the store recorded")
        # A later fact is a writer's if the user's record has moved on with it.
        if stream.type == USER and self.store.facts(self.tenant.id, stream.id, tip.revision + 1, tip.revision + 1):
            now = self.store.tip(self.tenant.id, stream.id)
            if now and now.revision == tip.revision:
                raise stream.tampered(f"the facts after number {tip.revision} are hidden")

    def pointers(self, stream: Stream) -> Pointers | None:
        """None if there is no transcript, or if what a fork inherits is damaged, which is reported where that lies."""
        if stream.session and stream.parent:
            with suppress(TamperedError, ErasedError):
                return Pointers(sessions.fold(History(self.tenant, stream), stream.base, SESSION_STATE).state)
        return Pointers(State()) if stream.session and not stream.parent else None

    def chain(self, stream: Stream) -> Chain:
        """A fork's chain goes on from its parent's event at the fork point."""
        if stream.parent is None:
            return Chain({stream.id: stream}, -1, GENESIS)
        with _noted(self.report):
            return Chain({stream.id: stream}, stream.base, History(self.tenant, stream).event(stream.base).link)
        return Chain({stream.id: stream}, DETACHED)

    def snapshots(self, streams: dict[int, Stream], last: int) -> None:
        """Those not yet seen, up to a stream's id. One whose stream is not among these may be of a new stream."""
        while rows := self.store.snapshots(self.tenant.id, self.after_snapshot, last):
            for id, fold, version, sealed in map(astuple, rows):
                with _noted(self.report):
                    if id in streams:
                        streams[id].open_snapshot(fold, version, sealed)
                    elif self.store.tip(self.tenant.id, id) is None:
                        raise TamperedError(f"a snapshot belongs to stream {id}, which is gone")
            self.after_snapshot = (id, fold, version)
