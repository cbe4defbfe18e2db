"""Sums of tokens and money. A sum covers the calls that have a figure, and counts those that lack it."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from convlog.domain import money
from convlog.domain.events import ModelAnswered

ERASED_USAGE = "usage"  # in the `data` of an erasure's entry, the totals of the calls that it removed


class Group(NamedTuple):
    """What calls can be added up by."""

    day: date | None = None
    model: str | None = None
    user: str | None = None
    purpose: str | None = None


class Sums(NamedTuple):
    calls: int = 0
    unreported: int = 0
    unpriced: int = 0
    erased: int = 0
    input: int | None = None
    output: int | None = None
    total: int | None = None
    cached: int | None = None
    reasoning: int | None = None
    picodollars: int | None = None

    @classmethod
    def of(cls, call: ModelAnswered) -> "Sums":
        unknown = (int(call.usage.total is None), int(call.picodollars is None))
        return cls._make((1, *unknown, 0, *msgspec.structs.astuple(call.usage), call.picodollars))

    def plus(self, other: "Sums") -> "Sums":
        return Sums._make(a if b is None else b if a is None else a + b for a, b in zip(self, other, strict=True))


class Spend(msgspec.Struct, frozen=True):
    """The calls of one group. Of `day`, `model`, `user` and `purpose`, those that were not asked for are None."""

    day: date | None
    model: str | None
    user: str | None
    purpose: str | None
    calls: int
    unreported: int  # calls whose total of tokens is unknown
    unpriced: int  # calls whose cost is unknown
    erased: int  # calls of which only these sums are left
    input: int | None
    output: int | None
    total: int | None
    cached: int | None
    reasoning: int | None
    cost: Decimal | None  # in US dollars


class Tally(dict[Group, Sums]):
    def add(self, group: Group, sums: Sums) -> None:
        self[group] = known.plus(sums) if (known := self.get(group)) else sums

    def in_order(self) -> list[tuple[Group, Sums]]:
        return sorted(self.items(), key=lambda item: [(part is None, part) for part in item[0]])

    def spends(self) -> list[Spend]:
        named = (group._asdict() | sums._asdict() for group, sums in self.in_order())
        return [Spend(cost=money.to_dollars(row.pop("picodollars")), **row) for row in named]

    def as_data(self) -> list[dict[str, Any]]:
        """The totals as the administrative record holds them."""
        named = ({"day": str(group.day), "model": group.model} | sums._asdict() for group, sums in self.in_order())
        return [{name: value for name, value in row.items() if value is not None and name != "erased"} for row in named]


def from_data(rows: Iterable[dict[str, Any]]) -> list[tuple[Group, Sums]]:
    """The reverse of `Tally.as_data`."""
    return [
        (
            Group(date.fromisoformat(row["day"]), row.get("model")),
            Sums(**{name: row[name] for name in Sums._fields if name in row}, erased=row["calls"]),
        )
        for row in rows
    ]
