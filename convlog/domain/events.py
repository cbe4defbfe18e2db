"""Everything that can happen in a session.

Fields that hold a version use 0 for "none": version 0 is always `started`, which nothing refers to.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar, Self

import msgspec
from msgspec.structs import replace

from convlog.domain import dialects, money
from convlog.domain.values import from_micros

ROW_FIELDS = ("session", "stream", "version", "micros", "link", "masked")  # those of an event that its payload lacks


class Event(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What all events share. `actor`, `meta` and `trace` are part of its payload, and the others come from its row."""

    kind: ClassVar[str]
    schema: ClassVar[int] = 1

    session: str | None = None  # the session that wrote it, which for inherited events is a fork's ancestor
    stream: str = ""  # an opaque id of that session or, outside any session, of the user. It outlives erasure
    version: int = 0
    micros: int = 0  # when it was written
    link: bytes = b""
    masked: bytes = b""  # if it was redacted, the digest of what stands in its place
    actor: str | None = None
    meta: dict[str, Any] | None = None
    trace: str | None = None  # the id of the OpenTelemetry trace that it was written in
    user: str | None = None  # a projection gets the session's user here. Only the kinds that repeat the field store one

    @property
    def time(self) -> datetime:
        return from_micros(self.micros)

    @property
    def originator_id(self) -> str:
        """`stream`, under the name that the eventsourcing library gives it."""
        return self.stream

    @property
    def originator_version(self) -> int:
        return self.version

    def unsaved(self) -> Self:
        """A copy that can be written again."""
        return replace(self, **{name: getattr(_BLANK, name) for name in ROW_FIELDS})


_BLANK = Event()


class Started(Event, kw_only=True):
    kind = "started"

    id: str
    user: str | None = None
    source_micros: int | None = None  # when it began, if it was imported
    anonymous: bool = False  # only a projection sees this: the session began with no user, and `user` was assigned
    trial: bool = False  # it lists a tenant's experiments, and is nobody's conversation


class Forked(Event, kw_only=True):
    """A fork's first event. Everything before it is read from `parent`."""

    kind = "forked"

    id: str
    parent: str
    user: str | None = None
    sandbox: int | None = None  # in a sandbox, the revision of the user's facts that it sees
    source_micros: int | None = None
    trial: bool = False  # a sandbox of a rerun or an experiment: it holds the user's words, but is not their activity


class MessageAppended(Event, kw_only=True):
    kind = "message-appended"

    raw: msgspec.Raw = msgspec.field(name="message")
    previous: int = 0  # the message before it in the transcript, so that a window is read backwards
    source_micros: int | None = None  # when it was said, if it was imported
    call: int | None = None  # the recorded call that produced it
    interrupted: bool = False  # that call broke off, and this is the text that was delivered
    supplied: bool = False  # a reply that was first seen in a request, and so may be a made-up example
    echoed: bool = False  # the application has appended its own copy, so another like it is new. See `Confirmed`
    idempotency_key: str | None = None  # on the first message of a batch, with the batch's size
    batch: int = 0
    original: int = 0  # beside an idempotency key, a keyed hash of the batch, if it was masked before it was stored

    @property
    def message(self) -> dict[str, Any]:
        message: dict[str, Any] = msgspec.json.decode(self.raw)
        return message

    @property
    def reading(self) -> dialects.Reading:
        """The message's role, text, tool calls and results, whatever its dialect."""
        return dialects.read(self.message)

    @property
    def time(self) -> datetime:
        return from_micros(self.micros if self.source_micros is None else self.source_micros)

    @property
    def place(self) -> int:
        """The version by which the transcript knows the message."""
        return self.version


class MessageReplaced(MessageAppended, kw_only=True):
    """Puts a new message in an earlier one's place.

    It has the kind of an append, so that whatever reads messages, such as search or a user's table, reads it too.
    """

    schema = 2
    replaces: int
    earlier: int = 0  # the replacement, removal or confirmation before it, so that all are found without a scan

    @property
    def place(self) -> int:
        return self.replaces


class MessageRemoved(Event, kw_only=True):
    """Takes one message out of the transcript, so that `next` follows `previous`. The message stays in the log."""

    kind = "message-removed"
    removes: int
    previous: int = 0
    next: int
    earlier: int = 0  # the replacement, removal or confirmation before it


