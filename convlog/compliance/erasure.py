"""Removes streams for good. Each row keeps its header, digest and link, so the chain and its proofs still hold."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from convlog.compliance import marks, quotes, receipts, removal, targets, tokens
from convlog.compliance.targets import Scope
from convlog.domain.events import Administered, Erased
from convlog.errors import TamperedError
from convlog.repository import admin, listing
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.runner.progress import Counter
from convlog.sealing import chain
from convlog.sealing.streams import SESSION, USER, Stream
from convlog.stores.contract import PAGE_ROWS, as_json
from convlog.stores.records import Span, StreamRow

BATCH = 100  # users or fork families to a transaction, where a request covers many


class Erasure(msgspec.Struct):
    """What was erased or, in a dry run, would be. Apart from `receipt` it names people, so do not keep it."""

    dry_run: bool
    sessions: list[str] = []
    users: list[str] = []
    events: int = 0
    facts: int = 0  # how many of those events set or forgot a user's fact
    quoted_in: list[tuple[str, int]] = []  # the session and version of each remaining call that quoted those facts
    held: list[str] = []  # sessions that retention reached, and a hold kept
    receipt: str = ""  # holds no personal data; give it to `reapply` after restoring a backup


class Eraser:
    """Carries out one request, and fills in its report."""

    def __init__(self, tenant: Tenant, request: Administered, report: Erasure, counter: Counter) -> None:
        self.tenant, self.report, self.scope = tenant, report, Scope(tenant, lock=not report.dry_run)
        self._request, self._counter = request, counter

    def erase(self, type: str, name: str) -> None:
        if (target := targets.find(self.tenant, type, name)) is None:
            return
        with self.scope.transaction():
            rows = self._reached([target.id])
            self.report.quoted_in += quotes.find(self.tenant, rows)
            self._remove_keeping_users(rows)

    def erase_tenant(self) -> None:
        """Users go first, with their sessions. Then go the families that are left, which may have gained a user."""
        held = admin.holds(self.tenant)
        targets.refuse_held(self.tenant, Scope(self.tenant).rows(held))
        self._erase_in_batches(row.id for row in self._all(USER))
        roots = (row for row in self._all(SESSION) if not row.parent)
        # A dry run has left the users' sessions standing, and has counted them.
        self._erase_in_batches(row.id for row in roots if not (self.report.dry_run and row.owner))
        if not self.report.dry_run:
            tokens.revoke_all(self.tenant, self._request)
            self.tenant.vault.forget_tenant_name(self.tenant.name, self.tenant.id, self.tenant.key)

    def reapply(self, receipt: str) -> None:
        self._erase_in_batches(dict.fromkeys(receipts.read(self.tenant, receipt)))

    def remove(self, rows: list[StreamRow]) -> None:
        """Erase streams that this transaction has locked, and put that on record.

        The record lists every one, since in a backup a user's session may still be anonymous.
        """
        if not rows:
            return
        tenant, report, ids = self.tenant, self.report, [row.id for row in rows]
        streams = {row.id: targets.opened(tenant, row) or tenant.erased(row) for row in rows}
        events = sum(row.tip.version - row.base for row in rows)
        [(facts,)] = tenant.store.query("count_facts", tenant=tenant.id, ids=as_json(ids))
        report.users += [stream.name for stream in streams.values() if stream.type == USER]
        report.sessions += [stream.name for stream in streams.values() if stream.type == SESSION]
        report.events += events
        report.facts += facts
        if report.dry_run:
            return
        kept_marks = marks.outliving(tenant, rows)
        self._destroy(rows, streams)
        types = [row.type for row in rows]
        totals = {"sessions": types.count(SESSION), "users": types.count(USER), "events": events}
        admin.record(tenant, replace(self._request, targets=ids, data=totals, meta=marks.as_meta(kept_marks)))
        report.receipt += receipts.make(tenant, ids)

    def _destroy(self, rows: list[StreamRow], streams: dict[int, Stream]) -> None:
        tenant, store = self.tenant, self.tenant.store
        store.query("advance_epoch", tenant=tenant.id)
        for row in rows:  # an append in flight now loses its compare-and-swap, and a warm cache sees the end move
            admin.append(tenant, streams[row.id], row, Erased())
        spans = [Span(row.id, row.base + 1, row.tip.version + 1) for row in rows]
        stored = self._counter.counting(store.scan(tenant.id, spans))
        removal.replace_bodies(tenant, ((row, _stand_in(tenant, streams[row.stream], row)) for row in stored))
        removal.drop_derived(tenant, list(streams), _users_left(rows))
        for query in ("drop_names", "drop_marks", "mark_erased"):
            store.query(query, tenant=tenant.id, ids=as_json(list(streams)))

    def _erase_in_batches(self, ids: Iterable[int]) -> None:
        for batch in pages(ids, BATCH):
            with self.scope.transaction():
                self._remove_keeping_users(self._reached(batch))

    def _reached(self, ids: list[int]) -> list[StreamRow]:
        """Each of these users with their sessions, and each of these sessions with its forks. None may be held."""
        asked = Scope(self.tenant).rows(ids)
        rows = {row.id: row for user in asked if user.type == USER for row in self._of_user(user)}
        families = self.scope.families(row for row in asked if row.type == SESSION)
        rows |= {row.id: row for row in targets.with_descendants(ids, families)}
        targets.refuse_held(self.tenant, rows.values())
        return list(rows.values())

    def _of_user(self, user: StreamRow) -> list[StreamRow]:
        """Which user a session is filed under is not sealed, so its own events must agree before it is erased."""
        rows, stream = self.scope.of_user(user.id), targets.opened(self.tenant, user)
        for page in pages((row for row in rows if row.type == SESSION), PAGE_ROWS):
            for info in _undamaged(self.tenant, page):
                if stream and info.user != stream.name:
                    raise TamperedError("it is filed under another user, so nothing was erased", info.id)
        return rows

    def _remove_keeping_users(self, rows: list[StreamRow]) -> None:
        """An erased session no longer shows that its user was here lately, so retention needs an event that does."""
        self.remove(rows)
        for row in () if self.report.dry_run else self.scope.rows(_users_left(rows)):
            if stream := targets.opened(self.tenant, row):
                admin.append(self.tenant, stream, row, Administered(action=self._request.action))

    def _all(self, type: str) -> Iterator[StreamRow]:
        return (row for page in self.tenant.store.all_streams(self.tenant.id) for row in page if row.type == type)


def _users_left(rows: list[StreamRow]) -> set[int]:
    """The users of these sessions who are not erased with them."""
    return {row.owner for row in rows if row.owner} - {row.id for row in rows}


def _undamaged(tenant: Tenant, sessions: list[StreamRow]) -> list[listing.SessionInfo]:
    try:
        return list(listing.describe(tenant, sessions))
    except TamperedError:
        return [info for row in sessions for info in _undamaged(tenant, [row])] if len(sessions) > 1 else []


def _stand_in(tenant: Tenant, stream: Stream, row: chain.Row) -> bytes:
    """A row that was already damaged loses its body too, but gets no seal, so `verify` goes on reporting it."""
    try:
        chain.unseal(stream, row)
    except TamperedError:
        return chain.ERASED
    return chain.erased_body(replace(stream, key=tenant.key), row)
