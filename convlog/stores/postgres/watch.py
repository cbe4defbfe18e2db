"""Tells a query that takes long from a server that has stopped answering.

A time limit cannot: a migration or a wait for a lock may rightly take an hour. So when a connection has been quiet for
a while, a second one asks the server what the first is doing.
"""

import enum
import math
import time
from contextlib import closing
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.conninfo import make_conninfo

from convlog import waiting
from convlog.errors import UnavailableError
from convlog.stores.contract import Disconnected
from convlog.stores.postgres.driver import Connection

_QUIET_SECONDS = 5.0  # before each question, and for its answer
_POOLER_SECONDS = 120.0  # PgBouncer's own limit on the wait for a server connection
_CLOSING_SECONDS = 0.5
_ACTIVITY = b"SELECT wait_event_type, wait_event FROM pg_stat_activity WHERE pid = $1"


class _State(enum.Enum):
    WORKING = enum.auto()
    BLOCKED = enum.auto()  # by a lock or a standby, or behind a pooler, which hides what the query does
    LOST = enum.auto()  # the server answers others, but not this connection
    SILENT = enum.auto()


class Watch:
    """Watches over the connections of one store."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._silent_at = settings, -math.inf
        self.closed = False

    def check(self, since: float) -> None:
        """Refuse a call that was waiting when the server was found silent, so that a queue fails all at once."""
        if self.closed:
            raise UnavailableError("this log is closed")
        if self._silent_at > since:
            raise _silence()

    def found_silent(self) -> None:
        self._silent_at = time.monotonic()

    def vigil(self, connection: Connection, quick: bool) -> "Vigil":
        return Vigil(self, connection, quick)

    def ask(self, connection: Connection) -> _State:
        try:
            probe = Connection.connect(**self._settings)
        except errors.ConnectionTimeout:
            return _State.SILENT
        except psycopg.Error:  # a refusal, such as for too many connections, is a sign of life
            return _State.SILENT if self._ping() == pq.Ping.NO_RESPONSE else _State.WORKING
        deadline = time.monotonic() + _QUIET_SECONDS

        def give_up() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        with closing(probe):
            probe.on_quiet = lambda *_: give_up
            try:
                rows = probe.execute(_ACTIVITY, [connection.pgconn.backend_pid]).fetchall()
            except TimeoutError:
                return _State.SILENT
            except psycopg.Error:
                return _State.SILENT if probe.closed else _State.WORKING
        if not connection.direct:
            return _State.BLOCKED
        if not rows or rows[0][0] == "Client":
            return _State.LOST
        return _State.BLOCKED if rows[0][0] == "Lock" or rows[0][1] == "SyncRep" else _State.WORKING

    def _ping(self) -> int:
        given = {name: value for name, value in self._settings.items() if isinstance(value, str)}
        return pq.PGconn.ping(make_conninfo(**given).encode())


class Vigil:
    """One quiet spell of a connection. It is called ten times a second, and raises to end the wait."""

    def __init__(self, watch: Watch, connection: Connection, quick: bool) -> None:
        """`quick` says that the query is never a long job."""
        self._watch, self._connection, self._quick = watch, connection, quick
        self._asked = self._alive = time.monotonic()
        self._state, self._misses = _State.WORKING, 0

    def __call__(self) -> None:
        """An answer is judged on the next call, since the query's reply may have come while the server was asked."""
        now, ending = time.monotonic(), self._watch.closed or waiting.abandoned()
        if ending and self._state is not _State.WORKING:
            if self._state is _State.BLOCKED:
                self._connection.try_cancel()
            raise UnavailableError("this log is closed")
        # A pooler whose server connections are all busy with long jobs is as silent as one whose server has stopped.
        patient = not (self._connection.direct or self._quick) and now - self._alive < _POOLER_SECONDS
        if self._misses >= 2 and not patient:
            if self._state is _State.LOST:
                raise Disconnected("Postgres stopped answering on a connection")
            self._watch.found_silent()
            raise _silence()
        if now - self._asked >= (_CLOSING_SECONDS if ending else _QUIET_SECONDS):
            self._asked, self._state = now, self._watch.ask(self._connection)
            if self._state in (_State.LOST, _State.SILENT):
                self._misses += 1
            else:
                self._misses, self._alive = 0, now


def _silence() -> UnavailableError:
    return UnavailableError("Postgres has stopped answering. A write that was under way may or may not have landed")
