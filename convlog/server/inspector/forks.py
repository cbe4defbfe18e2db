"""A session's family of forks: drawn, compared, and added to."""

import msgspec
from litestar.params import URLEncodedBody
from litestar.response import Redirect

import convlog
from convlog.server.gate import Caller
from convlog.server.inspector import charts, chat
from convlog.server.inspector.links import Key, Version, id_of, session_url
from convlog.server.inspector.notes import open_session
from convlog.server.inspector.rendering import Html, get, post, render
from convlog.server.paging import Number, VersionRange

_BRANCHES, _VERSIONS = 100, 40  # to a page


class ForkForm(msgspec.Struct):
    at: Number
    id: str = ""
    sandbox: bool = False


@get("/sessions/{key:str}/forks", "read", limited=True)
def tree(caller: Caller, key: Key, start: Version = None) -> Html:
    session, info = open_session(caller, id_of(key))
    branches = charts.tree(session.family())
    if start is None:
        row = [each.info.id for each in branches].index(info.id)
        start = row - row % _BRANCHES
    shown = branches[start : start + _BRANCHES]
    return render("forks", caller, info=info, branches=shown, start=start, size=_BRANCHES, total=len(branches))


@get("/sessions/{key:str}/compare/{other:str}", "read", limited=True)
def compare(caller: Caller, key: Key, other: Key, start: Version = None) -> Html:
    sides = [open_session(caller, id_of(each)) for each in (key, other)]
    (session, left), (_, right) = sides
    shared = _shared({info.id: info for info in session.family()}, left.id, right.id)
    first = shared + 1 if start is None else start
    last, end = first + _VERSIONS - 1, max(left.version, right.version)
    columns = [(info, chat.lines(each, VersionRange(each, first, last, info.version))) for each, info in sides]
    common = session.at(shared).entries(limit=2) if shared > 0 and start is None else []
    pages = {"earlier": first - _VERSIONS if first > shared + 1 else None, "later": last + 1 if last < end else None}
    return render("compare", caller, info=left, other=right, shared=shared, common=common, columns=columns, **pages)


@post("/sessions/{key:str}/fork", "write", limited=True, status=303)
def fork(caller: Caller, key: Key, data: URLEncodedBody[ForkForm]) -> Redirect:
    made = caller.log.session(id_of(key)).fork(data.at, id=data.id or None, sandbox=data.sandbox, actor=caller.name)
    return Redirect(session_url(made.id), status_code=303)


def _shared(family: dict[str, convlog.SessionInfo], one: str, other: str) -> int:
    """The last version that two sessions have in common, or -1. Their fork points tell it, with no message read."""
    if other not in family:
        return -1
    ours, theirs = _inherited(family, one), _inherited(family, other)
    return max((min(ours[id], theirs[id]) for id in ours.keys() & theirs.keys()), default=-1)


def _inherited(family: dict[str, convlog.SessionInfo], id: str) -> dict[str, int]:
    """For a session and each of its ancestors, the last of that one's versions that it has."""
    info = family[id]
    reach = {id: (version := info.version)}
    while info.parent is not None and info.forked_at is not None:
        reach[info.parent] = version = min(version, info.forked_at)
        info = family[info.parent]
    return reach


ROUTES = [tree, compare, fork]
