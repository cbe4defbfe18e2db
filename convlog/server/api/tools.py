"""Tool runs, and the approvals that allow them. The token that asks for an approval cannot also decide it."""

from datetime import datetime
from typing import Annotated, Any

from litestar.params import JSONBody

import convlog
from convlog import events
from convlog.domain import tools
from convlog.server import paging
from convlog.server.api.shapes import (
    Cursor,
    Limit,
    Name,
    Object,
    RequestBody,
    SessionId,
    User,
    Written,
    get,
    name_parameter,
    post,
)
from convlog.server.gate import Caller
from convlog.server.paging import Number, Page

ApprovalId = Annotated[str, name_parameter(description="The approval's id.")]


class ToolStart(RequestBody):
    tool: Name
    arguments: Any = None
    call_id: str | None = None
    approval: Name | None = None
    user: Name | None = None
    meta: Object | None = None


class ToolEnd(RequestBody):
    started: Number
    result: Any = None
    error: str | None = None
    meta: Object | None = None


class ApprovalRequest(RequestBody):
    id: Name
    tool: Name
    arguments: Any = None
    reason: str | None = None
    user: Name | None = None
    meta: Object | None = None


class Decision(RequestBody):
    id: Name
    comment: str | None = None
    meta: Object | None = None


@post("/start-tool", "write", limited=True)
def start_tool(caller: Caller, session: SessionId, data: JSONBody[ToolStart]) -> Written:
    """Log that a tool is about to run.

    With the id of an `approval` it spends that. If the answer is a conflict, the tool must not run.
    """
    chat = caller.log.session(session, user=data.user)
    ids: dict[str, Any] = {"call_id": data.call_id, "approval": data.approval}
    return Written(chat.start_tool(data.tool, data.arguments, **ids, actor=caller.name, meta=data.meta))


@post("/finish-tool", "write", limited=True)
def finish_tool(caller: Caller, session: SessionId, data: JSONBody[ToolEnd]) -> Written:
    """Log how a tool ended.

    `started` is the version that `start-tool` gave. A run ends once, so a retry writes nothing.
    """
    chat, ending = caller.started(session), tools.draft_finish(data.started, data.result, data.error)
    for event in chat.events(data.started):
        if isinstance(event, events.ToolFinished) and event.about == data.started:
            if (event.result, event.error) != (ending.result, ending.error):
                raise convlog.ConflictError(f"that run has already ended otherwise, at version {event.version}")
            return Written(event.version)
    return Written(chat.finish_tool(data.started, data.result, error=data.error, actor=caller.name, meta=data.meta))


@post("/request-approval", "write", limited=True)
def request_approval(caller: Caller, session: SessionId, data: JSONBody[ApprovalRequest]) -> convlog.Approval:
    """Ask a person to allow one run of a tool with these arguments.

    Asking again under the same `id` writes nothing, and tells how that approval stands.
    """
    return caller.log.session(session, user=data.user).request_approval(
        data.tool, data.arguments, id=data.id, reason=data.reason, actor=caller.name, meta=data.meta
    )


@post("/approve", "review", limited=True)
def approve(caller: Caller, session: SessionId, data: JSONBody[Decision]) -> convlog.Approval:
    """Allow the run. A second decision is a conflict."""
    return caller.started(session).approve(data.id, actor=caller.name, comment=data.comment, meta=data.meta)


@post("/deny", "review", limited=True)
def deny(caller: Caller, session: SessionId, data: JSONBody[Decision]) -> convlog.Approval:
    """Refuse the run. A second decision is a conflict."""
    return caller.started(session).deny(data.id, actor=caller.name, comment=data.comment, meta=data.meta)


@get("/approval", "read", limited=True)
def approval(caller: Caller, session: SessionId, id: ApprovalId) -> convlog.Approval:
    """How one approval stands."""
    return caller.started(session).approval(id)


@get("/approvals", "read", limited=True)
def approvals(caller: Caller, user: User = None, cursor: Cursor = None, limit: Limit = 50) -> Page[convlog.Approval]:
    """The approvals that wait for a decision, oldest first."""
    waiting = sorted(caller.log.approvals(user=user), key=_place)
    if cursor:  # a place and not a count, so that deciding one page's approvals skips none on the next
        start = paging.place(cursor)
        waiting = [each for each in waiting if _place(each) >= start]
    return Page(waiting[:limit], paging.cursor_of(_place(waiting[limit])) if len(waiting) > limit else None)


def _place(approval: convlog.Approval) -> tuple[datetime, str]:
    return approval.time, approval.session


ROUTES = [start_tool, finish_tool, request_approval, approve, deny, approval, approvals]
