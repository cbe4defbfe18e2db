"""Writes a call, and then its answer, each together with what the transcript rule makes of its messages."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from convlog.domain import commands, drafting, runs
from convlog.domain.commands import Command
from convlog.domain.events import Event, MessageAppended, ModelAnswered, ModelCalled, Recorded
from convlog.domain.state import State
from convlog.recording import chunks, cutting, remasking, rule, screening
from convlog.recording.abridging import Key
from convlog.recording.cutting import CutBody, Layout
from convlog.recording.gists import QUESTION, REPLY, Line
from convlog.recording.index import BodyIndex, known, peek
from convlog.recording.sent import Injected, Sent
from convlog.repository import withdrawals, writes
from convlog.repository.changes import Change
from convlog.repository.handles import SessionRef

_LEFT_OUT = 64  # messages of the transcript that a request may lack, when it is searched for redacted ones

_Plan = tuple[list[Command[Event]], CutBody]  # a write's commands, and the body that its last event holds


class Rules(NamedTuple):
    """How to read a request."""

    applies: bool  # False if the request's messages are to leave the transcript alone
    context: Sequence[Injected]
    continued: bool  # the provider holds its history
    edits: bool
    unchanged_since: int | None = None  # refuse the call if the session has an event after this version


def last_sent(ref: SessionRef, purpose: str | None) -> Sequence[bytes]:
    """Messages that the next request is likely to resend. This is only a hint, and costs no query."""
    head = ref.cached()
    held = head and peek(head)
    return held.sent.get(purpose, ()) if held else ()


def call(ref: SessionRef, draft: ModelCalled, request: CutBody, rules: Rules) -> tuple[int, rule.Addition]:
    """Store a request and its new messages. Returns its version, and what the transcript rule made of it."""
    added, given = rule.Addition({}), request
    draft, request = screening.body(ref, draft, given)

    def plan(change: Change, held: BodyIndex) -> _Plan:
        nonlocal added
        layout, state, called, body = held.layout(draft.purpose), change.head.state, draft, request
        unplaced = layout.lacking(held.keys(request.items)) if layout else len(request.items)
        held.newest(2 * unplaced + 8)  # so that they can be referred to
        if request.items and (rules.applies or state.masked):
            sent = Sent(request.items, held.gist, rules.context, held.summary, held.newest)
            added = rule.addition(sent, held, edits=rules.edits, continued=rules.continued)
            if state.masked:
                lines = held.newest(len(sent) + _LEFT_OUT)
                if masked := chunks.resent(request.items, held.gist, held, lines, added.new, sent.being_asked()):
                    called, body = replace(called, remasked=True), remasking.applied(request, masked)
                    added = added._replace(new={index: masked.get(index, new) for index, new in added.new.items()})
            if not rules.applies or (draft.retry and added.new):  # a retry's first attempt has added its messages
                added = rule.Addition({}, prefill=added.prefill if rules.applies else "")
            if rules.applies and _supersedes(sent, state, held):
                called = replace(called, supersedes=state.recorded_instructions)
        called = replace(called, trial=True) if state.trial else called
        new = drafting.draft_messages(list(added.new.values()), None, None) if added.new else []
        new = screening.noted(draft, new)
        for message, index in zip(new, added.new, strict=True):
            message.supplied = sent[index].kind == REPLY
        steps: list[Command[Event]] = [] if added.keep is None else _taking_back(change, added.keep, draft.actor)
        if added.preferred:
            steps, restored = _restoring(change, added.preferred, draft.actor)
            new = [*restored, *new]
        return _with_body(held, steps, new, change.state.version, called, body, layout), body

    return _write(ref, plan, given, rules.unchanged_since), added


def answer(ref: SessionRef, draft: ModelAnswered, response: CutBody, replaces: Sequence[Line] = ()) -> int:
    """Store an outcome. The response's items are checked messages, which go to the transcript."""
    draft, response = screening.body(ref, draft, response)

    def plan(change: Change, held: BodyIndex) -> _Plan:
        state = change.state
        moved_on = state.changed > draft.call
        late = not response.items or (moved_on and (draft.interrupted or _is_stored(held, draft, response.items[-1])))
        source = MessageAppended(raw=msgspec.Raw(), call=draft.call, interrupted=draft.interrupted, actor=draft.actor)
        replies = [] if late else [replace(source, raw=msgspec.Raw(raw)) for raw in response.items]
        replies = screening.noted(draft, replies)
        says_something = replaces and not late and any(held.gist(raw).kind == REPLY for raw in response.items)
        steps = _retracting(change, replaces, draft.actor) if says_something and not moved_on else []
        answered = replace(draft, user=None if state.trial else state.user, trial=state.trial)
        return _with_body(held, steps, replies, state.version, answered, response), response

    return _write(ref, plan, response)


