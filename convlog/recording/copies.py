"""Keeps a turn once, when a recorded call has written it and the application then appends it too.

A recorded message keeps its version. What the append says about its copy is stored in a `Confirmed` event.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from convlog.domain import commands, session
from convlog.domain.commands import Append, Command
from convlog.domain.events import Confirmed, Edit, Event, MessageAppended
from convlog.domain.transcript import Edits
from convlog.recording import origins, repeats
from convlog.recording.gists import QUESTION, RESULT
from convlog.recording.repeats import Pairs, Said
from convlog.repository import lookups, screening, sessions, transcripts, writes
from convlog.repository.changes import Change
from convlog.repository.handles import SessionRef

_SPARE = 8  # messages that the transcript may have and an append leave out
_LONGEST_TURN = 512  # messages


def append(ref: SessionRef, command: Append) -> int:
    """Returns the new version or, for a repeat of an idempotency key, the one that the first write returned."""
    step = unless_recorded(command)
    change = writes.write(ref, step)
    return step.first_written or change.version


def unless_recorded(command: Append) -> "_Appending":
    """The step that appends these messages, less any that only repeat a recorded turn."""
    return _Appending(command)


class _Appending:
    def __init__(self, command: Append) -> None:
        self._command = command
        self.first_written = 0  # if the last try found the idempotency key taken, the end of the write that took it

    def __call__(self, change: Change) -> Sequence[Command[Event]]:
        command, first = self._masked(change), self._command.drafts[0]
        stored = lookups.earlier_write(change, first) if first.idempotency_key else None
        self.first_written = stored[-1].version if stored else 0
        if stored:
            if not _was_written(change, self._command.drafts, stored):
                raise session.key_reused(change.state, first, stored[0].version)
            return []
        merged = _merge(change, command) if _may_repeat(change, command.drafts) else None
        return [command] if merged is None else merged

    def _masked(self, change: Change) -> Append:
        """The append as it would be stored, which is how it is compared with the recorded turn."""
        given = self._command.drafts
        if (drafts := screening.as_stored(change.head.history.tenant.database, given)) is given:
            return self._command
        if drafts[0].idempotency_key:
            drafts[0].original = screening.messages_hash(change.head.stream, given)
        return replace(self._command, drafts=drafts)


def _may_repeat(change: Change, drafts: Sequence[MessageAppended]) -> bool:
    """False for most appends, without a read. Tool results alone can only repeat a turn that has ended."""
    if drafts[0].echoed or not (change.state if change.events else change.head.state).replied:
        return False
    roles, tail = {draft.reading.role for draft in drafts}, change.head.tail.items
    ended = not tail or (tail[-1].from_model and not tail[-1].calls)
    return "assistant" in roles or ("tool" in roles and ended)


def _merge(change: Change, command: Append) -> list[Command[Event]] | None:
    """What to do in place of an append, or None if it repeats nothing."""
    drafts = list(map(Said.of, command.drafts))
    count = len(drafts)
    for lead in (count + 1, 2 * count + _SPARE, 2 * count + _LONGEST_TURN):  # the first needs no round trip
        held, since = _transcript_end(change, lead)
        if not held or any(said.gist.kind not in (QUESTION, RESULT) for said in since):
            return None
        # An application that saves a turn message by message has already appended its question.
        asked = [] if any(said.gist.results for said in since) else since
        held += since[len(asked) :]
        pairs = repeats.find(held, [*asked, *drafts])
        whole_turn = lead > count + 1 and any(said.gist.kind == QUESTION for said in held)
        if pairs or whole_turn or not held[0].event.previous:
            break
    if not pairs or not all(index in pairs for index in range(len(asked))):
        return None
    state = change.state
    if not since:  # the recorded turn is the caller's own doing, so it is no conflict
        reply = next(at for at, said in enumerate(held) if said.event.call == held[-1].event.call)
        state = replace(state, changed=held[min(reply, *pairs.values())].event.previous)
    session.check_expected(state, command.expect)
    return list(_commands(held, asked, drafts, pairs, _unwrapping(change, held, [*asked, *drafts], pairs)))


def _unwrapping(change: Change, held: Sequence[Said], given: Sequence[Said], pairs: Pairs) -> list[Command[Event]]:
    """Puts the user's own words in the place of a question that recording took from a request, template and all."""
    head, both = change.head, ((given[index], held[at]) for index, at in pairs.items())
    return [
        commands.EditMessage([replace(original.event, raw=copy.event.raw)], original.event.place)
        for copy, original in both
        if repeats.unwraps(copy, original)
        and not original.event.masked
        and origins.came_in_request(head.recent, head.state.version, original.event)
    ]


