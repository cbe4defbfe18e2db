"""How the tenant stands: the verdict of verification, recent activity, and the projections."""

from collections.abc import Mapping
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
_PATIENCE = 2.0  # seconds spent on recent activity, unless the reader asks for all of it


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
    troubles: dict[str, convlog.Error] = {}
    try:
        statuses = log.status()
        with suppress(TimeoutError):
            recent = activity.read(log, days[0], seconds)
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
    values: dict[str, Any] = {"usage": usage, "chart": usage and _chart(log, days), "command": suggesting(caller)}
    return render(
        "status", caller, statuses=statuses, verdict=verdict, report=report, recent=recent, troubles=troubles, **values
    )


def _chart(log: convlog.Log, days: list[date]) -> charts.Chart:
    used, made = (log.daily("usage", column, since=days[0]) for column in ("input", "output"))
    unreported: Mapping[date, int | None] = {}
    with suppress(convlog.InvalidInputError):  # a table stored in version 1 lacks the column until it is rebuilt
        unreported = log.daily("usage", "unreported", since=days[0])
    return charts.bars(
        [(f"{day.day} {day:%b}", used.get(day, 0), made.get(day, 0), unreported.get(day) or 0) for day in days]
    )


ROUTES = [status, verify]
