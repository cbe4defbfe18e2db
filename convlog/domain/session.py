"""The session as an aggregate: `decide` turns a command into events, and `evolve` turns events into the next state.

Both are pure. `decide` returns new objects, which the repository numbers and seals.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from convlog.domain import commands, dialects, facts, runs, tools
from convlog.domain.commands import Command
from convlog.domain.events import Event, MessageAppended, MessageRemoved, MessageReplaced, ToolStarted
from convlog.domain.state import State, evolve
from convlog.domain.tools import Approval
from convlog.errors import ConflictError, InvalidInputError, NotFoundError

__all__ = ["State", "check_expected", "check_unchanged", "decide", "evolve", "key_reused", "same_message"]


def decide(state: State, command: Command[Event]) -> Sequence[Event]:
    """The events that carry out a command, which are none if there is nothing to do. Raises if it is refused."""
    match command:
        case commands.Append():
            return _append(state, command)
        case commands.Retract():
            return _retract(state, command)
        case commands.EditMessage():
            return _edit(state, command)
        case commands.Confirm(drafts=[draft]):
            return [replace(draft, earlier=state.edited)]
        case commands.Summarise():
            return _summarise(state, command)
        case commands.ChangeFacts(drafts=drafts, found=(profile, revision)):
            _check_about(state, drafts[0].about if drafts else None)
            return facts.update(profile, drafts, revision if state.shares_facts else None, command.withdrawn)
        case commands.Emit(drafts=[draft]):
            _check_about(state, draft.about)
            _check_newest(state, draft.kind, command.expect)
        case commands.Claim(found=True):
            return []
        case commands.RequestApproval(drafts=[draft], found=found) if found:
            if found.approval is None:
                raise ConflictError(f"session {state.id!r}: approval {draft.id!r} was erased with a fork; use a new id")
            tools.check_same(found.approval, draft.tool, draft.arguments, found)
            return []
        case commands.DecideApproval(drafts=[draft]):
            tools.check_undecided(approval := _approval(state, draft.id, command.found))
            return [replace(draft, about=approval.version, tool=approval.tool)]
        case commands.StartTool(drafts=[draft], found=found) if draft.approval is not None:
            approval = _approval(state, draft.approval, found)
            tools.check_spendable(approval, draft, found)
            return [replace(draft, approver=approval.decided_by)]
        case commands.FinishTool(drafts=[draft], found=started):
            if not isinstance(started, ToolStarted):
                raise InvalidInputError(f"session {state.id!r}: no tool was started at version {draft.about}")
            return [replace(draft, tool=started.tool, call_id=started.call_id, started_micros=started.micros or None)]
        case commands.GiveFeedback(drafts=[draft], found=rated):
            if rated is None:
                raise NotFoundError(f"session {state.id!r} has no message at version {draft.about}")
            return [replace(draft, **rated._asdict())]
        case commands.Fork(drafts=[draft], found=parent):
            starts_sandbox = state.sandbox is None and (command.sandbox or parent.sandbox)
            sandbox = parent.revision if starts_sandbox else state.sandbox
            return [replace(draft, user=parent.user, sandbox=sandbox, trial=draft.trial or state.trial or parent.trial)]
        case commands.Assign(drafts=[draft]) if state.user is not None:
            if state.user != draft.user:
                raise ConflictError(f"session {state.id!r} already belongs to another user")
            return []
    return [replace(draft) for draft in command.drafts]


def check_expected(state: State, expect: int | None) -> None:
    """Refuse if the transcript changed after the version that the caller read."""
    if expect is not None and not state.changed <= expect <= state.version:
        raise _moved(state, expect)


def check_unchanged(state: State, since: int | None) -> None:
    """Refuse if anything at all was written after the version that the caller read."""
    if since is not None and since != max(state.version, 0):
        raise _moved(state, since)


def key_reused(state: State, first: MessageAppended, version: int) -> ConflictError:
    used = f"idempotency key {first.idempotency_key!r} was used for other messages"
    return ConflictError(f"session {state.id!r}: {used} at version {version}")


def _append(state: State, command: commands.Append) -> list[MessageAppended]:
    """Link each message to the one before it."""
    drafts, stored = command.drafts, command.found
    if stored is not None:
        if len(stored) != len(drafts) or not all(map(same_message, stored, drafts)):
            raise key_reused(state, drafts[0], stored[0].version)
        return []
    check_expected(state, command.expect)
    return [replace(draft, previous=state.version + i if i else state.last) for i, draft in enumerate(drafts)]


def _retract(state: State, command: commands.Retract) -> list[Event]:
    check_expected(state, command.expect)
    if (command.to or 0) > state.version:
        raise NotFoundError(f"session {state.id!r} has no version {command.to}; it ends at {state.version}")
    if command.found is None:
        raise ConflictError(
            f"session {state.id!r}: message {command.to} is no longer in the transcript; fork to go back to it"
        )
    keep, summary, through = command.found
    if keep >= state.last:
        return []
    [draft] = command.drafts
    withdrawals = [replace(event, actor=draft.actor) for event in command.withdrawals]
    return [*withdrawals, replace(draft, keep=keep, summary=summary, through=through, previous=state.retracted)]


def _edit(state: State, command: commands.EditMessage) -> list[Event]:
    check_expected(state, command.expect)
    [draft], place = command.drafts, command.found
    if place is None:
        raise NotFoundError(f"session {state.id!r} has no message at version {command.version} in its transcript")
    signed = {"actor": draft.actor, "meta": draft.meta}
    if isinstance(draft, MessageAppended):
        if place.version <= runs.last(state.instructions) and not dialects.is_instruction(draft.message):
            raise InvalidInputError(
                f"session {state.id!r}: only an instruction can replace instruction {place.version}"
            )
        replaced = MessageReplaced(raw=draft.raw, replaces=place.version, previous=place.previous, earlier=state.edited)
        return [replace(replaced, call=draft.call, interrupted=draft.interrupted, **signed)]
    if place.next:
        removed = MessageRemoved(removes=place.version, previous=place.previous, next=place.next, earlier=state.edited)
        return [replace(removed, **signed)]
    return [replace(draft, keep=place.previous, summary=place.summary, through=place.through, previous=state.retracted)]


def _summarise(state: State, command: commands.Summarise) -> list[Event]:
    [draft], (newest, stands, edited) = command.drafts, command.found
    if command.read_at > state.version:
        raise NotFoundError(f"session {state.id!r} has no version {command.read_at}; it ends at {state.version}")
    if not newest:
        raise InvalidInputError(f"session {state.id!r} has no message to summarise at version {draft.through}")
    if not stands:
        raise ConflictError(
            f"session {state.id!r}: message {newest} was retracted after version {command.read_at}, "
            "so the summary is out of date and was not stored"
        )
    if edited:
        raise ConflictError(
            f"session {state.id!r}: message {edited} was replaced or removed after version {command.read_at}, so the "
            "summary is out of date and was not stored; read the messages again, and pass that version as read_at"
        )
    return [replace(draft, through=newest)]


def _approval(state: State, id: str, found: tools.ApprovalRecord | None) -> Approval:
    if found is None or found.approval is None:
        raise NotFoundError(f"session {state.id!r} has no approval {id!r}")
    return found.approval


def same_message(stored: Event, draft: MessageAppended) -> bool:
    """A redacted message can no longer be compared, and is taken to be the same."""
    if stored.masked or not isinstance(stored, MessageAppended):
        return bool(stored.masked)
    return msgspec.json.encode(stored.message, order="sorted") == msgspec.json.encode(draft.message, order="sorted")


def _check_newest(state: State, kind: str, expect: int | None) -> None:
    if expect is not None and (newest := state.emitted.get(kind, 0)) > expect:
        raise ConflictError(
            f"session {state.id!r} has a {kind!r} event at version {newest}, but the write expected none after version "
            f"{expect}; read the session again and retry"
        )


def _check_about(state: State, about: int | None) -> None:
    if about is not None and about > state.version:
        raise InvalidInputError(f"about={about}, but session {state.id!r} ends at version {state.version}")


def _moved(state: State, expected: int) -> ConflictError:
    return ConflictError(
        f"session {state.id!r} is at version {max(state.version, 0)}, but the write expected version {expected}; "
        "read the session again and retry"
    )
