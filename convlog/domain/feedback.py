"""What people think of messages, and which of their opinions stand."""

import math
from collections.abc import Iterable
from datetime import datetime

import msgspec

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
    actor: str | None  # who gave it
    message: int  # the message's version
    name: str
    score: float | None
    comment: str | None
    call: int | None  # the recorded call that produced the message, for `chat.call()`
    model: str | None  # the model that answered that call


def draft(version: int, score: float | None, comment: str | None, name: str) -> FeedbackGiven:
    if score is None and comment is None:
        raise InvalidInputError("feedback needs a score, a comment, or both; to take it back, withdraw it")
    if score is not None and not (isinstance(score, int | float) and abs(score) < 2**53 and math.isfinite(score)):
        raise InvalidInputError(f"score must be a number, or True or False, not {values.shown(score)}")
    if comment is not None and (not isinstance(comment, str) or len(comment) > MAX_COMMENT_LENGTH):
        raise InvalidInputError(f"comment must be a string of up to {MAX_COMMENT_LENGTH:,} characters")
    about, name = values.whole(version, "version", 1), values.name(name, "name")
    score = None if score is None else float(score)
    return FeedbackGiven(about=about, name=name, score=score, comment=values.checked(comment, "comment"))


def draft_withdrawal(version: int, name: str) -> FeedbackGiven:
    return FeedbackGiven(about=values.whole(version, "version", 1), name=values.name(name, "name"), withdrawn=True)


def standing(events: Iterable[FeedbackGiven]) -> list[Feedback]:
    """Each actor's last word on each message under each name, oldest first. Forks that share a message share that."""
    newest: dict[tuple[int, int, str, str | None], FeedbackGiven] = {}
    for event in events:
        key = (event.origin, event.about, event.name, event.actor)
        newest.pop(key, None)
        if not event.withdrawn:
            newest[key] = event
    return [_shown(event) for event in newest.values()]


def _shown(event: FeedbackGiven) -> Feedback:
    source = (event.session or "", event.version, event.time, event.user, event.actor)
    return Feedback(*source, event.about, event.name, event.score, event.comment, event.call, event.model)
