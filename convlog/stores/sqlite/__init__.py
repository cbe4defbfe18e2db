"""The embedded store: one file, in WAL mode, synced on every commit."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, astuple

from convlog.errors import InvalidInputError, NotFoundError, UnavailableError
from convlog.stores import sql
from convlog.stores.contract import Reader, Store
from convlog.stores.records import Located, News, Recent, Snapshot, Span, StreamRow, Write, as_json, freed
from convlog.stores.sqlite.connections import Connections
from convlog.stores.sqlite.tables import SQLiteTables

_FOLDER = Path(__file__).parent
_APPLICATION_ID = int.from_bytes(b"conv")
_OLDEST_SQLITE = (3, 37)
_LISTS = {
    "ids(:ids)": "(SELECT value AS id FROM json_each(:ids))",
    "among(:ids)": "IN (SELECT value FROM json_each(:ids))",
}
_QUERIES = {
    name: re.sub(r"convlog\.(\w+\(:ids\))?", lambda match: _LISTS.get(match[1], ""), text)
    for name, text in sql.queries(_FOLDER).items()
}
_WRITES = {name for name, text in _QUERIES.items() if text.startswith(("INSERT", "UPDATE", "DELETE"))}


class SQLiteStore(Store):
    def __init__(self, path: str, create: bool) -> None:
        if path == ":memory:":
            raise InvalidInputError("a log must be durable, so it needs a file; in tests, use a temporary folder")
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise UnavailableError(f"convlog needs SQLite 3.37 or newer, and Python has {sqlite3.sqlite_version}")
        try:
            self.path = Path(path).expanduser().resolve()
        except (ValueError, RuntimeError) as error:
            raise InvalidInputError(f"the path {path!r} cannot be used: {error}") from None
        if create:
            self._create_file()
        elif not self.path.is_file():
            raise NotFoundError(f"there is no convlog store at {self.path}")
        self._connections, self.tables = Connections(self.path, _QUERIES["empty_wal"]), SQLiteTables(self)
        try:
            self._migrate(create)
        except BaseException:
            self.close()
            raise

    def query_with(self, name: str, identifiers: dict[str, str] | None, parameters: dict[str, Any]) -> list[Any]:
        text = _QUERIES[name].format_map(identifiers) if identifiers else _QUERIES[name]
        if name in _WRITES:
            return self._connections.write(lambda connection: connection.execute(text, parameters).fetchall())
        return self._connections.run(
            lambda connection: _within_budget(connection.execute(text, parameters), parameters)
        )

    def transaction(self) -> AbstractContextManager[Any]:
        return self._connections.transaction()

    @contextmanager
    def frozen(self) -> Iterator[Reader]:
        def read(name: str, tenant: int) -> tuple[list[str], Iterator[Any]]:
            cursor = connection.execute(_QUERIES[name], {"tenant": tenant})
            return [column[0] for column in cursor.description], cursor

        with self._connections.frozen() as connection:
            yield read

    def load(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        with self._connections.transaction() as connection:
            connection.executemany(statement, rows)

    def news(self, tenant: int, stream: int, after: int, limit: int, user: int) -> News | None:
        """There are no round trips to save, so the caller fetches new events as it needs them."""
        tip = self.tip(tenant, stream)
        return News(tip, [], self.tip(tenant, user) if user else None) if tip else None

    def find(self, tenant: int, name: bytes, fold: str) -> tuple[StreamRow, Snapshot | None] | None:
        if (found := super().find(tenant, name, fold)) is None:
            self.tenants.check_key(tenant, name)
        return found

    def locate(self, tenant: int, name: bytes, user: bytes | None, fold: str, messages: int) -> Located:
        if (found := self.find(tenant, name, fold)) is None:
            owner = user and self.find(tenant, user, "")
            return Located([], user=owner[0] if owner else None)
        row, snapshot = found
        ancestors = self.directory.ancestors(tenant, row.parent) if row.parent else []
        return Located([row, *ancestors], Recent(snapshot))

    def recent(self, tenant: int, spans: Sequence[Span], fold: str, messages: int) -> Recent:
        return Recent(self.snapshot(tenant, spans, fold))

    def lock(self, tenant: int, streams: Iterable[int]) -> None:
        """A transaction already keeps every other writer out."""

    def append(self, tenant: int, write: Write) -> bool:
        """All that can be prepared is prepared first, since every other writer waits while `store` runs."""
        place, facts = write.place(tenant), write.facts()
        events = [(tenant, *astuple(row)) for row in write.rows]
        snapshots = _snapshot_rows(tenant, write.snapshots, {}) if write.snapshots else ()

        def store(connection: sqlite3.Connection) -> bool:
            allowed = not (facts or write.reservation or write.new) or _prepare(connection, write, place)
            if not (allowed and connection.execute(_QUERIES["advance"], place).rowcount):
                return bool(connection.execute(_QUERIES["landed"], place).fetchall())
            connection.executemany(_QUERIES["put_event"], events)
            if snapshots:
                connection.executemany(_QUERIES["put_snapshot"], snapshots)
            return True

        return self._connections.write(store)

    def put_snapshots(self, tenant: int, snapshots: Sequence[Snapshot], epochs: dict[int, int]) -> None:
        self.query_many("put_snapshot", _snapshot_rows(tenant, snapshots, epochs))

    def query_many(self, name: str, parameters: Sequence[dict[str, Any]]) -> None:
        self._connections.write(lambda connection: connection.executemany(_QUERIES[name], parameters).close())

    def file_as_deleted(self, tenant: int, session: StreamRow) -> None:
        self.query("mark_deleted", tenant=tenant, stream=session.id)
        self.query("free_name", tenant=tenant, stream=session.id, name=freed(session.name or b"", session.id))
        self.query("void_forks", tenant=tenant, root=session.root, stream=session.id)
        self.query("void_user", tenant=tenant, owner=session.owner)
        self.query("drop_users_snapshots", tenant=tenant, owner=session.owner)
        self.query("void_tenant", tenant=tenant)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self.transaction(), self._connections.heartbeat.beating():
            yield

    def scrub(self) -> bool:
        """`secure_delete` zeroes a row, but not its old images in the WAL, nor a copy left when it moved between pages.

        Only rewriting the file removes those copies.
        """
        self._connections.alone(_QUERIES["vacuum"], long=True)
        return self._connections.empty_wal()

    def close(self) -> None:
        self._connections.close()

    def _create_file(self) -> None:
        """Make it readable by its owner alone. Closing a handle on an existing file would drop SQLite's locks."""
        try:
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            raise UnavailableError(f"cannot create {self.path}: {error.strerror}") from None

    def _pending(self, create: bool) -> list[tuple[int, list[str]]]:
        [(application, applied, objects)] = self.query("survey")
        if application != _APPLICATION_ID and (objects or application):
            raise UnavailableError(f"{self.path} is another program's database; give convlog a file of its own")
        if not applied and not create:
            raise NotFoundError(f"there is no convlog store at {self.path}")
        return sql.pending_migrations(_FOLDER, applied)

    def _migrate(self, create: bool) -> None:
        pending = self._pending(create)
        self._connections.alone("PRAGMA journal_mode = WAL")
        if pending:
            with self._connections.transaction() as connection:
                for number, statements in self._pending(create):
                    for statement in statements:
                        connection.execute(statement)
                    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    connection.execute(f"PRAGMA user_version = {number}")


