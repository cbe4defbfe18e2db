"""Ways to wait for another writer's lock that hold up no other call."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

from convlog import telemetry
from convlog.errors import UnavailableError

P = ParamSpec("P")
T = TypeVar("T")
_Place = tuple[int, "threading.Lock"]  # a thread in a line, and the lock whose release wakes it

LONG_SECONDS = 0.1  # a lock that is held for longer belongs to a job such as a redaction, not to an append
_GRACE_SECONDS = 3.0
_MOST_ASIDE = 1000
_jobs: dict[int, "_Job"] = {}  # by the thread that runs it


class Workers(Executor):
    """An executor that runs `count` jobs at a time, not counting those that wait for a lock.

    A job that waits keeps its thread, and another thread takes its place. After `shutdown`, a job that is still
    blocked three seconds later raises `UnavailableError`.
    """

    def __init__(self, count: int, name: str = "convlog") -> None:
        self._count, self._new_threads = count, partial(ThreadPoolExecutor, 2 * (count + _MOST_ASIDE), name)
        self._threads, self._changed = self._new_threads(), threading.Condition()
        self._queue: deque[_Job] = deque()
        self._working = self._aside = 0
        self._give_up_at: float | None = None

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        job = _Job(self, partial(fn, *args, **kwargs))
        with self._changed:
            if self._give_up_at is not None:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._queue.append(job)
            self._fill_place()
        return job.future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._give_up_at = self._give_up_at or time.monotonic() + _GRACE_SECONDS
            while cancel_futures and self._queue:
                self._queue.pop().future.cancel()
            if wait:
                self._changed.wait_for(lambda: not (self._working or self._aside))
                self._threads.shutdown()

    def _fill_place(self) -> None:
        if self._queue and self._working < self._count:
            self._threads.submit(self._work)
            self._working += 1

    def _work(self) -> None:
        """Run jobs until there are none, or until one has given this thread's place to another."""
        thread = threading.get_ident()
        while job := self._next():
            _jobs[thread] = job
            try:
                job.run()
            finally:
                _jobs.pop(thread, None)
            if job.aside:
                self._retire()
                return

    def _next(self) -> "_Job | None":
        with self._changed:
            if self._queue:
                return self._queue.popleft()
            self._working -= 1
            self._changed.notify_all()
            return None

    def _step_aside(self, job: "_Job") -> None:
        with self._changed:
            if not job.aside and self._aside < _MOST_ASIDE:
                job.aside, self._working, self._aside = True, self._working - 1, self._aside + 1
                try:
                    self._fill_place()
                except RuntimeError:  # no thread can start, as at exit, so this one keeps its place
                    job.aside, self._working, self._aside = False, self._working + 1, self._aside - 1

    def _retire(self) -> None:
        with self._changed:
            self._aside -= 1
            if not self._aside:  # a ThreadPoolExecutor never shrinks, so replace it to end the extra threads
                self._threads.shutdown(wait=False)
                self._threads = self._new_threads()
            self._changed.notify_all()


class _Job:
    def __init__(self, workers: Workers, work: Callable[[], Any]) -> None:
        self.workers, self._work = workers, work
        self.future: Future[Any] = Future()
        self.submitted, self.aside = time.monotonic(), False

    def run(self) -> None:
        if telemetry.meter:
            telemetry.measure("pool_wait_seconds", time.monotonic() - self.submitted, "threads")
        if self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(self._work())
            except BaseException as error:
                self.future.set_exception(error)


def step_aside() -> None:
    """Say that this call has to wait for a lock. If it is a job of some `Workers`, their next job starts meanwhile.

    The job stays uncounted until it ends, since all that waited for one lock resume together.
    """
    if job := _jobs.get(threading.get_ident()):
        job.workers._step_aside(job)


def asked_at() -> float:
    """When the current call was made, by `time.monotonic`. A job of `Workers` may have been queued since then."""
    job = _jobs.get(threading.get_ident())
    return job.submitted if job else time.monotonic()


def abandoned() -> bool:
    """Whether this thread's `Workers` have been shut down, and have waited long enough for a blocked job."""
    job = _jobs.get(threading.get_ident())
    deadline = job.workers._give_up_at if job else None
    return deadline is not None and time.monotonic() > deadline


class FairLock:
    """A lock that is taken in order of arrival, and is not re-entrant.

    A lock from `threading` that was made before gevent's patching treats all greenlets as one thread. So this keeps
    none: each waiter makes its own.
    """

    def __init__(self) -> None:
        self._places: list[_Place] = []
        self._moved = 0.0

    def __bool__(self) -> bool:
        """Whether anybody holds the lock."""
        return bool(self._places)

    def has_this_thread(self) -> bool:
        thread = threading.get_ident()
        return any(place[0] == thread for place in self._places.copy())

    def try_take(self) -> bool:
        """Take the lock if it is free."""
        if self._places:
            return False
        self._places.append(place := (threading.get_ident(), threading.Lock()))
        if self._places[0] is not place:
            self._leave(place)
            return False
        self._moved = time.monotonic()
        return True

    def take(self, check: Callable[[], object] = lambda: None) -> None:
        """Wait for the lock. `check` is called now and then, and may raise to end the wait."""
        if self.try_take():
            return
        if self.has_this_thread():
            raise interrupted()
        place, stuck = (threading.get_ident(), bell := threading.Lock()), False
        start = time.monotonic()
        try:
            self._places.append(place)
            while self._places[0] is not place:
                if not stuck and time.monotonic() - self._moved > LONG_SECONDS:
                    stuck = True
                    step_aside()
                bell.acquire(timeout=0.5 if stuck else LONG_SECONDS / 2)
                check()
        except BaseException:
            self._leave(place)
            raise
        finally:
            telemetry.measure("pool_wait_seconds", time.monotonic() - start, "locks")

    def release(self) -> None:
        self._moved = time.monotonic()
        self._leave(self._places[0])

    def _leave(self, place: _Place) -> None:
        self._places.remove(place)
        for _, bell in self._places[:1]:
            with suppress(RuntimeError):  # it is not waiting yet, and will look at the line before it does
                bell.release()


def interrupted() -> UnavailableError:
    return UnavailableError(
        "this call would wait for another on the same thread, which it interrupted from a callback or a signal "
        "handler; nothing was written. Make the call later, or from another thread"
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_jobs.clear)
