"""Writes to a session. The first one starts it. Each can be sent again after a lost reply, and says how."""

from typing import Annotated, Any

import msgspec
from litestar.params import HeaderParameter, JSONBody

import convlog
from convlog import events
from convlog.server.api.shapes import Name, Object, RequestBody, SessionId, Written, post
from convlog.server.gate import Caller
from convlog.server.paging import Number

Key = Annotated[
    str | None,
    HeaderParameter(name="Idempotency-Key", description="A repeat in this session writes nothing.", max_length=256),
]


class Append(RequestBody):
    messages: Annotated[list[Object], msgspec.Meta(min_length=1)]
    user: Name | None = None
    expect: Number | None = None
    meta: Object | None = None


class Remember(RequestBody):
    facts: Object
    user: Name | None = None
    about: Number | None = None
    meta: Object | None = None


class Forget(RequestBody):
    names: Annotated[list[Name], msgspec.Meta(min_length=1)]
    meta: Object | None = None


class Reduce(RequestBody):
    through: Number
    summary: str
    read_at: Number | None = None
    meta: Object | None = None


class Undo(RequestBody):
    expect: Number
    meta: Object | None = None


class Label(RequestBody):
    title: str | None = None
    archived: bool | None = None
    family: bool = False
    meta: Object | None = None


class Fork(RequestBody):
    id: Name
    at: Number | None = None
    before: Number | None = None
    sandbox: bool = False
    meta: Object | None = None


class Delete(RequestBody):
    family: bool = False
    unchanged_since: Number | None = None
    meta: Object | None = None


class Deletion(msgspec.Struct):
    opaque_id: str


class Emit(RequestBody):
    kind: Name
    data: Any = None
    key: Name | None = None
    protocol: list[str] = []
    about: Number | None = None
    schema: Number = 1
    expect: Number | None = None
    user: Name | None = None
    meta: Object | None = None


class Assign(RequestBody):
    user: Name
    meta: Object | None = None


@post("/messages", "write", limited=True)
def append(caller: Caller, session: SessionId, data: JSONBody[Append], key: Key = None) -> Written:
    """Append messages, atomically.

    The first write starts the session, for `user`. With `expect`, it is a conflict if the transcript changed after
    that version. To retry safely, send an `Idempotency-Key`.
    """
    chat = caller.log.session(session, user=data.user)
    return Written(
        chat.append(data.messages, expect=data.expect, idempotency_key=key, actor=caller.name, meta=data.meta)
    )


@post("/facts", "write", limited=True)
def remember(caller: Caller, session: SessionId, data: JSONBody[Remember]) -> Written:
    """Set facts about the session's user.

    `about` is the version of the message that supports them.
    """
    chat = caller.log.session(session, user=data.user)
    return Written(chat.remember(data.facts, about=data.about, actor=caller.name, meta=data.meta))


@post("/forget", "write", limited=True)
def forget(caller: Caller, session: SessionId, data: JSONBody[Forget]) -> Written:
    """Remove facts, wherever they were learned."""
    return Written(caller.started(session).forget(*data.names, actor=caller.name, meta=data.meta))


@post("/reduce", "write", limited=True)
def reduce(caller: Caller, session: SessionId, data: JSONBody[Reduce]) -> Written:
    """Let a summary stand, in the window, for the messages up to a version.

    It is a conflict if one of them was taken back or replaced after `read_at`, the session's version when you read
    them. By default that is `through`.
    """
    chat = caller.started(session)
    return Written(chat.reduce(data.through, data.summary, read_at=data.read_at, actor=caller.name, meta=data.meta))


@post("/undo", "write", limited=True)
def undo(caller: Caller, session: SessionId, data: JSONBody[Undo]) -> Written:
    """Retract the message that was last at version `expect`.

    It stays in the log, and the facts that rest on it are withdrawn. A retry retracts nothing more, and gets the same
    answer.
    """
    chat = caller.started(session)
    try:
        return Written(chat.undo(expect=data.expect, actor=caller.name, meta=data.meta))
    except convlog.ConflictError:  # its advice, to read again and retry, would cost a second message
        if version := _undone(chat, data, caller.name):
            return Written(version)
        raise


@post("/label", "write", limited=True)
def label(caller: Caller, session: SessionId, data: JSONBody[Label]) -> Written:
    """Set the title, whether it is archived, or both. `family` does it in every branch."""
    chat = caller.started(session)
    return Written(chat.label(**msgspec.structs.asdict(data), actor=caller.name))


@post("/events", "write", limited=True)
def emit(caller: Caller, session: SessionId, data: JSONBody[Emit]) -> Written:
    """Log an event of your own. Its `kind` needs a dot, like `shop.feedback`.

    With `expect`, it is a conflict if another of this kind was logged after that version, so a retry adds none.
    """
    fields = msgspec.structs.asdict(data)
    return Written(caller.log.session(session, user=fields.pop("user")).emit(**fields, actor=caller.name))


@post("/assign", "write", limited=True)
def assign(caller: Caller, session: SessionId, data: JSONBody[Assign]) -> Written:
    """Give an anonymous session, and its whole fork family, a user."""
    return Written(caller.started(session).assign(data.user, actor=caller.name, meta=data.meta))


@post("/fork", "write", limited=True, status=201)
def fork(caller: Caller, session: SessionId, data: JSONBody[Fork]) -> convlog.SessionInfo:
    """Branch off now, at a version, or just before a message.

    It is a conflict if a session has that `id`, so a retry makes no second fork.
    """
    options = msgspec.structs.asdict(data)
    return caller.started(session).fork(**options, actor=caller.name).info()


@post("/delete", "write", limited=True)
def delete(caller: Caller, session: SessionId, data: JSONBody[Delete]) -> Deletion:
    """Delete the session and free its id. Its forks live on, unless `family` takes every branch.

    It stays stored until it expires, and holds, exports and erasure take `opaque_id` for it. A retry gets a 404, unless
    the id was used again. With `unchanged_since`, it is a conflict if the session is at another version.
    """
    opaque_id = caller.log.session(session).delete(**msgspec.structs.asdict(data), actor=caller.name)
    if opaque_id is None:
        raise convlog.NotFoundError(f"there is no session {session!r} in tenant {caller.log.tenant!r}")
    return Deletion(opaque_id)


def _undone(chat: convlog.Session, undo: Undo, actor: str) -> int | None:
    """The version at which this same undo landed, if it was the next change to the transcript after `expect`."""
    changes = (each for each in chat.events(undo.expect) if isinstance(each, events.TranscriptChange))
    first = next((each for each in changes if not isinstance(each, events.Confirmed)), None)  # which moves no message
    if isinstance(first, events.Retracted) and (first.actor, first.meta) == (actor, undo.meta):
        return first.version
    return None


ROUTES = [append, remember, forget, reduce, undo, label, emit, assign, fork, delete]
