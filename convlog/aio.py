"""The same interface with `await`. The sync code runs on the log's own threads, so the event loop never blocks.

A cancelled write is not interrupted: it lands whole, or was never begun.
"""

import asyncio
import contextvars
import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from convlog import log as sync
from convlog.conversations.differences import Difference
from convlog.domain import values
from convlog.domain.commands import Meta
from convlog.errors import InvalidInputError
from convlog.past import Past as SyncPast
from convlog.projecting.plugins import Given
from convlog.projecting.upcasts import Steps
from convlog.proof import methods as proof
from convlog.recording.methods import SessionRecorder
from convlog.recording.scopes import Target
from convlog.repository.pricing import GivenPrices
from convlog.session import Session as SyncSession
from convlog.session import session_id
from convlog.waiting import Workers

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", covariant=True)

_PAGE = 200


class _Threads:
    """As many threads at work as the log has connections. Calls that wait for a lock are not counted."""

    def __init__(self, count: int) -> None:
        self._count, self._pid = count, 0
        self._executor: Workers | None = None

    async def run(self, work: Callable[[], T]) -> T:
        if self._executor is None or self._pid != os.getpid():  # threads do not survive a fork
            self._executor, self._pid = Workers(self._count), os.getpid()
        return await asyncio.get_running_loop().run_in_executor(self._executor, contextvars.copy_context().run, work)

    def stop(self) -> None:
        executor, self._executor = self._executor, None
        if executor and self._pid == os.getpid():
            executor.shutdown()


_SHARED = _Threads(min(32, (os.cpu_count() or 1) + 4))  # for wrapped logs; as many as an event loop has by default


class _Handle(Generic[S]):
    """Stands for a sync object that is made on first use. Awaiting the handle makes it now, and so shows any error."""

    def __init__(self, threads: _Threads, make: Callable[[], S]) -> None:
        self._threads, self._make, self._lock = threads, make, threading.Lock()
        self._made: S | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._threads.run(self._sync).__await__()
        return self

    def _sync(self) -> S:
        if self._made is None:
            with self._lock:
                self._made = self._made or self._make()
        return self._made

    def _call(self, work: Callable[[S], T]) -> Coroutine[Any, Any, T]:
        return self._threads.run(lambda: work(self._sync()))


