"""Seals events into a write, and gets that write committed exactly once."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import msgspec
from eventsourcing.persistence import RecordConflictError
from msgspec.structs import replace

from convlog import telemetry
from convlog.domain.events import Event, Started
from convlog.domain.session import LARGE_BYTES
from convlog.errors import ConflictError, ErasedError, InvalidInputError, NotFoundError, TamperedError
from convlog.repository import sessions, users
from convlog.repository.folding import Point
from convlog.repository.history import History
from convlog.repository.sessions import Head
from convlog.repository.tenant import Tenant
from convlog.repository.users import User
from convlog.sealing.chain import GENESIS, Writer
from convlog.sealing.streams import USER
from convlog.stores.contract import Disconnected
from convlog.stores.records import Mark, NewStream, Write

T = TypeVar("T")

_TRIES = 12


class Batch:
    """Sealed rows for the end of one stream, with the snapshots that they make due."""

    def __init__(
        self, history: History, end: tuple[int, bytes, int], owner: int, events: Sequence[Event], user: User | None
    ) -> None:
        """`end` is the stream's version, link and time. Give `user` if the events are that user's facts."""
        version, link, micros = end
        start = max(history.tenant.vault.now(len(events)), micros + 1, user.micros + 1 if user else 0)
        if trace := telemetry.trace_id():
            for event in events:
                event.trace = trace
        rows = list(map(Writer(history.stream, version, link, start, owner).to_stored_event, events))
        self.history, self.write = history, Write(rows, link, owner, epoch=user.tip.epoch if user else 0)
        self.locks = [owner, history.stream.id] if user else [history.stream.id]
        self.user = user and self._revise(user, [each for each, row in zip(events, rows, strict=True) if row.revision])

    def send(self) -> bool:
        """False if another writer came first."""
        try:
            self.history.insert_events(self.write)
        except RecordConflictError:
            return False
        return True

    def _revise(self, user: User, facts: Sequence[Event]) -> User:
        folder, last = self.history.tenant.folders.memory, self.write.rows[-1]

        def keep(point: Point, encoded: bytes) -> None:
            self.write.snapshots.append(folder.seal(user.stream, point, encoded))

        point = folder.advance(Point(user.tip.revision, user.tip.revision_link, dict(user.profile)), facts, keep)
        tip = replace(user.tip, revision=point.place, revision_link=point.link)
        if self.history.stream.id == user.stream.id:
            tip = replace(tip, version=last.version, link=last.link, updated=last.micros)
        return User(user.stream, tip, point.state, last.micros)


def extend(
    head: Head,
    events: Sequence[Event],
    user: User | None = None,
    new: NewStream | None = None,
    mark: Mark | None = None,
) -> tuple[Batch, Head]:
    """A batch for the end of a session, and the session as it will be once that has landed."""
    folder, state = head.history.tenant.folders.window, head.state
    batch = Batch(head.history, (state.version, head.link, state.micros), head.owner, events, user)
    write, due = batch.write, {}
    write.new, write.mark = new, mark
    if forked_from := new and head.stream.parent:
        write.epoch = forked_from.epoch

    def keep(point: Point, encoded: bytes) -> None:
        due[point.place] = folder.seal(head.stream, point, encoded)

    point = folder.advance(Point(state.version, head.link, state), events, keep)
    large = sum([len(row.body) for row in write.rows]) > LARGE_BYTES  # the next load should not have to read it
    if (large or forked_from) and (encoded := folder.encode(point.state)):
        keep(point, encoded)
    write.snapshots += due.values()
    return batch, sessions.moved(head, point, events)


class Plan(msgspec.Struct, Generic[T]):
    """What one try would write, if anything, and what comes of it."""

    result: T
    batch: Batch | None = None
    head: Head | None = None


Planner = Callable[[bool], Plan[T] | None]


def commit(tenant: Tenant, plan: Planner[T]) -> T:
    """Try with what is cached, then with what is stored, then under a lock, so that no writer starves.

    `plan` is told whether it must read afresh. If it need not and cannot do without, it returns None.
    """
    try:
        tried = plan(False)
    except (ConflictError, ErasedError, InvalidInputError, NotFoundError, TamperedError):
        tried = None  # stale state proves nothing
    if tried and tried.batch and tried.batch.send():
        return _landed(tenant, tried)
    tried = _afresh(tenant, plan)
    if not tried.batch or tried.batch.send():
        return _landed(tenant, tried)
    return _landed(tenant, _under_lock(tenant, plan, tried.batch.locks))


def _afresh(tenant: Tenant, plan: Planner[T]) -> Plan[T]:
    """Work that is found done counts once the standby has it. The wait may end in a failover, so look again."""
    planned = plan(True)
    if planned and not planned.batch and tenant.store.confirm():
        planned = plan(True)
    assert planned
    return planned


def _under_lock(tenant: Tenant, plan: Planner[T], locks: list[int]) -> Plan[T]:
    for _ in range(_TRIES):
        tried = None
        try:
            with tenant.store.transaction():
                tenant.store.lock(tenant.id, locks)
                tried = _afresh(tenant, plan)
                done = not tried.batch or tried.batch.send()
        except Disconnected:  # the commit's reply may be what was lost: sending the same rows again finds out
            done = bool(tried and tried.batch and tried.batch.send())
        if tried and done:
            return tried
        locks = tried.batch.locks if tried and tried.batch else locks
    raise ConflictError(f"the store refused a write {_TRIES} times; nothing was written. Run `convlog verify`")


def _landed(tenant: Tenant, plan: Plan[T]) -> T:
    if plan.head:
        sessions.remember(plan.head)
    if plan.batch and plan.batch.user:
        users.remember(tenant, plan.batch.user)
    return plan.result


def start(tenant: Tenant, type: str, name: str) -> None:
    """Start a user's stream or the administrative one, unless another writer comes first."""
    stream, new = tenant.new_stream(type, name)
    owner, user = (stream.id, name) if type == USER else (0, None)
    batch = Batch(History(tenant, stream), (-1, GENESIS, 0), owner, [Started(id=name, user=user)], None)
    batch.write.new = new
    batch.send()


def ensure_user(tenant: Tenant, name: str, fresh: bool) -> User:
    """A user, whose stream is started here if it is new."""
    user = None if fresh else users.cached(tenant, name)
    for _ in range(_TRIES):
        if user := user or users.current(tenant, name):
            return user
        start(tenant, USER, name)
    raise ConflictError(f"the store refused to start user {name!r}; run `convlog verify`")
