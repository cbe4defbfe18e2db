"""Finding sessions, by user, date or words; and one user's facts."""

from datetime import UTC, date, datetime, time

import convlog
from convlog.server import paging
from convlog.server.gate import Caller
from convlog.server.inspector.links import Key, Text, id_of
from convlog.server.inspector.rendering import Html, get, render

_PAGE = 25


@get("/", "read", limited=True)
def sessions(caller: Caller, user: Text = "", since: Text = "", until: Text = "", cursor: Text = "") -> Html:
    page = paging.sessions(caller.log, user or None, _day(since, time.min), _day(until, time.max), cursor, _PAGE)
    return render("sessions", caller, page=page, filters={"user": user, "since": since, "until": until}, cursor=cursor)


@get("/search", "read", limited=True, noted=False, slow=True)
def search(caller: Caller, q: Text = "", user: Text = "", cursor: Text = "") -> Html:
    page = paging.hits(caller.log, q, user or None, cursor, _PAGE)
    if q:
        caller.saw("search", user=user or None)
    indexed = caller.token.user is not None or any(
        status.name == "search" and status.table for status in caller.log.status()
    )
    return render("search", caller, page=page, q=q, user=user, indexed=indexed)


@get("/users/{key:str}", "read", limited=True)
def person(caller: Caller, key: Key) -> Html:
    user = id_of(key)
    page = paging.sessions(caller.log, user, None, None, None, 10)
    if not caller.saw("facts", user=user):
        raise convlog.NotFoundError(f"there is no user {user!r} in tenant {caller.log.tenant!r}")
    return render("user", caller, user=user, facts=caller.log.facts(user), page=page)


def _day(text: str, clock: time) -> datetime | None:
    try:
        return datetime.combine(date.fromisoformat(text), clock, UTC) if text else None
    except ValueError:
        raise convlog.InvalidInputError(f"{text!r:.40} is not a date; write it like 2025-03-14") from None


ROUTES = [sessions, search, person]
