"""Finds the nearest vectors of a stored table on SQLite, exactly, a page at a time.

SQLite hands over a page's vectors as one value. NumPy, if it is installed, rules out in bulk those that cannot be among
the best. The rest are scored as passages that are not yet stored are, so the results are the same without it.
"""

import heapq
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import msgspec

from convlog.errors import UnavailableError
from convlog.stores.records import as_json
from convlog.stores.tables import Hint, Scope, Tables, similarity, vector_of

_PAGE_BYTES = 2**20  # larger pages are no quicker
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
    for page in _pages(tables, scope, form.size):
        scores: dict[bytes, float] = {}  # equal passages are common, and tie, so none of them can be ruled out
        for index in _contenders(page, packed, limit, best[0][0] if len(best) == limit else -2.0):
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
    margin = 2 * _ROUNDING * (len(wanted) + 4)
    [places] = (rough >= floor - margin).nonzero()
    if len(places) > limit:
        [places] = (rough >= numpy.partition(rough, -limit)[-limit] - margin).nonzero()
    return list(map(int, places))


@cache
def _has_numpy() -> bool:
    return find_spec("numpy") is not None


def _pages(tables: Tables, scope: Scope, vector_bytes: int) -> Iterator[_Page]:
    size = min(_PAGE_BYTES // vector_bytes, _MAX_PAGE_ROWS)

    def fetch(query: str, **parameters: object) -> _Page:
        [(vectors, *keys)] = tables.execute(query, scope.table, [vector_of(scope.column)], **parameters)
        page = _Page(vectors or b"", *map(msgspec.json.decode, keys))
        if len(page.vectors) != len(page.rows) * vector_bytes:
            raise UnavailableError(f"table {scope.table!r} has a vector of the wrong size; rebuild it")
        return page

    if scope.streams is None:
        parameters = scope.parameters | {"limit": size, "position": 0, "row": -1}
        while (page := fetch("vectors_after", **parameters)).rows:
            yield page
            parameters["position"], parameters["row"] = max(zip(page.positions, page.rows, strict=True))
    else:
        keys = tables.execute("row_keys_in_streams", scope.table, **scope.parameters)
        for start in range(0, len(keys), size):
            yield fetch("vectors_at", keys=as_json(keys[start : start + size]), tenant=scope.tenant)
