"""psycopg's connection and pool, each with a short way for the calls that every turn makes."""

import itertools
import select
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg import abc, errors, generators, pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait
from psycopg_pool import ConnectionPool

from convlog import telemetry
from convlog.errors import UnavailableError
from convlog.stores.contract import Disconnected

T = TypeVar("T")
OnQuiet = Callable[["Connection", bool], Callable[[], None]]

_SUCCESS = (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK)
_BINARY, _IDLE = pq.Format.BINARY, pq.TransactionStatus.IDLE
_TICK_SECONDS = 0.1
_select = select.select  # gevent's patching replaces it
_numbers = itertools.count()
_SURVEY = """SELECT pg_backend_pid(), current_setting('citus.version', true),
    current_setting('synchronous_commit'), current_setting('lock_timeout')"""
# A transaction on Citus keeps to one connection for each worker. With several, it could deadlock with itself, free its
# locks before its changes commit, and not change a table or a function after it had read a shard.
_PASS_ON = """SET LOCAL citus.multi_shard_modify_mode = 'sequential'; SET LOCAL citus.propagate_set_commands = 'local';
    SET LOCAL synchronous_commit = '{}'; SET LOCAL lock_timeout = '{}'"""


class Connection(psycopg.Connection[Any]):
    """While the server is quiet, a wait calls what `on_quiet` returned, ten times a second, and that may raise."""

    on_quiet: OnQuiet | None = None
    direct, _quick = False, True
    # On a server with Citus: this setting, and the statements that pass a transaction's settings on to the workers.
    synchronous_commit: str | None = None
    passing_on = ""

    def set_up(self, on_quiet: OnQuiet) -> None:
        """Prepared statements fail behind a pooler, which shows itself by announcing a process id of its own."""
        self.on_quiet = on_quiet
        [(pid, citus, commit, timeout)] = self.execute(_SURVEY).fetchall()
        self.direct = pid == self.info.backend_pid
        if citus:
            self.synchronous_commit = "on" if commit == "off" else commit
            self.passing_on = _PASS_ON.format(self.synchronous_commit, timeout)
        self._quick, self._poll = False, None
        if hasattr(select, "poll"):  # Windows has none
            (poller := select.poll()).register(self.pgconn.socket, select.POLLIN)
            self._poll = poller.poll
        self._statements: dict[bytes, bytes] = {}
        self._loaders: dict[bytes, abc.Transformer] = {}
        self._warnings: set[str | None] = set()
        warned = self._warnings.add
        self.add_notice_handler(lambda notice: warned(notice.source_function))

    def wait(self, gen: abc.PQGen[T], *args: Any, **kwargs: Any) -> T:
        """psycopg does all of its waiting here."""
        return super().wait(self._watched(gen, self._quick), *args, **kwargs)

    def try_cancel(self) -> None:
        with suppress(psycopg.Error):
            self.cancel_safe(timeout=1.0)

    def _watched(self, steps: abc.PQGen[T], quick: bool) -> abc.PQGen[T]:
        vigil = None
        try:
            wanted = next(steps)
            while True:
                ready = (yield wanted) if select.select is _select or self._switch(wanted) else 0
                if ready:
                    vigil = None
                elif self.on_quiet:
                    vigil = vigil or self.on_quiet(self, quick)
                    try:
                        vigil()
                    except Exception:
                        self.pgconn.finish()  # its reply may still come, so it cannot be used again
                        raise
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def _switch(self, wanted: int) -> bool:
        """Let other greenlets run until the socket is ready, or for one tick.

        If gevent patches after psycopg was imported, psycopg's own wait stops them all, the lock's holder included.
        """
        socket = [self.pgconn.socket]
        reading, writing = socket if wanted & Wait.R else [], socket if wanted & Wait.W else []
        return any(select.select(reading, writing, [], _TICK_SECONDS))

    def check_commit(self) -> None:
        """If somebody cancels a commit's wait for the standby, Postgres only warns, and reports it as done."""
        if "SyncRepWaitForLSN" in self._warnings:
            self._warnings.clear()
            raise Disconnected("a commit's wait for the standby was cancelled")

    def call(self, query: bytes, values: Sequence[int | str | bytes | None]) -> list[Any]:
        """The rows of a query whose parameters the server can type by itself, as it can those of a function.

        A cursor works out its parameters' types and its columns' loaders anew each time, which takes longer than the
        server does. So this goes straight to psycopg's libpq layer.
        """
        binary = [type(value) is bytes for value in values]
        sent = [value if value is None or type(value) is bytes else str(value).encode() for value in values]
        if self.direct:
            self.pgconn.send_query_prepared(self._statements.get(query) or self._prepare(query), sent, binary, _BINARY)
        else:
            self.pgconn.send_query_params(query, sent, None, binary, _BINARY)
        result, known = self._result(), self._loaders.get(query)
        loader = known or Transformer(self)
        loader.set_pgresult(result, set_loaders=not known)
        self._loaders[query] = loader
        rows = loader.load_rows(0, result.ntuples, tuple)
        result.clear()  # the loader would keep it
        return rows

    def _prepare(self, query: bytes) -> bytes:
        name = b"convlog_%d" % next(_numbers)
        self.pgconn.send_prepare(name, query)
        self._result()
        self._statements[query] = name
        return name

    def _read_at_once(self, results: list[PGresult]) -> bool:
        """Nearly every reply comes whole within a tick, and needs no watching. False if more is to come."""
        pgconn = self.pgconn
        if not self._poll or select.select is not _select or pgconn.flush() or not self._poll(_TICK_SECONDS * 1000):
            return False
        pgconn.consume_input()
        while not pgconn.is_busy():
            if (result := pgconn.get_result()) is None:
                return True
            results.append(result)
        return False

    def _result(self) -> PGresult:
        """The server commits after it has given the rows, so a commit that fails comes as a second result."""
        results: list[PGresult] = []
        try:
            whole = self._read_at_once(results)
        except (KeyboardInterrupt, SystemExit):  # as psycopg does, end the query so that the connection stays usable
            self.try_cancel()
            with suppress(psycopg.Error, UnavailableError):
                self.wait(generators.execute(self.pgconn))
            raise
        if not whole:
            results += super().wait(self._watched(generators.execute(self.pgconn), True))
        for result in results:
            if result.status not in _SUCCESS:
                raise errors.error_from_result(result)
        return results[0]


