"""Brings stored tables up to date: once, or for as long as it is asked to."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

import msgspec

from convlog import failures, telemetry
from convlog.errors import Error, ProjectionError, TamperedError, UnavailableError
from convlog.progress import Counter
from convlog.projecting import feed
from convlog.projecting.stored import StoredTable, SupersededError
from convlog.repository.tenant import Tenant
from convlog.stores.records import End
from convlog.stores.tables import TIDY_PAUSE_SECONDS, Cursor

_log = logging.getLogger("convlog")

_POLL_SECONDS = 0.1
_STAND_BY_SECONDS = 0.5
_RETRY_SECONDS = 5.0
_PATIENCE_SECONDS = 30.0
_STOP_SECONDS = 5.0  # how long a stop waits for the batches under way
_IDLE_SECONDS = 5.0  # between looks at a table when nothing has been appended, in case someone dropped it
_BATCHES_A_TURN = 20  # so that one tenant's backlog does not hold up the others
_CODES = {ProjectionError: "projection", TamperedError: "tampered"}

Tenants = Callable[[], Sequence[Tenant]]


class CaughtUp(msgspec.Struct, frozen=True):
    name: str
    version: int
    table: str  # what to query
    events: int  # how many were applied
    waiting_for: int  # how many other tenants must be built in this version before it replaces the old one


def catch_up(stored: StoredTable, tenants: Sequence[Tenant], counter: Counter) -> CaughtUp:
    """Apply every event that was committed before this call, and swap the table in if it is new."""
    name, tables, before = stored.table.name, stored.store.tables, counter.total
    _apply(stored, tenants, counter)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (stored.live or stored.publish(tenants) or stored.awaited(tenants)):
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"table {name!r} is built, but a long query keeps it from being swapped in; run this again"
            )
        time.sleep(_STAND_BY_SECONDS)
    tables.sweep()
    waiting = 0 if stored.live else len(stored.awaited(tenants))
    return CaughtUp(name, stored.table.version, tables.qualified(name), counter.total - before, waiting)


def _apply(stored: StoredTable, tenants: Sequence[Tenant], counter: Counter) -> None:
    """A tenant that fails does not stop the others."""
    cursors = stored.prepare(tenants)  # first, so that a failover after the ends are read is noticed
    ends, errors = feed.safe_ends(stored.store, tenants), []
    for tenant in tenants:
        end = ends[tenant.id]
        while (cursor := cursors.get(tenant.id)) is None or _is_behind(cursor, end):
            batch = stored.step(tenant, cursor.position, end) if cursor else None
            if cursor is None or batch is None:  # another process was first, or the server changed
                cursors, now = stored.prepare(tenants), feed.safe_end(tenant)
                end = End(min(end.position, now.position), now.epoch)
                continue
            counter.add(batch.events)
            if batch.error:
                errors.append(batch.error)
                break
            cursors[tenant.id] = msgspec.structs.replace(cursor, position=batch.reached, ready=True)
    if errors:
        raise errors[0]


def _is_behind(cursor: Cursor, end: End) -> bool:
    return cursor.position < end.position or not cursor.ready


def follow(tables: Sequence[StoredTable], tenants: Tenants, stop: threading.Event) -> None:
    """Keep tables current until `stop` is set. Each has a thread, so a slow or failing table holds up no other.

    A thread that is blocked at the stop, by a lock for one, is left behind. It ends when its batch does.
    """
    halt, crashes = threading.Event(), list[BaseException]()

    def run(stored: StoredTable) -> None:
        try:
            _Follower(stored, tenants).run(halt)
        except BaseException as error:
            crashes.append(error)
            halt.set()

    threads = [threading.Thread(target=run, args=[stored], name="convlog-follow", daemon=True) for stored in tables]
    for thread in threads:
        thread.start()
    try:
        while not (stop.wait(_POLL_SECONDS) or halt.is_set() or tables[0].database.closed):
            pass
    finally:
        halt.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
    if crashes:
        raise crashes[0]


class _Follower:
    def __init__(self, stored: StoredTable, tenants: Tenants) -> None:
        self.stored, self.tenants = stored, tenants
        self.resting: dict[int, float] = {}  # tenants that failed, and when to try them again
        self.said: set[str] = set()  # since all was last well
        self.level_at: int | None = None  # what `feed.still_at` gave when there was last nothing to do
        self.idle_until = 0.0

    def run(self, halt: threading.Event) -> None:
        try:
            self.stored.prepare(self.tenants())  # unlike in later rounds, an error is raised: it may be in the code
        except SupersededError as error:
            _log.warning("%s; standing by", error)
        pause = 0.0
        while not halt.wait(pause):
            try:
                pause = self.round(halt)
            except SupersededError:  # the new code's follower has taken over, as it should during a deploy
                pause = _RETRY_SECONDS
            except Error as error:
                self.report(error)
                pause = _STAND_BY_SECONDS

    def round(self, halt: threading.Event) -> float:
        """Give each tenant that is behind a turn, and return how long to pause."""
        stored, store = self.stored, self.stored.store
        still_at = feed.still_at(store)
        if still_at is not None and still_at == self.level_at and time.monotonic() < self.idle_until:
            return _POLL_SECONDS  # so an idle store costs the same with any number of tenants
        tenants = self.tenants()
        cursors = stored.prepare(tenants)
        ends = store.ends(cursors)
        behind = {id for id, end in ends.items() if _is_behind(cursors[id], end)}
        untidy = store.tables.tidy()
        if stored.live and not behind and not untidy:
            self.said.clear()
            self.level_at, self.idle_until = still_at, time.monotonic() + _IDLE_SECONDS
        due = {id for id in behind if self.resting.get(id, 0) <= time.monotonic()}
        due -= feed.settle(store, due, _POLL_SECONDS) if due else set()
        pause = TIDY_PAUSE_SECONDS if untidy else _POLL_SECONDS
        for tenant in (tenant for tenant in tenants if tenant.id in due and not halt.is_set()):
            position = self.turn(tenant, cursors[tenant.id].position, ends[tenant.id], halt)
            if position is None:  # another follower is at work
                return _STAND_BY_SECONDS
            if position < ends[tenant.id].position:
                pause = 0
        if not stored.live and not stored.awaited(tenants) and not stored.publish(tenants):
            return _STAND_BY_SECONDS
        return pause

    def turn(self, tenant: Tenant, position: int, end: End, halt: threading.Event) -> int | None:
        """Store some batches, and return the position reached. None if someone else got there first."""
        for _ in range(_BATCHES_A_TURN):
            start = time.monotonic()
            batch = self.stored.step(tenant, position, end)
            if batch is None:
                return None
            telemetry.measure("projected_events", batch.events, self.stored.table.name)
            telemetry.measure("projection_batch_seconds", time.monotonic() - start, self.stored.table.name)
            position = batch.reached
            if batch.error:
                self.resting[tenant.id] = time.monotonic() + _RETRY_SECONDS
                self.report(batch.error)
            if batch.error or position >= end.position or halt.is_set():
                break
        return position

    def report(self, error: Error) -> None:
        code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), "unavailable")
        telemetry.measure("errors", 1, code)
        if str(error) not in self.said and not self.stored.database.closed:
            self.said.add(str(error))
            level = logging.ERROR if code in _CODES.values() else logging.WARNING
            _log.log(level, "following %r: %s", self.stored.table.name, failures.summary(error))
