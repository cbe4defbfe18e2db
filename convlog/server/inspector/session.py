"""One session: its conversation at any version, its calls, its audit trail and its events."""

from contextlib import suppress
from typing import Annotated

import msgspec
from litestar.params import QueryParameter

from convlog.server.gate import Caller
from convlog.server.inspector import charts, chat
from convlog.server.inspector.links import At, Key, Version, id_of
from convlog.server.inspector.notes import open_session
from convlog.server.inspector.rendering import Html, get, render
from convlog.server.paging import Span
from convlog.server.records import EventRecord

Last = Annotated[int, QueryParameter(ge=1, le=200)]

_CHAT, _TABLE = 60, 150  # versions to a page


@get("/sessions/{key:str}", "read")
def conversation(caller: Caller, key: Key, v: Version = None, to: Version = None, last: Last = 20) -> Html:
    """`v` is the version that the session is seen at, and `to` the last one on this page of it."""
    session, info = open_session(caller, id_of(key))
    past = session.at(info.version if v is None else v)
    span = Span.ending(past, to, _CHAT)
    views = {"window": past.window(last), "facts": (session if v is None else past).facts()}
    return render("conversation", caller, info=info, v=v, last=last, span=span, lines=chat.lines(past, span), **views)


@get("/sessions/{key:str}/calls", "read")
def calls(caller: Caller, key: Key, to: Version = None) -> Html:
    session, info = open_session(caller, id_of(key))
    found = (span := Span.ending(session, to, _TABLE)).calls()
    chart = charts.bars([(f"v{call.version}", call.usage.input, call.usage.output) for call in found])
    return render("calls", caller, info=info, span=span, calls=found, chart=chart)


@get("/sessions/{key:str}/calls/{version:int}", "read")
def call(caller: Caller, key: Key, version: At) -> Html:
    session, info = open_session(caller, id_of(key))
    found = session.call(version)
    raw = found.request.decode(errors="backslashreplace")
    return render("call", caller, info=info, call=found, raw=raw, settings=_settings(raw))


@get("/sessions/{key:str}/audit", "read")
def audit(caller: Caller, key: Key, to: Version = None) -> Html:
    session, info = open_session(caller, id_of(key))
    span = Span.ending(session, to, _TABLE)
    return render("audit", caller, info=info, span=span, rows=list(span.audit()))


@get("/sessions/{key:str}/events/{version:int}", "read")
def event(caller: Caller, key: Key, version: At) -> Html:
    session, info = open_session(caller, id_of(key))
    [found] = Span.ending(session.at(version), None, 1).events()
    return render("event", caller, info=info, event=EventRecord.of(found))


def _settings(request: str) -> dict[str, object]:
    """What a request holds besides its messages, such as instructions and tools."""
    with suppress(msgspec.DecodeError, RecursionError):
        fields = msgspec.json.decode(request, type=dict[str, object])
        return {name: value for name, value in fields.items() if name not in ("messages", "input", "model")}
    return {}


ROUTES = [conversation, calls, call, audit, event]
