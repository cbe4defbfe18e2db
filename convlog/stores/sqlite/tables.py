"""Stored tables on SQLite, each named `view_` and then its projection's name."""

import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, date
from itertools import chain
from typing import TYPE_CHECKING, Any

from convlog.stores.records import as_json
from convlog.stores.sqlite import sketches, vectors
from convlog.stores.sqlite.fulltext import FullText
from convlog.stores.tables import Hint, Layout, Match, Scope, Swap, Tables, Values, converted, packed, quoted

if TYPE_CHECKING:
    from convlog.stores.sqlite import SQLiteStore

_PREFIX, _DROPPED = "view_", "__dropped_"
_TYPES = {"integer": "INTEGER", "boolean": "INTEGER", "float": "REAL", "bytes": "BLOB"}
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "date": date.isoformat,
    "time": lambda moment: moment.astimezone(UTC).isoformat(timespec="microseconds"),
    "json": as_json,
    "decimal": str,
}
_ROWS_A_STATEMENT = 50  # a third quicker than one at a time, and within 32,766 parameters for the widest table


class SQLiteTables(Tables):
    def __init__(self, store: "SQLiteStore") -> None:
        self._store, self._fulltext = store, FullText(store)

    def qualified(self, table: str) -> str:
        return _PREFIX + table

    def exists(self, table: str) -> bool:
        return bool(self._store.query("tables", pattern=_PREFIX + table))

    def create(self, layout: Layout) -> None:
        table = self._name(layout.aside)
        types = layout.all_columns | dict.fromkeys(layout.vectors, "bytes")
        columns = ", ".join(f"{quoted(name)} {_TYPES.get(type, 'TEXT')}" for name, type in types.items())
        short = [name for name, dimensions in layout.vectors.items() if dimensions <= sketches.MAX_DIMENSIONS]
        sketched = list(map(sketches.column_of, short))
        columns += "".join(f", {quoted(name)} BLOB NOT NULL" for name in sketched)
        covering = [["_tenant", "_position", "_row", "_stream", name] for name in sketched]
        words = [name for name, type in types.items() if type == "words"]
        key = "_id INTEGER PRIMARY KEY, UNIQUE" if words else "PRIMARY KEY"  # VACUUM may renumber an unnamed rowid
        with self._store.transaction() as connection:
            connection.execute(f"CREATE TABLE {table} ({columns}, {key} (_tenant, _position, _row))")
            for column in words:
                self._fulltext.create(self.qualified(layout.aside), column)
            for index in [["_stream"], *layout.indexes, *covering]:
                name = f"index_{layout.name}_{secrets.token_hex(4)}"  # it stays when the table is renamed
                connection.execute(f"CREATE INDEX {name} ON {table} ({', '.join(map(quoted, index))})")

    def publish(self, layout: Layout) -> Swap:
        self.drop(layout.name)
        self._rename(layout.aside, layout.name)
        return Swap(True)

    def drop(self, table: str) -> None:
        """Dropping a large table would hold the write lock for long, so it is put aside for `tidy`."""
        if self.exists(table):
            self._rename(table, _DROPPED + secrets.token_hex(8))

    def tidy(self) -> bool:
        for (name,) in self._store.query("tables", pattern=f"{_PREFIX}{_DROPPED}*"):
            table = name.removeprefix(_PREFIX)
            with self._store.transaction() as connection:
                if self.exists(table) and not self.execute("shrink_table", table):
                    connection.execute(f"DROP TABLE {quoted(name)}")
            return True
        return self._fulltext.tidy()

    def encode(self, layout: Layout, rows: list[Values]) -> list[Values]:
        return converted(layout, rows, _CONVERTERS)

    def insert(self, table: str, layout: Layout, rows: list[Values]) -> None:
        columns, given, rows = [*layout.all_columns, *layout.vectors], rows, packed(layout, rows, vectors.pack)
        for place, name in enumerate(map(sketches.column_of, layout.vectors), len(layout.all_columns)):
            if (name,) in self._store.query("columns", name=self.qualified(table)):  # an older table has no sketches
                columns.append(name)
                rows = [(*row, sketches.pack(plain[place])) for row, plain in zip(rows, given, strict=True)]
        insert = f"INSERT INTO {self._name(table)} ({', '.join(map(quoted, columns))}) VALUES "
        marks = f"({', '.join('?' * len(columns))})"
        grouped = len(rows) - len(rows) % _ROWS_A_STATEMENT
        groups = ([*chain(*rows[start : start + _ROWS_A_STATEMENT])] for start in range(0, grouped, _ROWS_A_STATEMENT))
        with self._store.transaction() as connection:
            connection.executemany(insert + ", ".join([marks] * _ROWS_A_STATEMENT), groups)
            connection.executemany(insert + marks, rows[grouped:])
            if "words" in layout.columns.values():
                self._fulltext.extend(self.qualified(table), len(rows))

    def matching(self, scope: Scope, terms: Sequence[str], limit: int, *, every: bool) -> list[tuple[Match, int]]:
        query = (" AND " if every else " OR ").join(f'"{term}"' for term in terms)  # a term holds no punctuation
        wanted = {"terms": as_json(terms), "query": query, "every": every, "limit": limit}
        rows = self._fulltext.matching(self.qualified(scope.table), scope.column, scope.parameters | wanted)
        return [(Match(*match), total) for total, *match in rows]

    def nearest(self, scope: Scope, vector: Sequence[float], limit: int) -> list[Hint]:
        return vectors.nearest(self, scope, vector, limit)

    def execute(self, query: str, table: str, /, columns: Sequence[str] = (), **parameters: Any) -> list[Any]:
        names = {"table": self._name(table), "columns": ", ".join(map(quoted, columns))}
        return self._store.query_with(query, names, parameters)

    def _rename(self, table: str, name: str) -> None:
        """With the pragma, a user's SQL view keeps to the name, and does not follow the table."""
        with self._store.transaction() as connection:
            connection.execute("PRAGMA legacy_alter_table = ON")
            connection.execute(f"ALTER TABLE {self._name(table)} RENAME TO {self._name(name)}")

    def _name(self, table: str) -> str:
        return quoted(_PREFIX + table)
