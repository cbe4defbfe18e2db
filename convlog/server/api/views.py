"""Usage, feedback, and whole tables as files."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import IO, Annotated, Literal

import msgspec
from litestar.params import JSONBody, QueryParameter
from litestar.response import Stream

import convlog
from convlog import formats
from convlog.server.api.shapes import Name, Object, RequestBody, SessionId, User, Written, get, name_parameter, post
from convlog.server.api.tenant import _instant as instant
from convlog.server.gate import Caller
from convlog.server.paging import Number

_TIME, _DATE = {"format": "date-time"}, {"format": "date"}
By = Annotated[str, QueryParameter(description="Any of `day,model,user,purpose`, or nothing for one total.")]
FirstDay = Annotated[str | None, QueryParameter(description="From this day, in UTC.", schema_extra=_DATE)]
EndDay = Annotated[str | None, QueryParameter(description="Before this day.", schema_extra=_DATE)]
Since = Annotated[str | None, QueryParameter(description="From this time.", schema_extra=_TIME)]
Until = Annotated[str | None, QueryParameter(description="Before this time.", schema_extra=_TIME)]
OnlySession = Annotated[str | None, name_parameter(description="Only this session's, with what it inherited.")]
OnlyName = Annotated[str | None, name_parameter(description="Only feedback under this name.")]
TableName = Annotated[str, name_parameter(description="A table projection, such as `audit` or `usage`.")]
Format = Annotated[Literal["parquet", "csv"], QueryParameter()]

_MEDIA_TYPES = {"parquet": "application/vnd.apache.parquet", "csv": "text/csv"}


class Review(RequestBody):
    version: Annotated[Number, msgspec.Meta(description="The message's.")]
    score: float | bool | None = None
    comment: str | None = None
    name: Name = "rating"
    withdraw: Annotated[bool, msgspec.Meta(description="Take it back. Give no score and no comment.")] = False
    meta: Object | None = None


class PassedOn(Review):
    author: Annotated[Name, msgspec.Meta(description="Whose opinion it is, if several people share a session.")] = (
        "user"
    )


class Spending(msgspec.Struct):
    items: list[convlog.Spend]


class Opinions(msgspec.Struct):
    items: list[convlog.Feedback]


@get("/usage", "read", limited=True, slow=True)
def usage(caller: Caller, by: By = "day", user: User = None, since: FirstDay = None, until: EndDay = None) -> Spending:
    """Tokens and cost, added up.

    `cost` is US dollars as a string, and `unpriced` counts the calls that it lacks. Erased calls count for no user.
    """
    groups = by.split(",") if by else []
    return Spending(caller.log.usage(groups, user=user, since=_day(since), until=_day(until)))


@get("/feedback", "read", limited=True, slow=True)
def feedback(
    caller: Caller,
    session: OnlySession = None,
    name: OnlyName = None,
    user: User = None,
    since: Since = None,
    until: Until = None,
) -> Opinions:
    """The feedback that stands, oldest first."""
    period = {"since": instant(since), "until": instant(until)}
    return Opinions(caller.log.feedback(session=session, name=name, user=user, **period))


@post("/feedback", "write", limited=True)
def pass_on_feedback(caller: Caller, session: SessionId, data: JSONBody[PassedOn]) -> Written:
    """Give, change or withdraw an end user's feedback on a message.

    It never takes the place of a reviewer's. A retry leaves the same feedback standing.
    """
    return _write(caller, session, data, data.author)


@post("/review", "review", limited=True)
def review(caller: Caller, session: SessionId, data: JSONBody[Review]) -> Written:
    """Give, change or withdraw feedback on a message, under the token's name.

    A retry leaves the same feedback standing.
    """
    return _write(caller, session, data, None)


@get("/table", "read", limited=True, noted=False, slow=True, media_type=_MEDIA_TYPES["parquet"])
def table(
    caller: Caller,
    name: TableName,
    format: Format = "parquet",
    session: OnlySession = None,
    user: User = None,
    since: Since = None,
    until: Until = None,
) -> Stream:
    """A table's rows as a Parquet or CSV file.

    The file is made whole before a byte is sent, so that a failure is a problem and not a short file.
    """
    file, ids = tempfile.SpooledTemporaryFile(2**24), None if session is None else [session]  # noqa: SIM115
    try:
        formats.export_file(
            caller.log,
            file,
            format=format,
            table=name,
            ids=ids,
            user=user,
            since=instant(since),
            until=instant(until),
            actor=caller.name,
        )
    except BaseException:
        file.close()
        raise
    return Stream(_pieces(file), media_type=_MEDIA_TYPES[format], headers={"content-length": str(file.tell())})


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while piece := file.read(2**20):
            yield piece


def _write(caller: Caller, session: str, data: Review, author: str | None) -> Written:
    chat, signed = caller.started(session), {"author": author, "actor": caller.name}
    if not data.withdraw:
        score, comment = data.score, data.comment
        return Written(chat.feedback(data.version, score, comment=comment, name=data.name, meta=data.meta, **signed))
    if data.score is not None or data.comment is not None:
        raise convlog.InvalidInputError("a withdrawal takes no score and no comment; nothing was written")
    return Written(chat.withdraw_feedback(data.version, name=data.name, meta=data.meta, **signed))


def _day(text: str | None) -> date | None:
    if text is None:
        return None
    with suppress(ValueError):
        return date.fromisoformat(text)
    raise convlog.InvalidInputError(f"{text!r:.40} is not a day; write it like 2025-03-14")


ROUTES = [usage, feedback, pass_on_feedback, review, table]
