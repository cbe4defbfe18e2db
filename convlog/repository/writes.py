"""Every write takes the same four steps: load, decide, save, and try again if another writer came first."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from convlog import telemetry
from convlog.domain.commands import Command
from convlog.domain.events import Event, Started
from convlog.domain.session import check_unchanged, decide
from convlog.domain.state import State
from convlog.errors import ConflictError, ErasedError, InvalidInputError, NotFoundError, TamperedError, UnavailableError
from convlog.repository import heads, lookups, users
from convlog.repository.batches import Batch, SessionBatch
from convlog.repository.changes import Change
from convlog.repository.handles import SessionRef
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import GENESIS
from convlog.sealing.streams import SESSION
from convlog.stores.contract import Disconnected

_TRIES = 12

# A feature whose commands depend on what the session holds gives a function in their place. It is called on each try.
Step = Command[Event] | Callable[[Change], Iterable[Command[Event]]]


class Origin(Protocol):
    """Where a write starts from: a session, the point of a new fork, or a user."""

    tenant: Tenant

    def cached(self) -> Change | None:
        """As this process last saw it, if it has."""

    def current(self) -> Change:
        """As the store has it now."""


def write(ref: SessionRef, *steps: Step, unchanged_since: int | None = None, first_user: str | None = None) -> Change:
    """Commit the events of some commands, all or none, starting the session if need be."""
    origin = _Session(ref, first_user or ref.user, unchanged_since)
    if ref.tenant.user is not None:
        steps = (*steps, origin.refuse_taken_name)
    if span := telemetry.start("convlog.append", ref.name, {}):
        with span.around():
            change = commit(origin, steps)
            span.set({"convlog.events": len(change.decided), "convlog.version": change.version})
            span.set({"convlog.kinds": sorted({event.kind for event in change.decided})})
    else:
        change = commit(origin, steps)
    if change.decided:
        ref.stream, ref.vacant = change.head.stream.id, False
    return change


def commit(origin: Origin, steps: Sequence[Step]) -> Change:
    """Try with what is cached, then with what is stored, then under a lock, so that no writer starves."""
    change, batch = _decide_from_cache(origin, steps)
    if change is None or batch is None or _lost(batch):
        change, batch = _decide_afresh(origin, steps)
        if batch and _lost(batch):
            change, batch = _under_lock(origin, steps, batch.locks)
    if isinstance(batch, SessionBatch):
        heads.remember(batch.after)
    if batch and batch.user:
        users.remember(origin.tenant, batch.user)
    return change


def _lost(batch: Batch) -> bool:
    """Send a batch, and say whether another writer came first."""
    if lost := not batch.send():
        telemetry.measure("write_conflicts", 1)
    return lost


def apply(change: Change, steps: Sequence[Step]) -> None:
    """Decide on each command in turn, and add its events to the change."""
    for step in steps:
        for command in (step,) if isinstance(step, Command) else step(change):
            change.commands.append(command := lookups.complete(change, command))
            change.events += decide(change.state, command)


def _decide(change: Change, steps: Sequence[Step]) -> Batch | None:
    """None if there is nothing to write."""
    apply(change, steps)
    return change.batch() if change.decided else None


def _decide_from_cache(origin: Origin, steps: Sequence[Step]) -> tuple[Change | None, Batch | None]:
    """Only the store can confirm this decision, by taking the batch. A refusal from stale state proves nothing."""
    try:
        change = origin.cached()
        return change, _decide(change, steps) if change else None
    except (ConflictError, ErasedError, InvalidInputError, NotFoundError, TamperedError):
        return None, None


def _decide_afresh(origin: Origin, steps: Sequence[Step]) -> tuple[Change, Batch | None]:
    """If nothing needs writing, wait for replication and check again: a failover could lose the earlier write."""
    batch = _decide(change := origin.current(), steps)
    if batch is None and origin.tenant.store.confirm(origin.tenant.id):
        batch = _decide(change := origin.current(), steps)
    return change, batch


def _under_lock(origin: Origin, steps: Sequence[Step], locks: list[int]) -> tuple[Change, Batch | None]:
    store, outage = origin.tenant.store, None
    for _ in range(_TRIES):
        change = batch = None
        try:
            with store.transaction():
                store.lock(origin.tenant.id, locks)
                change, batch = _decide_afresh(origin, steps)
                done = batch is None or batch.send()
        except Disconnected as error:  # the commit's reply may be what was lost: sending the same rows again finds out
            outage, done = error, batch is not None and batch.send()
        if change and done:
            return change, batch
        locks = batch.locks if batch else locks
    if outage:
        raise UnavailableError(f"{outage}; nothing was written")
    raise ConflictError(f"the store refused a write {_TRIES} times; nothing was written. Run `convlog verify`")


class _Session:
    def __init__(self, ref: SessionRef, user: str | None, unchanged_since: int | None) -> None:
        self.tenant, self._ref, self._user, self._unchanged_since = ref.tenant.ensure(), ref, user, unchanged_since

    def cached(self) -> Change | None:
        """A session that was just found missing is started without another look. Its unique name settles a race."""
        head = self._ref.cached()
        return self._change(head, current=False) if head or (self._ref.vacant and not self._ref.stream) else None

    def current(self) -> Change:
        return self._change(self._ref.current(), current=True)

    def refuse_taken_name(self, change: Change) -> list[Command[Event]]:
        """The last step of a limited handle. Until here, another user's session has acted as a missing one."""
        if self._ref.hidden and change.decided:
            raise ConflictError(f"the id {self._ref.name!r} is taken; give the session another")
        return []

    def _change(self, head: Head | None, current: bool) -> Change:
        name = self._ref.name
        check_unchanged(head.state if head else State(id=name), self._unchanged_since)
        if head:
            return Change(head, current=current)
        stream, new = self.tenant.new_stream(SESSION, name)
        blank = Head(History(self.tenant, stream), State(), GENESIS, 0)
        return Change(blank, current=current, new=new, opening=[Started(id=name, user=self._user)])
