"""A connection pool that says why it cannot connect, and survives a server restart or a process fork."""

import math
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg_pool import PoolClosed, PoolTimeout

from convlog import waiting
from convlog.errors import Error, ForbiddenError, TamperedError, UnavailableError
from convlog.stores.callers import OwningCall
from convlog.stores.contract import Disconnected
from convlog.stores.postgres import urls
from convlog.stores.postgres.driver import Connection, Pool
from convlog.stores.postgres.watch import Watch
from convlog.stores.records import StaleKey

T = TypeVar("T")

_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "30000",  # with the next two, notices a server that vanished without closing the connection
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "target_session_attrs": "primary",  # checked on every connection, since a failover can make a replica of it
    "fallback_application_name": "convlog",
    "client_encoding": "UTF8",
}
_RECONNECT_SECONDS = 3.0
_WAIT_SECONDS = 30.0
# Citus passes on a worker's error, so these come over a connection that is itself sound.
_NODE_DOWN = ("08", "57P")
_MISROUTED = "cannot execute a distributed query from a query on a shard"  # it has no code of its own
_inherited: list[Pool] = []


class _Unreachable(UnavailableError):
    """No connection could be made."""


class Locked(Exception):
    """A statement gave up its wait for a lock. It changed nothing, and its connection is back in the pool."""


class Transaction:
    """One caller's transaction. While it has only taken locks, it can give its connection back and start again."""

    def __init__(self, connections: "Connections", begin: str) -> None:
        self._connections, self._begin, self.caller = connections, begin, OwningCall()
        self.held: tuple[Pool, Connection] | None = None
        self.opening: list[tuple[bytes, list[Any]]] | None = []  # None once it has done anything else

    def start(self) -> Connection:
        if self.held is None:
            self.held = self._connections.borrow()
            self.held[1].execute(self._begin)
            if self.held[1].passing_on:  # apart, since Citus sends a worker the whole text that a SET came in
                self.held[1].execute(self.held[1].passing_on)
            for statement in self.opening or ():
                self.held[1].execute(*statement)
        return self.held[1]

    def open_with(self, text: bytes, values: list[Any]) -> list[Any]:
        """Run a statement that takes locks, and has a limit on its wait for them."""
        assert self.opening is not None
        try:
            rows = self.start().execute(text, values, binary=True).fetchall()
        except errors.LockNotAvailable:
            self.end()
            raise Locked from None
        self.opening.append((text, values))
        return rows

    def end(self) -> None:
        if self.held:
            (pool, connection), self.held = self.held, None
            try:
                with suppress(psycopg.Error, Error):
                    connection.rollback()
            finally:
                pool.give_back(connection)


