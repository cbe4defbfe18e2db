"""One session: its conversation at any version, its calls, its audit trail and its events."""

import uuid
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec
from litestar.params import QueryParameter, URLEncodedBody
from litestar.response import Redirect

import convlog
from convlog import events
from convlog.server.gate import Caller
from convlog.server.inspector import changes, charts, chat, trail
from convlog.server.inspector.links import At, Key, Text, Version, event_url, id_of
from convlog.server.inspector.notes import open_session
from convlog.server.inspector.rendering import Html, escaped, get, post, render
from convlog.server.paging import Number, VersionRange
from convlog.server.records import EventRecord

Last = Annotated[int, QueryParameter(ge=1, le=200)]

_CHAT, _WINDOW = 60, 20  # versions to a page, and messages in the window that is shown at first


class FeedbackForm(msgspec.Struct):
    at: Number
    verdict: Literal["good", "bad", "withdraw"]
    comment: str = ""


@get("/sessions/{key:str}", "read", limited=True)
def conversation(
    caller: Caller, key: Key, v: Version = None, start: Version = None, to: Version = None, last: Last = _WINDOW
) -> Html:
    """`v` is the version that the session is seen at. This page of it begins at `start`, or else ends at `to`."""
    return conversation_page(caller, id_of(key), v, start, to, last)


def conversation_page(
    caller: Caller,
    id: str,
    v: int | None,
    start: int | None = None,
    to: int | None = None,
    last: int = _WINDOW,
    *,
    refused: dict[str, object] | None = None,
) -> Html:
    """`refused` has what the fork form was sent with, and the `reason` why no fork was made."""
    session, info = open_session(caller, id)
    v = None if v == info.version else v  # the newest version is now, and facts may have changed elsewhere since
    past = session.at(info.version if v is None else v)
    span = _span(past, start, to, _CHAT)
    lines, feedback = chat.lines(past, span), defaultdict(list)
    for given in past.feedback_on(
        {line.event.place for line in lines if isinstance(line.event, events.MessageAppended)}
    ):
        feedback[given.message].append(given)
    branched = v is None and len(session.family()) > 1
    views = {
        "runs": chat.runs(lines),
        "feedback": feedback,
        "alternatives": chat.alternatives(session, lines) if branched else {},
        "current": session.current_branch() if branched else None,
        "window": past.window(last),
        "facts": (session if v is None else past).facts(),
        "fork": refused or {"id": "", "sandbox": True, "reason": ""},
        "suggested": uuid.uuid4().hex,
    }
    return render("conversation", caller, info=info, v=v, last=last, span=span, from_top=start is not None, **views)


@post("/sessions/{key:str}/feedback", "review", limited=True, status=303)
def leave_feedback(caller: Caller, key: Key, data: URLEncodedBody[FeedbackForm]) -> Redirect:
    session = caller.started(id_of(key))
    if data.verdict == "withdraw":
        session.withdraw_feedback(data.at, actor=caller.name)
    else:
        score = data.verdict == "good"
        session.feedback(data.at, score, comment=data.comment.strip() or None, actor=caller.name)
    return Redirect(event_url(session.id, data.at), status_code=303)


@get("/sessions/{key:str}/calls", "read", limited=True)
def calls(caller: Caller, key: Key, start: Version = None, to: Version = None) -> Html:
    session, info = open_session(caller, id_of(key))
    found = (span := _span(session, start, to, trail.SIZE)).calls()
    chart = charts.bars([(f"v{c.version}", c.usage.input, c.usage.output, c.usage.total is None) for c in found])
    return render("calls", caller, info=info, span=span, calls=found, chart=chart, total=session.usage())


@get("/sessions/{key:str}/calls/{version:int}", "read", limited=True)
def call(caller: Caller, key: Key, version: At) -> Html:
    session, info = open_session(caller, id_of(key))
    found, changed = session.call(version), None
    with suppress(convlog.NotFoundError):  # it is the first call
        changed = changes.between(session.call(found.version - 1), found)
    request = found.request
    raw = request.decode(errors="backslashreplace")
    shown = {"raw": raw, "escapes": escaped(raw), "binary": raw.encode() != request}
    return render("call", caller, info=info, call=found, settings=changes.settings(found), changes=changed, **shown)


@get("/sessions/{key:str}/audit", "read", limited=True)
def audit(caller: Caller, key: Key, start: Version = None, to: Version = None, at: Text = "", actor: Text = "") -> Html:
    """`at` is a version or a time in UTC, from which the page begins."""
    session, info = open_session(caller, id_of(key))
    past, problem = session.at(info.version), ""
    if at.strip():
        try:
            start = past.at(_point(at.strip())).version
        except (convlog.InvalidInputError, convlog.NotFoundError) as error:
            problem = str(error)
    span = _span(past, start, to, trail.SIZE)
    found = trail.of_actor(past, span, actor, forwards=start is not None) if actor else trail.page(past, span)
    asked = {"at": at, "actor": actor, "problem": problem, "found": start if at.strip() else None}
    page = render("audit", caller, info=info, span=found.span, rows=found.rows, margin=trail.MARGIN, **asked)
    page.status_code = 400 if problem else 200
    return page


@get("/sessions/{key:str}/events/{version:int}", "read", limited=True)
def event(caller: Caller, key: Key, version: At) -> Html:
    session, info = open_session(caller, id_of(key))
    [found] = VersionRange.ending(session.at(version), None, 1).events()
    return render("event", caller, info=info, event=EventRecord.of(found))


def _span(past: convlog.Past, start: int | None, to: int | None, size: int) -> VersionRange:
    if start is None or start > (end := past.version):
        return VersionRange.ending(past, to, size)
    return VersionRange(past, start, start + size - 1, end)


def _point(text: str) -> int | datetime:
    with suppress(ValueError):
        if (number := text.removeprefix("v")).isdecimal():
            return int(number)
        time = datetime.fromisoformat(text)
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    raise convlog.InvalidInputError(f"{text!r:.40} is no version or time; write it like 120 or 2025-03-14 09:30")


ROUTES = [conversation, leave_feedback, calls, call, audit, event]
