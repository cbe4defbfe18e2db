"""Lists sessions by when their messages were said, which for imported ones is their source's time.

That time is sealed, so no migration can index it. Each listing first adds what the feed has gained to an index with a
row for each session and day. Writers do no work for it, and `verify` compares it with the events.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from convlog.conversations import cursors, queries
from convlog.conversations.queries import LATEST, Days
from convlog.domain.events import Event, Forked, MessageAppended, Started
from convlog.domain.state import write_mark
from convlog.domain.values import from_micros
from convlog.errors import TamperedError
from convlog.projecting import feed
from convlog.repository import listing
from convlog.repository.listing import SessionInfo
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import Row, open_alone
from convlog.sealing.streams import Stream
from convlog.stores.contract import PAGE_ROWS, Disconnected
from convlog.stores.records import Span, StreamRow, as_json

_DAY = 86_400 * 10**6
_FIRST_PAGE, _LARGEST_PAGE = 50, 800
_WRONG = "the index of when things were said is wrong; empty the tables `said` and `said_ends`, and it is made again"


def newest(
    tenant: Tenant, user: str | None, owner: int | None, since: int, until: int, cursor: tuple[int, ...] | None
) -> Iterator[SessionInfo]:
    _catch_up(tenant)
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
    if queries.said_end(tenant) > tenant.store.ends([tenant.id])[tenant.id].position:
        yield TamperedError(_WRONG)
        return
    stored, covered = queries.said_rows(tenant, page[0].id, page[-1].id)
    sessions = {row.id: streams[row.id] for row in page if row.is_session and row.id in covered}
    spans = [Span(id, stream.base + 1, covered[id]) for id, stream in sessions.items()]
    messages = (row for row in tenant.store.scan(tenant.id, spans) if row.kind == MessageAppended.kind)
    wrong = {id for (id, _), _ in stored.items() ^ _days(tenant, sessions, messages).items()}
    yield from (streams[row.id].tampered(_WRONG) for row in page if row.id in wrong)


def _catch_up(tenant: Tenant) -> None:
    store, kinds = tenant.store, as_json([MessageAppended.kind])
    after, last = queries.said_end(tenant), feed.safe_end(tenant).position
    while after < last:
        page, reached = store.feed(tenant.id, after, last, kinds, PAGE_ROWS)
        sessions = dict[int, Stream]()
        for row in store.directory.rows(tenant.id, {row.stream for _, row in page}):
            with suppress(TamperedError):  # reading that session reports it; the others can still be listed
                sessions |= {row.id: tenant.open(row)} if row.is_session else {}
        days = _days(tenant, sessions, (row for _, row in page if row.stream in sessions))
        with suppress(Disconnected):
            queries.put_said(tenant, reached, days)
            after = reached


def _days(tenant: Tenant, sessions: Mapping[int, Stream], messages: Iterable[Row]) -> Days:
    """A message that was imported without a time of its own has that of its conversation."""
    began, days = dict[tuple[int, int], int](), Days()
    for row in tenant.store.scan(tenant.id, [Span(id, each.base + 1, each.base + 1) for id, each in sessions.items()]):
        if isinstance(first := _opened(row, sessions), Started | Forked) and first.source_micros is not None:
            began[row.stream, write_mark(first)] = first.source_micros
    for row in messages:
        if row.schema != MessageAppended.schema:  # a replacement is not said anew
            continue
        event = _opened(row, sessions)
        time = event.source_micros if isinstance(event, MessageAppended) else None
        if time is None:
            time = began.get((row.stream, row.micros - row.version), row.micros)
        earliest, latest = days.get(key := (row.stream, time // _DAY), (time, time))
        days[key] = min(earliest, time), max(latest, time)
    return days


def _opened(row: Row, sessions: Mapping[int, Stream]) -> Event | None:
    """None if it is damaged. It is then listed by when it was written, and reading it reports the damage."""
    with suppress(TamperedError):
        return open_alone(row, sessions)
    return None
