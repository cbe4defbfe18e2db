"""One session: its conversation at any version, its calls, its audit trail and its events."""

from typing import Annotated

from litestar.params import QueryParameter

import convlog
from convlog.server.gate import Caller
from convlog.server.inspector import charts, chat
from convlog.server.inspector.links import At, Key, Version, id_of
from convlog.server.inspector.notes import open_session
from convlog.server.inspector.rendering import Html, get, render
from convlog.server.paging import VersionRange
from convlog.server.records import EventRecord

Last = Annotated[int, QueryParameter(ge=1, le=200)]

_CHAT, _TABLE = 60, 150  # versions to a page


@get("/sessions/{key:str}", "read", limited=True)
def conversation(caller: Caller, key: Key, v: Version = None, to: Version = None, last: Last = 20) -> Html:
    """`v` is the version that the session is seen at, and `to` the last one on this page of it."""
    session, info = open_session(caller, id_of(key))
    past = session.at(info.version if v is None else v)
    span = VersionRange.ending(past, to, _CHAT)
    views = {"window": past.window(last), "facts": (session if v is None else past).facts()}
    return render("conversation", caller, info=info, v=v, last=last, span=span, lines=chat.lines(past, span), **views)


@get("/sessions/{key:str}/calls", "read", limited=True)
def calls(caller: Caller, key: Key, to: Version = None) -> Html:
    session, info = open_session(caller, id_of(key))
    found = (span := VersionRange.ending(session, to, _TABLE)).calls()
    chart = charts.bars([(f"v{c.version}", c.usage.input, c.usage.output, c.usage.total is None) for c in found])
    return render("calls", caller, info=info, span=span, calls=found, chart=chart)


@get("/sessions/{key:str}/calls/{version:int}", "read", limited=True)
def call(caller: Caller, key: Key, version: At) -> Html:
    session, info = open_session(caller, id_of(key))
    found = session.call(version)
    raw = found.request.decode(errors="backslashreplace")
    return render("call", caller, info=info, call=found, raw=raw, settings=_settings(found))


@get("/sessions/{key:str}/audit", "read", limited=True)
def audit(caller: Caller, key: Key, to: Version = None) -> Html:
    session, info = open_session(caller, id_of(key))
    span = VersionRange.ending(session, to, _TABLE)
    return render("audit", caller, info=info, span=span, rows=list(span.audit()))


@get("/sessions/{key:str}/events/{version:int}", "read", limited=True)
def event(caller: Caller, key: Key, version: At) -> Html:
    session, info = open_session(caller, id_of(key))
    [found] = VersionRange.ending(session.at(version), None, 1).events()
    return render("event", caller, info=info, event=EventRecord.of(found))


def _settings(call: convlog.Call) -> dict[str, object]:
    """What a request holds besides its model and messages."""
    apart = {"instructions": call.instructions, "tools": call.tools}
    return {name: value for name, value in apart.items() if value} | call.settings


ROUTES = [conversation, calls, call, audit, event]