class Confirmed(Event, kw_only=True):
    """The application appended copies of messages that a recorded call had already written.

    The copies are not stored. This event keeps the append's `actor`, `meta`, time and idempotency key, and readers of
    the transcript see that `actor` and `meta` on the messages. The append's new messages come just before this event.
    """

    kind = "messages-confirmed"

    copies: tuple[int, ...]  # for each message of the append, the message that it repeats, or 0 if it was new
    earlier: int = 0  # the replacement, removal or confirmation before it
    source_micros: int | None = None
    idempotency_key: str | None = None
    original: int = 0  # see `MessageAppended`


class Retracted(Event, kw_only=True):
    """Takes every message after `keep` out of the transcript. They stay in the log."""

    kind = "retracted"

    keep: int
    summary: int = 0  # the summary that is in force afterwards, and the last message that it covers
    through: int = 0
    previous: int = 0  # the retraction before it, so that a missing one shows
    withdraws: bool = False  # the user took the messages back, so the facts that rest on them do not count


Edit = MessageReplaced | MessageRemoved | Confirmed
TranscriptChange = MessageAppended | MessageRemoved | Retracted | Confirmed


class Reduced(Event, kw_only=True):
    """In the window, `summary` stands for the messages up to `through`."""

    kind = "reduced"

    through: int
    summary: str


class ProfileUpdated(Event, kw_only=True):
    """Sets or forgets one fact. It has a revision if it counts for the user, and none if it stays in the session."""

    kind = "profile-updated"

    name: str
    value: Any = None
    forgotten: bool = False
    about: int | None = None  # the message that supports it
    revision: int = 0
    replaces: int = 0


class FactWithdrawn(ProfileUpdated, kw_only=True):
    """Some earlier events of one fact stop counting, since their messages were taken back, or count again.

    It names a user's facts by revision, and those that stay in a session by version. It never stores a value.
    """

    schema = 2
    withdraws: tuple[int, ...] = ()
    restores: tuple[int, ...] = ()
    standing: tuple[int, ...] = ()  # if the fact stays in the session, its last two events that still count


class FactReturned(FactWithdrawn, kw_only=True):
    """A withdrawal after which the value of revision `replaces` counts.

    Readers of a user's facts get it with that `value` and its `source`. Neither is stored here, so that erasing the
    source leaves no copy.
    """

    schema = 3
    source: ProfileUpdated | None = None

    def resolved(self, source: ProfileUpdated | None) -> "FactReturned":
        """As readers of the user's facts get it. With no source left, it forgets the fact."""
        return replace(self, value=source.value, forgotten=False, source=source) if source else self

    def detach(self) -> ProfileUpdated | None:
        """Give it the form in which it is stored, and return its source."""
        source, self.source, self.value, self.forgotten = self.source, None, None, True
        return source


class Switched(Event, kw_only=True):
    """The session became its family's current branch."""

    kind = "switched"

    number: int  # it counts the family's switches from 1


class Labelled(Event, kw_only=True):
    kind = "labelled"

    title: str | None = None
    archived: bool | None = None


class Assigned(Event, kw_only=True):
    kind = "assigned"

    user: str


class Claimed(Event, kw_only=True):
    kind = "claimed"

    name: str


class ApprovalRequested(Event, kw_only=True):
    """Asks a person to allow one run of a tool. Its `id` is unique in its fork family."""

    kind = "approval-requested"

    id: str
    tool: str
    arguments: str
    reason: str | None = None
    original: int = 0  # a keyed hash of the arguments, if they were masked before they were stored


class ApprovalDecided(Event, kw_only=True):
    """It stands in the session that holds the request, and its `actor` is who decided."""

    kind = "approval-decided"

    id: str
    approved: bool
    about: int = 0  # the request
    tool: str = ""
    comment: str | None = None


class ToolStarted(Event, kw_only=True):
    """Committed before the tool runs. If it names an `approval`, it spends that."""

    kind = "tool-started"

    tool: str
    arguments: str
    call_id: str | None = None
    approval: str | None = None
    approver: str | None = None  # repeated here, since a fork may not have inherited the decision


