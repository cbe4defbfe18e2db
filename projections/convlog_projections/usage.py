"""Tokens and cost by day, model and user."""

from collections.abc import Iterator
from datetime import date
from decimal import Context, Decimal, localcontext
from typing import Any

import msgspec

import convlog
from convlog import events

Row = dict[str, Any]

_KEYS = ("day", "model", "user")
_COUNTS = ("calls", "unreported", "input", "output", "total", "cached", "reasoning")
_SUMS = dict.fromkeys(_COUNTS, int) | {"cost": Decimal, "unpriced": int}


class Usage(convlog.Table):
    """A row for each answered call, on its day in UTC. `view()` adds up those with the same day, model and user.

    A count or a cost that is unknown is None. A sum covers the calls that have that figure, and is None if none has.
    `unreported` is the number of calls whose total is unknown, and `unpriced` the number whose cost is, so a sum is
    whole only where that is 0. A rerun or an experiment counts for no user.
    """

    name, version = "usage", 3
    keeps_deleted = True
    kinds = {"model-answered"}
    columns = {"day": date, "model": str, "user": str, "purpose": str} | _SUMS
    indexes = ["day"]

    def rows(self, event: events.ModelAnswered) -> Iterator[Row]:
        user, cost = None if event.trial else event.user, event.cost
        row = {"day": event.time.date(), "model": event.model, "user": user, "purpose": event.purpose, "calls": 1}
        unknown = {"unreported": int(event.usage.total is None), "unpriced": int(cost is None)}
        yield row | unknown | msgspec.structs.asdict(event.usage) | {"cost": cost}

    def result(self, rows: list[Row]) -> list[Row]:
        totals: dict[tuple[Any, ...], Row] = {}
        with localcontext(Context(prec=60)):  # the application's context might round a sum
            for row in rows:
                group = {name: row[name] for name in _KEYS}
                total = totals.setdefault(tuple(group.values()), group | dict.fromkeys(_SUMS))
                for name in _SUMS:
                    if row[name] is not None:
                        total[name] = (total[name] or 0) + row[name]
        return list(totals.values())
