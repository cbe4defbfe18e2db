"""Erasure, redaction, holds, retention and keys."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice, takewhile

from convlog.domain import values
from convlog.domain.events import Administered
from convlog.domain.values import MASK
from convlog.errors import Error, ForbiddenError, HeldError, InvalidInputError, NotFoundError
from convlog.privacy import holds, receipts, record, redaction, rekeying, retention, scanning, targets
from convlog.privacy.erasure import Eraser, Erasure
from convlog.privacy.finding import Detector
from convlog.privacy.reapplying import Reapplier
from convlog.privacy.record import Action
from convlog.privacy.redaction import Redaction
from convlog.privacy.scanning import Scan
from convlog.privacy.targets import Scope
from convlog.progress import Counter, Progress
from convlog.projecting.plugins import Plugins
from convlog.repository import admin
from convlog.repository.handles import LogMethods
from convlog.sealing.keys import parse_key

_LONGEST_TEXT = 4096


class Privacy(LogMethods):
    """`actor` and `reason` go on the tenant's administrative record, which outlives erasure: name nobody in them.

    `session` takes a session's id or, for one that was deleted, the opaque id that `delete()` returned.
    """

    _plugins: Plugins

    def erase(
        self,
        *,
        user: str | None = None,
        session: str | None = None,
        tenant: str | None = None,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Erasure:
        """Erase a user, a session with its forks, or all that this log's tenant holds. It cannot be undone.

        Erasing what is not there does nothing, so it is safe to repeat.
        """
        request = targets.request("erase", actor, reason)
        if tenant is None:
            type, name = targets.named(user, session)
            return self._erasing(request, dry_run, progress, lambda eraser: eraser.erase(type, name))
        if user is not None or session is not None or tenant != self._ref.name:
            raise InvalidInputError(
                f"to erase a whole tenant, name it alone, on its own log; this is {self._ref.name!r}'s"
            )
        return self._erasing(request, dry_run, progress, Eraser.erase_tenant)

    def expire(
        self,
        inactive_for: timedelta | None = None,
        *,
        deleted: bool = False,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Erasure:
        """Erase the sessions that, like all their forks, have had no write for this long, and then the idle users.

        Deleted sessions that no fork needs go too, whatever their age. `deleted=True`, with no time, erases only them.
        If holds keep some sessions, the others are erased, and `HeldError.report` says which.
        """
        request, cutoff = targets.request("expire", actor, reason), 0
        if values.flag(deleted, "deleted"):
            if inactive_for is not None:
                raise InvalidInputError("pass inactive_for or deleted=True, not both; each erases deleted sessions")
        elif not isinstance(inactive_for, timedelta) or inactive_for < timedelta(0):
            raise InvalidInputError("inactive_for must be a timedelta that is not negative, unless deleted is True")
        else:
            cutoff = max(0, self._database.now(1) - inactive_for // timedelta(microseconds=1))
        return self._erasing(request, dry_run, progress, lambda eraser: retention.expire(eraser, cutoff))

    def receipt(self) -> str:
        """Receipts for every deletion, erasure, redaction, hold, release and revocation. They hold no personal data."""
        tenant = self._ref.find()
        return receipts.of_all(tenant) if tenant else ""

    def reapply(
        self,
        receipt: str,
        *,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Erasure:
        """After restoring a backup, do again whatever these receipts cover, in order. It is safe to repeat."""
        if not isinstance(receipt, str):
            raise InvalidInputError("receipt must be the text of one or more receipts")
        request, counter = targets.request("reapply", actor, reason), Counter(progress)
        report, name = Erasure(values.flag(dry_run, "dry_run")), self._ref.name
        if (tenant := self._ref.find() or receipts.lost_tenant(self._database, name, receipt)) is None:
            cause = f"this store has no tenant {name!r}, so these receipts cover nothing in it"
            raise NotFoundError(cause + receipts.advice(receipt))
        given = receipts.read(tenant, receipt)
        with self._removing(report):
            if not dry_run:
                if self._ref.find() is None:
                    self._database.adopt(name, tenant.id, tenant.ring)
                receipts.adopt_importers(tenant := self._ref.ensure(), receipt)
            Reapplier(Scope(tenant, lock=not dry_run), request, report, counter, self._plugins).reapply(given)
        return report

    def redact(
        self,
        text: str,
        *,
        user: str | None = None,
        session: str | None = None,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Redaction:
        """Mask a piece of text, matched exactly, in all of a user's sessions. `session` stands for its user."""
        if not isinstance(text, str) or not text.strip() or len(text) > _LONGEST_TEXT or MASK in text:
            raise InvalidInputError(
                f"the text to redact must have 1 to {_LONGEST_TEXT:,} characters, and not hold {MASK}"
            )
        type, name = targets.named(user, session)
        request, counter = targets.request("redact", actor, reason), Counter(progress)
        report = Redaction(values.flag(dry_run, "dry_run"))
        with self._removing(report):
            tenant, target = targets.require(self._ref, type, name)
            redaction.redact(Scope(tenant, lock=not dry_run), target, values.mend(text), request, report, counter)
        return report

    def scan(
        self,
        detect: Iterable[Detector] | None = None,
        *,
        user: str | None = None,
        session: str | None = None,
        redact: bool = False,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Scan:
        """Report the stored events in which detectors find something: a user's, a session's, or the whole tenant's.

        `detect` is as `mask` in `open`, and defaults to that or else to all five. `redact` masks what is found, for
        good. If holds keep some of it, the rest is masked, and `HeldError.report` says what was kept.
        """
        finder, request = scanning.finder(self._database, detect), targets.request("redact", actor, reason)
        report = Scan(dry_run=not values.flag(redact, "redact"))
        with self._removing(report):
            whole = user is None and session is None
            tenant, target = (
                (self._ref.find(), None) if whole else targets.require(self._ref, *targets.named(user, session))
            )
            if tenant:
                scanner = scanning.Scanner(tenant, finder, report, Counter(progress))
                scanner.scan(target)
                if redact:
                    scanner.redact(request)
        if report.held:
            kept = f"{len(report.held):,} users or sessions, such as {report.held[0]!r}"
            raise HeldError(
                f"{report.redacted:,} events were redacted, and holds kept what was found in {kept}", report
            )
        return report

    def hold(
        self,
        *,
        user: str | None = None,
        session: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Action:
        """Block the erasure, redaction and expiry of a user or a session, until it is released."""
        return holds.set_hold(self._ref, *targets.named(user, session), targets.request("hold", actor, reason))

    def release(
        self,
        *,
        user: str | None = None,
        session: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Action:
        """End a hold on a user or a session."""
        return holds.set_hold(self._ref, *targets.named(user, session), targets.request("release", actor, reason))

    def holds(self) -> list[Action]:
        """The holds that stand."""
        tenant = self._ref.find()
        return holds.standing(tenant) if tenant else []

    def actions(self) -> Iterator[Action]:
        """The administrative record, oldest first: holds, erasures, redactions, exports and key changes."""
        tenant = self._ref.find()
        return record.as_actions(tenant, admin.events(tenant)) if tenant else iter(())

    def recent_actions(
        self,
        before: int | None = None,
        limit: int = 50,
        *,
        action: str | None = None,
        actor: str | None = None,
        user: str | None = None,
        session: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        erased_tenants: bool = True,
    ) -> list[Action]:
        """A page of that record, newest first. To page back, pass `before=page[-1].number`.

        `user` covers that user's sessions too. `erased_tenants=False` leaves out earlier tenants of this name.
        """
        before, limit = values.optional_whole(before, "before"), values.whole(limit, "limit")
        action, actor = values.optional_name(action, "action"), values.optional_name(actor, "actor")
        user, session = values.optional_name(user, "user"), values.optional_name(session, "session")
        (first, last), everything = values.period(since, until), values.flag(erased_tenants, "erased_tenants")
        if (tenant := self._ref.find()) is None:
            return []
        entries = record.newest(tenant, before, 0 if everything else admin.overview(tenant).ended, limit)
        timely = (each for each in takewhile(lambda each: each.micros >= first, entries) if each.micros < last)
        found = (each for each in timely if action in (None, each.action) and actor in (None, each.actor))
        return list(record.as_actions(tenant, islice(filter(record.concerning(tenant, user, session), found), limit)))

    def change_key(self, key: str | bytes, *, actor: str | None = None, reason: str | None = None) -> None:
        """Give the whole store its first key, or a new one. All that is written later gets new secrets.

        Writers wait until it is done. Those that were not given the new key beforehand are then refused.
        """
        parsed, request = parse_key(key), targets.request("change-key", actor, reason)
        self._prepare_removal()
        rekeying.change_key(self._database, parsed, request)
        self._scrub()

    def _erasing(
        self, request: Administered, dry_run: bool, progress: Progress | None, work: Callable[[Eraser], None]
    ) -> Erasure:
        report, counter = Erasure(values.flag(dry_run, "dry_run")), Counter(progress)
        with self._removing(report):
            try:
                if tenant := self._ref.find():
                    work(Eraser(Scope(tenant, lock=not dry_run), request, report, counter))
            except HeldError as error:  # in a request of many batches, a hold can come after the first
                done = f"{report.events:,} events were erased before it" if report.receipt else "Nothing was erased"
                raise HeldError(f"{error}. {done}") from None
        if report.held and not dry_run:
            kept = f"{len(report.held):,}, such as {report.held[0]!r}"
            raise HeldError(f"of the sessions due, {len(report.sessions):,} expired and holds kept {kept}", report)
        return report

    @contextmanager
    def _removing(self, report: Erasure | Redaction | Scan) -> Iterator[None]:
        """Scrub after a removal. Whatever stops it part of the way carries the report of what was committed."""
        if not report.dry_run:
            self._prepare_removal()
        finished = False
        try:
            yield
            finished = True
        except BaseException as error:
            error.report = report  # type: ignore[attr-defined]
            raise
        finally:
            try:
                if report.receipt or (finished and not report.dry_run):
                    report.scrubbed = self._scrub()
            except (Error, OSError) as error:
                report.scrub_error = str(error)
            except BaseException as error:
                error.report = report  # type: ignore[attr-defined]
                raise

    def _prepare_removal(self) -> None:
        if not self._database.store.is_owner():
            raise ForbiddenError("this database role can only read and append; connect as the store's owner")
        if tenant := self._ref.find():  # an interrupted removal may look done while the standby still has the text
            tenant.store.confirm(tenant.id)

    def _scrub(self) -> bool:
        """Forget what this process and the database still hold of removed text. On SQLite that rewrites the file.

        So it is done once for a request. One that found nothing left does it too: an earlier run may have died first.
        """
        self._database.cache.clear()
        return self._database.store.scrub()
