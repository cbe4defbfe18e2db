"""Lays some of a session's events out as a chat."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import convlog
from convlog import events
from convlog.server.paging import VersionRange


class ChatLine(NamedTuple):
    event: convlog.Event
    note: dict[str, Any] | None = None  # for what is not a message, its row of the audit trail
    gone: str = ""  # "retracted" or "replaced", for a message that the transcript no longer has
    answer: events.ModelAnswered | None = None  # a call's outcome, which is on one line only


class Alternatives(NamedTuple):
    """Where a message stands among those that other branches have in its place."""

    number: int
    total: int
    before: convlog.Entry | None
    after: convlog.Entry | None


def lines(past: convlog.Past, span: VersionRange) -> list[ChatLine]:
    """A call that has a reply is shown on that reply, and so has no line of its own."""
    found = list(span.events())
    messages = [event for event in found if isinstance(event, events.MessageAppended)]
    gone, answers = taken_out(past, messages), _answers(past, span, found)
    replied = {message.call for message in messages}
    others = [event.version for event in found if not isinstance(event, events.MessageAppended)]
    noted = VersionRange(past, others[0], others[-1], span.end).audit() if others else ()
    notes, shown = {row["version"]: row for row in noted}, []
    for event in found:
        if isinstance(event, events.MessageAppended):
            shown.append(ChatLine(event, None, gone.get(event.version, ""), answers.get(event.version)))
        elif not _quiet(event, replied):
            shown.append(ChatLine(event, notes.get(event.version), "", answers.get(event.version)))
    return shown


def runs(shown: Sequence[ChatLine]) -> list[tuple[bool, list[ChatLine]]]:
    """The lines in runs, each with whether it is a graph's checkpoints, which would otherwise bury the messages."""
    grouped = groupby(shown, lambda line: line.event.kind.startswith("langgraph."))
    return [(checkpoints, list(run)) for checkpoints, run in grouped]


def taken_out(past: convlog.Past, messages: Sequence[events.MessageAppended]) -> dict[int, str]:
    """For each of these messages that no longer stands, whether it was "retracted" or "replaced"."""
    sources: dict[int, int] = {}  # for each place that stands, the event that holds its message
    places = {message.place for message in messages}
    while places:  # a replacement's place may be far from the others
        entries = past.entries(max(places) + 1, len(messages))
        sources |= {entry.version: entry.replaced or entry.version for entry in entries}
        places = {place for place in places if entries and place < entries[0].version}
    gone = (message for message in messages if sources.get(message.place) != message.version)
    return {message.version: "replaced" if message.place in sources else "retracted" for message in gone}


def alternatives(session: convlog.Session, shown: Sequence[ChatLine]) -> dict[int, Alternatives]:
    """For each message that stands and that another branch has differently, its neighbours there."""
    found = {}
    for event, _, gone, _ in shown:
        if isinstance(event, events.MessageAppended) and not gone:
            try:
                entries = session.alternatives(event.version)
            except convlog.NotFoundError:  # it was retracted a moment ago
                continue
            own = (event.session, event.place)
            index = next((n for n, entry in enumerate(entries) if (entry.session, entry.version) == own), None)
            if index is not None and len(entries) > 1:
                before, _, after = [None, *entries, None][index : index + 3]
                found[event.version] = Alternatives(index + 1, len(entries), before, after)
    return found


def _answers(past: convlog.Past, span: VersionRange, found: list[convlog.Event]) -> dict[int, events.ModelAnswered]:
    """Each outcome, under the version of the last item of its reply or, if it has no reply here, of its call."""
    held = {event.call: event for event in found if isinstance(event, events.ModelAnswered)}
    last = {event.version: event.version for event in found if isinstance(event, events.ModelCalled)}
    last |= {event.call: event.version for event in found if isinstance(event, events.MessageAppended) and event.call}
    answers = {}
    for call, version in last.items():
        if version == span.last < span.end:
            following = next(past.events(among=[version + 1]))
            if isinstance(following, events.MessageAppended) and following.call == call:
                continue  # the reply goes on in the next page
        if answer := held.get(call) or past.outcome(call):
            answers[version] = answer
    return answers


def _quiet(event: convlog.Event, replied: set[int | None]) -> bool:
    if isinstance(event, events.ModelCalled):
        return event.version in replied and not event.purpose
    return isinstance(event, events.ModelAnswered) and not event.error
