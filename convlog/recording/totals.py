"""A session's spend and feedback. A fold with snapshots keeps both, so reading them does not read the session."""

from collections.abc import Container

import msgspec

from convlog.domain import feedback
from convlog.domain.events import Event, FeedbackGiven, MessageAppended, ModelAnswered, ModelCalled
from convlog.domain.feedback import Feedback
from convlog.domain.spending import Group, Spend, Sums, Tally
from convlog.recording import outcomes
from convlog.repository import sessions
from convlog.repository.folding import FoldRunner
from convlog.repository.heads import Head


class _Totals(msgspec.Struct, array_like=True):
    sums: Sums = Sums()
    unanswered: dict[int, bool] = {}  # for each call with no outcome, whether it has a reply, as in a fork at that one
    rated: dict[int, list[int]] = {}  # for each message, the versions of its feedback


def _apply(totals: _Totals, event: Event) -> _Totals:
    match event:
        case ModelCalled():
            totals.unanswered[event.version] = False
        case MessageAppended(call=int(call)) if call in totals.unanswered:
            totals.unanswered[call] = True
        case ModelAnswered():
            totals.sums = totals.sums.plus(Sums.of(event))
            totals.unanswered.pop(event.call, None)
        case FeedbackGiven():
            totals.rated.setdefault(event.about, []).append(event.version)
    return totals


_TOTALS = FoldRunner("_totals", 1, _Totals, _apply, _Totals)


def spend(head: Head | None) -> Spend:
    sums = Sums()
    if head:
        sums = (totals := _fold(head)).sums
        for call, replied in totals.unanswered.items():
            if replied and (outcome := outcomes.of(head, call)):
                sums = sums.plus(Sums.of(outcome))
    return Tally({Group(): sums}).spends()[0]


def feedback_on(head: Head, messages: Container[int]) -> list[Feedback]:
    versions = sorted(version for about, given in _fold(head).rated.items() if about in messages for version in given)
    events = head.history.read([(version, version) for version in versions]) if versions else ()
    given = (msgspec.structs.replace(each, user=head.state.user) for each in events if isinstance(each, FeedbackGiven))
    return feedback.standing(given)


def _fold(head: Head) -> _Totals:
    totals: _Totals = sessions.fold(head.history, head.version, _TOTALS).state
    return totals
