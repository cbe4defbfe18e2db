"""Chooses sessions, puts the export on record, and hands each session to a writer."""

import io
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import IO, Any

import msgspec

import convlog
from convlog.formats.writers import csv, fine_tuning, jsonl, markdown, parquet

FORMATS = ("jsonl", "fine-tuning", "markdown", "csv", "parquet")
TABLE_FORMATS = ("csv", "parquet")


class Exported(msgspec.Struct):
    sessions: int = 0
    messages: int = 0  # or a table's rows
    empty: int = 0  # sessions that were left out, since they have nothing to write in this format
    left_out: dict[str, int] = {}  # all else that fine-tuning cannot use, such as {"sandbox forks": 2}


def export_file(
    log: convlog.Log,
    file: IO[bytes],
    *,
    format: str | None = None,
    ids: Iterable[str] | None = None,
    user: str | None = None,
    bare: bool = False,
    table: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    actor: str | None = None,
    reason: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Exported:
    """Write the sessions in `ids`, or else all, oldest first: their transcripts, or with `table` its rows.

    Rows are CSV or Parquet, and `since` and `until` choose among them as in `log.all_rows`.
    `bare` leaves id, user and title out of JSON Lines. `progress` is told each number of messages or rows done.
    """
    format = format or ("jsonl" if table is None else "csv")
    _check(file, format, ids, bare, table)
    named = [log.session(id, user=user).info() for id in dict.fromkeys(ids or ())]
    if ids is not None and not named:
        raise convlog.InvalidInputError("ids is empty, so nothing was exported; to export every session, leave it out")
    if table is None and (since or until):
        raise convlog.InvalidInputError("since and until choose a table's rows; name one, such as audit")
    report = Exported()

    def tell(count: int) -> None:
        report.messages += count
        report.sessions += count > 0
        report.empty += count == 0
        if progress:
            progress(count)

    chosen = [info.id for info in named]
    note = partial(log.note_export, format, user=user, sessions=chosen, actor=actor, reason=reason)
    if table is not None:
        which: dict[str, Any] = {"sessions": chosen or None, "user": user, "since": since, "until": until}
        rows = (log.batches if format == "parquet" else log.all_rows)(table, **which, progress=tell)
        with note():
            if format == "parquet":
                parquet.write(file, rows)
            else:
                csv.write(file, log.columns(table), rows)
        return report
    left_out = Counter[str]()
    write: Callable[[convlog.Session], int | None]
    if format == "jsonl":
        write = partial(jsonl.write, log, file, bare=bare)
    elif format == "markdown":
        write = partial(markdown.write, file)
    else:
        write = partial(fine_tuning.write, file, left_out)
    with note():
        for info in named or log.sessions(user=user, oldest_first=True):
            if format == "fine-tuning" and info.sandbox and not named:
                left_out["sandbox forks"] += 1
            elif (count := write(log.session(info.id))) is not None:
                tell(count)
    report.left_out = dict(+left_out)
    return report


def _check(file: IO[bytes], format: str, ids: Iterable[str] | None, bare: bool, table: str | None) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, "write"):
        raise convlog.InvalidInputError("give a file that is open to write bytes, as open(path, 'wb') returns")
    if isinstance(ids, str):
        raise convlog.InvalidInputError(f"ids must be a list, like [{ids!r}]")
    if format not in FORMATS:
        raise convlog.InvalidInputError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if (format in TABLE_FORMATS) != (table is not None):
        raise convlog.InvalidInputError(
            "CSV is for a table, as is Parquet, and a table is written as one of them; name one, such as audit"
        )
    if bare and format != "jsonl":
        raise convlog.InvalidInputError("bare goes with the format jsonl")
