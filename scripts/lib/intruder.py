"""Someone who holds the database and no key: plain SQL on either store, and a copy of all its bytes."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from lib.citus import CITUS_URL
from lib.cluster import bin_folder

REFUSALS = (psycopg.Error, sqlite3.Error)
_PAST_WORKERS_TRIGGERS = (
    "SET LOCAL citus.propagate_set_commands = 'local'; SET LOCAL session_replication_role = replica"
)


def sqlite_path(url):
    """None for a Postgres URL."""
    return Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:") else None


def stored_table(url, name):
    """What SQL calls a projection's table."""
    return f'"view_{name}"' if sqlite_path(url) else f'convlog_views."{name}"'


class Intruder:
    """Each statement commits at once. Tables need no schema, and `?` marks a parameter."""

    def __init__(self, connection, before_changes=""):
        self._before_changes = before_changes
        self._connection, self._sqlite = connection, isinstance(connection, sqlite3.Connection)

    def sql(self, statement, *parameters):
        if self._before_changes and statement.startswith(("INSERT", "UPDATE", "DELETE")):
            with self._connection.transaction():
                self._connection.execute(self._before_changes)
                return self._run(statement, parameters)
        return self._run(statement, parameters)

    def _run(self, statement, parameters):
        cursor = self._connection.execute(statement if self._sqlite else statement.replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []

    def tables(self):
        if self._sqlite:
            return sorted(name for (name,) in self.sql("SELECT name FROM sqlite_schema WHERE type = 'table'"))
        return sorted(name for (name,) in self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'convlog'"))

    def rows(self, table):
        """As dicts, in a fixed order."""
        cursor = self._connection.execute(f"SELECT * FROM {table}")
        columns = [column[0] for column in cursor.description]
        return [dict(zip(columns, row, strict=True)) for row in sorted(cursor.fetchall())]

    def contents(self):
        """The log itself, without the stored tables, their catalogue and the tree's tiles."""
        derived = ("view_", "layouts", "cursors", "tiles")
        return {table: self.rows(table) for table in self.tables() if not table.startswith(derived)}

    def insert(self, table, row):
        self.sql(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values())

    def update(self, table, row, **changes):
        """Change the one row that has all the values in `row`."""
        assignments, where = (glue.join(f"{c} = ?" for c in part) for glue, part in ((", ", changes), (" AND ", row)))
        [_] = self.sql(f"UPDATE {table} SET {assignments} WHERE {where} RETURNING 1", *changes.values(), *row.values())


@contextmanager
def intrude(url, triggers=False):
    """Unless `triggers` is set, the append-only triggers and foreign keys do not stop it."""
    if path := sqlite_path(url):
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            intruder = Intruder(connection)
            intruder.sql("PRAGMA synchronous = OFF")
            dropped = [] if triggers else intruder.sql("SELECT name, sql FROM sqlite_schema WHERE type = 'trigger'")
            for name, _ in dropped:
                intruder.sql(f"DROP TRIGGER {name}")
            try:
                yield intruder
            finally:
                for _, definition in dropped:
                    intruder.sql(definition)
    else:
        with psycopg.connect(url, autocommit=True, options="-c search_path=convlog") as connection:
            if not triggers:
                connection.execute("SET session_replication_role = replica")
            yield Intruder(connection, _PAST_WORKERS_TRIGGERS if CITUS_URL and not triggers else "")


def contents(url):
    """Every row of every table, to show that something changed nothing."""
    with intrude(url, triggers=True) as intruder:
        return intruder.contents()


def stream_of(session):
    """The opaque id under which a session's rows are stored."""
    return session._ref.require().stream.id


def dump(url):
    """What `pg_dump` writes, or SQLite's files end to end."""
    if path := sqlite_path(url):
        command = ["cat", *path.parent.glob(f"{path.name}*")]  # closing them in this process would drop its locks
    else:
        command = [bin_folder() / "pg_dump", url, *(["-n", "convlog", "-n", "convlog_views"] if CITUS_URL else [])]
    return subprocess.run(command, check=True, capture_output=True).stdout


def shows(dumped, text):
    """Whether a dump holds some text, as it is or in the hex that `pg_dump` writes bytes in."""
    return text.encode() in dumped or text.encode().hex().encode() in dumped


def nearby(value, chance):
    """A column's value, changed a little."""
    if isinstance(value, int):
        return value + chance.choice([-1, 1])
    if isinstance(value, str):
        return value + "x"
    if not value:
        return b"x"
    place = chance.randrange(len(value))
    return value[:place] + bytes([value[place] ^ 1 << chance.randrange(8)]) + value[place + 1 :]
