"""How the tenant stands: the verdict of verification, recent activity, and the projections."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import convlog
from convlog.server.gate import Caller
from convlog.server.inspector import activity, charts
from convlog.server.inspector.commands import suggesting
from convlog.server.inspector.links import Text
from convlog.server.inspector.rendering import Html, get, post, render

_DAYS = 30
_PATIENCE = 2.0  # seconds spent on recent activity, and again on the stored tables, unless the reader will wait
_COMPARED = ("usage", "search", "audit", "feedback", "tools")  # deriving any other table might call a paid model


@get("/status", "read", noted=False, slow=True)
def status(caller: Caller, wait: Text = "") -> Html:
    return _status(caller, None, None if wait else _PATIENCE)


@post("/status", "read", noted=False, slow=True)
def verify(caller: Caller) -> Html:
    return _status(caller, caller.log.verify(record=True, actor=caller.name), _PATIENCE)


def _status(caller: Caller, report: convlog.Verification | None, seconds: float | None) -> Html:
    """Damage is shown and never raised, since every other page sends its reader here to look into damage."""
    log, today = caller.log, datetime.now(UTC).date()
    days = [today - timedelta(ago) for ago in reversed(range(_DAYS))]
    statuses, recent, verdict = list[convlog.Status](), None, None
    compared: dict[str, int] = {}  # for each stored table that there was time for, how many places differ
    troubles: dict[str, convlog.Error] = {}
    try:
        statuses = log.status()
        with suppress(TimeoutError):
            recent = activity.read(log, days[0], seconds)
        with suppress(TimeoutError):
            compared.update(_differences(log, statuses, seconds if report is None else None))
    except (convlog.TamperedError, convlog.ProjectionError, convlog.NotFoundError) as error:
        troubles["activity"] = error
        caller.met(error)
    try:
        verdict = log.verdict()
    except convlog.TamperedError as error:
        troubles["record"] = error
    if troubles or (verdict and verdict.failed) or (recent and any(each.failed for each in recent.tools)):
        caller.saw("status")  # the page then names sessions
    usage = next((each for each in statuses if each.name == "usage" and each.table), None)
    chart = _chart(log, days) if usage and not compared.get("usage") else None
    values: dict[str, Any] = {"usage": usage, "chart": chart, "compared": compared, "command": suggesting(caller)}
    values["comparable"] = _comparable(statuses)
    return render(
        "status", caller, statuses=statuses, verdict=verdict, report=report, recent=recent, troubles=troubles, **values
    )


def _comparable(statuses: list[convlog.Status]) -> list[str]:
    """A table that older code made differs from what this code derives, though nobody edited it."""
    sound = {each.name for each in statuses if each.table and each.stored_version == each.version and not each.error}
    return [name for name in _COMPARED if name in sound]


def _differences(log: convlog.Log, statuses: list[convlog.Status], seconds: float | None) -> Iterator[tuple[str, int]]:
    """Stored tables are not authenticated, so only deriving them again shows an edit."""
    check_time = activity.time_limit(seconds)
    for name in _comparable(statuses):
        yield name, log.rebuild(name, check=True, progress=check_time).differing


def _chart(log: convlog.Log, days: list[date]) -> charts.Chart | None:
    """None if the table cannot be added up, as after an edit that put words in place of a day."""
    try:
        used, made = (log.daily("usage", column, since=days[0]) for column in ("input", "output"))
    except (ValueError, convlog.Error):
        return None
    unreported: Mapping[date, int | None] = {}
    with suppress(convlog.InvalidInputError):  # a table stored in version 1 lacks the column until it is rebuilt
        unreported = log.daily("usage", "unreported", since=days[0])
    return charts.bars(
        [(f"{day.day} {day:%b}", used.get(day, 0), made.get(day, 0), unreported.get(day) or 0) for day in days]
    )


ROUTES = [status, verify]
