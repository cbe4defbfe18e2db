"""A tenant's events in the order of their positions, never passing one that may still commit."""

import time
from collections.abc import Collection, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from convlog.domain.events import Erased, Event, ProfileUpdated, Redacted
from convlog.errors import TamperedError, UnavailableError
from convlog.projecting import queries
from convlog.projecting.owners import with_user
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import DETACHED, Chain, Row
from convlog.sealing.streams import SESSION, USER, Stream
from convlog.stores.contract import PAGE_ROWS, Store
from convlog.stores.records import End, as_json

_KEYS_KEPT = 5000
_PATIENCE_SECONDS = 30.0


class Positioned(msgspec.Struct, frozen=True, gc=False):
    position: int
    stream: Stream
    event: Event
    stored_kind: str = ""  # its row's, which erasure does not change

    @property
    def named(self) -> Event:
        """The event as a reader of the feed gets it. A deleted session goes by its opaque id: its own may be reused."""
        return replace(self.event, session=self.stream.handle) if self.stream.deleted else self.event

    @property
    def shown(self) -> bool:
        """Projections get what happens in sessions, and the facts that a user is given outside them."""
        return self.stream.type == SESSION or (self.stream.type == USER and isinstance(self.event, ProfileUpdated))

    @property
    def announces_removal(self) -> bool:
        """Whether this is the event that an erasure or a redaction added to a session's or a user's stream."""
        return self.stored_kind == Erased.kind or isinstance(self.event, Redacted)


def epoch(tenant: Tenant) -> int:
    return tenant.store.ends([tenant.id])[tenant.id].epoch


def settle(store: Store, tenants: Collection[int], patience: float) -> set[int]:
    """Wait for the appends that are under way in these tenants, and return the tenants in which one still is.

    For the others, no position below an end that was read before this call can still commit. Writers never wait
    for this, and a gap is never skipped on a timer.
    """
    waiting = {append for append in queries.appends_under_way(store, tenants) if append.tenant in tenants}
    deadline, pause = time.monotonic() + patience, 0.001
    while waiting and time.monotonic() < deadline:
        time.sleep(pause := min(pause * 1.5, 0.1))
        waiting &= queries.appends_under_way(store, tenants)
    return {tenant for tenant, _ in waiting}


def safe_ends(store: Store, tenants: Sequence[Tenant]) -> dict[int, End]:
    """For each tenant, an end at or below which no position is still to come."""
    found = store.ends([tenant.id for tenant in tenants])
    stuck = settle(store, found, _PATIENCE_SECONDS)
    for tenant in tenants:
        if tenant.id in stuck:
            waited = f"{_PATIENCE_SECONDS:.0f} seconds"
            raise UnavailableError(f"an append in tenant {tenant.name!r} has been committing for {waited}; try again")
    return found


def safe_end(tenant: Tenant) -> End:
    return safe_ends(tenant.store, [tenant])[tenant.id]


def still_at(store: Store) -> int | None:
    """The last position that any tenant has taken, or None while an append is under way.

    For as long as it gives the same number, no tenant's end moves.
    """
    position = queries.last_position(store)
    return None if queries.appends_under_way(store) else position


class Reader:
    """Reads one tenant's feed, keeping the keys of the streams that it met lately."""

    def __init__(self, tenant: Tenant, kinds: Collection[str] | None, period: tuple[int, int] | None = None) -> None:
        """With a `period`, it gives only the events that were written from one microsecond and before another."""
        self._period = period
        self.tenant, self._kinds = tenant, None if kinds is None else as_json([*kinds])
        self._streams: dict[int, Stream] = {}
        self._users: dict[int, str] = {}  # by stream, for those that have one
        self._epoch = -1

    def expect(self, epoch: int) -> None:
        """Keys read before an erasure must not be used after it."""
        if epoch != self._epoch:
            self._streams, self._users, self._epoch = {}, {}, epoch

    def page(self, after: int, last: int, limit: int = PAGE_ROWS) -> tuple[Iterator[Positioned], int]:
        """Some events after a position, opened lazily, and the position up to which they are all there are."""
        found, reached = self.tenant.store.feed(self.tenant.id, after, last, self._kinds, limit)
        if period := self._period:
            found = [(position, row) for position, row in found if period[0] <= row.micros < period[1]]
        if len(self._streams) > _KEYS_KEPT:
            self._streams, self._users = {}, {}
        if unsettled := {row.stream for _, row in found} - self._users.keys():
            self._look_up(unsettled)
        return self._opened(found, self._streams, self._users), reached

    def _look_up(self, ids: Collection[int]) -> None:
        """Read some streams' keys and users. An anonymous session is read again for each page: it may be assigned."""
        tenant, streams = self.tenant, self._streams
        rows = tenant.store.directory.rows(tenant.id, list(ids))
        streams |= {row.id: tenant.open(row) for row in rows if row.id not in streams}
        if unknown := {row.owner for row in rows if row.is_session and row.owner} - streams.keys():
            streams |= tenant.streams(unknown)
        for row in rows:
            owner = streams.get(row.owner if row.is_session else row.id)
            if owner and owner.type == USER:
                self._users[row.id] = owner.name

    def next_position(self, after: int, last: int) -> int | None:
        found, _ = self.tenant.store.feed(self.tenant.id, after, last, self._kinds, 1)
        return found[0][0] if found else None

    def events(self, after: int, last: int, page_rows: int | None = None) -> Iterator[Positioned]:
        """A page that an erasure overtook looks damaged, so it is read again."""
        limit = min(page_rows or PAGE_ROWS, PAGE_ROWS)
        while after < last:
            self.expect(epoch(self.tenant))
            try:
                page, reached = self.page(after, last, limit)
                for found in page:
                    yield found
                    after = found.position
                after = reached
            except TamperedError:
                if epoch(self.tenant) == self._epoch:
                    raise

    def _opened(
        self, found: list[tuple[int, Row]], streams: dict[int, Stream], users: dict[int, str]
    ) -> Iterator[Positioned]:
        """Neighbours from one stream must chain. Any other row is authenticated on its own."""
        chain, previous = Chain(streams), 0
        for position, row in found:
            id = row.stream
            if id not in streams:
                raise TamperedError(f"rows belong to stream {id}, which is gone", None, row.version)
            if id != previous:
                chain.version, previous = DETACHED, id
            event = chain.open(row)
            if not isinstance(event, Erased):
                event = with_user(event, users.get(id))
            yield Positioned(position, streams[id], event, row.kind)
