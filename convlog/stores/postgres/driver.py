"""psycopg's connection and pool, each with a short way for the calls that every turn makes."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import abc, errors, generators, pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult
from psycopg_pool import ConnectionPool

from convlog.stores.contract import Disconnected

_SUCCESS = (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK)
_BINARY, _IDLE = pq.Format.BINARY, pq.TransactionStatus.IDLE
_numbers = itertools.count()


class Connection(psycopg.Connection[Any]):
    def set_up(self) -> None:
        """Prepared statements fail behind a pooler, which shows itself by announcing a process id of its own."""
        self._direct = self.execute("SELECT pg_backend_pid()").fetchall() == [(self.info.backend_pid,)]
        self._statements: dict[bytes, bytes] = {}
        self._loaders: dict[bytes, abc.Transformer] = {}
        self._warnings: set[str | None] = set()
        warned = self._warnings.add
        self.add_notice_handler(lambda notice: warned(notice.source_function))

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
        if self._direct:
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

    def _result(self) -> PGresult:
        """The server commits after it has given the rows, so a commit that fails comes as a second result."""
        results: list[PGresult] = self.wait(generators.execute(self.pgconn))
        for result in results:
            if result.status not in _SUCCESS:
                raise errors.error_from_result(result)
        return results[0]


class Pool(ConnectionPool[Connection]):
    """Keeps the connection last used at hand while nobody waits, since returning it costs a tenth of a turn.

    Whoever is about to wait says so first and then looks at hand. Whoever puts one at hand then looks for waiters.
    So one of them always sees the other, with no lock.
    """

    def __init__(self, settings: dict[str, Any], size: int) -> None:
        self._at_hand: list[Connection] = []
        self._askers: list[None] = []
        options: dict[str, Any] = {"min_size": 1, "max_size": size, "num_workers": 1, "open": True}
        super().__init__(kwargs=settings, connection_class=Connection, configure=Connection.set_up, **options)

    def borrow(self, timeout: float) -> Connection:
        self._askers.append(None)
        try:
            return self._at_hand.pop()
        except IndexError:
            return self.getconn(timeout)
        finally:
            self._askers.pop()

    def give_back(self, connection: Connection) -> None:
        if self._at_hand or connection.pgconn.transaction_status != _IDLE:
            self.putconn(connection)
        else:
            self._at_hand.append(connection)
            if self._askers or self.closed:
                self._empty_hand()

    def close(self, timeout: float = 5.0) -> None:
        super().close(timeout)
        self._empty_hand()

    def _empty_hand(self) -> None:
        with suppress(IndexError):
            while True:
                self.putconn(self._at_hand.pop())