class Pool(ConnectionPool[Connection]):
    """Keeps the connection last used at hand while nobody waits, since returning it costs a tenth of a turn.

    A borrower registers itself before it looks for that connection, and a giver stores the connection before it looks
    for borrowers. So one of the two always sees the other, with no lock.
    """

    def __init__(self, settings: dict[str, Any], size: int, on_quiet: OnQuiet) -> None:
        self._at_hand: list[Connection] = []
        self._askers: list[None] = []
        options: dict[str, Any] = {"min_size": 1, "max_size": size, "num_workers": 1, "open": True}
        set_up = partial(Connection.set_up, on_quiet=on_quiet)
        super().__init__(kwargs=settings, connection_class=Connection, configure=set_up, **options)

    def borrow(self, timeout: float) -> Connection:
        self._askers.append(None)
        try:
            return self._at_hand.pop()
        except IndexError:
            start = time.monotonic()
            try:
                return self.getconn(timeout)
            finally:
                telemetry.measure("pool_wait_seconds", time.monotonic() - start, "connections")
        finally:
            self._askers.pop()

    def give_back(self, connection: Connection) -> None:
        if self._at_hand or connection.pgconn.transaction_status != _IDLE:
            self.putconn(connection)
        else:
            self._at_hand.append(connection)
            if self._askers or self.closed:
                self._empty_hand()

    def close(self, timeout: float = 2.0) -> None:
        super().close(timeout)
        self._empty_hand()

    def _empty_hand(self) -> None:
        with suppress(IndexError):
            while True:
                self.putconn(self._at_hand.pop())
