"""A connection pool that says why it cannot connect, and survives a server restart or a process fork."""

import math
import os
import random
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import PoolClosed, PoolTimeout

from convlog.errors import Error, ForbiddenError, InvalidInputError, TamperedError, UnavailableError
from convlog.stores.contract import Disconnected
from convlog.stores.postgres.driver import Connection, Pool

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
# An "@" anywhere but after the password or in an option means that libpq would take part of the password for a host
# or a database, and print it.
_UNAMBIGUOUS = re.compile(r"\w+://([^@/]*@)?([^@]*|[^@?]*/[^@?]*\?.*)")
_RECONNECT_SECONDS = 3.0
_WAIT_SECONDS = 30.0
_inherited: list[Pool] = []


class _Unreachable(UnavailableError):
    """No connection could be made."""


class Connections:
    def __init__(self, url: str, size: int) -> None:
        driver = {"autocommit": True, "prepare_threshold": None, "cursor_factory": psycopg.RawCursor}
        self._settings: dict[str, Any] = {**_DEFAULTS, **_parse(url), **driver}
        self._size = size
        self._pool: Pool | None = None
        self._release: Callable[[], object] = lambda: None
        self._pid, self._lock, self._thread = os.getpid(), threading.Lock(), threading.local()
        self._closed, self._broke = False, -math.inf

    def run(self, work: Callable[[Connection], T]) -> T:
        """Do some work, again on a new connection if this one breaks. In a transaction, it cannot be done again."""
        held = getattr(self._thread, "connection", None)
        if held is not None:
            return work(held)
        failed = None
        while True:
            try:
                pool, connection = self._borrow()
                try:
                    result = work(connection)
                    connection.check_commit()
                    return result
                except psycopg.Error as error:
                    raise self._explain(error, pool, connection) from None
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
        if getattr(self._thread, "connection", None) is not None:
            yield
            return
        pool, connection = self._borrow()
        self._thread.connection = connection
        try:
            connection.execute(begin)
            yield
            connection.execute("COMMIT")
            connection.check_commit()
        except psycopg.Error as error:
            raise self._explain(error, pool, connection) from None
        finally:
            self._thread.connection = None
            with suppress(psycopg.Error):
                connection.rollback()
            pool.give_back(connection)

    def close(self) -> None:
        self._closed = True
        self._release()

    def _borrow(self) -> tuple[Pool, Connection]:
        if self._pid != os.getpid():  # not a fork hook, which a server that forks from C never runs
            self._pool, self._lock, self._pid = None, threading.Lock(), os.getpid()
        deadline = time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            if self._closed:
                self._release()  # another thread may have opened a pool meanwhile
                raise UnavailableError("this log is closed")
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

    def _open(self) -> None:
        try:
            # The pool connects in the background and hides the reason for a failure, so ask the server directly.
            psycopg.connect(**self._settings).close()
        except (psycopg.Error, UnicodeError) as error:  # the second is a host's name that DNS cannot spell
            cause = _first_line(error)
            advice = "; a replica's reads can be stale, so connect to the primary" if "hot standby" in cause else ""
            raise _Unreachable(f"cannot connect to Postgres: {cause}{advice}") from None
        with self._lock:
            if self._pool is None or self._pool.closed:
                self._release()
                pool = Pool(self._settings, self._size)
                # This also runs at exit, while the pool's threads can still be stopped.
                self._release = weakref.finalize(self, _release, pool, self._pid)
                self._pool = pool

    def _explain(self, error: psycopg.Error, pool: Pool, connection: Connection) -> Error:
        if connection.closed:
            self._broke = time.monotonic()
            pool.close()  # the others are probably dead too
            return Disconnected(f"the connection to Postgres broke: {_first_line(error)}")
        if isinstance(error, errors.SerializationFailure | errors.DeadlockDetected):
            return Disconnected(f"Postgres rolled the transaction back: {_first_line(error)}")
        if isinstance(error, errors.UniqueViolation) and error.diag.table_name == "events":
            return TamperedError("it holds events beyond the recorded end of a session; run `convlog verify`")
        if isinstance(error, errors.InsufficientPrivilege):
            advice = "connect as the role that owns the database, which can run `convlog migrate --app-role ROLE`"
            return ForbiddenError(f"Postgres refused: {_first_line(error)}; {advice}")
        return UnavailableError(f"Postgres refused: {_first_line(error)}")


def _parse(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error, ValueError):  # its message can quote the password
        given = conninfo_to_dict(url)
        if _UNAMBIGUOUS.fullmatch(url) and "\0" not in url and re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            return given
    raise InvalidInputError("the Postgres URL is malformed; percent-encode special characters in its password")


def _release(pool: Pool, pid: int) -> None:
    """A forked child must neither use nor close its parent's connections."""
    if pid == os.getpid():
        pool.close()
    else:
        _inherited.append(pool)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].strip()