def _prepare(connection: sqlite3.Connection, write: Write, place: dict[str, Any]) -> bool:
    """Check and make all that a write needs besides its rows. No check fails after the first change."""

    def query(name: str, /, **more: Any) -> list[Any]:
        return connection.execute(_QUERIES[name], place | more).fetchall()

    facts, reservation, new = write.facts(), write.reservation, write.new
    if not (query("may_start", **asdict(new)) if new else query("may_advance")):
        return False
    if reservation and query("marks", marks=as_json([(reservation.scope, reservation.name)])):
        return False
    if facts and not query("revise", first=facts[0], last=facts[1], link=facts[2]):
        return False
    if reservation:
        query("put_mark", **asdict(reservation))
    if new:
        query("put_name", **asdict(new))
        query("put_stream", **asdict(new))
    return True


def _snapshot_rows(tenant: int, snapshots: Sequence[Snapshot], epochs: dict[int, int]) -> list[dict[str, Any]]:
    return [asdict(snapshot) | {"tenant": tenant, "epoch": epochs.get(snapshot.stream)} for snapshot in snapshots]


def _within_budget(cursor: sqlite3.Cursor, parameters: dict[str, Any]) -> list[Any]:
    """A query of events that has a `budget` stops at the row whose body reaches it."""
    if (room := parameters.get("budget")) is None:
        return cursor.fetchall()
    rows = []
    for row in cursor:
        rows.append(row)
        if (room := room - len(row[3])) <= 0:
            cursor.close()
            break
    return rows
