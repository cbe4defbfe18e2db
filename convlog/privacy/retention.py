"""Erases what was deleted or has been inactive for too long, a batch at a time."""

from collections.abc import Iterator
from itertools import chain

from convlog.privacy import deletion, erasure, queries, targets
from convlog.privacy.erasure import Eraser
from convlog.repository import admin, trials
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import DELETED
from convlog.stores.records import StreamRow


def expire(eraser: Eraser, cutoff: int) -> None:
    """With a cutoff of 0, only deleted sessions go."""
    gone, tried_on = _expire_sessions(eraser, cutoff)
    if cutoff:
        _expire_users(eraser, cutoff, gone, tried_on)


def _expire_sessions(eraser: Eraser, cutoff: int) -> tuple[set[int], set[int]]:
    """A session stays while any fork of it does, but a trial keeps nothing and goes with the session that it forked.

    Returns the trials and inactive sessions that went or, in a dry run, would, and the users of those trials.
    """
    tenant, seen, gone, tried_on = eraser.tenant, set[int](), set[int](), set[int]()
    for page in chain(_inactive_sessions(tenant, cutoff), tenant.store.directory.deleted(tenant.id, erasure.BATCH)):
        with eraser.scope.transaction():
            rows, held = eraser.scope.families(row for row in page if row.root not in seen), admin.holds(tenant)
            seen |= {row.root for row in rows if row.parent or row.type == DELETED}
            tried = trials.among(tenant, rows)
            fresh = {row.id: row for row in rows if row.tip.updated >= cutoff and row.type != DELETED}
            active = _with_ancestors([row for row in fresh.values() if row.id not in tried], rows)
            active |= _with_ancestors([row for row in targets.trials_of(active, rows, tried) if row.id in fresh], rows)
            kept = _with_ancestors([row for row in rows if row.id in held or row.owner in held], rows)
            kept |= {row.id for row in targets.trials_of(held, rows, tried)}
            inactive = [row for row in rows if row.id not in active]
            eraser.report.held += [tenant.open(row).handle for row in inactive if row.id in kept]
            due = [row for row in inactive if row.id not in kept]
            recent = [row for row in due if row.tip.updated >= cutoff and row.id not in tried]
            for row in recent:  # these go only because they were deleted
                deletion.confirm(tenant, row)
            eraser.remove(due)
            eraser.keep_users(recent)
            gone |= {row.id for row in due} - {row.id for row in recent}
            tried_on |= {row.owner for row in due if row.id in tried}
    return gone, tried_on


def _expire_users(eraser: Eraser, cutoff: int, gone: set[int], tried_on: set[int]) -> None:
    """A user stays while they have a session, or a recent event of their own.

    In a dry run the trials are still stored, and make their users look active, so those users are looked at too.
    """
    scope = eraser.scope
    for ids in chain(_inactive_users(eraser.tenant, cutoff), pages(tried_on, erasure.BATCH)):
        with scope.transaction():
            held = admin.holds(eraser.tenant)
            inactive = [row for row in scope.rows(ids) if row.tip.updated < cutoff and row.id not in held]
            eraser.remove([row for row in inactive if gone.issuperset(scope.sessions_of(row.id))])


def _inactive_sessions(tenant: Tenant, cutoff: int) -> Iterator[list[StreamRow]]:
    before = (cutoff, 0)
    while page := tenant.store.directory.newest(tenant.id, None, -(2**63), before, erasure.BATCH):
        yield page
        before = (page[-1].tip.updated, page[-1].id)


def _inactive_users(tenant: Tenant, cutoff: int) -> Iterator[list[int]]:
    after = 0
    while page := queries.inactive_users(tenant, cutoff, after, erasure.BATCH):
        yield page
        after = page[-1]


def _with_ancestors(rows: list[StreamRow], family: list[StreamRow]) -> set[int]:
    parents, found = {row.id: row.parent for row in family}, set[int]()
    for id in (row.id for row in rows):
        while id and id not in found:
            found.add(id)
            id = parents.get(id, 0)
    return found
