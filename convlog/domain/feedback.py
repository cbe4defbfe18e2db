"""What people think of messages, and which of their opinions stand."""

import math
from collections.abc import Iterable
from datetime import datetime

import msgspec
from msgspec.structs import replace

from convlog.domain import values
from convlog.domain.events import FeedbackGiven
from convlog.errors import InvalidInputError

MAX_COMMENT_LENGTH = 20_000


class Feedback(msgspec.Struct, frozen=True):
    """One person's newest opinion of one message."""

    session: str  # where it was given, which may be a fork that inherited the message
    version: int  # of its own event
    time: datetime
    user: str | None  # the session's
    author: str | None  # whose opinion it is
    message: int  # the message's version
    name: str
    score: float | None
    comment: str | None
    call: int | None  # the recorded call that produced the message, for `chat.call()`
    model: str | None  # the model that answered that call


def draft(version: int, score: float | None, comment: str | None, name: str, author: str | None) -> FeedbackGiven:
    if score is None and comment is None:
        raise InvalidInputError("feedback needs a score, a comment, or both; to take it back, withdraw it")
    if score is not None and not (isinstance(score, int | float) and abs(score) < 2**53 and math.isfinite(score)):
        raise InvalidInputError(f"score must be a number, or True or False, not {values.shown(score)}")
    if comment is not None and (not isinstance(comment, str) or len(comment) > MAX_COMMENT_LENGTH):
        raise InvalidInputError(f"comment must be a string of up to {MAX_COMMENT_LENGTH:,} characters")
    score, comment = None if score is None else float(score), values.checked(comment, "comment")
    return replace(draft_withdrawal(version, name, author), withdrawn=False, score=score, comment=comment)


def draft_withdrawal(version: int, name: str, author: str | None) -> FeedbackGiven:
    about, author = values.whole(version, "version", 1), values.optional_name(author, "author")
    return FeedbackGiven(about=about, name=values.name(name, "name"), author=author, withdrawn=True)


def standing(events: Iterable[FeedbackGiven]) -> list[Feedback]:
    """Each author's last word on each message under each name, oldest first. Forks that share a message share that.

    Feedback that is passed on for an author is apart from any that an actor of that name gave, so it cannot replace it.
    """
    newest: dict[tuple[int, int, str, str | None, str | None], FeedbackGiven] = {}
    for event in events:
        key = (event.origin, event.about, event.name, event.author, None if event.author else event.actor)
        newest.pop(key, None)
        if not event.withdrawn:
            newest[key] = event
    return [_shown(event) for event in newest.values()]


def _shown(event: FeedbackGiven) -> Feedback:
    source = (event.session or "", event.version, event.time, event.user, event.author or event.actor)
    return Feedback(*source, event.about, event.name, event.score, event.comment, event.call, event.model)