def _awaited(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: _Handle[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._call(lambda target: method(target, *args, **kwargs))

    return call


def _stoppable(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """For a long job that takes `stop`. It gets a thread of its own, and cancelling it lets its work under way end."""

    @functools.wraps(method)
    async def call(self: _Handle[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        target, given = await self._call(lambda target: target), kwargs.get("stop")
        kwargs["stop"] = stop = given if isinstance(given, threading.Event) else threading.Event()
        job = asyncio.ensure_future(asyncio.to_thread(method, target, *args, **kwargs))
        try:
            return await asyncio.shield(job)
        except asyncio.CancelledError:
            stop.set()
            await asyncio.gather(job, return_exceptions=True)
            raise

    return call


def _paged(
    method: Callable[Concatenate[Any, P], Iterator[T]], size: int = _PAGE
) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    @functools.wraps(method)
    async def iterate(self: _Handle[Any], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = await self._call(lambda target: method(target, *args, **kwargs))
        while page := await self._threads.run(lambda: list(islice(items, size))):
            for item in page:
                yield item

    return iterate


class Past(_Handle[SyncPast]):
    """`convlog.Past`, with `await`."""

    def __init__(self, threads: _Threads, make: Callable[[], SyncPast], id: str) -> None:
        super().__init__(threads, make)
        self.id = id

    @property
    def exists(self) -> Coroutine[Any, Any, bool]:
        return self._call(lambda past: past.exists)

    @property
    def version(self) -> Coroutine[Any, Any, int]:
        return self._call(lambda past: past.version)

    @property
    def user(self) -> Coroutine[Any, Any, str | None]:
        return self._call(lambda past: past.user)

    @property
    def title(self) -> Coroutine[Any, Any, str | None]:
        return self._call(lambda past: past.title)

    def at(self, point: int | datetime) -> "Past":
        return Past(self._threads, lambda: self._sync().at(point), self.id)

    async def playback(self, client: Any = None, *, after: int = 0, asynchronous: bool | None = None) -> Any:
        kind: Any = True if asynchronous is None and client is None else asynchronous
        return await self._call(lambda past: past.playback(client, after=after, asynchronous=kind))

    async def difference(self, other: "Past | SyncPast") -> Difference:
        return await self._call(lambda past: past.difference(other._sync() if isinstance(other, Past) else other))

    messages = _awaited(SyncPast.messages)
    transcript = _paged(SyncPast.transcript)
    entries = _awaited(SyncPast.entries)
    window = _awaited(SyncPast.window)
    summary = _awaited(SyncPast.summary)
    latest = _awaited(SyncPast.latest)
    events = _paged(SyncPast.events)
    calls = _awaited(SyncPast.calls)
    call = _awaited(SyncPast.call)
    outcome = _awaited(SyncPast.outcome)
    usage = _awaited(SyncPast.usage)
    feedback_on = _awaited(SyncPast.feedback_on)
    memory = _awaited(SyncPast.memory)
    facts = _awaited(SyncPast.facts)
    fact_changes = _awaited(SyncPast.fact_changes)
    view = _awaited(SyncPast.view)
    rows = _paged(SyncPast.rows)


class Session(Past, SessionRecorder):
    """`convlog.Session`, with `await`."""

    def __init__(self, threads: _Threads, make: Callable[[], SyncPast], id: str, tenant: str) -> None:
        super().__init__(threads, make, id)
        self._tenant = tenant

    def _target(self) -> Target:
        return Target(self._tenant, self.id, lambda: self._sync()._ref, self._threads.run)

    append = _awaited(SyncSession.append)
    write = _awaited(SyncSession.write)
    rewind = _awaited(SyncSession.rewind)
    remove = _awaited(SyncSession.remove)
    replace = _awaited(SyncSession.replace)
    masked = _awaited(SyncSession.masked)
    undo = _awaited(SyncSession.undo)
    pop = _awaited(SyncSession.pop)
    clear = _awaited(SyncSession.clear)
    reduce = _awaited(SyncSession.reduce)
    remember = _awaited(SyncSession.remember)
    forget = _awaited(SyncSession.forget)
    label = _awaited(SyncSession.label)
    emit = _awaited(SyncSession.emit)
    feedback = _awaited(SyncSession.feedback)
    withdraw_feedback = _awaited(SyncSession.withdraw_feedback)
    claim = _awaited(SyncSession.claim)
    request_approval = _awaited(SyncSession.request_approval)
    approve = _awaited(SyncSession.approve)
    deny = _awaited(SyncSession.deny)
    approval = _awaited(SyncSession.approval)
    approvals = _awaited(SyncSession.approvals)
    start_tool = _awaited(SyncSession.start_tool)
    finish_tool = _awaited(SyncSession.finish_tool)
    assign = _awaited(SyncSession.assign)
    delete = _awaited(SyncSession.delete)
    info = _awaited(SyncSession.info)
    family = _awaited(SyncSession.family)
    alternatives = _awaited(SyncSession.alternatives)
    current_branch = _awaited(SyncSession.current_branch)
    switch = _awaited(SyncSession.switch)
    rerun = _awaited(SyncSession.rerun)
    _fork = _awaited(SyncSession.fork)

    async def fork(
        self,
        at: int | datetime | None = None,
        *,
        before: int | None = None,
        id: str | None = None,
        sandbox: bool = False,
        actor: str | None = None,
        meta: Meta = None,
    ) -> "Session":
        fork = await self._fork(at, before=before, id=id, sandbox=sandbox, actor=actor, meta=meta)
        return Session(self._threads, lambda: fork, fork.id, self._tenant)


class Log(_Handle[sync.Log]):
    """`convlog.Log`, with `await`."""

    def __init__(self, threads: _Threads, make: Callable[[], sync.Log], tenant: str, owns_store: bool = False) -> None:
        super().__init__(threads, make)
        self.tenant, self._owns_store = tenant, owns_store

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Let the calls under way finish, then close the store's connections.

        A call that is still blocked on a lock after three seconds raises `UnavailableError`.
        """
        if self._owns_store:
            await asyncio.to_thread(self._threads.stop)
            if self._made:
                await asyncio.to_thread(self._made.close)

    @property
    def projections(self) -> Coroutine[Any, Any, list[str]]:
        return self._call(lambda log: log.projections)

    def for_tenant(self, name: str) -> "Log":
        return Log(self._threads, lambda: self._sync().for_tenant(name), values.name(name, "tenant"))

    def for_user(self, user: str) -> "Log":
        values.name(user, "user")
        return Log(self._threads, lambda: self._sync().for_user(user), self.tenant)

    def session(self, id: str | None = None, *, user: str | None = None) -> Session:
        name = session_id(id)
        values.optional_name(user, "user")
        return Session(self._threads, lambda: self._sync().session(name, user=user), name, self.tenant)

    async def follow(self, *names: str, all_tenants: bool = False, stop: threading.Event | None = None) -> None:
        """Keep tables stored and current, until the task is cancelled, `stop` is set or the log is closed."""
        log, halt = await self._call(lambda log: log), stop or threading.Event()
        try:
            await asyncio.to_thread(log.follow, *names, all_tenants=all_tenants, stop=halt)
        finally:
            halt.set()

    experiment = _stoppable(sync.Log.experiment)
    experiments = _awaited(sync.Log.experiments)
    experiment_report = _awaited(sync.Log.experiment_report)
    fixture = _awaited(sync.Log.fixture)
    record = staticmethod(sync.Log.record)
    http_client = staticmethod(sync.Log.http_client)
    tenants = _awaited(sync.Log.tenants)
    sessions = _paged(sync.Log.sessions)
    conversations = _paged(sync.Log.conversations)
    users = _paged(sync.Log.users)
    search = _awaited(sync.Log.search)
    memory = _awaited(sync.Log.memory)
    facts = _awaited(sync.Log.facts)
    view = _awaited(sync.Log.view)
    remember = _awaited(sync.Log.remember)
    forget = _awaited(sync.Log.forget)
    approvals = _awaited(sync.Log.approvals)
    rebuild = _awaited(sync.Log.rebuild)
    status = _awaited(sync.Log.status)
    catch_up = _awaited(sync.Log.catch_up)
    feedback = _awaited(sync.Log.feedback)
    usage = _awaited(sync.Log.usage)
    all_rows = _paged(sync.Log.all_rows)
    batches = _paged(sync.Log.batches, 1)
    daily = _awaited(sync.Log.daily)
    drop_table = _awaited(sync.Log.drop_table)
    feed = _paged(sync.Log.feed)
    position = _awaited(sync.Log.position)
    erase = _awaited(sync.Log.erase)
    expire = _awaited(sync.Log.expire)
    receipt = _awaited(sync.Log.receipt)
    reapply = _awaited(sync.Log.reapply)
    redact = _awaited(sync.Log.redact)
    scan = _awaited(sync.Log.scan)
    hold = _awaited(sync.Log.hold)
    release = _awaited(sync.Log.release)
    holds = _awaited(sync.Log.holds)
    actions = _paged(sync.Log.actions)
    recent_actions = _awaited(sync.Log.recent_actions)
    create_token = _awaited(sync.Log.create_token)
    revoke_token = _awaited(sync.Log.revoke_token)
    tokens = _awaited(sync.Log.tokens)
    authenticate = _awaited(sync.Log.authenticate)
    note_view = _awaited(sync.Log.note_view)
    change_key = _awaited(sync.Log.change_key)
    verify = _awaited(sync.Log.verify)
    checkpoint = _awaited(sync.Log.checkpoint)
    export = _awaited(sync.Log.export)
    export_evidence = _awaited(sync.Log.export_evidence)
    verdict = _awaited(sync.Log.verdict)
    note_damage = _awaited(sync.Log.note_damage)
    note_export = _awaited(sync.Log.note_export)
    import_conversations = _awaited(sync.Log.import_conversations)
    copy_to = _awaited(sync.Log.copy_to)
    columns = _awaited(sync.Log.columns)
    rows = _awaited(sync.Log.rows)
    fingerprint = _awaited(sync.Log.fingerprint)


def wrap(log: sync.Log | Log) -> Log:
    """Either kind of log, with `await`. A sync one runs on shared threads, and its owner still closes it."""
    if not isinstance(log, sync.Log | Log):
        raise InvalidInputError(f"log must come from convlog.open() or convlog.aio.open(), not {type(log).__name__}")
    return log if isinstance(log, Log) else Log(_SHARED, lambda: log, log.tenant)


def _threaded(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(function, *args, **kwargs)

    return call


verify_evidence = _threaded(proof.verify_evidence)


def open(
    url: str | None = None,
    *,
    tenant: str = "default",
    key: sync.GivenKeys | None = None,
    mask: Iterable[str | Callable[[str], Iterable[Any]]] | None = None,
    projections: Iterable[Given] = (),
    upcasts: Steps | None = None,
    create: bool = True,
    pool_size: int = 10,
    prices: GivenPrices = None,
) -> Log:
    """As `convlog.open`. Use it with `async with`, or `await` it."""
    make = functools.partial(
        sync.open,
        url,
        tenant=tenant,
        key=key,
        mask=mask,
        projections=projections,
        upcasts=upcasts,
        create=create,
        pool_size=pool_size,
        prices=prices,
    )
    return Log(_Threads(values.whole(pool_size, "pool_size", 1)), make, tenant, owns_store=True)
