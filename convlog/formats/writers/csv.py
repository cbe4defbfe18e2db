"""A table's rows as CSV, in which no cell is a formula."""

import codecs
import csv
import re
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import IO, Any

from convlog.formats.records import as_text

_RUNS = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]")


def write(file: IO[bytes], columns: list[str], rows: Iterable[dict[str, Any]]) -> None:
    # Without a byte-order mark, Excel takes the file to be in a local code page.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row[name]) for name in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return value
    text = value.isoformat() if isinstance(value, date) else value.hex() if isinstance(value, bytes) else as_text(value)
    return f"'{text}" if _RUNS.match(text) else text
