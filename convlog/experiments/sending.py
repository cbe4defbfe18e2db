"""Sends an experiment's calls, so many at a time, and slows down when the provider asks for that."""

import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from convlog.errors import Error
from convlog.recording import apis, calls, clients, wire
from convlog.recording.calls import Call
from convlog.recording.clients import http
from convlog.recording.rerun import Rerun
from convlog.recording.scopes import Recording
from convlog.session import Session

FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 120.0  # seconds
_GLANCE = 0.2  # seconds between looks at `stop`, which cannot wake a thread that waits for something else
_BUSY = (429, 503, 529)
_TRIES_IF_BUSY, _TRIES_IF_BROKEN = 8, 3
_NEVER_SENT = re.compile("ConnectError|ConnectTimeout|PoolTimeout|EndpointConnectionError")

_scope: ContextVar[Recording] = ContextVar("convlog.experiment")


class Stopped(Exception):
    """The run is ending, so nothing was sent."""


def was_free(call: Call) -> bool:
    """Whether the provider refused the call or never got it. Any other call may have been billed."""
    return call.status >= 400 if call.status else bool(_NEVER_SENT.match(call.error or ""))


def recording(client: object) -> Any:
    """A copy of the client for `Sender.send`. It never retries: an SDK would repeat a call that timed out."""
    return clients.rerouted(client, http.tapping(_scope.get)._replace(retries=False))


class Sender:
    """A provider that is busy halves the number of calls at a time, and pauses them all. Answers raise it again."""

    def __init__(self, concurrency: int, stop: threading.Event) -> None:
        self._most, self._stop, self._changed = concurrency, stop, threading.Condition()
        self._allowed, self._running, self._paused_until = float(concurrency), 0, 0.0
        self.ended: str | None = None  # why no more calls are sent

    @property
    def stopped(self) -> bool:
        return self.ended is not None or self._stop.is_set()

    def send(
        self, client: Any, api: str, request: Rerun, trial: Session, seen: int, options: dict[str, Any]
    ) -> tuple[Call, Call]:
        """Record a call in a trial, and return its last attempt: as it is stored, and with its answer as that came.

        If the trial has changed since version `seen`, another process is at work on it, and nothing is sent.
        """
        attempt = 0
        while True:
            scope, failure = Recording(trial._target(), options | {"resent": True, "unchanged_since": seen}), None
            _scope.set(scope)
            with ExitStack() as place:
                place.enter_context(self._place())
                scope.succeeded = place.close  # the next call need not wait while this one's outcome is stored
                try:
                    clients.module_for(client).send(client, apis.named(api), *request)
                except Exception as error:
                    if isinstance(error, Error) or not scope.calls:  # otherwise the SDK's error is on record
                        raise
                    failure = error
            call, attempt = _just_made(trial, scope.calls[-1]), attempt + 1
            if not self._should_retry(call, attempt, failure):
                return call, calls.as_received(call, scope.received)
            seen = call.answered or call.version

    def _should_retry(self, call: Call, attempt: int, failure: Exception | None) -> bool:
        """A failure that every other call would meet too ends the run."""
        if not was_free(call):
            with self._changed:
                self._allowed = min(self._most, self._allowed + 1 / self._allowed)
            return False
        busy, broken = call.status in _BUSY, not call.status or call.status >= 500
        if attempt < (_TRIES_IF_BUSY if busy else _TRIES_IF_BROKEN if broken else 1):
            pause = _retry_after(failure) or FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
            self._slow_down(min(pause, _LONGEST_PAUSE), busy)
            return True
        if busy or call.status in (None, 401):
            self.ended = f"the provider gave status {call.status}" if call.status else "the provider cannot be reached"
        return False

    def _slow_down(self, pause: float, busy: bool) -> None:
        if not busy:
            self._stop.wait(pause)
            return
        with self._changed:
            if (now := time.monotonic()) >= self._paused_until:  # calls that were refused together count once
                self._allowed = max(1.0, self._allowed / 2)
            self._paused_until = max(self._paused_until, now + pause)

    @contextmanager
    def _place(self) -> Iterator[None]:
        with self._changed:
            while not self.stopped:
                pause = self._paused_until - time.monotonic()
                if pause <= 0 and self._running < int(self._allowed):
                    break
                self._changed.wait(min(pause, _GLANCE) if pause > 0 else _GLANCE)
            else:
                raise Stopped
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify()


def _just_made(trial: Session, version: int) -> Call:
    """The write that stored its outcome has left the trial in the cache, which saves asking the store."""
    head = trial._ref.cached()
    return calls.behind(head, version) if head and head.version > version else trial.call(version)


def _retry_after(failure: Exception | None) -> float:
    """The seconds that the response asked for, or 0. Headers are not stored, so they come from the SDK's error."""
    response = getattr(failure, "response", None)
    headers = getattr(response, "headers", None) or wire.field(response, "ResponseMetadata", "HTTPHeaders") or {}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if (seconds := float(headers.get(name, "")) * unit) > 0:
                return seconds
    return 0.0
