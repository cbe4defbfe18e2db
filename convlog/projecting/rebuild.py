"""Derives a projection again from the events, or reports where what is stored of it differs from them."""

from collections.abc import Sequence
from itertools import groupby, product
from operator import itemgetter

from convlog.progress import Counter
from convlog.projecting import feed, folds, follow
from convlog.projecting.batches import REDOING_KINDS
from convlog.projecting.plugins import Plugins
from convlog.projecting.projection import Fold, Table
from convlog.projecting.reports import Rebuilt
from convlog.projecting.stored import StoredTable
from convlog.repository.database import Database
from convlog.repository.folding import SESSION_STATE, USER_FACTS
from convlog.repository.rated import FEEDBACK_VERSIONS
from convlog.repository.tenant import Tenant
from convlog.stores.tables import POSITION, STREAM, Values


def rebuild(
    database: Database, tenants: Sequence[Tenant], plugins: Plugins, name: str, counter: Counter, *, check: bool
) -> Rebuilt:
    """Asking for `window`, `memory` or `feedback` also covers the snapshots that core keeps for it."""
    plugin = plugins.get(name)
    report = Rebuilt(plugin.name, plugin.version)
    own = (SESSION_STATE, USER_FACTS, FEEDBACK_VERSIONS)
    runners = [(runner, Counter(None)) for runner in own if runner.name == f".{name}"]
    runners += [(plugins.runner(plugin), counter)] if isinstance(plugin, Fold) else []
    for (runner, counting), tenant in product(runners, tenants):
        if check:
            folds.check(tenant, runner, counting, report)
        else:
            folds.rebuild(tenant, runner, counting)
    if isinstance(plugin, Table):
        stored, ids = StoredTable(database, plugin, plugins.upcast), [tenant.id for tenant in tenants]
        having = {id for number in stored.versions.all() for id in stored.versions.cursors(number, ids)}
        kept = [tenant for tenant in tenants if tenant.id in having]
        report.stored = bool(kept)
        # Rebuilding must not be what first puts a tenant's plain text into the store.
        _try_out(stored, [tenant for tenant in tenants if tenant.id not in having], counter)
        if check:
            for tenant in kept:
                _check(stored, tenant, counter, report)
        elif kept:
            _repair(stored, kept, counter)
            report.waiting_for = follow.catch_up(stored, kept, counter).waiting_for
    report.events = counter.total
    return report


def _try_out(stored: StoredTable, tenants: Sequence[Tenant], counter: Counter) -> None:
    """Show that the projection takes every event."""
    ends = feed.safe_ends(stored.store, tenants)
    for tenant in tenants:
        after, last = 0, ends[tenant.id].position
        while after < last:
            batch = stored.batches.whole(tenant, after, last)
            counter.add(batch.events)
            after = batch.reached


def _repair(stored: StoredTable, tenants: Sequence[Tenant], counter: Counter) -> None:
    """Replace the rows of a table whose version has not changed, a batch at a time, so that it is never incomplete.

    A new version needs none of this: `catch_up` builds it beside the old one.
    """
    cursors = stored.prepare(tenants)
    was_plain = stored.live and stored.has_plain_rows(cursors)
    for tenant in (tenant for tenant in tenants if stored.live and tenant.id in cursors):
        resumed, last = cursors[tenant.id].repaired, cursors[tenant.id].position
        after = resumed if resumed is not None and resumed < last else -1
        while after < last:
            if batch := stored.repair(tenant, after, last):
                counter.add(batch.events)
                after = batch.reached
            elif (cursor := stored.prepare([tenant]).get(tenant.id)) is None or cursor.position < last:
                break  # it was dropped meanwhile
    if was_plain:
        stored.scrub()


def _check(stored: StoredTable, tenant: Tenant, counter: Counter, report: Rebuilt) -> None:
    """Events that the follower has not reached are lag, not a difference."""
    tables, live, cursor = (
        stored.store.tables,
        stored.versions.live(),
        stored.versions.cursor(report.version, tenant.id),
    )
    if live is None or not stored.versions.exists(live):
        report.differs(None, None, "the table is not there")
        return
    if live.layout != stored.layout or cursor is None:
        report.differs(None, None, f"the table was made by other code, as version {live.number}")
        return
    after, epoch, redacted = -1, None, set[int]()
    while after < cursor.position:
        batch = stored.batches.whole(tenant, after, cursor.position)
        if batch.epoch != epoch:
            epoch, redacted = batch.epoch, _redacted_after(tenant, cursor.position)
        found = tables.select(live.table, live.layout, tenant.id, after, batch.reached)
        if feed.epoch(tenant) == epoch:
            if _by_event(batch.rows, redacted) != _by_event(found, redacted):  # an assignment moves no epoch
                redacted = _redacted_after(tenant, cursor.position)
                _compare(tenant, _by_event(batch.rows, redacted), _by_event(found, redacted), report)
            counter.add(batch.events)
            after = batch.reached
    beyond = stored.entry.rows_beyond_cursor(live.table, tenant.id)
    _compare(tenant, {}, _by_event(beyond, set()), report)


def _redacted_after(tenant: Tenant, position: int) -> set[int]:
    """The streams whose rows the follower has yet to derive again, for a redaction, a deletion or an assignment."""
    redactions = feed.Reader(tenant, REDOING_KINDS).events(position, feed.safe_end(tenant).position)
    return {redaction.stream.id for redaction in redactions}


def _compare(tenant: Tenant, derived: dict[int, list[Values]], found: dict[int, list[Values]], report: Rebuilt) -> None:
    differing = [at for at in sorted(derived.keys() | found.keys()) if derived.get(at) != found.get(at)]
    firsts = [(derived.get(position) or found[position])[0] for position in differing]
    unnamed = {row[STREAM] for row in firsts if row[1] is None}  # a concealed table names no session
    names = {id: stream.session for id, stream in tenant.streams(unnamed).items()} if unnamed else {}
    for position, row in zip(differing, firsts, strict=True):
        _tenant, session, version, *_ = row
        problem = "its rows differ" if position in found else "its rows are missing"
        problem = problem if position in derived else "no event gives these rows"
        report.differs(session or names.get(row[STREAM]), version, problem)


def _by_event(rows: list[Values], ignored: set[int]) -> dict[int, list[Values]]:
    kept = (row for row in rows if row[STREAM] not in ignored)
    return {position: list(group) for position, group in groupby(kept, itemgetter(POSITION))}
