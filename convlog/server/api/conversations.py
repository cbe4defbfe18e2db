"""A fork family as one conversation, and the tenant's users."""

from typing import Annotated

from litestar.params import JSONBody, QueryParameter

import convlog
from convlog.server import paging
from convlog.server.api.shapes import (
    Cursor,
    Limit,
    Object,
    RequestBody,
    SessionId,
    User,
    Written,
    get,
    number_parameter,
    post,
)
from convlog.server.gate import Caller
from convlog.server.paging import Page

Archived = Annotated[bool, QueryParameter(description="Also those that are archived.")]
Deleted = Annotated[bool, QueryParameter(description="Also those that are deleted, and not yet erased.")]
Version = Annotated[int, number_parameter(description="Of a message in the session's transcript.")]


class Switch(RequestBody):
    meta: Object | None = None


@get("/conversations", "read", limited=True)
def conversations(
    caller: Caller,
    user: User = None,
    archived: Archived = False,
    deleted: Deleted = False,
    cursor: Cursor = None,
    limit: Limit = 25,
) -> Page[convlog.ConversationInfo]:
    """One row for each fork family, newest activity first."""
    rows = caller.log.conversations(
        user=user, archived=archived, deleted=deleted, after=cursor or None, limit=limit + 1
    )
    return paging.of_rows(rows, limit)


@get("/alternatives", "read", limited=True)
def alternatives(caller: Caller, session: SessionId, version: Version) -> Page[convlog.Entry]:
    """The messages that stand in one message's place in any branch, oldest first."""
    return Page(caller.started(session).alternatives(version), None)


@post("/switch", "write", limited=True)
def switch(caller: Caller, session: SessionId, data: JSONBody[Switch]) -> Written:
    """Make the session its family's current branch, and let the user's facts follow it.

    If it already is, a retry writes nothing.
    """
    return Written(caller.started(session).switch(actor=caller.name, meta=data.meta))


@get("/users", "read")
def users(caller: Caller, cursor: Cursor = None, limit: Limit = 25) -> Page[convlog.UserInfo]:
    """Every user, also one who has facts and no session."""
    return paging.of_rows(caller.log.users(after=cursor or None), limit)


ROUTES = [conversations, alternatives, switch, users]