def _commands(
    held: Sequence[Said], asked: Sequence[Said], drafts: Sequence[Said], pairs: Pairs, edits: Sequence[Command[Event]]
) -> Iterator[Command[Event]]:
    first = drafts[0].event
    if asked:
        yield commands.retract(asked[0].event.previous, actor=first.actor)
    yield from edits
    for index, said in enumerate(asked):
        if said.event.actor or said.event.meta:
            yield _confirmation(replace(said.event, idempotency_key=None, original=0), [held[pairs[index]].event.place])
    newest = next(said.event.call for said in reversed(held) if said.event.call)
    places, new = [], []
    for index, said in enumerate(drafts, len(asked)):
        original = held[pairs[index]] if index in pairs else None
        places.append(original.event.place if original else 0)
        if original is None:
            new.append(replace(said.event, idempotency_key=None, batch=0, original=0))
        elif original.event.call and repeats.says_more(said, original, open=original.event.call == newest):
            yield commands.EditMessage([replace(original.event, raw=said.event.raw)], original.event.place)
    if new:
        yield Append(new)
    if asked or edits or first.actor or first.meta or first.idempotency_key or first.source_micros is not None:
        yield _confirmation(first, places)


def _confirmation(copy: MessageAppended, places: Sequence[int]) -> commands.Confirm:
    draft = Confirmed(copies=tuple(places), idempotency_key=copy.idempotency_key, source_micros=copy.source_micros)
    return commands.Confirm([replace(draft, actor=copy.actor, meta=copy.meta, original=copy.original)])


def _transcript_end(change: Change, lead: int) -> tuple[list[Said], list[Said]]:
    """The newest recorded reply with `lead` messages before it, and those since. Each list is oldest first."""
    held, since, call = list[Said](), list[Said](), None
    for event in _newest_first(change, min(lead, 64) + _SPARE):
        call = call or event.call
        (held if call else since).append(Said.of(event))
        lead += 1 if call is None or event.call == call else 0
        if len(held) >= lead or len(since) > _LONGEST_TURN:
            break
    return held[::-1], since[::-1]


def _newest_first(change: Change, expected: int) -> Iterator[MessageAppended]:
    """The transcript as the write's earlier commands leave it."""
    head, edits, version = change.head, Edits(), change.state.last
    for pending in map(change.event, range(change.state.version, head.state.version, -1)):
        if isinstance(pending, Edit):
            edits.add(pending)
    stored = transcripts.newest_first(head, head.state.last, expected)
    while version:
        if version > head.state.version:
            event = change.event(version)
        else:
            event = next(event for event in stored if event.place == version)
        assert isinstance(event, MessageAppended)
        yield (event := edits.applied_to(event))
        version = event.previous


def _was_written(change: Change, drafts: Sequence[MessageAppended], stored: Sequence[Event]) -> bool:
    """Whether these are the messages of the append that took their idempotency key."""
    head, first = change.head, stored[0]
    if isinstance(first, MessageAppended | Confirmed) and first.original:
        return first.original == screening.messages_hash(head.stream, drafts)
    if isinstance(first, Confirmed):
        if len(first.copies) != len(drafts):
            return False
        then, count = sessions.at(head, first.version), first.copies.count(0)
        new = head.history.read([(first.version - count, first.version - 1)])
        held, oldest = {}, min(filter(None, first.copies))
        for event in transcripts.newest_first(then, then.state.last, len(drafts) + _SPARE, oldest - 1):
            held[event.place] = Said.of(event)
        return all(
            repeats.is_copy(held[place], Said.of(draft), asked=True)
            if place
            else session.same_message(next(new), draft)
            for place, draft in zip(first.copies, drafts, strict=True)
        )
    if len(stored) == len(drafts) and all(map(session.same_message, stored, drafts)):
        return True
    return _was_merged_by_format_1(change, drafts, stored)


def _was_merged_by_format_1(change: Change, drafts: Sequence[MessageAppended], stored: Sequence[Event]) -> bool:
    """The first release kept the key on a message: a recorded one that it wrote again, or else the first new one."""
    written = [Said.of(event) for event in stored if isinstance(event, MessageAppended)]
    given, before = list(map(Said.of, drafts)), sessions.at(change.head, stored[0].version - 1)
    if not any(said.event.echoed for said in written):
        own = all(any(session.same_message(event, draft) for draft in drafts) for event in stored)
        if not (own and before.state.replied and any(said.event.reading.role == "assistant" for said in given)):
            return False
        earlier = transcripts.newest_first(before, before.state.last, _SPARE)
        written += map(Said.of, islice(earlier, 2 * len(drafts) + _LONGEST_TURN))
    return all(any(repeats.is_copy(held, said) for held in written) for said in given)