def _supersedes(sent: Sent, state: State, held: BodyIndex) -> bool:
    """Whether the request puts instructions of its own before those that an earlier call wrote."""
    if not state.recorded_instructions or len(leading := sent.instructions()) < 2:
        return False
    places = list(runs.versions(runs.up_to(state.instructions, state.recorded_instructions)))
    if not places or len(leading) <= len(places):
        return False
    first = held.instruction(places[0])
    return any(sent.repeats(index, first) for index in leading[1 : len(leading) - len(places) + 1])


def _retracting(change: Change, lines: Sequence[Line], actor: str | None) -> list[Command[Event]]:
    """Take out some neighbouring messages, and leave any that follow them. Each command makes one event."""
    if lines[-1].place != change.state.last:
        return [commands.remove(line.place, actor=actor) for line in lines]
    transcript = change.transcript(back_to=lines[0].place)
    index = transcript.index(lines[0].place)
    keep = transcript.places[index - 1] if index else transcript.before
    if any(line.gist.kind == QUESTION for line in lines):
        return _taking_back(change, keep, actor)
    return [commands.retract(keep, actor=actor)]


def _taking_back(change: Change, keep: int, actor: str | None) -> list[Command[Event]]:
    """Rewind, as the user's edit. The facts are withdrawn first, so that each command makes one event."""
    facts = [commands.Add([replace(event, actor=actor)]) for event in withdrawals.for_retraction(change, keep)]
    return [*facts, commands.rewind(keep, actor=actor)]


def _restoring(
    change: Change, preferred: rule.Preferred, actor: str | None
) -> tuple[list[Command[Event]], list[MessageAppended]]:
    """Commands and messages that bring back a reply. It takes the other's version only if messages follow that one."""
    reply, lines = preferred
    draft = MessageAppended(raw=reply.raw, call=reply.call, interrupted=reply.interrupted, actor=reply.actor)
    if lines[-1].place == change.state.last:
        return _retracting(change, lines, actor), [draft]
    removals: list[Command[Event]] = [commands.remove(line.place, actor=actor) for line in lines[:-1]]
    return [*removals, commands.EditMessage([draft], lines[-1].place)], []


def _is_stored(held: BodyIndex, answer: ModelAnswered, reply: bytes) -> bool:
    """Whether the caller appended the reply before it closed the stream, or a call that overlapped this one gave it.

    Both calls must have gone on from the same message, as a retry does that overtakes its first attempt.
    """
    return any(
        line.call is None or (line.previous < min(line.call, answer.call) and not line.gist.calls)
        for line in held.newest(1)
        if line.gist.words == held.gist(reply).words
    )


def _with_body(
    held: BodyIndex,
    retractions: Sequence[Command[Event]],
    messages: Sequence[MessageAppended],
    version: int,
    draft: Recorded,
    body: CutBody,
    layout: Layout | None = None,
) -> list[Command[Event]]:
    """All the commands of a write that follows `version`. The body may refer to the same write's `messages`."""
    new = {bytes(message.raw): place for place, message in enumerate(messages, version + len(retractions) + 1)}
    keys = held.keys(body.pieces)
    event = cutting.describe(draft, body.pieces, keys, layout, lambda piece: new.get(piece) or held.find(piece))
    return [*retractions, *([commands.Append(messages)] if messages else []), commands.Add([event])]


def _write(
    ref: SessionRef, plan: Callable[[Change, BodyIndex], _Plan], given: CutBody, unchanged_since: int | None = None
) -> int:
    keys: list[Key] = []

    def step(change: Change) -> list[Command[Event]]:
        with known(change.head) as held:
            held.move_to(change.head)
            steps, stored = plan(change, held)
            keys[:] = held.keys(stored.pieces)
            return steps

    change = writes.write(ref, step, unchanged_since=unchanged_since)
    with known(change.head) as held:
        held.landed(change.head, change.events, given, keys)
    return change.version
