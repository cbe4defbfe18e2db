"""What concerns a whole tenant, and the health check."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

import litestar
import msgspec
from litestar.params import JSONBody, QueryParameter

import convlog
from convlog.server import paging
from convlog.server.api.shapes import PROBLEMS, Cursor, Limit, Name, RequestBody, User, get, post
from convlog.server.gate import AnyRequest, Caller, Gate
from convlog.server.paging import Page

_TIME = {"format": "date-time"}
Since = Annotated[str | None, QueryParameter(description="Last written to from this time.", schema_extra=_TIME)]
Until = Annotated[str | None, QueryParameter(description="Last written to before this time.", schema_extra=_TIME)]
By = Annotated[
    Literal["written", "said"],
    QueryParameter(description="With `said`, the times and the order are those of messages, imported ones too."),
]
Words = Annotated[str | None, QueryParameter(description="The words to look for.", max_length=2000)]
Phrase = Annotated[str | None, QueryParameter(description="Exactly these words, in this order.", max_length=2000)]
SaidSince = Annotated[str | None, QueryParameter(description="Said from this time.", schema_extra=_TIME)]
SaidUntil = Annotated[str | None, QueryParameter(description="Said before this time.", schema_extra=_TIME)]
Roles = Annotated[str | None, QueryParameter(description="In this role, or in any of several: `user,tool`.")]
Using = Annotated[str, QueryParameter(description="The table: `search` for words, `meaning`, or one of your own.")]
Sandboxes = Annotated[bool, QueryParameter(description="Look in sandbox forks too.")]


class Verify(RequestBody):
    checkpoint: str | None = None
    public_key: str | None = None


class Damage(msgspec.Struct):
    session: str | None
    version: int | None
    cause: str


class Verified(msgspec.Struct):
    ok: bool
    keyed: bool
    sessions: int
    events: int
    proved: str
    problems: list[Damage]


class Erase(RequestBody):
    user: Name | None = None
    session: Name | None = None
    dry_run: bool = False
    reason: str | None = None


class Quote(msgspec.Struct):
    session: str
    version: int


class Erased(msgspec.Struct):
    dry_run: bool
    sessions: list[str]
    users: list[str]
    events: int
    facts: int
    quoted_in: list[Quote]
    receipt: str
    scrubbed: bool
    scrub_error: str | None


class Health(msgspec.Struct):
    status: str


@get("/sessions", "read", limited=True)
def sessions(
    caller: Caller,
    user: User = None,
    since: Since = None,
    until: Until = None,
    by: By = "written",
    cursor: Cursor = None,
    limit: Limit = 25,
) -> Page[convlog.SessionInfo]:
    """Sessions, newest activity first."""
    if by == "said":
        found = caller.log.sessions(
            user=user, since=_instant(since), until=_instant(until), by=by, after=cursor or None
        )
        return paging.of_rows(found, limit)
    return paging.sessions(caller.log, user, _instant(since), _instant(until), cursor, limit)


@get("/search", "read", limited=True, slow=True)
def search(
    caller: Caller,
    q: Words = None,
    user: User = None,
    since: SaidSince = None,
    until: SaidUntil = None,
    role: Roles = None,
    phrase: Phrase = None,
    using: Using = "search",
    sandboxes: Sandboxes = False,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> paging.HitPage:
    """Messages that match some words, best first.

    Give `q`, `phrase` or both. The pages end after 500 hits, and `truncated` then says whether more messages match.
    An excerpt's `matches` count Unicode code points.
    """
    if q is None and phrase is None:
        raise convlog.InvalidInputError("give `q`, `phrase` or both")
    roles = None if role is None else role.split(",")
    filters = {"since": _instant(since), "until": _instant(until), "role": roles, "phrase": phrase}
    return paging.hits(caller.log, q or "", user, cursor, limit, using=using, sandboxes=sandboxes, **filters)


@post("/verify", "read", noted=False, slow=True)
def verify(caller: Caller, data: JSONBody[Verify]) -> Verified:
    """Check all that is stored for the tenant.

    It reads every event. With the text of a `checkpoint`, it also finds a cut tail or a restored backup.
    The result goes on the administrative record, and the inspector shows it.
    """
    report = caller.log.verify(checkpoint=data.checkpoint, public_key=data.public_key, record=True, actor=caller.name)
    return msgspec.convert(report, Verified, from_attributes=True)


@post("/erase", "admin", slow=True)
def erase(caller: Caller, data: JSONBody[Erase]) -> Erased:
    """Erase a user, or a session with its forks, for good.

    The `reason` outlives the erasure, so name nobody in it.
    """
    report = caller.log.erase(**msgspec.structs.asdict(data), actor=caller.name)
    quotes = [Quote(*place) for place in report.quoted_in]
    return msgspec.convert(msgspec.structs.asdict(report) | {"quoted_in": quotes}, Erased)


@litestar.get(
    "/health",
    operation_id="health",
    summary="Whether the store answers",
    description="Needs no token, and takes any `Host`.",
    responses={status: PROBLEMS[status] for status in (400, 500, 503)},
    security=[{}],
    opt={"role": None, "any_host": True},  # a probe names the pod's own address, and the answer holds no data
)
async def health(request: AnyRequest) -> Health:
    gate = Gate.of(request)
    await gate.hop(gate.log.tokens)
    return Health("ok")


def _instant(text: str | None) -> datetime | None:
    """The framework would also take a number, and so read 20250314 as a day in 1970."""
    if text is None:
        return None
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    raise convlog.InvalidInputError(f"{text!r:.40} is not a time with a zone; write it like 2025-03-14T09:30:00Z")


ROUTES = [sessions, search, verify, erase, health]
