"""The FTS5 index of a column of words. It covers its table's rows up to some id, and a search scans the others.

FTS5 keeps a deleted row's words until it merges. So deleting an indexed row empties the whole index, in the same
transaction, and it is filled again a little at a time.
"""

import secrets
from typing import TYPE_CHECKING, Any

from convlog.errors import UnavailableError
from convlog.stores.tables import quoted

if TYPE_CHECKING:
    from convlog.stores.sqlite import SQLiteStore

_PREFIX = "view___words_"  # then the column and a random part. Its trigger has the same name, and tells whose it is.
_STEP_ROWS = 1000


class FullText:
    def __init__(self, store: "SQLiteStore") -> None:
        self._store = store

    def create(self, table: str, column: str) -> None:
        index = f"{_PREFIX}{column}_{secrets.token_hex(4)}"
        for query in ("create_word_index", "create_word_trigger"):
            self._run(query, table, index)

    def extend(self, table: str, added: int) -> None:
        """Index as many rows as were just added, so that it falls no further behind."""
        for index, owner in self._indexes():
            if owner == table:
                self._fill(table, index, added)

    def tidy(self) -> bool:
        """Drop an index whose table is gone, or fill one a little. False if none needs it."""
        if not self._indexes():
            return False
        with self._store.transaction():
            for index, table in self._indexes():
                if table is None:
                    self._run("drop_word_index", "", index)
                if table is None or self._fill(table, index, _STEP_ROWS):
                    return True
        return False

    def matching(self, table: str, column: str, parameters: dict[str, Any]) -> list[Any]:
        for index, owner in self._indexes():
            if owner == table and _column(index) == column:
                return self._run("matching", table, index, **parameters)
        raise UnavailableError(f"the full-text index of {table} is gone; drop the table, and store it again")

    def _fill(self, table: str, index: str, rows: int) -> bool:
        """True if there may be more to do."""
        self._run("fill_word_index", table, index, limit=rows)
        return bool(self._store.query("changes")[0][0] == rows)

    def _indexes(self) -> list[tuple[str, str | None]]:
        return self._store.query("word_indexes", pattern=f"{_PREFIX}*")

    def _run(self, query: str, table: str, index: str, /, **parameters: Any) -> list[Any]:
        names = {"table": quoted(table), "index": quoted(index), "column": quoted(_column(index))}
        return self._store.query_with(query, names, parameters)


def _column(index: str) -> str:
    return index.removeprefix(_PREFIX).rpartition("_")[0]
