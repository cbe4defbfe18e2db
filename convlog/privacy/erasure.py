"""Removes streams for good. Each row keeps its header, digest and link, so the chain and its proofs still hold."""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from convlog.conversations import switching
from convlog.domain.events import Administered, Erased
from convlog.errors import ConflictError, TamperedError
from convlog.privacy import queries, quotes, receipts, removal, reserved, targets, tokens
from convlog.privacy.spent import Spent
from convlog.privacy.targets import Scope
from convlog.progress import Counter
from convlog.repository import admin, listing, trials, users
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing import chain
from convlog.sealing.streams import SESSION, USER, Stream
from convlog.stores.contract import PAGE_ROWS
from convlog.stores.records import Span, StreamRow

BATCH = 100  # users or fork families to a transaction, where a request covers many


class Erasure(msgspec.Struct):
    """What was erased or, in a dry run, would be. Apart from `receipt` it names people, so do not keep it."""

    dry_run: bool
    sessions: list[str] = []  # here and in `held`, one that was deleted has its opaque id
    users: list[str] = []
    events: int = 0
    facts: int = 0  # how many of those events set or forgot a user's fact
    quoted_in: list[tuple[str, int]] = []  # the session and version of each remaining call that quoted those facts
    held: list[str] = []  # sessions that retention reached, and a hold kept
    receipt: str = ""  # holds no personal data; give it to `reapply` after restoring a backup
    tokens: int = 0  # how many were revoked
    scrubbed: bool = False  # the old bytes have left SQLite's files; if not, they go once a reader closes
    scrub_error: str | None = None  # or else this is why they have not, and the next removal tries again
    masked: int = 0  # the rest are `reapply`'s: the events redacted again, and the holds placed and released again
    holds: int = 0
    releases: int = 0
    unmatched: list[tuple[str | None, int]] = []  # the session and version of each event whose text was not found
    deleted: int = 0  # the sessions deleted again


def record(scope: Scope, report: Erasure, entry: Administered) -> None:
    """Put an entry on the administrative record, and its receipt in the report."""
    if not report.dry_run:
        receipt = receipts.write(scope.tenant, receipts.of(scope.record(entry)))

        @scope.once_committed
        def tell() -> None:
            report.receipt += receipt