class ToolFinished(Event, kw_only=True):
    kind = "tool-finished"

    about: int  # its start
    tool: str = ""
    call_id: str | None = None
    result: str | None = None
    error: str | None = None
    started_micros: int | None = None  # when its start was written

    @property
    def duration(self) -> float | None:
        """Seconds since its start was written. None if the event does not say when that was."""
        return None if self.started_micros is None else (self.micros - self.started_micros) / 1e6


class FeedbackGiven(Event, kw_only=True):
    """An opinion of a message. It takes the place of its author's earlier one with the same `name`."""

    kind = "feedback-given"

    about: int  # the message, which may be inherited
    origin: int = 0  # the stream that holds the message
    name: str = "rating"
    author: str | None = None  # whose opinion it is, if the `actor` only passes it on
    score: float | None = None
    comment: str | None = None
    withdrawn: bool = False
    call: int | None = None  # the recorded call that produced the message, and the model that answered it
    model: str | None = None


Part = int | tuple[int, ...]


class Recorded(Event, kw_only=True):
    """Holds an HTTP body as new `texts`, and `parts` that join them to earlier events. See `recording/bodies.py`."""

    texts: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()
    binary: bool = False  # the body is not UTF-8, and its one text is base64
    model: str = ""
    purpose: str | None = None
    remasked: bool = False  # the body is stored masked: a detector found something, or it resent a redacted message
    trial: bool = False  # the call was made in a trial, so its spend is no user's


class ModelCalled(Recorded, kw_only=True):
    """A request, committed before it was sent. Each attempt is a call of its own."""

    kind = "model-called"

    api: str  # the name of a model API, such as "chat/completions"
    retry: int = 0  # how many attempts the client had already made
    supersedes: int = 0  # it put its own instructions before the recorded ones, which end at this version


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """Tokens, as the provider counted them. A count that it did not report is None, never 0."""

    input: int | None = None
    output: int | None = None
    total: int | None = None
    cached: int | None = None  # of the input
    reasoning: int | None = None  # of the output


class ModelAnswered(Recorded, kw_only=True):
    """How a call ended. Its body is the response, which for a stream is assembled from the chunks."""

    kind = "model-answered"

    call: int
    user: str | None = None
    status: int = 0  # HTTP's, or 0 if no response came
    usage: Usage = Usage()
    latency: float = 0.0  # seconds from sending to the end
    streamed: bool = False
    error: str | None = None
    interrupted: bool = False  # the caller stopped, or the response broke off
    picodollars: int | None = None  # what it cost, at the prices of its day

    @property
    def cost(self) -> Decimal | None:
        """What the call cost, in US dollars. None if that is unknown."""
        return money.to_dollars(self.picodollars)


class Deleted(Event, kw_only=True):
    """The application deleted the session. Its events stay, for its forks and for holds, until it is erased."""

    kind = "deleted"


class Redacted(Event, kw_only=True):
    """Text was masked in this session or an ancestor. `digests` has each of its own masked versions' new digest."""

    kind = "redacted"

    digests: dict[int, bytes] = {}


class Erased(Event, kw_only=True):
    """Ends an erased stream. Each earlier event of that stream also reads as one, since its content is gone."""

    kind = "erased"

    replaces: int = 0  # if it was a user's fact, the revision that it replaced
    repeated: bool = False  # that fact only repeated the value which it replaced
    withdrawal: int = 0  # if it was a `FactWithdrawn`, its schema


class Administered(Event, kw_only=True):
    """Something done to a tenant's log, such as a hold or an erasure. No session holds these."""

    kind = "administered"

    action: str
    targets: list[int] = []  # the ids of streams
    reason: str | None = None
    data: Any = None


class Emitted(Event, kw_only=True):
    """An application's own event. Its kind has a dot in it, and convlog's never do."""

    kind: str  # type: ignore[misc]
    schema: int = 1  # type: ignore[misc]
    data: Any = None
    about: int | None = None
    key: str | None = None  # an id by which the newest event of this kind that has it can be found
    protocol: tuple[str, ...] = ()  # the fields of `data` that hold nobody's words, which redaction spares
