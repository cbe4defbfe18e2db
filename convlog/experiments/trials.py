"""One call of an experiment. Its trial is the only record of how far it has come, so a run can stop at any point."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any, NamedTuple

from convlog.domain import values
from convlog.domain.events import Emitted, ModelCalled
from convlog.errors import ConflictError, ErasedError, Error, InvalidInputError, NotFoundError
from convlog.experiments import requests, sending
from convlog.experiments.plans import Place, Plan, Settings
from convlog.experiments.reports import ExperimentAnswer, ExperimentCase, Status, last_question
from convlog.experiments.sending import Sender, Stopped
from convlog.projecting.plugins import Plugins
from convlog.recording import calls, rerun
from convlog.recording.calls import Call
from convlog.repository import heads
from convlog.repository.handles import SessionRef, TenantRef
from convlog.repository.paging import pages
from convlog.session import Session

Check = Callable[[Call, Call], object]

CHECKED, FAILED = "convlog.experiment-checked", "convlog.experiment-failed"
JUDGE = "judge"  # the purpose of a judge's call
_PAGE = 200


class Means(NamedTuple):
    """What a run needs and a plan cannot store."""

    sender: Sender
    clients: Mapping[str, Any]  # by API
    judge: tuple[str, Any] | None  # an API and its client
    change: requests.Change | None
    check: Check | None
    check_code: str
    resend: bool
    actor: str | None


class Trial:
    def __init__(self, source: SessionRef, version: int, id: str, settings: Settings, plugins: Plugins) -> None:
        self._source, self._version, self._settings, self._plugins = source, version, settings, plugins
        self._id = id
        self._fork: Session | None = None
        self._seen = version  # the fork's newest version that this object knows of
        self._after: Call | None = None
        self._judged: Call | None = None
        self._checked: Emitted | None = None
        self._failure: str | None = None  # what the user's function raised, or why the request cannot be sent

    def read(self) -> ExperimentCase | None:
        """How the call stands. None if its session is gone."""
        with suppress(ErasedError, NotFoundError):
            before = self._before()
            self._load()
            return self._case(before)
        return None

    def run(self, means: Means, fresh: bool) -> ExperimentCase | None:
        """Do what is left to do. A `fresh` call was not in the plan until now, so it is unlikely to have a trial."""
        with suppress(ErasedError, NotFoundError):
            before = self._before()
            if not fresh:
                self._load()
            try:
                self._advance(before, means)
            except Stopped:
                self._load()
            except ConflictError:  # another run has this call, or a redaction has just changed it
                return self.read()
            finally:  # nothing reads a trial again soon, and it would push the application's sessions out of the cache
                heads.forget(self._source.tenant.ensure(), self._id)
            return self._case(before)
        return None

    def _before(self) -> Call:
        return Session(self._source, self._plugins).call(self._version)

    def _load(self) -> None:
        ref = SessionRef(self._source.tenant, self._id, None)
        if ref.current() is None:
            return
        self._fork, newest = Session(ref, self._plugins), dict[bool, int]()
        for event in self._fork.events(self._version):
            self._seen = event.version
            if isinstance(event, ModelCalled):
                newest[event.purpose == JUDGE], self._failure = event.version, None
            elif isinstance(event, Emitted) and event.kind == CHECKED:
                self._checked, self._failure = event, None
            elif isinstance(event, Emitted) and event.kind == FAILED:
                self._failure = event.data["reason"]
        self._after, self._judged = (self._fork.call(newest[key]) if key in newest else None for key in (False, True))

    def _advance(self, before: Call, means: Means) -> None:
        if means.sender.stopped:
            raise Stopped
        self._fork = fork = self._fork or Session(
            rerun.trial(self._source, before, self._id, means.actor), self._plugins
        )
        after = self._after
        if _is_due(after, means):
            client = means.clients[before.api]
            try:
                request = requests.changed(before, client, self._settings, means.change)
            except Exception as error:
                return self._fail(fork, error, means)
            self._after, after = means.sender.send(
                client, before.api, request, fork, self._seen, {"actor": means.actor}
            )
            self._seen, self._failure = self._after.answered or self._after.version, None
        if not after or after.error or after.answered is None:
            return None
        if means.check and not (self._checked and self._checked.data.get("code") == means.check_code):
            try:
                data = _checked(means.check, before, _whole(after)) | {"code": means.check_code}
            except Exception as error:
                return self._fail(fork, error, means)
            self._seen = fork.emit(CHECKED, data, protocol=["passed", "code"], actor=means.actor)
            self._checked, self._failure = Emitted(kind=CHECKED, data=data), None
        unclear = means.resend and self._judged and not requests.verdict(self._judged)
        if means.judge and not self._failed_check() and (unclear or _is_due(self._judged, means)):
            api, client = means.judge
            options = {"messages": False, "purpose": JUDGE, "actor": means.actor}
            try:
                request = requests.for_judge(api, self._settings, before, _whole(after))
            except InvalidInputError as error:
                return self._fail(fork, error, means)
            self._judged, _ = means.sender.send(client, api, request, fork, self._seen, options)
        return None

    def _fail(self, fork: Session, error: Exception, means: Means) -> None:
        """The reason may quote the conversation, so it is kept in the trial."""
        reason = values.mend(str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
        if reason != self._failure:
            fork.emit(FAILED, {"reason": reason}, actor=means.actor)
        self._failure = reason

    def _failed_check(self) -> bool:
        return bool(self._checked and not self._checked.data["passed"])

    def _case(self, before: Call) -> ExperimentCase:
        status, reason, model_labelled = self._standing()
        old, new, judged = (ExperimentAnswer.of(call) if call else None for call in (before, self._after, self._judged))
        assert old
        return ExperimentCase(
            session=self._source.name,
            version=self._version,
            trial=self._id if self._fork else None,
            status=status,
            reason=reason,
            model_labelled=model_labelled,
            changed=None if new is None else (old.text, old.tool_calls) != (new.text, new.tool_calls),
            question=last_question(before),
            before=old,
            after=new,
            judge=judged,
        )

    def _standing(self) -> tuple[Status, str | None, bool]:
        """The status, its reason, and whether a judge decided it."""
        if self._failure:
            return "error", self._failure, False
        if unanswered := _unanswered(self._after, "the model"):
            return *unanswered, False
        if self._settings.check and not self._checked:
            return "pending", None, False
        if self._checked and (self._failed_check() or not self._settings.judge):
            return "failed" if self._failed_check() else "passed", self._checked.data["reason"], False
        if not self._settings.judge:
            return "answered", None, False
        if unanswered := _unanswered(self._judged, "the judge"):
            return *unanswered, False
        if not (verdict := self._judged and requests.verdict(self._judged)):
            return "error", "the judge's reply holds no verdict", False
        return "passed" if verdict[0] else "failed", verdict[1], True


def of_plan(ref: TenantRef, plan: Plan, plugins: Plugins) -> Iterator[tuple[Place, Trial | None]]:
    """A call whose session was deleted or erased has no trial."""
    tenant = ref.ensure()
    for places in pages(plan.places, _PAGE):
        streams = tenant.streams({place.holder for place in places})
        for place in places:
            if (stream := streams.get(place.holder)) is None or stream.session is None or stream.deleted:
                yield place, None
                continue
            source = SessionRef(ref, stream.name, None)
            source.stream = stream.id  # so that a later session of the same name is not taken for it
            yield place, Trial(source, place.version, plan.trial_id(tenant, place), plan.info, plugins)


def code_of(function: object) -> str:
    """A hash of a function's own code, by which a resumed experiment notices an edit."""
    return hashlib.sha256(_spelled(getattr(function, "__code__", None)).encode()).hexdigest()[:16]


