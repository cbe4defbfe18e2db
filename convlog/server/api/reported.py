"""A model call that the client made itself, and reports afterwards."""

from typing import Annotated, Any

import msgspec
from litestar.params import JSONBody

import convlog
from convlog import events
from convlog.server import paging
from convlog.server.api.shapes import Name, Object, RequestBody, SessionId, post
from convlog.server.gate import Caller
from convlog.server.paging import CallSummary, Number


class ReportedCall(RequestBody):
    url: Annotated[str, msgspec.Meta(max_length=8192, description="Its path names the API. It is not stored.")]
    request: Annotated[str, msgspec.Meta(description="The body as it was sent.")]
    latency: Annotated[float, msgspec.Meta(ge=0, le=10**6, description="Seconds.")]
    response: Annotated[str | None, msgspec.Meta(description="The body as it came: JSON, or a whole stream.")] = None
    response_base64: Annotated[bytes | None, msgspec.Meta(description="The same, if it is binary.")] = None
    status: Annotated[int, msgspec.Meta(ge=100, le=599)] = 200
    content_type: str = "application/json"
    error: Annotated[str | None, msgspec.Meta(description="What broke the call, such as a timeout.")] = None
    user: Name | None = None
    expect: Number | None = None
    messages: bool = True
    resent: bool = False
    edits: bool = False
    purpose: Name | None = None
    context: list[str | Object] = []
    meta: Object | None = None


class ClientError(Exception):
    """What the client says broke its call."""


@post("/calls", "write", limited=True)
def report_call(caller: Caller, session: SessionId, data: JSONBody[ReportedCall]) -> CallSummary:
    """Record a model call that you made, with its new messages and its reply.

    With `expect`, it is a conflict if another call was recorded after that version, so a retry adds none.
    """
    response = _response(data)
    chat = caller.log.session(session, user=data.user)
    if data.expect is not None and any(isinstance(each, events.ModelCalled) for each in chat.events(data.expect)):
        raise convlog.ConflictError(f"session {session!r} has a call after version {data.expect}; nothing was written")
    options: dict[str, Any] = {
        name: getattr(data, name) for name in ("messages", "resent", "edits", "purpose", "context", "meta")
    }
    recorder = convlog.CallRecorder(chat, data.url, data.request.encode(), **options, actor=caller.name)
    version = recorder.begin()
    if response is not None:
        recorder.respond(data.status, data.content_type)
        recorder.feed(response)
    recorder.finish(ClientError(data.error) if data.error else None, latency=data.latency)
    return paging.summary(chat.call(version))


def _response(data: ReportedCall) -> bytes | None:
    if data.response is not None and data.response_base64 is not None:
        raise convlog.InvalidInputError("give response or response_base64, not both; nothing was written")
    response = data.response_base64 if data.response is None else data.response.encode()
    if response is None and not data.error:
        raise convlog.InvalidInputError("give the response, or the error that came in its place; nothing was written")
    return response


ROUTES = [report_call]
