"""The aggregate alone, with no store: given these events, when this command, then these events or this refusal."""

from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from convlog import ApprovalError, ConflictError, InvalidInputError, NotFoundError, commands
from convlog.domain import facts
from convlog.domain.commands import Coverage, Neighbours, Parent, Survivors
from convlog.domain.events import (
    ApprovalDecided,
    ApprovalRequested,
    Assigned,
    Claimed,
    Emitted,
    Forked,
    Labelled,
    MessageAppended,
    MessageRemoved,
    MessageReplaced,
    ProfileUpdated,
    Reduced,
    Retracted,
    Started,
    ToolFinished,
    ToolStarted,
)
from convlog.domain.session import State, decide, evolve
from convlog.domain.tools import Approval, ApprovalRecord
from support.messages import assistant, system, user


def raw(message):
    return msgspec.Raw(msgspec.json.encode(message))


def said(message, previous=0):
    return MessageAppended(raw=raw(message), previous=previous)


def given(*events, user="alice"):
    """The state after these events, which get the versions 1, 2, 3 and so on."""
    state = State()
    for version, event in enumerate([Started(id="chat", user=user), *events]):
        state = evolve(state, replace(event, version=version))
    return state


def finding(command, found):
    return replace(command, found=found)


def approval(status):
    time = datetime(2025, 1, 1, tzinfo=UTC)
    decided_by = None if status == "waiting" else "ann"
    return ApprovalRecord(Approval("a1", status, "refund", "{}", None, "chat", 4, "alice", time, None, decided_by), 1)


TALK = [said(system()), said(user(), 1), said(assistant(), 2)]
CITY = ProfileUpdated(name="city", value="Oslo")
KNOWN = facts.evolve({}, replace(CITY, revision=7))
ASKING = ApprovalRequested(id="a1", tool="refund", arguments="{}")
SPENDING = ToolStarted(tool="refund", arguments="{}", approval="a1")
FORKING = Forked(id="fork", parent="chat")

DECISIONS = {
    "messages are linked to the last one that stands": (
        given(*TALK, Retracted(keep=2)),
        commands.append(user("a"), user("b")),
        [said(user("a"), 2), said(user("b"), 5)],
    ),
    "an own event does not disturb an expected version": (
        given(*TALK, Emitted(kind="shop.note")),
        commands.append(user(), expect=3),
        [said(user(), 3)],
    ),
    "a repeat of an idempotency key writes nothing, whatever was expected": (
        given(*TALK),
        finding(commands.append({"content": "Hi", "role": "user"}, idempotency_key="k", expect=0), [TALK[1]]),
        [],
    ),
    "a retraction names the one before it, and the summary that it leaves": (
        given(*TALK, Retracted(keep=2)),
        finding(commands.rewind(1, actor="ann"), Survivors(1, 8, 1)),
        [Retracted(keep=1, summary=8, through=1, previous=4, withdraws=True, actor="ann")],
    ),
    "rewinding to the last message writes nothing": (given(*TALK), finding(commands.rewind(3), Survivors(3)), []),
    "undoing in an empty session writes nothing": (given(), finding(commands.undo(), Survivors()), []),
    "removing a message joins its neighbours": (
        given(*TALK),
        finding(commands.remove(2), Neighbours(1, 2, 3)),
        [MessageRemoved(removes=2, previous=1, next=3)],
    ),
    "removing the last message is a retraction": (
        given(*TALK),
        finding(commands.remove(3), Neighbours(2, 3, 0)),
        [Retracted(keep=2)],
    ),
    "a replacement names the edit before it": (
        given(*TALK, MessageRemoved(removes=2, previous=1, next=3)),
        finding(commands.replace(3, assistant("Bye")), Neighbours(1, 3, 0)),
        [MessageReplaced(raw=raw(assistant("Bye")), replaces=3, previous=1, earlier=4)],
    ),
    "a summary runs through the last message at its version": (
        given(*TALK, Labelled(title="x")),
        finding(commands.reduce(4, "Greetings."), Coverage(3, True)),
        [Reduced(through=3, summary="Greetings.")],
    ),
    "a user's fact takes their next revision": (
        given(),
        finding(commands.remember({"city": "Oslo"}), (KNOWN, 9)),
        [replace(CITY, revision=10, replaces=7)],
    ),
    "an anonymous session's fact has no revision": (given(user=None), commands.remember({"city": "Oslo"}), [CITY]),
    "forgetting what is not known writes nothing": (given(), finding(commands.forget("pet"), (KNOWN, 9)), []),
    "a label is always allowed": (given(), commands.label(title="Hello"), [Labelled(title="Hello")]),
    "an own event keeps only the protocol fields that it has": (
        given(),
        commands.emit("app.step", {"id": 1}, key="k", protocol=["id", "other"]),
        [Emitted(kind="app.step", data={"id": 1}, key="k", protocol=("id",))],
    ),
    "a free name is claimed": (given(), commands.Claim([Claimed(name="x")]), [Claimed(name="x")]),
    "a taken name is not": (given(), commands.Claim([Claimed(name="x")], found=True), []),
    "a new approval is asked for": (given(), commands.RequestApproval([ASKING]), [ASKING]),
    "asking again writes nothing": (given(), commands.RequestApproval([ASKING], approval("denied")), []),
    "a decision points to its request": (
        given(),
        commands.DecideApproval([ApprovalDecided(id="a1", approved=True)], approval("waiting")),
        [ApprovalDecided(id="a1", approved=True, about=4, tool="refund")],
    ),
    "a tool that spends an approval names who gave it": (
        given(),
        commands.StartTool([SPENDING], approval("approved")),
        [replace(SPENDING, approver="ann")],
    ),
    "a tool's end repeats its name": (
        given(SPENDING),
        commands.FinishTool([ToolFinished(about=1)], SPENDING),
        [ToolFinished(about=1, tool="refund")],
    ),
    "a fork has the user that its parent has now": (
        given(user=None),
        commands.Fork([FORKING], found=Parent("bob")),
        [replace(FORKING, user="bob")],
    ),
    "a fork of a sandbox is one, even from before that began": (
        given(),
        commands.Fork([FORKING], found=Parent("alice", True, 5)),
        [replace(FORKING, user="alice", sandbox=5)],
    ),
    "an anonymous session is assigned": (
        given(user=None),
        commands.Assign([Assigned(user="bob")]),
        [Assigned(user="bob")],
    ),
    "assigning its own user writes nothing": (given(), commands.Assign([Assigned(user="alice")]), []),
}

