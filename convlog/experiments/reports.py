"""An experiment's report. It is put together from the trials at each reading, so it never outlives an erasure."""

import json
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, Self

import msgspec

from convlog.domain import dialects
from convlog.domain.events import Usage
from convlog.experiments import plans
from convlog.experiments.plans import ExperimentInfo
from convlog.recording import wire
from convlog.recording.calls import Call

Status = Literal["passed", "failed", "answered", "error", "lost", "pending"]


class ExperimentAnswer(msgspec.Struct, frozen=True):
    """What a model said, and what that took."""

    model: str
    text: str
    tool_calls: list[str]  # each as `name(arguments)`. None of a trial's was run
    usage: Usage
    cost: Decimal | None  # in US dollars
    latency: float | None

    @classmethod
    def of(cls, call: Call) -> Self | None:
        if call.error or call.answered is None:
            return None
        readings = list(map(dialects.read, call.replies))
        text = "\n".join(reading.text for reading in readings if reading.text)
        asked = [f"{each.name}({_sorted(each.arguments)})" for reading in readings for each in reading.calls]
        return cls(call.model, text, asked, call.usage, call.cost, call.latency)


class ExperimentCase(msgspec.Struct, frozen=True, kw_only=True):
    """One recorded call, beside its new answer."""

    session: str
    version: int
    trial: str | None  # the fork that has the new calls
    status: Status  # "answered" if nothing checks it; "lost" if it was sent and no answer is on record
    reason: str | None
    model_labelled: bool  # a judging model decided the status
    changed: bool | None  # whether the text or the tool calls differ
    question: str  # the last thing that a person said in the request
    before: ExperimentAnswer
    after: ExperimentAnswer | None
    judge: ExperimentAnswer | None


class ExperimentTotals(msgspec.Struct, frozen=True):
    """Sums over some answers. A sum is None unless each of them reported its part."""

    calls: int
    input: int | None
    output: int | None
    cost: Decimal | None
    median_latency: float | None
    p95_latency: float | None

    @classmethod
    def of(cls, answers: Sequence[ExperimentAnswer]) -> Self:
        latencies = sorted(answer.latency for answer in answers if answer.latency is not None)
        median, p95 = (latencies[math.ceil(share * len(latencies)) - 1] if latencies else None for share in (0.5, 0.95))
        sent = [answer.usage.input for answer in answers]
        received = [answer.usage.output for answer in answers]
        costs = [answer.cost for answer in answers]
        return cls(
            len(answers),
            None if None in sent else sum(filter(None, sent)),
            None if None in received else sum(filter(None, received)),
            None if None in costs else sum(filter(None, costs), Decimal()),
            median,
            p95,
        )


class Experiment(ExperimentInfo, frozen=True, kw_only=True):
    """An experiment as it stands. `before` and `after` cover the same calls: those that have a new answer."""

    ok: bool  # it has calls, and each of them passed or, with nothing to check it, was answered
    pass_rate: float  # the share of its calls that did
    removed: int  # the calls left out because their sessions were deleted or erased
    changed: int
    before: ExperimentTotals
    after: ExperimentTotals
    judging: ExperimentTotals
    stopped: str | None  # why this run ended early
    cases: list[ExperimentCase]


def report(info: ExperimentInfo, found: Sequence[ExperimentCase | None], stopped: str | None = None) -> Experiment:
    cases = [case for case in found if case]
    counts = plans.counted(case.status for case in cases)
    good = counts.get("passed", 0) + counts.get("answered", 0)
    return Experiment(
        **msgspec.structs.asdict(msgspec.structs.replace(info, calls=len(cases), counts=counts)),
        ok=0 < good == len(cases),
        pass_rate=good / max(len(cases), 1),
        removed=len(found) - len(cases),
        changed=sum(bool(case.changed) for case in cases),
        before=ExperimentTotals.of([case.before for case in cases if case.after]),
        after=ExperimentTotals.of([case.after for case in cases if case.after]),
        judging=ExperimentTotals.of([case.judge for case in cases if case.judge]),
        stopped=stopped,
        cases=cases,
    )


def last_question(call: Call) -> str:
    readings = map(dialects.read, reversed(call.sent))
    return next((reading.text for reading in readings if reading.role == "user" and reading.text), "")


def _sorted(arguments: str) -> str:
    """Spacing and the order of keys are no change in an answer."""
    parsed = wire.parse(arguments)
    return arguments if parsed is None else json.dumps(parsed, sort_keys=True, ensure_ascii=False)
