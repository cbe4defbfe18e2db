"""The types that a table's columns may have, and the check that each value gets before any store sees it."""

import math
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, ClassVar, NamedTuple, Union, get_args, get_origin

from convlog.domain import values
from convlog.projecting.embedding import Embedding


class IndexedText:
    """The base of a column's type that takes text, and keeps terms of it under a full-text index."""

    terms: ClassVar[Callable[[str], str]]

    @staticmethod
    def hasher(hash: Callable[[str], str]) -> Callable[[str], set[str]]:
        """A function from a text to the hashes of its terms. It remembers the words that it meets, for one thread."""
        raise NotImplementedError


class Column(NamedTuple):
    type: str  # what the stores call it
    check: Callable[[Any], Any]  # returns the value to store, or raises


def _checker(
    wanted: str, fits: Callable[[Any], bool], convert: Callable[[Any], Any] | None = None
) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not fits(value):
            raise TypeError(f"takes {wanted}, not {type(value).__name__}")
        return convert(value) if convert else value

    return check


def _text(value: Any) -> str:
    if type(value) is str and value.isascii():
        return value
    if not isinstance(value, str):
        raise TypeError(f"takes str, not {type(value).__name__}")
    return values.mend(value)


def _passage(value: Any) -> str | None:
    """Endpoints refuse blank input."""
    text = _text(value)
    return text if text.strip() else None


def _json(value: Any) -> Any:
    return values.checked(value, "takes JSON, but its value")


def _time(value: Any) -> Any:
    values.to_micros(value, "takes a time, so its value")
    return value


def _is_numeric(value: Any) -> bool:
    finite = isinstance(value, Decimal) and value.is_finite()
    return finite and value.adjusted() < 1000 and value.as_tuple().exponent >= -1000


COLUMNS: dict[Any, Column] = {
    str: Column("text", _text),
    int: Column("integer", _checker("an int of 64 bits", lambda v: isinstance(v, int) and -(2**63) <= v < 2**63, int)),
    float: Column(
        "float", _checker("a finite float", lambda v: isinstance(v, int | float) and math.isfinite(v), float)
    ),
    bool: Column("boolean", _checker("bool", lambda v: isinstance(v, bool))),
    date: Column("date", _checker("a date", lambda v: isinstance(v, date) and not isinstance(v, datetime))),
    datetime: Column("time", _time),
    bytes: Column("bytes", _checker("bytes", lambda v: isinstance(v, bytes))),
    Decimal: Column("decimal", _checker("a finite Decimal of up to 1,000 places each side", _is_numeric)),
    dict: Column("json", _json),
    list: Column("json", _json),
}


def column(declared: Any) -> Column | None:
    """None if a table cannot have a column of this type."""
    if isinstance(declared, Embedding):
        return Column(f"passage {declared.dimensions} {declared.model}", _passage)
    declared = bare(declared)
    if isinstance(declared, type) and issubclass(declared, IndexedText):
        return Column("words", lambda value: declared.terms(_text(value)))
    return COLUMNS.get(declared) if isinstance(declared, type) else None


def bare(declared: Any) -> Any:
    """A type without its parameters. Every column may be null, so `int | None` is `int`. Any other union is None."""
    if get_origin(declared) in (Union, UnionType):
        [declared, *others] = [each for each in get_args(declared) if each is not NoneType]
        return None if others else bare(declared)
    return get_origin(declared) or declared


def columns_of(declared: Mapping[str, Any]) -> dict[str, Column]:
    return {name: found for name, type in declared.items() if (found := column(type))}


def embeddings(columns: Mapping[str, Any]) -> dict[str, Embedding]:
    return {name: declared for name, declared in columns.items() if isinstance(declared, Embedding)}


def with_vectors(
    columns: Mapping[str, Any], rows: list[tuple[Any, ...]], passages: Mapping[str, str]
) -> list[tuple[Any, ...]]:
    """Append the vector of each passage to rows that end with these columns. It calls the model.

    `passages` has the text of each passage that its row holds as a hash.
    """
    added = []
    for name, model in embeddings(columns).items():
        from_the_end = list(columns).index(name) - len(columns)
        texts = [passages.get(row[from_the_end], row[from_the_end]) for row in rows]
        vectors = iter(model.vectors([text for text in texts if text]))
        added.append([next(vectors) if text else None for text in texts])
    return [(*row, *vectors) for row, *vectors in zip(rows, *added, strict=True)] if added else rows
