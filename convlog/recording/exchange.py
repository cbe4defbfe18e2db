"""Records one call, from its request to its outcome. It takes only bytes, so any HTTP client or server can drive it.

Call `begin` before sending the request, give the response to `answer`, and call `finish`: as soon as `due` is true, and
in any case at the end. `begin` and `finish` write to the log, and may run on any thread.
"""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from convlog.domain import values
from convlog.domain.events import ModelAnswered, ModelCalled
from convlog.errors import DetectorError, InvalidInputError
from convlog.recording import costs, prefills, spans, writing
from convlog.recording.answers import CallOutcome, ModelResponse
from convlog.recording.apis import ApiRoute
from convlog.recording.cutting import CutBody
from convlog.recording.requests import ModelRequest
from convlog.recording.scopes import Recording
from convlog.repository import pricing

_MAX_REQUEST_BYTES = values.MAX_WRITE_BYTES // 2  # its messages and its other pieces go in one write
_AWS_ATTEMPT = re.compile(r"attempt=([1-9]\d{0,8})")


def retry_number(headers: Mapping[str, str]) -> int | None:
    """How many attempts came before this one, if the request's headers say. Their names are in lower case."""
    if attempt := _AWS_ATTEMPT.search(headers.get("amz-sdk-request", "")):
        return int(attempt[1]) - 1
    count = headers.get("x-stainless-retry-count", "")
    return int(count) if count.isdecimal() and len(count) < 10 else None


class Exchange:
    answer: ModelResponse  # set by `begin`

    def __init__(
        self,
        scope: Recording,
        route: ApiRoute,
        body: bytes,
        *,
        retry: int,
        secrets: Sequence[str],
        server: spans.Server,
    ) -> None:
        """`secrets` are the credentials that travel outside the body."""
        self.scope, self._route, self._api, self._body = scope, route, route.api, body
        self._retry, self._secrets, self._server = retry, secrets, server
        self._signed: dict[str, Any] = {name: scope.options.get(name) for name in ("purpose", "actor", "meta")}
        self._adds_messages = scope.options.get("messages", True) and route.api.adds_messages
        self._lock = threading.Lock()
        self.call = 0  # the request's version, once it is stored
        self.finished = False

    def begin(self) -> None:
        with self._lock:
            if self.finished or self.call:  # it may have been cancelled while it waited for a thread
                return
            if len(self._body) > _MAX_REQUEST_BYTES:
                raise InvalidInputError(
                    f"session {self.scope.target.id!r}: a recorded request may hold {_MAX_REQUEST_BYTES >> 20} MiB, "
                    "so this one was not sent; send fewer messages"
                )
            self._ref = ref = self.scope.target.ref()
            request = ModelRequest(self._route, self._body, writing.last_sent(ref, self._signed["purpose"]))
            self._model = request.model
            draft = ModelCalled(api=self._api.name, model=request.model, retry=self._retry, **self._signed)
            self._span = span = spans.start(ref.name, draft, request, self._server)
            with span.around(ends=False) if span else nullcontext():
                self.call, self._added = writing.call(ref, draft, request.cut, self._rules(request))
            self.scope.calls.append(self.call)
            self.answer = ModelResponse(self._api, request.streamed, [*self._secrets, *request.credentials])
            self._start = time.perf_counter()

    @property
    def due(self) -> bool:
        """The stream's last event has come, and should be on record before the caller sees it."""
        return self.answer.ended and not self.finished

    def finish(
        self, failure: BaseException | None = None, *, closed: bool = False, latency: float | None = None
    ) -> None:
        """`closed` says that the caller stopped reading. `latency` is for a call that was timed elsewhere.

        Only the first outcome counts.
        """
        with self._lock:
            finished, self.finished = self.finished, True
            if self.call and not finished:
                stopped = closed or not isinstance(failure, Exception | None)
                seconds = time.perf_counter() - self._start if latency is None else float(latency)
                if self.scope.succeeded and failure is None and 200 <= self.answer.status < 300:
                    self.scope.succeeded()
                with self._span.around() if self._span else nullcontext():
                    self._conclude(None if stopped else failure, stopped, round(seconds, 4))

    def _rules(self, request: ModelRequest) -> writing.Rules:
        options = self.scope.options
        applies = self._adds_messages and not options.get("resent")
        return writing.Rules(
            applies,
            options.get("context", ()),
            request.continued,
            options.get("edits", False),
            options.get("unchanged_since"),
        )

    def _conclude(self, raised: BaseException | None, stopped: bool, latency: float) -> None:
        outcome = self.answer.outcome(None if raised is None else f"{type(raised).__name__}: {raised}", stopped)
        if self.scope.succeeded:
            self.scope.received = outcome.response
        try:
            cut = self.answer.cut(outcome)
        except InvalidInputError as refusal:
            self._write(
                outcome._replace(error=f"the response could not be stored: {refusal}"), CutBody([], []), latency
            )
            raise
        replies = prefills.completed(cut.items, self._added.prefill) if self._adds_messages else []
        try:
            self._write(outcome, CutBody(cut.pieces, replies), latency, raised)
        except DetectorError:  # the call still ends on record, without what could not be checked
            self._write(
                outcome._replace(error="the response was not stored: a detector failed"), CutBody([], []), latency
            )
            raise

    def _write(self, outcome: CallOutcome, cut: CutBody, latency: float, raised: BaseException | None = None) -> None:
        draft = ModelAnswered(
            call=self.call,
            model=self._api.response_model(outcome.response) or self._model,
            status=self.answer.status,
            usage=self._api.usage(outcome.response),
            latency=latency,
            streamed=outcome.streamed,
            error=outcome.error,
            interrupted=outcome.interrupted,
            **self._signed,
        )
        asked = costs.Asked(self._api.name, self._server[0], self._model)
        draft.picodollars = costs.picodollars(asked, draft, outcome.response, pricing.OWN[self._ref.tenant.database])
        if self._span:
            spans.answered(self._span, self._api, draft, outcome.response, raised)
        writing.answer(self._ref, draft, cut, self._added.replaces)