REFUSALS = {
    "an append that expects an older version": (
        commands.append(user(), expect=2),
        ConflictError,
        "3, but .* version 2",
    ),
    "an idempotency key with other messages": (
        finding(commands.append(user("Other"), idempotency_key="k"), [TALK[1]]),
        ConflictError,
        "other messages",
    ),
    "rewinding past the end": (finding(commands.rewind(9), Survivors(3)), NotFoundError, "no version 9"),
    "rewinding to a message that is gone": (commands.rewind(2), ConflictError, "no longer in the transcript"),
    "removing what is no message": (commands.remove(2), NotFoundError, "no message at version 2"),
    "a question in an instruction's place": (
        finding(commands.replace(1, user()), Neighbours(0, 1, 2)),
        InvalidInputError,
        "only an instruction",
    ),
    "a summary of nothing": (commands.reduce(0, "Nothing."), InvalidInputError, "no message to summarise"),
    "a summary of a retracted message": (finding(commands.reduce(3, "Old."), Coverage(3)), ConflictError, "retracted"),
    "a summary of an edited message": (
        finding(commands.reduce(3, "Old."), Coverage(3, True, 2)),
        ConflictError,
        "message 2 was replaced",
    ),
    "a fact about the future": (commands.remember({"a": 1}, about=4), InvalidInputError, "ends at version 3"),
    "a second decision": (
        commands.DecideApproval([ApprovalDecided(id="a1", approved=True)], approval("denied")),
        ApprovalError,
        "already denied",
    ),
    "an approval that is spent": (commands.StartTool([SPENDING], approval("spent")), ApprovalError, "already spent"),
    "an approval that nobody asked for": (commands.StartTool([SPENDING]), NotFoundError, "no approval 'a1'"),
    "the end of what is no tool": (commands.FinishTool([ToolFinished(about=1)], TALK[0]), InvalidInputError, "no tool"),
    "another user": (commands.Assign([Assigned(user="bob")]), ConflictError, "another user"),
}


@pytest.mark.parametrize("case", DECISIONS)
def test_a_command_leads_to_its_events(case):
    state, command, expected = DECISIONS[case]
    events = decide(state, command)
    assert list(events) == expected
    assert not {*map(id, events)} & {*map(id, command.drafts)}, "sealing would change the command, which may be retried"


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_the_session_and_the_cause(case):
    command, error, cause = REFUSALS[case]
    with pytest.raises(error, match=cause) as refusal:
        decide(given(*TALK), command)
    assert "'chat'" in str(refusal.value)


def test_only_leading_instructions_are_pinned_and_a_replacement_takes_ones_place():
    new = MessageReplaced(raw=raw(system("New")), replaces=2, previous=1)
    state = given(said(system()), said(system(), 1), said(user(), 2), said(system(), 3), new)
    assert state.instruction_sources == [1, 5]
    assert evolve(state, MessageRemoved(version=6, removes=1, next=2)).instruction_sources == [5]
    assert evolve(state, Retracted(version=6, keep=1)).instruction_sources == [1]


@pytest.mark.parametrize(("place", "summary"), [(1, 5), (2, 0), (4, 5)])
def test_a_summary_lapses_when_a_message_that_it_covers_is_edited(place, summary):
    edit = MessageReplaced(raw=raw(system("New")), replaces=place, previous=place - 1)
    assert given(*TALK, said(user(), 3), Reduced(through=3, summary="Greetings."), edit).summary == summary
