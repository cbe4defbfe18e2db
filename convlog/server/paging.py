"""Pages whose cost does not grow with the session or the tenant. The API and the inspector share them."""

import base64
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Annotated, Any, Generic, TypeVar

import msgspec

import convlog
from convlog import events

T = TypeVar("T")
Listed = TypeVar("Listed", convlog.ConversationInfo, convlog.SessionInfo, convlog.UserInfo)

MAX_HITS, LARGEST = 500, 2**31
Number = Annotated[int, msgspec.Meta(ge=0, le=LARGEST)]
_Place = tuple[Annotated[datetime, msgspec.Meta(tz=True)], str]
_TICK = timedelta(microseconds=1)


class Page(msgspec.Struct, Generic[T]):
    items: list[T]
    next: str | None  # the cursor of the page after it, if there may be one


class HitPage(Page[convlog.Hit]):
    truncated: bool  # the pages end here, although more messages match


class TokenCounts(msgspec.Struct):
    """A count that the provider did not report is null. Stored events leave it out, which a client might read as 0."""

    input: int | None
    output: int | None
    total: int | None
    cached: int | None
    reasoning: int | None


class CallSummary(msgspec.Struct):
    version: int
    time: datetime
    api: str
    model: str
    purpose: str | None
    actor: str | None
    retry: int
    answered: int | None
    status: int | None
    latency: float | None
    usage: TokenCounts
    cost: Decimal | None  # in US dollars
    error: str | None
    interrupted: bool


def number(cursor: str | None) -> int | None:
    return int(_opened(cursor, Number)) if cursor else None


def place(cursor: str) -> tuple[datetime, str]:
    time, id = _opened(cursor, _Place)
    return time, id


def cursor_of(start: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(start)).decode().rstrip("=")


def of_rows(rows: Iterable[Listed], limit: int) -> Page[Listed]:
    """A page of rows that each have the cursor of those after them."""
    items = list(islice(rows, limit + 1))
    return Page(items[:limit], items[limit - 1].cursor if len(items) > limit else None)


def sessions(
    log: convlog.Log, user: str | None, since: datetime | None, until: datetime | None, cursor: str | None, limit: int
) -> Page[convlog.SessionInfo]:
    """A page of sessions. The cursor has the next one's id as well as its time, since two can share a time."""
    if cursor:
        time, id = place(cursor)
        tied = list(log.sessions(user=user, since=time, until=time + _TICK)) if time.year < 9999 else []
        start = next((index for index, info in enumerate(tied) if info.id == id), 0)
        found: Iterator[convlog.SessionInfo] = chain(tied[start:], log.sessions(user=user, since=since, until=time))
    else:
        found = log.sessions(user=user, since=since, until=until)
    items = list(islice(found, limit + 1))
    return Page(items[:limit], cursor_of((items[-1].updated, items[-1].id)) if len(items) > limit else None)


def hits(log: convlog.Log, text: str, user: str | None, cursor: str | None, limit: int, **options: Any) -> HitPage:
    """A page of a search, whose other `options` are those of `Log.search`."""
    start = min(number(cursor) or 0, MAX_HITS)
    end = min(start + limit, MAX_HITS)
    found = log.search(text, user=user, limit=end, **options)
    truncated = found.more and end == MAX_HITS
    return HitPage(found[start:], cursor_of(end) if found.more and not truncated else None, truncated)


class VersionRange:
    """The versions of a session from `first` to `last`. `end` is the session's newest version."""

    def __init__(self, past: convlog.Past, first: int, last: int, end: int) -> None:
        self.first, self.last, self.end = max(first, 0), min(last, end), end
        self._past, self._after = past, self.first - 1 if self.first else None

    @classmethod
    def forwards(cls, past: convlog.Past, cursor: str | None, size: int) -> "VersionRange":
        first = number(cursor) or 0
        return cls(past, first, first + size - 1, past.version)

    @classmethod
    def ending(cls, past: convlog.Past, last: int | None, size: int) -> "VersionRange":
        end = past.version
        last = end if last is None else min(last, end)
        return cls(past, last - size + 1, last, end)

    def page(self, items: Iterable[T]) -> Page[T]:
        return Page(list(items), cursor_of(self.last + 1) if self.last < self.end else None)

    def events(self) -> Iterator[convlog.Event]:
        return self._past.at(self.last).events(self._after)

    def audit(self) -> Iterator[dict[str, object]]:
        return self._past.at(self.last).rows("audit", self._after)

    def calls(self) -> list[CallSummary]:
        """Summarise the calls from their events alone, since assembling a request can read the whole transcript."""
        found = [event for event in self.events() if isinstance(event, events.Recorded)]
        answers = {event.call: event for event in found if isinstance(event, events.ModelAnswered)}
        calls = []
        for event in found:
            if isinstance(event, events.ModelCalled):
                answer = answers.get(event.version)  # it may be on a later page
                calls.append(_joined(event, answer) if answer else summary(self._past.call(event.version)))
        return calls


def summary(call: convlog.Call) -> CallSummary:
    return msgspec.convert(call, CallSummary, from_attributes=True)


def _joined(called: events.ModelCalled, answer: events.ModelAnswered) -> CallSummary:
    return CallSummary(
        version=called.version,
        time=called.time,
        api=called.api,
        model=called.model,
        purpose=called.purpose,
        actor=called.actor,
        retry=called.retry,
        answered=answer.version,
        status=answer.status or None,
        latency=answer.latency,
        usage=TokenCounts(*msgspec.structs.astuple(answer.usage)),
        cost=answer.cost,
        error=answer.error,
        interrupted=answer.interrupted,
    )


def _opened(cursor: str, shape: Any) -> Any:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise convlog.InvalidInputError("that is not a cursor of this list; pass `next` as it was given") from None
