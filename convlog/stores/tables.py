"""The contract for stored tables: plain SQL tables of a projection's rows, with a cursor for each tenant.

A table is built under a name of its own, and takes the projection's name once it is complete.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import msgspec

# Every table starts with these. The last four place a row for rebuilds and erasure.
FIXED = {
    "tenant": "text",
    "session": "text",
    "version": "integer",
    "_tenant": "integer",
    "_stream": "integer",
    "_position": "integer",
    "_row": "integer",
}
STREAM, POSITION = 4, 5  # where those two stand in a row
FOREVER = 2**63 - 1  # beyond any position
TIDY_PAUSE_SECONDS = 0.005  # lets a waiting writer in

Values = tuple[Any, ...]


class Layout(msgspec.Struct, frozen=True):
    """One version of a projection's table."""

    name: str
    version: int
    columns: dict[str, str]  # the projection's own, each with its type; a passage's goes on with dimensions and model
    indexes: list[list[str]]
    kinds: list[str] | None = None
    hashed: bool = False  # its columns of words hold keyed hashes of their terms

    @property
    def all_columns(self) -> dict[str, str]:
        return FIXED | {name: type.partition(" ")[0] for name, type in self.columns.items()}

    @property
    def vectors(self) -> dict[str, int]:
        """The column beside each passage, and its dimensions. No check compares it, since only a model can fill it."""
        passages = {name: type for name, type in self.columns.items() if type.startswith("passage ")}
        return {vector_of(name): int(type.split()[1]) for name, type in passages.items()}

    @property
    def searchable(self) -> bool:
        return "words" in self.columns.values() or bool(self.vectors)

    @property
    def aside(self) -> str:
        """The table's name while it is being built."""
        return f"_{self.name}_v{self.version}"


class Cursor(msgspec.Struct, frozen=True):
    tenant: int
    position: int  # every event up to here is in the table
    ready: bool  # it has been at the end of the log
    repaired: int | None  # how far an unfinished rebuild in place has come
    failed_position: int | None  # the event that it stopped at, and the class of the error
    failure: str | None


class Swap(NamedTuple):
    done: bool
    obstacle: str | None = None  # what someone must change first. With neither, readers were in the way


class Scope(NamedTuple):
    """The rows of a table that a search may use."""

    table: str
    column: str
    tenant: int
    last: int  # the last position
    streams: list[int] | None  # None for all of the tenant's,
    but: list[int]  # except these
    width: int = 0  # the length of every term, if they are hashes. It makes a row's terms quick to count
    any_of: Sequence[str] = ()  # if given, `Tables.words` leaves out the rows that have none of these hashes

    @property
    def parameters(self) -> dict[str, Any]:
        ids, but = (msgspec.json.encode(streams).decode() for streams in (self.streams, self.but))
        hashes = {"width": self.width, "any_of": msgspec.json.encode(self.any_of).decode()}
        return {"tenant": self.tenant, "last": self.last, "ids": ids, "but": but} | hashes


class Match(NamedTuple):
    """A row that has some of a query's terms."""

    mask: int  # a bit for each of those
    size: int  # how many terms the row has in all
    position: int
    stream: int
    version: int


class Hint(NamedTuple):
    """An event that a search suggests. The greater one is the better, or else the newer."""

    score: float
    position: int
    stream: int
    version: int
    row: int = 0  # by meaning, which of the event's rows has the passage


class Tables(ABC):
    """Methods take a projection's name or a `Layout.aside`, and most belong in a transaction."""

    @abstractmethod
    def qualified(self, table: str) -> str:
        """What a dashboard calls it."""

    @abstractmethod
    def exists(self, table: str) -> bool: ...

    @abstractmethod
    def create(self, layout: Layout) -> None:
        """Make the empty table in which this version is built."""

    @abstractmethod
    def publish(self, layout: Layout) -> Swap:
        """Put a built table in the place of the live one, with its grants and the SQL views on it."""

    @abstractmethod
    def drop(self, table: str) -> None: ...

    @abstractmethod
    def tidy(self) -> bool:
        """Do a little of what is too slow for one transaction: remove a dropped table, or fill an emptied index.

        False if there was nothing to do.
        """

    @abstractmethod
    def encode(self, layout: Layout, rows: list[Values]) -> list[Values]:
        """Turn rows into what `insert` takes and `select` returns."""

    @abstractmethod
    def insert(self, table: str, layout: Layout, rows: list[Values]) -> None:
        """Each row ends with its `Layout.vectors`."""

    @abstractmethod
    def matching(self, scope: Scope, terms: Sequence[str], limit: int, *, every: bool) -> list[tuple[Match, int]]:
        """Use the full-text index to find a whole tenant's rows that have every term, or any.

        It gives the `limit` shortest for each mask, each with how many rows have that mask.
        """

    @abstractmethod
    def nearest(self, scope: Scope, vector: Sequence[float], limit: int) -> list[Hint]:
        """The most similar passages. It is exact."""

    @abstractmethod
    def execute(self, query: str, table: str, /, columns: Sequence[str] = (), **parameters: Any) -> list[Any]:
        """Run a named query that has `{table}` in it, and perhaps `{columns}`."""

    def sweep(self) -> None:
        while self.tidy():
            time.sleep(TIDY_PAUSE_SECONDS)

    def purge(self, tenant: int, streams: Sequence[int], spared: Collection[str] = ()) -> None:
        """Delete these streams' rows from every table that exists and is not spared, whatever the catalogue says."""
        for (table,) in self.execute("stored_tables", ""):
            if table not in spared:
                self.execute("purge_table", table, tenant=tenant, ids=msgspec.json.encode(streams).decode())

    def words(self, scope: Scope) -> list[tuple[str, int, int, int]]:
        """The indexed words of each row in some streams, with the row's position, stream and version."""
        return self.execute("words_in_streams", scope.table, [scope.column], **scope.parameters)

    def select(self, table: str, layout: Layout, tenant: int, after: int, last: int) -> list[Values]:
        return self.execute("table_rows", table, [*layout.all_columns], tenant=tenant, after=after, last=last)


def converted(layout: Layout, rows: list[Values], converters: dict[str, Callable[[Any], Any]]) -> list[Values]:
    """Apply to each value that is not null the converter for its column's type, if there is one."""
    types = layout.all_columns.values()
    if not rows or converters.keys().isdisjoint(types):
        return rows
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    for index, type in enumerate(types):
        if convert := converters.get(type):
            columns[index] = [None if value is None else convert(value) for value in columns[index]]
    return list(zip(*columns, strict=True))


def packed(layout: Layout, rows: list[Values], pack: Callable[[Sequence[float]], bytes]) -> list[Values]:
    """Turn the vectors at the end of each row into bytes."""
    count = len(layout.vectors)
    if not count:
        return rows
    return [(*row[:-count], *(None if vector is None else pack(vector) for vector in row[-count:])) for row in rows]


def similarity(one: Sequence[float], other: Sequence[float]) -> float:
    """The cosine of two vectors of length 1 or 0. Their distance gives it in half the time that a loop takes."""
    return 1 - math.dist(one, other) ** 2 / 2 if any(one) and any(other) else 0.0


def vector_of(column: str) -> str:
    return f"_{column}_vector"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
