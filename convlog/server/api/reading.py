"""Reads from one session, now or at a version."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from litestar import Response
from litestar.params import QueryParameter

import convlog
from convlog.server import paging
from convlog.server.api.shapes import At, Cursor, Limit, SessionId, User, get, name_parameter, number_parameter
from convlog.server.gate import Caller
from convlog.server.paging import CallSummary, Page, VersionRange
from convlog.server.records import EventRecord

Last = Annotated[int | None, number_parameter(description="At most this many messages.")]
Tokens = Annotated[int | None, number_parameter(description="At most about this many tokens.")]
Alternate = Annotated[bool, QueryParameter(description="Join neighbours of one role.")]
Version = Annotated[int, number_parameter(description="Of a call, or of a message that it produced.")]
Versions = Annotated[int, QueryParameter(description="How many versions a page covers.", ge=1, le=500)]
Owner = Annotated[str | None, name_parameter(description="It must be this user's.")]
Kind = Annotated[str, name_parameter(description="Such as `shop.feedback`.")]
EventKey = Annotated[str | None, name_parameter(description="It must have this key.")]
Either = Annotated[str | None, name_parameter(description="Those that this session sees.")]


class Window(msgspec.Struct):
    messages: list[dict[str, Any]]
    version: int


class Facts(msgspec.Struct):
    facts: dict[str, convlog.Fact]


class AuditRow(msgspec.Struct):
    session: str | None
    version: int
    time: datetime
    actor: str | None
    action: str
    role: str | None
    tool: str | None
    call_id: str | None
    detail: str | None
    about: int | None


class CallDetail(msgspec.Struct):
    call: CallSummary
    exact: bool
    sent: list[dict[str, Any]]
    response: Any


@get("/window", "read", limited=True)
def window(
    caller: Caller,
    session: SessionId,
    last: Last = None,
    tokens: Tokens = None,
    alternate: Alternate = False,
    at: At = None,
    user: Owner = None,
) -> Window:
    """What to send to a model.

    Pass its `version` as `expect` when you append. A session that has not started is empty, at version 0.
    """
    chat = caller.log.session(session, user=user)
    version = chat.version if at is None else at  # read first, so that a write in between can only cause a conflict
    return Window((chat if at is None else chat.at(at)).window(last, tokens=tokens, alternate=alternate), version)


@get("/session", "read", limited=True)
def describe(caller: Caller, session: SessionId) -> convlog.SessionInfo:
    """One session's user, title, version and parent."""
    return caller.log.session(session).info()


@get("/messages", "read", limited=True)
def messages(
    caller: Caller, session: SessionId, at: At = None, cursor: Cursor = None, limit: Limit = 50
) -> Page[convlog.Entry]:
    """The transcript.

    The first page has the newest messages, and `next` leads to earlier ones. Each page is oldest first.
    """
    found = _past(caller, session, at).entries(paging.number(cursor), limit + 1)
    return Page(found[-limit:], paging.cursor_of(found[1].version) if len(found) > limit else None)


@get("/events", "read", limited=True)
def events(caller: Caller, session: SessionId, cursor: Cursor = None, limit: Versions = 100) -> Page[EventRecord]:
    """Every event, inherited ones too, oldest first."""
    span = VersionRange.forwards(caller.started(session), cursor, limit)
    return span.page(map(EventRecord.of, span.events()))


@get("/latest", "read", limited=True)
def latest(caller: Caller, session: SessionId, kind: Kind, key: EventKey = None) -> EventRecord:
    """The newest event of one of your own kinds."""
    if (found := caller.started(session).latest(kind, key)) is None:
        raise convlog.NotFoundError(f"session {session!r} has no such event")
    return EventRecord.of(found)


@get("/audit", "read", limited=True)
def audit(caller: Caller, session: SessionId, cursor: Cursor = None, limit: Versions = 100) -> Page[AuditRow]:
    """Who did what and when, oldest first."""
    span = VersionRange.forwards(caller.started(session), cursor, limit)
    return span.page(msgspec.convert(row, AuditRow) for row in span.audit())


@get("/facts", "read", limited=True)
def facts(caller: Caller, session: Either = None, user: User = None, at: At = None) -> Facts:
    """Facts, each with its source.

    Name a `session`, perhaps with `at`, or else a `user`.
    """
    if session is not None and user is None:
        return Facts(_past(caller, session, at).facts())
    if user is None or session is not None or at is not None:
        raise convlog.InvalidInputError("name either a session, perhaps with at, or a user")
    return Facts(caller.log.facts(user))


@get("/calls", "read", limited=True)
def calls(caller: Caller, session: SessionId, cursor: Cursor = None, limit: Versions = 100) -> Page[CallSummary]:
    """Recorded model calls, oldest first.

    A page can be empty and still have a `next`.
    """
    span = VersionRange.forwards(caller.started(session), cursor, limit)
    return span.page(span.calls())


@get("/call", "read", limited=True)
def call(caller: Caller, session: SessionId, version: Version) -> CallDetail:
    """The call behind a version: what the model was told, and what it said."""
    found = caller.log.session(session).call(version)
    return CallDetail(paging.summary(found), found.exact, found.sent, found.response)


@get("/request", "read", limited=True, media_type="application/octet-stream")
def request_body(caller: Caller, session: SessionId, version: Version) -> Response[bytes]:
    """That call's request, byte for byte.

    The header `Convlog-Exact` is false if some of it was redacted.
    """
    found = caller.log.session(session).call(version)
    return Response(found.request, headers={"convlog-exact": str(found.exact).lower()})


def _past(caller: Caller, session: str, at: int | None) -> convlog.Past:
    chat = caller.started(session)
    return chat if at is None else chat.at(at)


ROUTES = [window, describe, messages, events, latest, audit, facts, calls, call, request_body]
