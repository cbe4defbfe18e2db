"""A session's family of forks: drawn, compared, and added to."""

from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from litestar import Response
from litestar.params import URLEncodedBody
from litestar.response import Redirect

import convlog
from convlog.server.gate import Caller
from convlog.server.inspector import charts
from convlog.server.inspector.branches import opening
from convlog.server.inspector.chat import ChatLine
from convlog.server.inspector.links import Key, Version, id_of, session_url
from convlog.server.inspector.notes import open_session
from convlog.server.inspector.rendering import Html, get, post, render
from convlog.server.inspector.session import conversation_page
from convlog.server.paging import Number

_BRANCHES, _MESSAGES = 100, 30  # to a page


class ForkForm(msgspec.Struct):
    at: Number
    id: str = ""
    suggested: str = ""  # the id to take if none is typed, so that sending one form twice names one fork
    sandbox: bool = False


class Column(NamedTuple):
    info: convlog.SessionInfo
    lines: list[ChatLine]
    last: int  # the next page begins after this version
    more: bool


@get("/sessions/{key:str}/forks", "read", limited=True)
def tree(caller: Caller, key: Key, start: Version = None) -> Html:
    session, info = open_session(caller, id_of(key))
    branches = charts.tree(session.family())
    if start is None:
        row = [each.info.id for each in branches].index(info.id)
        start = row - row % _BRANCHES
    shown, pages = branches[start : start + _BRANCHES], {"start": start, "size": _BRANCHES, "total": len(branches)}
    labels = {
        "current": session.current_branch(),
        "openings": {each.info.id: opening(caller.log, each.info) for each in shown},
    }
    return render("forks", caller, info=info, branches=shown, **labels, **pages)


@get("/sessions/{key:str}/compare/{other:str}", "read", limited=True)
def compare(caller: Caller, key: Key, other: Key, left: Version = None, right: Version = None) -> Html:
    """The columns begin at the first difference, or else after the versions `left` and `right`."""
    (one, info), (two, other_info) = (open_session(caller, id_of(each)) for each in (key, other))
    one_past, two_past = one.at(info.version), two.at(other_info.version)
    found = one_past.difference(two_past)
    columns = [_column(one_past, info, found.left, left), _column(two_past, other_info, found.right, right)]
    later_page = left is not None or right is not None
    return render("compare", caller, info=info, difference=found, columns=columns, later_page=later_page)


@post("/sessions/{key:str}/fork", "write", limited=True, status=303)
def fork(caller: Caller, key: Key, data: URLEncodedBody[ForkForm]) -> Response[Any]:
    parent, id = caller.started(id_of(key)), data.id.strip() or data.suggested or None
    try:
        if data.id.isspace():
            raise convlog.InvalidInputError("an id cannot be only spaces; type one, or leave the field empty")
        id = parent.fork(data.at, id=id, sandbox=data.sandbox, actor=caller.name).id
    except (convlog.InvalidInputError, convlog.ConflictError) as error:
        taken = isinstance(error, convlog.ConflictError)
        if not (taken and _was_just_made(caller, id, parent.id, data)):
            refused = {"id": data.id, "sandbox": data.sandbox, "reason": str(error)}
            page = conversation_page(caller, parent.id, data.at, refused=refused)
            page.status_code = 409 if taken else 400
            return page
    return Redirect(session_url(id or ""), status_code=303)


def _was_just_made(caller: Caller, id: str | None, parent: str, data: ForkForm) -> bool:
    """Whether the id is taken by the very fork that the form asks for, as after a double click."""
    with suppress(convlog.NotFoundError):
        info = (made := caller.log.session(id)).info()
        if (info.parent, info.forked_at, info.version) == (parent, data.at, data.at + 1):
            sandbox = data.sandbox or caller.log.session(parent).info().sandbox
            return info.sandbox == sandbox and next(made.events(data.at)).actor == caller.name
    return False


def _column(past: convlog.Past, info: convlog.SessionInfo, first: convlog.Entry | None, after: int | None) -> Column:
    if after is None:
        after = first.version - 1 if first else info.version
    entries = list(islice(past.transcript(after), _MESSAGES + 1))
    sources = [entry.replaced or entry.version for entry in entries[:_MESSAGES]]
    held = {event.version: event for event in past.events(among=sources)}
    last = entries[len(sources) - 1].version if entries else after
    return Column(info, [ChatLine(held[version]) for version in sources], last, len(entries) > _MESSAGES)


ROUTES = [tree, compare, fork]
