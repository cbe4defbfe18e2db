"""A table's rows as Arrow batches of a bounded size, with a type for each column."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import msgspec

from convlog.errors import ProjectionError, UnavailableError
from convlog.projecting.columns import columns_of
from convlog.projecting.projection import Row, Table

_ROWS, _CHARACTERS = 2**14, 2**23  # a batch ends at either
_SIZED = (str, bytes)
_DIGITS, _PLACES = 38, 18  # the widest decimal that all of Parquet's readers take


def reader(table: Table, rows: Iterable[Row]) -> Any:
    """A `pyarrow.RecordBatchReader`, which takes rows only as its batches are asked for."""
    try:
        import pyarrow
    except ImportError:
        raise UnavailableError("Arrow and Parquet need pyarrow; run: pip install 'convlog[parquet]'") from None
    types = {
        "integer": pyarrow.int64(),
        "float": pyarrow.float64(),
        "boolean": pyarrow.bool_(),
        "date": pyarrow.date32(),
        "time": pyarrow.timestamp("us", "UTC"),
        "bytes": pyarrow.binary(),
        "decimal": pyarrow.decimal128(_DIGITS, _PLACES),
    }
    kinds = {"tenant": "text", "session": "text", "version": "integer"}
    kinds |= {name: column.type for name, column in columns_of(table.columns).items()}
    schema = pyarrow.schema([(name, types.get(kind, pyarrow.string())) for name, kind in kinds.items()])

    def batch(chunk: list[Row]) -> Any:
        arrays = []
        for field in schema:
            try:
                arrays.append(pyarrow.array(list(map(itemgetter(field.name), chunk)), field.type, from_pandas=False))
            except (pyarrow.ArrowException, OverflowError) as error:
                raise ProjectionError(
                    f"projection {table.name!r}: a value of column {field.name!r} does not fit {field.type}: {error}"
                ) from error
        return pyarrow.RecordBatch.from_arrays(arrays, schema=schema)

    return pyarrow.RecordBatchReader.from_batches(schema, map(batch, _chunks(rows, kinds)))


def _chunks(rows: Iterable[Row], kinds: dict[str, str]) -> Iterator[list[Row]]:
    """Rows with their dicts and lists as JSON text."""
    nested = [name for name, kind in kinds.items() if kind == "json"]
    long = [name for name, kind in kinds.items() if kind.startswith(("text", "json", "bytes", "words", "passage"))]
    chunk, size = list[Row](), 0
    for row in rows:
        for name in nested:
            row[name] = None if row[name] is None else msgspec.json.encode(row[name]).decode()
        for name in long:
            if isinstance(value := row[name], _SIZED):
                size += len(value)
        chunk.append(row)
        if len(chunk) >= _ROWS or size >= _CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
