"""Stored tables on Postgres, in the schema `convlog_views`. Rows go in by binary COPY."""

import struct
from collections.abc import Callable, Sequence
from datetime import UTC
from decimal import Decimal
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from psycopg.sql import Identifier

from convlog.stores.postgres.encoding import Escaper, indexable, unescaped
from convlog.stores.records import as_json
from convlog.stores.tables import Hint, Layout, Match, Scope, Swap, Tables, Values, converted, packed, quoted, vector_of

if TYPE_CHECKING:
    from convlog.stores.postgres import PostgresStore

_TYPES = {
    "integer": "int8",
    "float": "float8",
    "time": "timestamptz",
    "bytes": "bytea",
    "json": "jsonb",
    "decimal": "numeric",
    "words": "text",
    "passage": "text",
}
# To Python, a time in the hour that repeats when clocks go back equals no time in another zone.
_IN_UTC: dict[str, Callable[[Any], Any]] = {"time": lambda moment: moment.astimezone(UTC)}
_without_nul = methodcaller("replace", "\0", "\ufffd")  # neither text nor jsonb holds U+0000


def _as_kept(escape: Callable[[str], str], value: Any) -> Any:
    """JSON as jsonb gives it back, in which a large number is a whole one."""
    if isinstance(value, str):
        return escape(_without_nul(value))
    if isinstance(value, float) and abs(value) >= 1e16:
        return int(Decimal(repr(value)))
    if isinstance(value, dict):
        return {_as_kept(escape, key): _as_kept(escape, item) for key, item in value.items()}
    return [_as_kept(escape, item) for item in value] if isinstance(value, list) else value


def _pack(vector: Sequence[float]) -> bytes:
    """pgvector's binary form."""
    return struct.pack(f">hh{len(vector)}f", len(vector), 0, *vector)


class PostgresTables(Tables):
    def __init__(self, store: "PostgresStore", encoding: str) -> None:
        self._store = store
        self._escape: Callable[[str], str] = str
        self._encoders: dict[str, Callable[[Any], Any]] = {"text": _without_nul, "passage": _without_nul, **_IN_UTC}
        self._encoders["json"] = partial(_as_kept, str)
        if encoding != "UTF8":
            self._escape = Escaper(self._storable)
            # SQL_ASCII stores any bytes as text, but its jsonb takes no character beyond ASCII.
            in_json = Escaper(lambda new: [False] * len(new)) if encoding == "SQL_ASCII" else self._escape
            self._encoders |= dict.fromkeys(["text", "passage", "words"], lambda text: self._escape(_without_nul(text)))
            self._encoders["json"] = partial(_as_kept, in_json)

    def qualified(self, table: str) -> str:
        return f"convlog_views.{table}"

    def exists(self, table: str) -> bool:
        return bool(self._store.query("table_exists", table=table))

    def create(self, layout: Layout) -> None:
        vectors = [(name, "vector", dimensions) for name, dimensions in layout.vectors.items()]
        columns, indexes = as_json([*layout.all_columns.items(), *vectors]), as_json(layout.indexes)
        self._store.query("create_table", table=layout.aside, columns=columns, indexes=indexes)
        self._store.query("shard_table", table=layout.aside)

    def publish(self, layout: Layout) -> Swap:
        [(outcome,)] = self._store.query("publish_table", table=layout.aside, name=layout.name)
        return {"done": Swap(True), "busy": Swap(False)}.get(outcome, Swap(False, outcome))

    def drop(self, table: str) -> None:
        self._store.query("drop_table", table=table)

    def tidy(self) -> bool:
        """Postgres drops a table of any size at once."""
        return False

    def encode(self, layout: Layout, rows: list[Values]) -> list[Values]:
        rows = converted(layout, rows, self._encoders)
        return [indexable(layout, row) for row in rows] if isinstance(self._escape, Escaper) else rows

    def insert(self, table: str, layout: Layout, rows: list[Values]) -> None:
        columns = layout.all_columns | dict.fromkeys(layout.vectors, "bytes")
        types = {name: _TYPES.get(type, type) for name, type in columns.items()}
        self._store.copy_in(Identifier("convlog_views", table), types, packed(layout, rows, _pack))

    def select(self, table: str, layout: Layout, tenant: int, after: int, last: int) -> list[Values]:
        return converted(layout, super().select(table, layout, tenant, after, last), _IN_UTC)

    def words(self, scope: Scope) -> list[tuple[str, int, int, int]]:
        rows = super().words(scope)
        return [(unescaped(row[0]), *row[1:]) for row in rows] if isinstance(self._escape, Escaper) else rows

    def matching(self, scope: Scope, terms: Sequence[str], limit: int, *, every: bool) -> list[tuple[Match, int]]:
        terms = [self._escape(term) for term in terms]
        query = (" & " if every else " | ").join(f"'{term}'" for term in terms)  # no term holds a quote
        wanted = {"terms": as_json(terms), "query": f"{query} | '_'", "every": every, "limit": limit}
        rows = self.execute("matching", scope.table, [scope.column], **scope.parameters, **wanted)
        return [(Match(*match), total) for total, *match in rows]

    def nearest(self, scope: Scope, vector: Sequence[float], limit: int) -> list[Hint]:
        [(schema,)] = self._store.query("vector_schema")
        query = "nearest" if scope.streams is None else "nearest_in_streams"
        names = {"table": self.qualified(quoted(scope.table)), "column": quoted(vector_of(scope.column))}
        parameters = scope.parameters | {"vector": as_json(list(vector)), "limit": limit}
        return [Hint(*row) for row in self._store.query_with(query, names | {"schema": schema}, parameters)]

    def execute(self, query: str, table: str, /, columns: Sequence[str] = (), **parameters: Any) -> list[Any]:
        names = {"table": self.qualified(quoted(table)), "columns": ", ".join(map(quoted, columns))}
        return self._store.query_with(query, names, parameters)

    def _storable(self, characters: list[str]) -> list[bool]:
        return [fits for (fits,) in self._store.query("storable", characters=[each.encode() for each in characters])]
