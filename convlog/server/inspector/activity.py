"""Adds up a period's cost, feedback and tool runs. They are read from the log, so no stored table can be behind."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from statistics import fmean
from typing import Any, NamedTuple

import convlog


class Opinions(NamedTuple):
    name: str
    model: str | None
    given: int
    mean: float | None  # of those that have a score
    comments: int


@dataclass
class ToolRuns:
    tool: str
    runs: int = 0
    failed: int = 0
    last_failure: dict[str, Any] | None = None  # its row of the `tools` table


class Activity(NamedTuple):
    spend: list[convlog.Spend]
    opinions: list[Opinions]
    tools: list[ToolRuns]


def time_limit(seconds: float | None) -> Callable[[int], None]:
    """A `progress` function that raises `TimeoutError` once `seconds` have passed."""
    began = time.monotonic()

    def check_time(_done: int) -> None:
        if seconds is not None and time.monotonic() - began > seconds:
            raise TimeoutError

    return check_time


def read(log: convlog.Log, first: date, seconds: float | None) -> Activity:
    """From a day on. Raises `TimeoutError` once reading has taken more than `seconds`."""
    check_time, since = time_limit(seconds), datetime(first.year, first.month, first.day, tzinfo=UTC)
    spend = log.usage("model", since=first, progress=check_time)
    tools: dict[str, ToolRuns] = {}
    for row in log.all_rows("tools", since=since, progress=check_time):
        runs = tools.setdefault(row["tool"], ToolRuns(row["tool"]))
        runs.runs += 1
        runs.failed += row["failed"]
        if row["failed"] and (runs.last_failure is None or row["time"] >= runs.last_failure["time"]):
            runs.last_failure = row
    worst_first = sorted(tools.values(), key=lambda each: (-each.failed, each.tool))
    return Activity(spend, _opinions(log.feedback(since=since)), worst_first)


def _opinions(feedback: list[convlog.Feedback]) -> list[Opinions]:
    groups = defaultdict(list)
    for each in feedback:
        groups[each.name, each.model or ""].append(each)
    found = []
    for (name, model), given in sorted(groups.items()):
        scores = [each.score for each in given if each.score is not None]
        comments = sum(bool(each.comment) for each in given)
        found.append(Opinions(name, model or None, len(given), fmean(scores) if scores else None, comments))
    return found
