"""What can be asked of a session. Give the results of these functions to `chat.write()`.

Each function takes the arguments of the `Session` method of the same name, and checks them at once.
`convlog.domain.session.decide` turns a command into events. It does no I/O, so whatever a decision needs from earlier
events is looked up first, and put in the command's `found`.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import structs

from convlog.domain import drafting, tools, values
from convlog.domain import feedback as opinions
from convlog.domain.drafting import sign, signed
from convlog.domain.events import (
    ApprovalDecided,
    ApprovalRequested,
    Assigned,
    Claimed,
    Confirmed,
    Emitted,
    Event,
    FeedbackGiven,
    Forked,
    MessageAppended,
    ProfileUpdated,
    Reduced,
    Retracted,
    ToolFinished,
    ToolStarted,
)
from convlog.domain.facts import Profile
from convlog.errors import InvalidInputError

E = TypeVar("E", bound=Event, covariant=True)
Meta = Mapping[str, Any] | None


class Command(msgspec.Struct, Generic[E], frozen=True):
    """`drafts` are the events that it asks for, without what depends on the session's state."""

    drafts: Sequence[E]


class Add(Command[Event], frozen=True):
    """Events that any state allows, such as a label or a recorded call."""


class Append(Command[MessageAppended], frozen=True):
    expect: int | None = None
    found: Sequence[Event] | None = None  # what an earlier write with its idempotency key stored


class Survivors(NamedTuple):
    """What a retraction leaves."""

    keep: int = 0  # the last message
    summary: int = 0  # the summary in force, and the last message that it covers
    through: int = 0


class Neighbours(NamedTuple):
    """A message that stands, between its neighbours. Each is a version, or 0 for none."""

    previous: int
    version: int
    next: int
    summary: int = 0  # if it is the last and is to be removed, the summary then in force and the last message it covers
    through: int = 0


class Retract(Command[Retracted], frozen=True):
    to: int | None  # the version after which all messages go. None takes just the last message
    expect: int | None = None
    found: Survivors | None = None  # None if `to` is a message that no longer stands
    withdrawals: Sequence[ProfileUpdated] = ()  # looked up too, if the draft withdraws facts


class EditMessage(Command[Event], frozen=True):
    """Replaces a message if the draft is one, and removes it if the draft is a retraction."""

    version: int
    expect: int | None = None
    found: Neighbours | None = None  # None if no message stands there


class Confirm(Command[Confirmed], frozen=True):
    """Stands for the messages of an append that only repeat a recorded turn."""


class Coverage(NamedTuple):
    """What has become of the messages that a summary covers."""

    last: int = 0  # the last of them, when they were read
    stands: bool = False  # that message is still in the transcript
    edited: int = 0  # one of them that was replaced or removed after they were read, if there is any


class Summarise(Command[Reduced], frozen=True):
    read_at: int = 0  # the session's version when the messages were read. It is at least the draft's `through`
    found: Coverage = Coverage()


class ChangeFacts(Command[ProfileUpdated], frozen=True):
    found: tuple[Profile, int] = ({}, 0)  # the facts that the session sees, and its user's newest revision
    withdrawn: dict[str, list[int]] = {}  # looked up too: by name to forget, revisions that could be restored


class Emit(Command[Emitted], frozen=True):
    expect: int | None = None


class Claim(Command[Claimed], frozen=True):
    found: bool = False  # the name is already taken in this fork family


class RequestApproval(Command[ApprovalRequested], frozen=True):
    found: tools.ApprovalRecord | None = None


class DecideApproval(Command[ApprovalDecided], frozen=True):
    found: tools.ApprovalRecord | None = None


class StartTool(Command[ToolStarted], frozen=True):
    found: tools.ApprovalRecord | None = None  # the approval that it is to spend


class FinishTool(Command[ToolFinished], frozen=True):
    found: Event | None = None  # the event at the version where the tool is said to have started


class Rated(NamedTuple):
    """The message that feedback is about, in the fields of `FeedbackGiven`."""

    about: int
    origin: int
    call: int | None
    model: str | None


class GiveFeedback(Command[FeedbackGiven], frozen=True):
    found: Rated | None = None  # None if no message has that version


class Parent(NamedTuple):
    """What a fork takes from its parent as that is now, and not as it was at the fork point."""

    user: str | None = None
    sandbox: bool = False
    revision: int = 0  # that of the user's facts at the fork point, if the fork is a sandbox
    trial: bool = False


class Fork(Command[Forked], frozen=True):
    """Decided on the parent's state at the fork point."""

    sandbox: bool = False
    found: Parent = Parent()


class Assign(Command[Assigned], frozen=True):
    pass


def append(
    *messages: Any,
    expect: int | None = None,
    idempotency_key: str | None = None,
    actor: str | None = None,
    meta: Meta = None,
    time: datetime | None = None,
) -> Append:
    """Add one or more messages, or one list of them."""
    return Append(signed(drafting.draft_messages(messages, idempotency_key, time), actor, meta), _expected(expect))


