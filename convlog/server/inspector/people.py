"""Finding sessions, by user, date or words; and users, with their facts."""

from contextlib import suppress
from typing import Any

import convlog
from convlog.server import paging
from convlog.server.gate import Caller
from convlog.server.inspector import branches, days
from convlog.server.inspector.commands import suggesting
from convlog.server.inspector.links import Key, Text, id_of
from convlog.server.inspector.rendering import Html, get, render

_PAGE, _USERS = 25, 100


@get("/", "read", limited=True)
def sessions(
    caller: Caller, user: Text = "", since: Text = "", until: Text = "", by: Text = "", cursor: Text = ""
) -> Html:
    """The dates are of messages, which for an import are its source's, unless `by` is "written"."""
    log, period = caller.log, days.period(since, until)
    by_said = bool(since or until) and by != "written"
    if by_said:
        found = log.sessions(
            user=user or None, since=period["since"], until=period["until"], by="said", after=cursor or None
        )
        page = paging.of_rows(found, _PAGE)
    else:
        page = paging.sessions(log, user or None, period["since"], period["until"], cursor, _PAGE)
    has_facts = bool(user and not page.items and log.facts(user))
    filters = {"user": user, "since": since, "until": until, "by": by}
    values = {"captions": branches.captions(caller, page.items), "has_facts": has_facts, "command": suggesting(caller)}
    return render("sessions", caller, page=page, filters=filters, cursor=cursor, **values)


@get("/search", "read", limited=True, noted=False, slow=True)
def search(
    caller: Caller,
    q: Text = "",
    phrase: Text = "",
    user: Text = "",
    role: Text = "",
    since: Text = "",
    until: Text = "",
    using: Text = "",
    sandboxes: Text = "",
    cursor: Text = "",
) -> Html:
    log = caller.log
    options: dict[str, Any] = {"role": role or None, "phrase": phrase or None, "sandboxes": bool(sandboxes)}
    options |= days.period(since, until) | {"using": using or "search"}
    page = paging.hits(log, q, user or None, cursor, _PAGE, **options)
    if q or phrase:
        caller.saw("search", user=user or None)
    infos = {}
    for id in {hit.session for hit in page.items}:
        with suppress(convlog.NotFoundError, convlog.ErasedError):  # it went after it was found
            infos[id] = log.session(id).info()
    stored = None if caller.token.user else [status.name for status in log.status() if status.table]
    filters = {"q": q, "phrase": phrase, "user": user, "role": role, "since": since, "until": until}
    filters |= {"using": using, "sandboxes": sandboxes}
    values = {"infos": infos, "captions": branches.captions(caller, infos.values()), "command": suggesting(caller)}
    return render(
        "search", caller, page=page, filters=filters, cursor=cursor, stored=stored, most=paging.MAX_HITS, **values
    )


@get("/users", "read")
def users(caller: Caller, cursor: Text = "") -> Html:
    return render("users", caller, page=paging.of_rows(caller.log.users(after=cursor or None), _USERS), cursor=cursor)


@get("/users/{key:str}", "read", limited=True)
def person(caller: Caller, key: Key) -> Html:
    user = id_of(key)
    page = paging.sessions(caller.log, user, None, None, None, 10)
    if not caller.saw("facts", user=user):
        raise convlog.NotFoundError(f"there is no user {user!r} in tenant {caller.log.tenant!r}")
    return render(
        "user",
        caller,
        user=user,
        facts=caller.log.facts(user),
        page=page,
        captions=branches.captions(caller, page.items),
    )


ROUTES = [sessions, search, users, person]
