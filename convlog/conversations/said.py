"""Lists sessions by when their messages were said, which for imported ones is their source's time.

That time is sealed, so no migration can index it. Each listing first adds what the feed has gained to an index with a
row for each session and day, and one for each family. Writers do no work for it, and `verify` compares it with the
events.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from convlog.conversations import cursors, queries, times
from convlog.conversations.queries import LATEST, Days
from convlog.conversations.times import Saying, Sessions
from convlog.domain.events import Assigned, Erased, MessageAppended, Started
from convlog.domain.values import from_micros
from convlog.errors import TamperedError
from convlog.projecting import feed
from convlog.repository import listing
from convlog.repository.listing import SessionInfo
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import Stream
from convlog.stores.contract import PAGE_ROWS, Disconnected
from convlog.stores.records import Span, StreamRow, as_json

_DAY = 86_400 * 10**6
_FIRST_PAGE, _LARGEST_PAGE = 50, 800
_WRONG = (
    "the index of when things were said is wrong; "
    "empty the tables `said`, `said_ends` and `family_times`, and it is made again"
)
_RECOUNTED = (Assigned.kind, Erased.kind)  # after these, a family's row is worked out anew
_KINDS = as_json([Started.kind, MessageAppended.kind, *_RECOUNTED])


def newest(
    tenant: Tenant, user: str | None, owner: int | None, since: int, until: int, cursor: tuple[int, ...] | None
) -> Iterator[SessionInfo]:
    catch_up(tenant)
    before, limit = (cursor[0], cursor[1]) if cursor else (min((until // _DAY + 1) * _DAY, LATEST), 0), _FIRST_PAGE
    while places := queries.said_before(tenant, owner, since, until, before, limit):
        rows = {row.id: row for row in tenant.store.directory.rows(tenant.id, [id for _, id in places])}
        infos = {row.id: info for info, row in listing.with_rows(tenant, [*rows.values()], user)}
        for time, id in places:
            if id in infos:
                yield replace(infos[id], said=from_micros(time), cursor=cursors.of(time, id))
        if len(places) < limit:
            return
        before, limit = places[-1], min(limit * 2, _LARGEST_PAGE)


def problems(tenant: Tenant, page: list[StreamRow], streams: Mapping[int, Stream]) -> Iterator[TamperedError]:
    """The streams of a page whose rows in the index are not what their events give."""
    if not page:
        return
    if (end := queries.said_end(tenant)) > tenant.store.ends([tenant.id])[tenant.id].position:
        yield TamperedError(_WRONG)
        return
    wrong = _wrong_days(tenant, page) | _wrong_families(tenant, page, end)
    yield from (streams[row.id].tampered(_WRONG) for row in page if row.id in wrong)


def catch_up(tenant: Tenant) -> int:
    """Bring the index up to date, and return the position that it reaches."""
    store = tenant.store
    after, last = queries.said_end(tenant), feed.safe_end(tenant).position
    while after < last:
        page, reached = store.feed(tenant.id, after, last, _KINDS, PAGE_ROWS)
        rows = store.directory.rows(tenant.id, {row.stream for _, row in page})
        sessions, recounted = Sessions(tenant, rows), {row.stream for _, row in page if row.kind in _RECOUNTED}
        sayings, afresh = [*sessions.sayings(row for _, row in page)], {row.root for row in rows if row.id in recounted}
        families = sessions.family_times(sayings) | times.of_families(tenant, afresh, reached)
        with suppress(Disconnected):
            after = queries.put_said(tenant, after, reached, _days(sayings), families, afresh)
    return after


def _wrong_days(tenant: Tenant, page: list[StreamRow]) -> set[int]:
    stored, covered = queries.said_rows(tenant, page[0].id, page[-1].id)
    rows = [row for row in page if row.is_session and row.id in covered]
    events = tenant.store.scan(tenant.id, [Span(row.id, row.base + 1, covered[row.id]) for row in rows])
    return {id for (id, _), _ in stored.items() ^ _days(Sessions(tenant, rows).sayings(events)).items()}


def _wrong_families(tenant: Tenant, page: list[StreamRow], end: int) -> set[int]:
    """A row is passed over if it is newer than `end`, or if it waits for an assignment or an erasure that is."""
    stored, directory = queries.family_rows(tenant, page[0].id, page[-1].id), tenant.store.directory
    roots = [row.id for row in page if row.is_session and not row.parent] if end else []
    owners = {row.id: row.owner for row in directory.rows(tenant.id, roots)}  # an assignment may be newer than `page`
    expected = {(root, owners[root], time) for root, time in times.of_families(tenant, owners, end).items()}
    differing = expected ^ {(root, row.owner, row.time) for root, row in stored.items()}
    wrong = {root for root, _, _ in differing if root not in stored or stored[root].position <= end}
    if not wrong:
        return wrong
    rows = directory.rows(tenant.id, [*wrong, *directory.forks_of(tenant.id, wrong)])
    assigned = {root for root, row in stored.items() if not row.owner and owners.get(root)}
    changed = {row.id: row.root for row in rows if not row.is_session or row.id in assigned}
    return wrong - {changed[id] for id in queries.written_after(tenant, changed, end)}


def _days(sayings: Iterable[Saying]) -> Days:
    days = Days()
    for row, time in sayings:
        if row.kind == MessageAppended.kind:
            earliest, latest = days.get(key := (row.stream, time // _DAY), (time, time))
            days[key] = min(earliest, time), max(latest, time)
    return days
