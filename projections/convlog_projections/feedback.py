"""What people think of messages."""

from collections.abc import Iterator
from datetime import date, datetime
from typing import Any

import convlog
from convlog import events

Row = dict[str, Any]

_SUBJECT = ("origin", "message", "name", "author", "relayed")


class Feedback(convlog.Table):
    """A row for each time that feedback was given, changed or withdrawn. `view()` keeps only what stands.

    Of the rows with the same `origin`, `message`, `name`, `author` and `relayed`, the newest stands, unless it is
    `withdrawn`. `origin` is the opaque id of the session that wrote the message, so it is the same in every fork.
    `relayed` says that the actor passed on another's opinion.
    """

    name, version = "feedback", 1
    kinds = {"feedback-given"}
    columns = {
        "day": date,
        "time": datetime,
        "user": str,
        "actor": str,
        "author": str,
        "relayed": bool,
        "origin": str,
        "message": int,
        "name": str,
        "score": float,
        "comment": str,
        "withdrawn": bool,
        "call": int,
        "model": str,
    }
    indexes = ["day"]

    def rows(self, event: events.FeedbackGiven) -> Iterator[Row]:
        copied = ("time", "user", "actor", "name", "score", "comment", "withdrawn", "call", "model")
        row = {name: getattr(event, name) for name in copied}
        row |= {"author": event.author or event.actor, "relayed": event.author is not None}
        yield row | {"day": event.time.date(), "origin": f"{event.origin:016x}", "message": event.about}

    def result(self, rows: list[Row]) -> list[Row]:
        newest = {tuple(row[name] for name in _SUBJECT): row for row in rows}
        return [
            {name: value for name, value in row.items() if name != "withdrawn"}
            for row in rows
            if row is newest[tuple(row[name] for name in _SUBJECT)] and not row["withdrawn"]
        ]