class Connections:
    def __init__(self, url: str, size: int) -> None:
        driver = {"autocommit": True, "prepare_threshold": None, "cursor_factory": psycopg.RawCursor}
        self._settings: dict[str, Any] = {**_DEFAULTS, **urls.parse(url), **driver}
        self._size = size
        self._pool: Pool | None
        self._release: Callable[[], object] = lambda: None
        self.watch, self._broke = Watch(self._settings), -math.inf
        self._own_process()

    def current(self) -> Transaction | None:
        """The transaction that the caller has open."""
        if self._pid != os.getpid():  # not a fork hook, which a server that forks from C never runs
            self._own_process()
        for transaction in self._transactions.get(threading.get_ident(), ()):
            if transaction.caller.is_current():
                return transaction
        return None

    def interrupts_transaction(self) -> bool:
        """Whether another caller on this thread has a transaction open, which cannot end before this caller returns."""
        return any(not each.caller.is_current() for each in self._transactions.get(threading.get_ident(), ()))

    def run(self, work: Callable[[Connection], T]) -> T:
        """Do some work, again on a new connection if this one breaks. In a transaction, it cannot be done again."""
        if transaction := self.current():
            connection, transaction.opening = transaction.start(), None
            return work(connection)
        failed = None
        while True:
            try:
                pool, connection = self.borrow()
                try:
                    result = work(connection)
                    connection.check_commit()
                    return result
                except psycopg.Error as error:
                    raise self._explain(error, pool, connection) from None
                except Disconnected:
                    self._note_break(pool, connection)
                    raise
                finally:
                    pool.give_back(connection)
            except (Disconnected, _Unreachable) as error:
                failed = failed or time.monotonic()
                if isinstance(error, _Unreachable) and self._broke < failed - _RECONNECT_SECONDS:
                    raise UnavailableError(str(error)) from None  # only a server that just went away is waited for
                if (waited := time.monotonic() - failed) > _RECONNECT_SECONDS:
                    raise UnavailableError(f"{error}. A write that was under way may or may not have landed") from None
                time.sleep(random.uniform(0, min(waited, 0.1)))

    @contextmanager
    def transaction(self, begin: str) -> Iterator[None]:
        if self.current():
            yield
            return
        transaction, thread, transactions = Transaction(self, begin), threading.get_ident(), self._transactions
        try:
            transactions.setdefault(thread, []).append(transaction)
            transaction.start()
            yield
            connection = transaction.start()
            connection.execute("COMMIT")
            connection.check_commit()
        except psycopg.Error as error:
            assert transaction.held
            raise self._explain(error, *transaction.held) from None
        finally:
            transactions[thread].remove(transaction)
            if not transactions[thread]:
                del transactions[thread]
            transaction.end()

    def close(self) -> None:
        self.watch.closed = True
        self._release()

    def borrow(self) -> tuple[Pool, Connection]:
        since, deadline = waiting.asked_at(), time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            if self.watch.closed:
                self._release()  # another thread may have opened a pool meanwhile
            self.watch.check(since)
            pool = self._pool
            if pool is None or pool.closed:
                self._open()
                continue
            try:
                return pool, pool.borrow(2.0)
            except PoolClosed:
                pass
            except PoolTimeout:
                if pool.pop_stats().get("connections_errors"):
                    pool.close()  # it is retrying with a growing delay; opening anew shows why it fails
        raise UnavailableError(f"all {self._size} connections are busy; raise pool_size")

    def _own_process(self) -> None:
        """Start with nothing that a parent process's threads were using."""
        self._pool, self._opening, self.retries = None, waiting.FairLock(), waiting.FairLock()
        self._transactions: dict[int, list[Transaction]] = {}  # by thread
        self._pid = os.getpid()

    def _open(self) -> None:
        try:
            # The pool connects in the background and hides the reason for a failure, so ask the server directly.
            with psycopg.connect(**self._settings) as connection:
                _refuse_worker(connection)
        except (psycopg.Error, UnicodeError) as error:  # the second is a host's name that DNS cannot spell
            if isinstance(error, errors.ConnectionTimeout):
                self.watch.found_silent()
            cause = _first_line(error)
            advice = "; a replica's reads can be stale, so connect to the primary" if "hot standby" in cause else ""
            raise _Unreachable(f"cannot connect to Postgres: {cause}{advice}") from None
        self._opening.take()
        try:
            if self._pool is None or self._pool.closed:
                self._release()
                pool = Pool(self._settings, self._size, self.watch.vigil)
                # This also runs at exit, while the pool's threads can still be stopped.
                self._release = weakref.finalize(self, _release, pool, self._pid)
                self._pool = pool
        finally:
            self._opening.release()

    def _note_break(self, pool: Pool, connection: Connection) -> None:
        if connection.closed:
            self._broke = time.monotonic()
            pool.close()  # the others are probably dead too

    def _explain(self, error: psycopg.Error, pool: Pool, connection: Connection) -> Error:
        self._note_break(pool, connection)
        if connection.closed:
            return Disconnected(f"the connection to Postgres broke: {_first_line(error)}")
        if (error.sqlstate or "").startswith(_NODE_DOWN):
            return Disconnected(f"a node of the cluster is unavailable: {_first_line(error)}")
        if _MISROUTED in str(error):
            return Disconnected("the tenant's shard moved to another node during the transaction")
        if isinstance(error, errors.SerializationFailure | errors.DeadlockDetected):
            return Disconnected(f"Postgres rolled the transaction back: {_first_line(error)}")
        if isinstance(error, errors.UniqueViolation) and error.diag.table_name == "events":
            return TamperedError("it holds events beyond the recorded end of a session; run `convlog verify`")
        if error.sqlstate == "CLKEY":
            return StaleKey(_first_line(error))
        if isinstance(error, errors.InsufficientPrivilege):
            advice = "connect as the role that owns the database, which can run `convlog migrate --app-role ROLE`"
            return ForbiddenError(f"Postgres refused: {_first_line(error)}; {advice}")
        return UnavailableError(f"Postgres refused: {_first_line(error)}")


def _refuse_worker(connection: psycopg.Connection[Any]) -> None:
    """The locks that guard migrations and stored tables are the coordinator's, and a worker would not see them."""
    has_citus = connection.execute("SELECT FROM pg_extension WHERE extname = 'citus'").rowcount
    if has_citus and connection.execute("SELECT FROM pg_dist_local_group WHERE groupid <> 0").rowcount:
        raise UnavailableError("this Postgres server is a worker of a Citus cluster; connect to the coordinator")


def _release(pool: Pool, pid: int) -> None:
    """A forked child must neither use nor close its parent's connections."""
    if pid == os.getpid():
        pool.close()
    else:
        _inherited.append(pool)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].strip()
