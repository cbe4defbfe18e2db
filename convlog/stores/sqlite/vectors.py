"""Finds the nearest vectors of a stored table on SQLite, exactly, a page at a time.

SQLite hands over a page's vectors as one value. NumPy, if it is installed, rules out in bulk those that cannot be among
the best, from their sketches if the table has them. The rest are scored as passages that are not yet stored are, so the
results are the same without it.
"""

import heapq
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import msgspec

from convlog.errors import UnavailableError
from convlog.stores.records import as_json
from convlog.stores.sqlite import sketches
from convlog.stores.tables import Hint, Scope, Tables, similarity, vector_of

_PAGE_BYTES = 2**18  # a larger page is slower, since it outgrows the processor's cache and needs fresh memory
_MAX_PAGE_ROWS = 2000
_ROUNDING = 2.0**-22  # for each dimension, more than a sum of 32-bit products of unit vectors can be off by


class _Page(NamedTuple):
    vectors: bytes
    positions: list[int]
    rows: list[int]


def pack(vector: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(vector)}f", *vector)


def nearest(tables: Tables, scope: Scope, vector: Sequence[float], limit: int) -> list[Hint]:
    query, packed, form = tuple(vector), pack(vector), struct.Struct(f"<{len(vector)}f")
    best: list[tuple[float, int, int]] = []  # a heap of score, position and row, with the worst first

    def floor() -> float:
        return best[0][0] if len(best) == limit else -2.0

    for page in _Pages(tables, scope, len(vector)).read(packed, limit, floor):
        scores: dict[bytes, float] = {}  # equal passages are common, and tie, so none of them can be ruled out
        for index in _contenders(page, packed, limit, floor()):
            stored = page.vectors[index * form.size : (index + 1) * form.size]
            if stored not in scores:
                scores[stored] = similarity(query, form.unpack(stored))
            keep = heapq.heappushpop if len(best) == limit else heapq.heappush
            keep(best, (scores[stored], page.positions[index], page.rows[index]))
    found = tables.execute("row_sources", scope.table, keys=as_json([key for _, *key in best]), tenant=scope.tenant)
    hints = (Hint(best[index][0], best[index][1], stream, version, best[index][2]) for index, stream, version in found)
    return sorted(hints, reverse=True)


def _contenders(page: _Page, query: bytes, limit: int, floor: float) -> Sequence[int]:
    """The places of the vectors that may be among the page's best `limit`, and may score `floor` or more."""
    if not _has_numpy():
        return range(len(page.rows))
    import numpy

    wanted = numpy.frombuffer(query, "<f4")
    matrix = numpy.frombuffer(page.vectors, "<f4").reshape(-1, len(wanted))
    rough = numpy.einsum("ij,j->i", matrix, wanted)  # `@` would start threads
    margin = _margin(len(wanted))
    [places] = (rough >= floor - margin).nonzero()
    if len(places) > limit:
        [places] = (rough >= numpy.partition(rough, -limit)[-limit] - margin).nonzero()
    return list(map(int, places))


@cache
def _has_numpy() -> bool:
    return find_spec("numpy") is not None


def _rows_a_page(row_bytes: int) -> int:
    return min(_PAGE_BYTES // row_bytes, _MAX_PAGE_ROWS)


def _margin(dimensions: int) -> float:
    return 2 * _ROUNDING * (dimensions + 4)


class _Pages:
    """Reads the vectors that a search may use."""

    def __init__(self, tables: Tables, scope: Scope, dimensions: int) -> None:
        self._tables, self._scope, self._dimensions = tables, scope, dimensions
        self._column, self._bytes = vector_of(scope.column), 4 * dimensions

    def read(self, query: bytes, limit: int, floor: Callable[[], float]) -> Iterator[_Page]:
        """Vectors that cannot be among the best `limit`, or reach the `floor` of those found, may be left out."""
        tables, scope, sketch = self._tables, self._scope, sketches.column_of(self._column)
        if scope.streams is not None:
            yield from self._at(tables.execute("row_keys_in_streams", scope.table, **scope.parameters))
        elif _has_numpy() and (sketch,) in tables.execute("columns", scope.table, name=tables.qualified(scope.table)):
            for page in self._all(sketch, sketches.size(self._dimensions)):
                places = sketches.contenders(page.vectors, query, limit, floor(), _margin(self._dimensions))
                yield from self._at([(page.positions[index], page.rows[index]) for index in places])
        else:
            yield from self._all(self._column, self._bytes)

    def _all(self, column: str, size: int) -> Iterator[_Page]:
        parameters = self._scope.parameters | {"limit": _rows_a_page(size), "position": 0, "row": -1}
        while (page := self._fetch("vectors_after", column, size, **parameters)).rows:
            yield page
            parameters["position"], parameters["row"] = max(zip(page.positions, page.rows, strict=True))

    def _at(self, keys: Sequence[tuple[int, int]]) -> Iterator[_Page]:
        count = _rows_a_page(self._bytes)
        for start in range(0, len(keys), count):
            wanted = as_json(keys[start : start + count])
            yield self._fetch("vectors_at", self._column, self._bytes, keys=wanted, tenant=self._scope.tenant)

    def _fetch(self, query: str, column: str, size: int, **parameters: object) -> _Page:
        [(vectors, *keys)] = self._tables.execute(query, self._scope.table, [column], **parameters)
        page = _Page(vectors or b"", *map(msgspec.json.decode, keys))
        if len(page.vectors) != len(page.rows) * size:
            raise UnavailableError(f"table {self._scope.table!r} has a vector of the wrong size; rebuild it")
        return page
