"""How the tenant stands: verification, projections, tokens used, approvals and the administrative record."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import convlog
from convlog.server.gate import Caller
from convlog.server.inspector import charts
from convlog.server.inspector.links import Version
from convlog.server.inspector.notes import LastVerification, Notes
from convlog.server.inspector.rendering import Html, get, post, render

_DAYS, _PAGE = 30, 50


@get("/status", "read", noted=False)
def status(caller: Caller) -> Html:
    return _status(caller, [])


@post("/status", "read", noted=False, slow=True)
def verify(caller: Caller) -> Html:
    report = caller.log.verify()
    Notes.of(caller).verified[caller.log.tenant] = LastVerification(
        datetime.now(UTC), caller.name, len(report.problems), report.sessions, report.events, report.proved
    )
    return _status(caller, report.problems[:200])


@get("/approvals", "read", limited=True)
def approvals(caller: Caller, start: Version = None) -> Html:
    waiting, start = caller.log.approvals(), start or 0
    return render(
        "approvals", caller, shown=waiting[start : start + _PAGE], start=start, size=_PAGE, total=len(waiting)
    )


@get("/record", "admin", noted=False)
def record(caller: Caller, before: Version = None) -> Html:
    return render("record", caller, actions=caller.log.recent_actions(before, _PAGE), before=before)


@get("/docs", "read", limited=True, noted=False)
def docs(caller: Caller) -> Html:
    return render("docs", caller, api=caller.request.app.openapi_schema.to_schema())


def _status(caller: Caller, problems: list[convlog.TamperedError]) -> Html:
    log, today, chart = caller.log, datetime.now(UTC).date(), None
    statuses = log.status()
    if any(status.name == "usage" and status.table for status in statuses):
        days = [today - timedelta(ago) for ago in reversed(range(_DAYS))]
        used, made = (log.daily("usage", column, since=days[0]) for column in ("input", "output"))
        unreported: Mapping[date, int | None] = {}
        with suppress(convlog.InvalidInputError):  # a table stored in version 1 lacks the column until it is rebuilt
            unreported = log.daily("usage", "unreported", since=days[0])
        chart = charts.bars(
            [(f"{day.day} {day:%b}", used.get(day, 0), made.get(day, 0), unreported.get(day) or 0) for day in days]
        )
    verified = Notes.of(caller).verified.get(log.tenant)
    return render("status", caller, statuses=statuses, chart=chart, verified=verified, problems=problems)


ROUTES = [status, verify, approvals, record, docs]