def _spelled(value: object) -> str:
    """Compiled code or one of its constants, without the line numbers and addresses that differ between runs."""
    if isinstance(value, CodeType):
        return repr([value.co_code, value.co_names, *map(_spelled, value.co_consts)])
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _whole(call: Call) -> Call:
    if calls.has_masked_answer(call):
        raise InvalidInputError("the answer was masked when it was stored, so only the run that got it could check it")
    return call


def _is_due(call: Call | None, means: Means) -> bool:
    return call is None or sending.was_free(call) or (means.resend and bool(call.error or call.answered is None))


def _unanswered(call: Call | None, who: str) -> tuple[Status, str | None] | None:
    if call is None:
        return "pending", None
    if call.answered is None or (call.error and not call.status and not sending.was_free(call)):
        return "lost", f"no answer came from {who}, and the call may have been billed: {call.error or 'it was cut off'}"
    return ("error", f"{who} failed: {call.error}") if call.error else None


def _checked(check: Check, before: Call, after: Call) -> dict[str, Any]:
    """None is refused: a function that only asserts returns it to pass, and `re.search` returns it to fail."""
    try:
        result = check(before, after)
    except AssertionError as failure:
        return {"passed": False, "reason": values.mend(str(failure)) or None}
    if result is None or inspect.isawaitable(result) or isinstance(result, str | tuple):
        raise InvalidInputError(f"check must return True or False, not {type(result).__name__}")
    return {"passed": bool(result), "reason": None}
