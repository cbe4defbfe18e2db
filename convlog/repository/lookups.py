"""Looks up what a command needs to know of earlier events, so that deciding on it takes no I/O."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from convlog.domain import commands, runs
from convlog.domain.commands import Command, Coverage, Neighbours, Survivors
from convlog.domain.events import Confirmed, Event, MessageAppended, MessageRemoved, MessageReplaced
from convlog.domain.facts import Profile
from convlog.domain.tools import ApprovalRecord
from convlog.repository import (
    approvals,
    owners,
    rated,
    reservations,
    screening,
    sessions,
    transcripts,
    users,
    withdrawals,
)
from convlog.repository.changes import Change
from convlog.repository.folding import USER_FACTS
from convlog.repository.users import PendingFacts, User


def complete(change: Change, command: Command[Event]) -> Command[Event]:
    """The command with its `found` filled in."""
    found: object
    command = screening.prepared(change.head.history, command)
    match command:
        case commands.Append(drafts=drafts):
            if drafts[0].idempotency_key is None:
                return command
            found = earlier_write(change, drafts[0])
        case commands.Retract(drafts=[retraction], to=to):
            found = left = _survivors(change, to)
            if left and retraction.withdraws:
                command = replace(command, withdrawals=withdrawals.for_retraction(change, left.keep))
        case commands.EditMessage(drafts=[draft], version=version):
            found = _place(change, version, removing=not isinstance(draft, MessageAppended))
        case commands.Summarise(drafts=[draft], read_at=read_at):
            found = _coverage(change, draft.through, read_at)
        case commands.ChangeFacts(drafts=drafts):
            found = _facts(change, only_forgets=all(draft.forgotten for draft in drafts))
            forgotten = [draft.name for draft in drafts if draft.forgotten]
            command = replace(command, withdrawn=withdrawals.withdrawn_names(change, forgotten))
        case commands.Claim(drafts=[draft]):
            found = _taker(change, draft) is not None
        case commands.RequestApproval(drafts=[draft]):
            found = _approval(change, draft.id, draft.arguments)
        case commands.DecideApproval(drafts=[draft]):
            found = approvals.find(change.head, draft.id)
        case commands.StartTool(drafts=[draft]) if draft.approval is not None:
            found = _approval(change, draft.approval, draft.arguments)
        case commands.FinishTool(drafts=[draft]):
            found = change.event(draft.about)
        case commands.GiveFeedback(drafts=[draft]):
            found = rated.find(change, draft.about)
        case _:
            return command
    return replace(command, found=found)


def earlier_write(change: Change, draft: MessageAppended) -> Sequence[Event] | None:
    """The messages, or the one confirmation, that were stored under a draft's idempotency key, if that is taken."""
    if (version := _taker(change, draft)) is None:
        return None
    history = change.head.history
    first = history.event(version)
    if not (
        isinstance(first, MessageAppended | Confirmed)
        and (first.masked or first.idempotency_key == draft.idempotency_key)
    ):
        raise history.stream.tampered("the record of an idempotency key was changed", version)
    return [first] if isinstance(first, Confirmed) else list(history.read([(version, version + first.batch - 1)]))


def _approval(change: Change, id: str, arguments: str) -> ApprovalRecord | None:
    found = approvals.find(change.head, id)
    return (
        found._replace(given=screening.arguments_hash(change.head.stream, arguments))
        if found and found.original
        else found
    )


def _taker(change: Change, draft: Event) -> int | None:
    """A try from the cache takes the name to be free. If it is not, the store refuses, and the next try looks."""
    return reservations.taker(change.head.history, draft) if change.current and change.stored else None


def _place(change: Change, version: int, removing: bool) -> Neighbours | None:
    transcript = change.transcript(back_to=version)
    if (index := transcript.index(version)) is None:
        return None
    places = transcript.places
    following = places[index + 1] if index + 1 < len(places) else 0
    previous = places[index - 1] if index else transcript.before
    summary, through = _summary_up_to(change, previous) if removing and not following else (0, 0)
    return Neighbours(previous, version, following, summary, through)


def _survivors(change: Change, to: int | None) -> Survivors | None:
    keep = _standing_up_to(change, change.state.last - 1 if to is None else to)
    if to and keep != to and isinstance(named := change.event(to), MessageAppended):
        keep = _standing_up_to(change, named.place)
        if keep != named.place:
            return None
    return Survivors(keep, *_summary_up_to(change, keep))


def _summary_up_to(change: Change, keep: int) -> tuple[int, int]:
    """The summary that is left by a retraction, and its last message. One that covers more gives way to the earlier."""
    state = change.state
    while keep and state.through > keep:
        state = change.state_at(state.summary - 1)
    return (state.summary, state.through) if keep else (0, 0)


def _coverage(change: Change, through: int, read_at: int) -> Coverage:
    head, last = change.head, (standing := _standing_up_to(change, through))
    if standing != through and read_at < change.state.changed:
        if through < (stored := min(read_at, head.version)):
            last = transcripts.surviving(sessions.at(head, stored), through)
        else:
            last = change.state_at(through).last
    return Coverage(last, last == standing, _edited_after(change, read_at, last))


def _edited_after(change: Change, read_at: int, last: int) -> int:
    """A message up to `last` that was edited after a version, or 0. A summary covers no instruction.

    Only the edits after that version are read, by the pointer that each has to the one before it.
    """
    pending = map(change.event, range(change.state.version, max(read_at, change.head.version), -1))
    for edit in chain(pending, transcripts.edit_events(change.head, read_at)):
        if isinstance(edit, MessageReplaced | MessageRemoved):
            place = edit.replaces if isinstance(edit, MessageReplaced) else edit.removes
            if place <= last and place > runs.last(change.state_at(edit.version - 1).instructions):
                return place
    return 0


def _standing_up_to(change: Change, version: int) -> int:
    """The newest message that stands and is no later than a version."""
    if version <= 0:
        return 0
    transcript = change.transcript(back_to=version + 1)
    index = bisect_right(transcript.places, version)
    return transcript.places[index - 1] if index else transcript.before


def _facts(change: Change, only_forgets: bool) -> tuple[Profile, int]:
    """The facts that the session sees, and its user's newest revision. Setting a session's own facts needs neither."""
    if change.facts is None:
        if not change.state.shares_facts:
            if not only_forgets:
                return {}, 0
            change.facts = PendingFacts(users.fold_for(change.head, USER_FACTS, None))
        elif user := _user(change, start=not only_forgets):
            change.facts = PendingFacts(user.profile, user)
        else:
            return {}, 0
    change.facts.follow(change.events)
    return change.facts.profile, change.facts.revision


def _user(change: Change, start: bool) -> User | None:
    head, name = change.head, change.state.user
    assert name is not None
    tenant = head.history.tenant
    cached = None if change.current else users.cached(tenant, name)
    if change.stored:
        return cached if cached and cached.stream.id == head.owner else users.of_session(head)
    return cached or (owners.user(tenant, name) if start else users.current(tenant, name))