class Eraser:
    """Carries out one request, and fills in its report."""

    def __init__(self, scope: Scope, request: Administered, report: Erasure, counter: Counter) -> None:
        self.tenant, self.report, self.scope = scope.tenant, report, scope
        self._request, self._counter = request, counter

    def erase(self, type: str, name: str) -> None:
        if (target := targets.find(self.tenant, type, name)) is None:
            return
        with self.scope.transaction():
            rows = self._reached([target.id])
            quoted_in = quotes.find(self.tenant, rows)
            self.scope.once_committed(lambda: self.report.quoted_in.extend(quoted_in))
            self._remove_keeping_users(rows)

    def erase_tenant(self, until: int | None = None) -> None:
        """Users go first, with their sessions. Then go the families that are left, which may have gained a user.

        A receipt gives the time `until` which it reaches, since the tenant's name may have been used again.
        """
        tenant, report, before = self.tenant, self.report, self.report.events
        if until is None:
            self.scope.refuse_held(Scope(tenant).rows(self.scope.held()))
        users = (row.id for row in self._all(USER, until))
        anonymous = (row.id for row in self._all(SESSION, until) if not (row.parent or row.owner))
        last: list[int] = []
        for batch in itertools.chain(pages(users, BATCH), pages(anonymous, BATCH)):
            self._erase_in_batches(last)
            last = batch
        with self.scope.transaction():  # only the last batch's receipt says that the whole tenant went
            rows, standing = self._reached(last), admin.tokens(tenant).items()
            revoked = {hashed: grant.name for hashed, grant in standing if until is None or grant.made <= until}
            if until or rows or revoked or report.events > before or tenant.database.keeps_name(tenant.id):
                self._end_tenant(rows, revoked)
        self._erase_in_batches(row.id for row in self._all(SESSION, until) if not row.parent)

    def _end_tenant(self, rows: list[StreamRow], revoked: dict[str, str]) -> None:
        """The tenant's name is free again, and its tokens must not reach whoever takes it."""
        tenant, scope, report = self.tenant, self.scope, self.report
        entry = replace(self._request, meta=(self._request.meta or {}) | {receipts.WHOLE_TENANT: True})
        if rows:
            Eraser(scope, entry, report, self._counter)._remove_keeping_users(rows)
        else:
            record(scope, report, entry)
        for hashed, name in revoked.items():
            record(scope, report, tokens.revocation(self._request, hashed, name))
        if not report.dry_run:
            tenant.database.reseal(tenant.name, tenant.id, tenant.renew(), named=False)

        @scope.once_committed
        def tell() -> None:
            report.tokens += sum(map(scope.first_sight, revoked))

    def erase_streams(self, ids: Sequence[int]) -> None:
        """Erase what a receipt lists. A stream that is newer than the backup is made, empty, and erased too.

        Its id may be an import's marker, which must go on keeping that conversation out.
        """
        for batch in pages(ids, BATCH):
            with self.scope.transaction():
                rows = self._reached(batch)
                self._remove_keeping_users(rows, [] if self.report.dry_run else self._start_missing(batch))

    def remove(self, rows: list[StreamRow], empty: Sequence[StreamRow] = ()) -> None:
        """Erase streams that this transaction has locked, and put that on record. The `empty` ones are not counted.

        The record lists every one, since in a backup a user's session may still be anonymous.
        """
        rows = [row for row in rows if self.scope.first_sight(row.id)]
        if not (rows or empty):
            return
        tenant, report = self.tenant, self.report
        streams = {row.id: targets.opened(tenant, row) or tenant.erased(row) for row in [*rows, *empty]}
        events = sum(row.tip.version - row.base for row in rows)
        facts = queries.count_facts(tenant, streams)

        @self.scope.once_committed
        def tell() -> None:
            report.users += [streams[row.id].name for row in rows if streams[row.id].type == USER]
            report.sessions += [streams[row.id].handle for row in rows if streams[row.id].type == SESSION]
            report.events += events
            report.facts += facts

        if report.dry_run:
            return
        switching.hand_over(tenant, rows, self._request.actor)
        meta = (self._request.meta or {}) | (reserved.as_meta(reserved.outliving(tenant, rows)) or {})
        self._destroy([*rows, *empty], streams, spent := Spent(tenant, streams))
        sessions = sum(row.is_session for row in rows)
        totals = {"sessions": sessions, "users": sum(row.type == USER for row in rows), "events": events}
        record(
            self.scope,
            report,
            replace(self._request, targets=list(streams), data=totals | spent.data, meta=meta or None),
        )

    def _start_missing(self, ids: list[int]) -> list[StreamRow]:
        tenant = self.tenant
        stored = {row.id for row in tenant.store.directory.rows(tenant.id, ids)}
        missing = [id for id in ids if id not in stored]
        if not all(admin.start_empty(tenant, id, secrets.token_hex(16)) for id in missing):
            raise ConflictError("an import came first with a conversation that a receipt erases; reapply again")
        return self.scope.rows(missing)

    def _destroy(self, rows: list[StreamRow], streams: dict[int, Stream], spent: Spent) -> None:
        tenant, store = self.tenant, self.tenant.store
        queries.advance_epoch(tenant)
        repeats = {user.id: _repeats(tenant, user) for user in Scope(tenant).rows(_users_left(rows))}
        for row in rows:  # an append in flight now loses its compare-and-swap, and a warm cache sees the end move
            admin.append(tenant, streams[row.id], row, Erased())
        spans = [Span(row.id, row.base + 1, row.tip.version + 1) for row in rows]
        stored = spent.noting(self._counter.counting(store.scan(tenant.id, spans)))
        removal.replace_bodies(tenant, ((row, _stand_in(tenant, streams[row.stream], row, repeats)) for row in stored))
        removal.drop_derived(tenant, list(streams), _users_left(rows))
        queries.destroy_keys(tenant, streams)

    def _erase_in_batches(self, ids: Iterable[int]) -> None:
        for batch in pages(ids, BATCH):
            with self.scope.transaction():
                self._remove_keeping_users(self._reached(batch))

    def _reached(self, ids: list[int]) -> list[StreamRow]:
        """Each of these users with their sessions, and each of these sessions with its forks. None may be held."""
        asked = Scope(self.tenant).rows(ids)
        rows = {row.id: row for user in asked if user.type == USER for row in self._of_user(user)}
        families = self.scope.families(row for row in asked if row.is_session)
        rows |= {row.id: row for row in targets.with_descendants(ids, families)}
        self.scope.refuse_held(rows.values())
        return list(rows.values())

    def _of_user(self, user: StreamRow) -> list[StreamRow]:
        """Which user a session is filed under is not sealed, so its own events must agree before it is erased."""
        rows, stream = self.scope.of_user(user.id), targets.opened(self.tenant, user)
        for page in pages((row for row in rows if row.is_session), PAGE_ROWS):
            for info in _undamaged(self.tenant, page):
                if stream and info.user != stream.name:
                    raise TamperedError("it is filed under another user, so nothing was erased", info.id)
        return rows

    def _remove_keeping_users(self, rows: list[StreamRow], empty: Sequence[StreamRow] = ()) -> None:
        tried = trials.among(self.tenant, rows)  # a trial never showed that its user was here
        self.remove(rows, empty)
        self.keep_users([row for row in rows if row.id not in tried])

    def keep_users(self, erased: list[StreamRow]) -> None:
        """An erased session no longer shows that its user was here lately, so retention needs an event that does."""
        for row in () if self.report.dry_run else self.scope.rows(_users_left(erased)):
            if stream := targets.opened(self.tenant, row):
                admin.append(self.tenant, stream, row, Administered(action=self._request.action))

    def _all(self, type: str, until: int | None) -> Iterator[StreamRow]:
        """The tenant's users or sessions, leaving out those that began after `until`."""
        store, tenant = self.tenant.store, self.tenant.id
        for page in store.directory.pages(tenant):
            rows = [row for row in page if (row.is_session if type == SESSION else row.type == type)]
            firsts = [Span(row.id, row.base + 1, row.base + 1) for row in rows if until and row.tip.updated > until]
            later = {row.stream for row in store.scan(tenant, firsts) if until and row.micros > until}
            yield from (row for row in rows if row.id not in later)


def _users_left(rows: list[StreamRow]) -> set[int]:
    """The users of these sessions who are not erased with them."""
    return {row.owner for row in rows if row.owner} - {row.id for row in rows}


def _undamaged(tenant: Tenant, sessions: list[StreamRow]) -> list[listing.SessionInfo]:
    try:
        return [info for info, _ in listing.as_stored(tenant, sessions)]
    except TamperedError:
        return [info for row in sessions for info in _undamaged(tenant, [row])] if len(sessions) > 1 else []


def _repeats(tenant: Tenant, user: StreamRow) -> set[int]:
    stream = targets.opened(tenant, user)
    return users.repeats(tenant, stream, user.tip.revision) if stream else set()


def _stand_in(tenant: Tenant, stream: Stream, row: chain.Row, repeats: dict[int, set[int]]) -> bytes:
    """A row that was already damaged loses its body too, but gets no seal, so `verify` goes on reporting it."""
    try:
        chain.unseal(stream, row)
    except TamperedError:
        return chain.ERASED
    return chain.erased_body(replace(stream, key=tenant.key), row, row.revision in repeats.get(row.owner, ()))
