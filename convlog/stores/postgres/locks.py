"""Waits for a locked stream without keeping a connection, so that one user's redaction cannot use up the pool.

A statement that would wait for long gives up in the server, and is sent again from here.
"""

import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from psycopg import errors

from convlog import waiting
from convlog.errors import UnavailableError
from convlog.stores.postgres import _QUERIES, PostgresStore
from convlog.stores.postgres.connections import Locked
from convlog.stores.postgres.driver import Connection

T = TypeVar("T")

_LIMIT_MS = round(waiting.LONG_SECONDS * 1000)
_LONGEST_PAUSE = 0.4
_OPENINGS = {"share_layouts", "lock", "share_tenant"}
_APPEND, _APPEND_NAMES = _QUERIES["append"][0], _QUERIES["append"][1][:-2]  # all but its two settings


class _Queue(waiting.FairLock):
    """The calls that wait for one user. Only the first of them asks the server."""

    stuck = False  # the last full try failed, so newcomers hardly wait in the server


class PatientStore(PostgresStore):
    """Takes over each lone append, and the locks with which a transaction opens.

    Later in a transaction a wait must keep its connection, since giving up would undo the work so far.
    """

    def __init__(self, url: str, create: bool, pool_size: int) -> None:
        self._queues: weakref.WeakValueDictionary[Hashable, _Queue] = weakref.WeakValueDictionary()
        super().__init__(url, create, pool_size)

    def query_with(self, name: str, identifiers: dict[str, str] | None, parameters: dict[str, Any]) -> list[Any]:
        if name == "append" and not self._connections.current():
            values = [parameters[each] for each in _APPEND_NAMES]
            return self._in_turn(
                (parameters["tenant"], parameters["owner"] or parameters["stream"]),
                lambda limit: self.run(lambda connection: _append(connection, limit, values)),
            )
        if name in _OPENINGS and (transaction := self._connections.current()) and transaction.opening is not None:
            text, names = _QUERIES[name]
            values = [parameters[each] for each in names[:-1]]  # the last is the limit
            first = parameters.get("streams", "").strip("[]").partition(",")[0]  # a user is locked before sessions
            rows = self._in_turn(
                (parameters.get("tenant"), int(first or 0)),
                lambda limit: transaction.open_with(text, [*values, str(limit)]),
            )
            if name == "share_tenant":  # its caller acts on the answer, so the transaction cannot start again
                transaction.opening = None
            return rows
        return super().query_with(name, identifiers, parameters)

    def _in_turn(self, user: Hashable, attempt: Callable[[int], T]) -> T:
        """Call `attempt`, with a limit in milliseconds, until it does not raise `Locked`."""
        connections = self._connections
        queue = self._queues.get((connections.retries, user)) if self._queues else None
        limit = 1 if queue and queue.stuck else _LIMIT_MS
        try:
            return attempt(limit)
        except Locked:
            if connections.interrupts_transaction():
                raise waiting.interrupted() from None
        since = time.monotonic()

        def check() -> None:
            connections.watch.check(since)
            if waiting.abandoned():
                raise UnavailableError("this log is closed")

        # A forked child has a `retries` of its own, and so does not queue behind its parent's threads.
        retries, pause = connections.retries, 0.01
        queue = self._queues.setdefault((retries, user), _Queue())
        queue.stuck |= limit == _LIMIT_MS
        waiting.step_aside()
        queue.take(check)
        try:
            while True:
                check()
                retries.take(check)
                try:
                    return attempt(_LIMIT_MS)
                except Locked:
                    queue.stuck = True
                finally:
                    retries.release()
                time.sleep(pause := min(pause * 2, _LONGEST_PAUSE))
        finally:
            queue.stuck = False
            queue.release()


def _append(connection: Connection, limit: int, values: list[Any]) -> list[Any]:
    try:
        return connection.call(_APPEND, [*values, limit, connection.synchronous_commit])
    except errors.LockNotAvailable:
        raise Locked from None
