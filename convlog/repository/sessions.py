"""Gets a session as it is now or as it was, in one round trip: from the cache and what is new, or else afresh."""

import logging
from contextlib import suppress

from msgspec.structs import replace

from convlog.errors import NotFoundError, TamperedError
from convlog.repository import folding, heads, loading, owners
from convlog.repository.folding import SESSION_STATE, FoldRunner, Point
from convlog.repository.heads import Head, Successor
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import SESSION, USER
from convlog.stores.records import News, Recent, Span, StreamRow, Tip

_LAST_VERSION = 2**31 - 1

_log = logging.getLogger("convlog")
_CATCH_UP = 256  # with more new events than this, a snapshot is the shorter way


def current(tenant: Tenant, name: str, reach: int = 0, *, user: str | None = None, facts: bool = False) -> Head | None:
    """The session as the store has it now. If it has to be loaded, its last `reach` messages are read on the way.

    If there is no such session, the same trip looks up the `user` that it would be started for. With `facts`, the
    same trip fills in the head's `user_tip`.
    """
    if head := heads.cached(tenant, name):
        news = tenant.store.news(tenant.id, head.stream.id, head.state.version, _CATCH_UP, head.owner if facts else 0)
        if head := news and _caught_up(head, news):
            return replace(head, user_tip=news.user_tip) if news and facts else head
        heads.forget(tenant, name)
    return find(tenant, name, reach, user=user, remember=True)


def find(tenant: Tenant, name: str, reach: int = 0, *, user: str | None = None, remember: bool = False) -> Head | None:
    """The same, without looking in the cache."""
    return tenant.steadily(lambda: _find(tenant, name, reach, user, remember))


def _find(tenant: Tenant, name: str, reach: int, user: str | None, remember: bool) -> Head | None:
    hashed_user = None if user is None else tenant.hashed(USER, user)
    found = tenant.store.locate(tenant.id, tenant.hashed(SESSION, name), hashed_user, SESSION_STATE.label, reach)
    if not found.lineage:
        if user is not None:
            owners.note(tenant, user, found.user)
        return None
    row = found.lineage[0]
    try:
        stream = tenant.with_ancestors(row, ancestors=found.lineage[1:])
    except TamperedError as error:
        raise TamperedError(error.cause, name) from None
    history, recent = History(tenant, stream), found.recent
    if recent.snapshot is None and stream.parent:  # a rebuild leaves a young fork only its ancestors' snapshots
        recent = recent if recent.rows else _recent(history, row.tip.version, reach)
    head = _ending_at(history, row.tip, row.owner, recent, reach)
    return heads.remember(head) if remember else head


def load(history: History, row: StreamRow) -> Head:
    """The session that a row of the directory describes."""
    return _ending_at(history, row.tip, row.owner, _recent(history, row.tip.version, 0), 0)


def at(head: Head, version: int, reach: int = 0) -> Head:
    if version == head.state.version:
        return head
    if version > head.state.version:
        raise NotFoundError(f"session {head.stream.name!r} has no version {version}; it ends at {head.state.version}")
    return loading.build(head.history, version, head.owner, _recent(head.history, version, reach), reach)


def at_unless_stale(head: Head, version: int, reach: int) -> Head | None:
    """As `at`, for an earlier version of a cached head. None unless the same round trip shows that nothing is newer."""
    history = head.history
    spans = [*history.spans(0, version), Span(head.stream.id, head.version, _LAST_VERSION)]
    snapshot, rows = history.tenant.store.recent(history.tenant.id, spans, SESSION_STATE.label, reach + 1)
    newest = max(rows, key=lambda row: row.version, default=None)  # a store that gives rows starts from the newest
    if newest is None or newest.link != head.link or (snapshot and snapshot.version > version):
        return None
    return loading.build(history, version, head.owner, Recent(snapshot, [r for r in rows if r is not newest]), reach)


def fold(history: History, version: int, runner: FoldRunner) -> Point:
    """Any session fold's state at a version."""
    snapshot = history.snapshot(runner.label, version)
    start = runner.start(history.holder(snapshot.version if snapshot else 0), snapshot)
    return folding.advance_saving(history, runner, start, history.after(start.place, start.link, version))


def _recent(history: History, version: int, reach: int) -> Recent:
    return history.tenant.store.recent(history.tenant.id, history.spans(0, version), SESSION_STATE.label, reach)


def _ending_at(history: History, tip: Tip, owner: int, recent: Recent, reach: int) -> Head:
    if tip.version <= history.stream.base or (recent.snapshot and recent.snapshot.version > tip.version):
        raise history.stream.tampered("its newest events are missing", tip.version + 1)
    head = loading.build(history, tip.version, owner, recent, reach)
    if head.link != tip.link:
        raise history.stream.tampered("the session does not end as the store recorded", tip.version)
    return head


def _caught_up(head: Head, news: News) -> Head | None:
    """None if the cached head is of no use, so that the session must be loaded afresh."""
    tip, version = news.tip, head.state.version
    if tip.epoch != head.stream.epoch or tip.version - version > _CATCH_UP:
        return None
    if tip.link == head.link and tip.version == version:
        return head
    with suppress(TamperedError):  # if the rows are damaged rather than rolled back, the fresh load says so
        successor, events = Successor(head), head.history.holding(news.rows).after(version, head.link, tip.version)
        point = SESSION_STATE.advance(Point(version, head.link, head.state), successor.noting(events, head.reach))
        if (point.place, point.link) == (tip.version, tip.link):
            rows = news.rows if len(news.rows) == tip.version - version else ()
            return heads.remember(successor.head(point, rows)) if point.state.user == head.state.user else None
    _log.warning("a session no longer continues what this process read; was the store restored from a backup?")
    return None
