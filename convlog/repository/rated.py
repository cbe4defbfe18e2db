"""Finds the message that feedback is about, and a session's feedback."""

from collections.abc import Iterator
from itertools import chain

from convlog.domain import runs
from convlog.domain.commands import Rated
from convlog.domain.events import Event, FeedbackGiven, MessageAppended, MessageReplaced, ModelAnswered
from convlog.repository import sessions, transcripts
from convlog.repository.changes import Change
from convlog.repository.folding import FoldRunner
from convlog.repository.heads import Head

_ANSWER_REACH = 64  # a call's outcome follows its replies in the same write


def find(change: Change, version: int) -> Rated | None:
    """The message at a version as it reads now, also if it is inherited or retracted. None if there is no message."""
    if not isinstance(message := change.event(version), MessageAppended):
        return None
    place = message.place
    pending = map(change.event, range(change.state.version, max(place, change.head.version), -1))
    edits = chain(pending, transcripts.edit_events(change.head, place))
    message = next((edit for edit in edits if isinstance(edit, MessageReplaced) and edit.place == place), message)
    origin = change.head.history.holder(message.version).id
    return Rated(place, origin, message.call, _model(change, message))


def _model(change: Change, message: MessageAppended) -> str | None:
    if message.call is None:
        return None
    for version in range(message.version + 1, message.version + _ANSWER_REACH):
        event = change.event(version)
        if isinstance(event, ModelAnswered) and event.call == message.call:
            return event.model
        if not isinstance(event, MessageAppended):
            break
    return getattr(change.event(message.call), "model", None)


def _with_feedback(versions: runs.Runs, event: Event) -> runs.Runs:
    return runs.appended(versions, event.version) if isinstance(event, FeedbackGiven) else versions


FEEDBACK_VERSIONS = FoldRunner(".feedback", 1, tuple, _with_feedback, runs.Runs)


def given(head: Head) -> Iterator[Event]:
    """A session's feedback events, oldest first. A snapshot lists them, so the messages between them are not read."""
    return head.recent.read(sessions.fold(head.recent, head.version, FEEDBACK_VERSIONS).state)
