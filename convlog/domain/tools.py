"""Tool runs, and the approvals that allow them. An approval is asked for once, decided once and spent once."""

from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from convlog.domain import values
from convlog.domain.events import ApprovalDecided, ApprovalRequested, Event, ToolFinished, ToolStarted
from convlog.domain.values import MASK
from convlog.errors import ApprovalError, InvalidInputError

Status = Literal["waiting", "approved", "denied", "spent"]

_decode = msgspec.json.Decoder(float_hook=lambda text: int(n) if (n := float(text)).is_integer() else n).decode
_encode = msgspec.json.Encoder(order="sorted").encode


class Approval(msgspec.Struct, frozen=True):
    """A request to run one tool with certain arguments, and what has become of it."""

    id: str
    status: Status
    tool: str
    arguments: str  # JSON with sorted keys, unless they were given as other text
    reason: str | None
    session: str  # the session that asked, which holds the decision too
    version: int
    user: str | None
    time: datetime
    actor: str | None
    decided_by: str | None = None
    decided_at: datetime | None = None
    comment: str | None = None
    sandbox: bool = False  # whether its `session` is a sandbox

    @classmethod
    def of(
        cls, request: ApprovalRequested, user: str | None, decision: ApprovalDecided | None = None, spent: bool = False
    ) -> "Approval":
        assert request.session is not None
        waiting = cls(
            id=request.id,
            status="waiting",
            tool=request.tool,
            arguments=request.arguments,
            reason=request.reason,
            session=request.session,
            version=request.version,
            user=user,
            time=request.time,
            actor=request.actor,
        )
        if decision is None:
            return waiting
        status = "spent" if spent else "approved" if decision.approved else "denied"
        return replace(
            waiting, status=status, decided_by=decision.actor, decided_at=decision.time, comment=decision.comment
        )


class ApprovalRecord(NamedTuple):
    """An approval's id that is taken in a fork family."""

    approval: Approval | None  # None if the fork that asked for it was erased
    stream: int  # the session that asked
    masked: bool = False  # its request was redacted
    original: int = 0  # the hash of its arguments, if a detector masked them
    given: int = 0  # then, the hash of the arguments that it is being compared with


def draft_request(tool: str, arguments: Any, id: str, reason: str | None) -> ApprovalRequested:
    id, tool = values.name(id, "an approval's id"), values.name(tool, "tool")
    return ApprovalRequested(id=id, tool=tool, arguments=canonical(arguments), reason=_optional_text(reason, "reason"))


def draft_decision(id: str, approved: bool, actor: str, comment: str | None) -> ApprovalDecided:
    values.name(actor, "actor, who decides,")
    id = values.name(id, "an approval's id")
    return ApprovalDecided(id=id, approved=approved, comment=_optional_text(comment, "comment"))


def draft_start(tool: str, arguments: Any, call_id: str | None, approval: str | None) -> ToolStarted:
    return ToolStarted(
        tool=values.name(tool, "tool"),
        arguments=as_text({} if arguments is None else arguments, "arguments"),
        call_id=_optional_text(call_id, "call_id") or None,
        approval=values.optional_name(approval, "approval"),
    )


def draft_finish(started: int, result: Any, error: str | None) -> ToolFinished:
    output = None if result is None else as_text(result, "result")
    return ToolFinished(about=values.whole(started, "started", 1), result=output, error=_optional_text(error, "error"))


def step(event: Event) -> tuple[str, str] | None:
    """If an event can happen only once to an approval: its kind, and the approval's id."""
    if isinstance(event, ApprovalRequested | ApprovalDecided):
        return event.kind, event.id
    return (event.kind, event.approval) if isinstance(event, ToolStarted) and event.approval else None


def check_same(approval: Approval, tool: str, arguments: str, found: ApprovalRecord | None = None) -> None:
    """Masked arguments are compared by the hashes in `found`, since two accounts have the same mask."""
    if found and found.original:
        if (approval.tool, found.original) != (tool, found.given):
            advice = "give the original arguments, not their masked form, or ask again under a new id"
            raise _refusal(approval, f"is for another tool or other arguments; {advice}")
    elif (approval.tool, approval.arguments) != (tool, canonical(arguments)):
        raise _refusal(approval, "is for another tool or other arguments; ask again under a new id")


def check_undecided(approval: Approval) -> None:
    if approval.status != "waiting":
        verdict = "denied" if approval.status == "denied" else "approved"
        raise _refusal(approval, f"was already {verdict} by {approval.decided_by!r}, and is decided only once")


def check_spendable(approval: Approval, start: ToolStarted, found: ApprovalRecord | None) -> None:
    if found and found.masked and MASK in approval.tool + approval.arguments:
        raise _refusal(approval, "had its arguments redacted; ask again under a new id")
    check_same(approval, start.tool, start.arguments, found)
    if approval.status == "waiting":
        raise _refusal(approval, "is waiting for a decision, so the tool must not run yet")
    if approval.status == "denied":
        raise _refusal(approval, f"was denied by {approval.decided_by!r}, so the tool must not run")
    if approval.status == "spent":
        raise _refusal(approval, "was already spent, so the tool must not run again")


def _refusal(approval: Approval, cause: str) -> ApprovalError:
    return ApprovalError(f"session {approval.session!r}: approval {approval.id!r} {cause}", approval)


def canonical(arguments: Any) -> str:
    """The same for a dict and for its JSON, whatever the spacing and the order of keys, and for 1 and 1.0."""
    text = as_text({} if arguments is None else arguments, "arguments").strip() or "{}"
    with suppress(msgspec.DecodeError, RecursionError):
        return _encode(_decode(text)).decode()
    return text


def as_text(value: Any, what: str) -> str:
    return str(values.checked(value, what)) if isinstance(value, str) else values.to_json(value, what).decode()


def _optional_text(value: object, what: str) -> str | None:
    if not isinstance(value, str | None):
        raise InvalidInputError(f"{what} must be a string, not {type(value).__name__}")
    return None if value is None else as_text(value, what)
