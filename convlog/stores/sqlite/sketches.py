"""A sketch is a vector rounded to one byte a dimension, after the size of one step as a 32-bit float.

A table keeps its sketches in an index, which has about a fifth as many pages as the table. A tenant's search reads that
index, and then only those vectors whose sketches leave them a chance to be among the best.
"""

import struct
from array import array
from collections.abc import Sequence

MAX_DIMENSIONS = 960  # a longer sketch spills from the index into a page of its own, and then saves little
_STEP = struct.Struct("<f")


def column_of(vector_column: str) -> str:
    return f"{vector_column}_sketch"


def size(dimensions: int) -> int:
    return _STEP.size + dimensions


def pack(vector: Sequence[float] | None) -> bytes:
    """Empty for a row that has no vector."""
    if vector is None:
        return b""
    step = (max(map(abs, vector)) or 1.0) / 127
    return _STEP.pack(step) + array("b", [round(value / step) for value in vector]).tobytes()


def contenders(sketches: bytes, query: bytes, limit: int, floor: float, margin: float) -> list[int]:
    """The places of the sketches whose vectors may be among the best `limit` of them, and may score `floor` or more.

    No dimension is off by more than half a step, which bounds a score's error. `margin` covers the arithmetic's.
    """
    import numpy

    wanted = numpy.frombuffer(query, "<f4")
    rows = numpy.frombuffer(sketches, [("step", "<f4"), ("steps", "i1", (len(wanted),))])
    rough = numpy.einsum("ij,j->i", rows["steps"], wanted) * rows["step"]  # `@` would start threads
    error = rows["step"] * (numpy.abs(wanted).sum() / 2) + margin
    if len(rows) > limit:
        floor = max(floor, numpy.partition(rough - error, -limit)[-limit])
    return list(map(int, (rough + error >= floor).nonzero()[0]))