def undo(*, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> Retract:
    """Retract the last message, and withdraw the facts that rest on it."""
    return Retract([sign(Retracted(keep=0, withdraws=True), actor, meta)], None, _expected(expect))


def rewind(to: int, *, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> Retract:
    """Retract every message after a version, and withdraw the facts that rest on them."""
    return Retract([sign(Retracted(keep=0, withdraws=True), actor, meta)], values.whole(to, "to"), _expected(expect))


def retract(to: int | None, *, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> Retract:
    """As `rewind`, or with None as `undo`, but no fact is withdrawn. Use it when the user took nothing back."""
    return Retract([sign(Retracted(keep=0), actor, meta)], values.optional_whole(to, "to"), _expected(expect))


def clear(*, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> Retract:
    """Retract every message."""
    return retract(0, expect=expect, actor=actor, meta=meta)


def remove(version: int, *, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> EditMessage:
    """Take one message out of the transcript."""
    return EditMessage([sign(Retracted(keep=0), actor, meta)], values.whole(version, "version", 1), _expected(expect))


def replace(
    version: int, message: Any, *, expect: int | None = None, actor: str | None = None, meta: Meta = None
) -> EditMessage:
    """Put another message in one's place."""
    drafts = signed(drafting.draft_messages([[message]], None, None), actor, meta)
    return EditMessage(drafts, values.whole(version, "version", 1), _expected(expect))


def reduce(
    through: int, summary: str, *, read_at: int | None = None, actor: str | None = None, meta: Meta = None
) -> Summarise:
    """Let a summary stand for the messages up to a version."""
    draft = sign(drafting.draft_summary(through, summary), actor, meta)
    return Summarise([draft], draft.through if read_at is None else values.whole(read_at, "read_at", draft.through))


def remember(
    facts: Mapping[str, Any], *, about: int | None = None, actor: str | None = None, meta: Meta = None
) -> ChangeFacts:
    """Set facts about the user."""
    return _about_facts(drafting.draft_facts(facts), about, actor, meta)


def forget(*names: str, about: int | None = None, actor: str | None = None, meta: Meta = None) -> ChangeFacts:
    """Remove facts about the user."""
    return _about_facts(drafting.draft_forgetting(names), about, actor, meta)


def label(
    *, title: str | None = None, archived: bool | None = None, actor: str | None = None, meta: Meta = None
) -> Add:
    """Set the title, whether the session is archived, or both."""
    return Add([sign(drafting.draft_label(title, archived), actor, meta)])


def emit(
    kind: str,
    data: Any = None,
    *,
    key: str | None = None,
    protocol: Collection[str] = (),
    about: int | None = None,
    schema: int = 1,
    expect: int | None = None,
    actor: str | None = None,
    meta: Meta = None,
) -> Emit:
    """Log an event of your own."""
    draft = structs.replace(
        drafting.draft_own(kind, data, schema, key, protocol), about=values.optional_whole(about, "about")
    )
    return Emit([sign(draft, actor, meta)], _expected(expect))


def feedback(
    version: int,
    score: float | None = None,
    *,
    comment: str | None = None,
    name: str = "rating",
    author: str | None = None,
    actor: str | None = None,
    meta: Meta = None,
) -> GiveFeedback:
    """Give or change an opinion of a message."""
    return GiveFeedback([sign(opinions.draft(version, score, comment, name, author), actor, meta)])


def withdraw_feedback(
    version: int, *, name: str = "rating", author: str | None = None, actor: str | None = None, meta: Meta = None
) -> GiveFeedback:
    """Take back an opinion of a message."""
    return GiveFeedback([sign(opinions.draft_withdrawal(version, name, author), actor, meta)])


def checked_together(given: Sequence[object]) -> list[Command[Event]]:
    """The commands of one write. Of several, none may have an idempotency key, which stands for one append alone."""
    commands = [each for each in given if isinstance(each, Command)]
    if not given or len(commands) < len(given):
        raise InvalidInputError("write takes one or more commands, such as convlog.commands.append(message)")
    if len(commands) > 1:
        if any(isinstance(each, Append) and each.drafts[0].idempotency_key for each in commands):
            raise InvalidInputError(
                "a write of several commands takes no idempotency_key; pass unchanged_since instead"
            )
        drafting.check_together([draft for each in commands for draft in each.drafts])
    return commands


def _about_facts(drafts: list[ProfileUpdated], about: int | None, actor: str | None, meta: Meta) -> ChangeFacts:
    about = values.optional_whole(about, "about")
    return ChangeFacts(signed([structs.replace(draft, about=about) for draft in drafts], actor, meta))


def _expected(expect: int | None) -> int | None:
    return values.optional_whole(expect, "expect")
