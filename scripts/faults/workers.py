"""The processes that use the store, through the public interface, as an application would."""

import itertools
import logging
import os
import queue
import random
import resource
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from logging.handlers import QueueHandler

import convlog
from benchmarks.harness import text
from faults.board import Board
from faults.journal import Journal, Operation
from faults.servers import either
from faults.tables import Said, swapped
from lib.proxy import Lose, Proxy

_USERS_AT_ONCE = 3
_ERASE_ONE_IN = 5
_REBUILT = ["said", "window", "swapped", "memory"]
_REBUILDS = 12  # in a run, however long


def main(name: str, life: int, seed: int, board: Board) -> None:
    """`life` counts the times that this worker was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the conductor ends it
    role = {"writer": Writer, "follower": Follower, "rebuilder": Rebuilder, "eraser": Eraser}[name.split("-")[0]]
    role(name, life, random.Random(f"{seed} {name} {life}"), board).run()


class Worker:
    def __init__(self, name: str, life: int, chance: random.Random, board: Board) -> None:
        self.name, self.chance, self.board = name, chance, board
        self.journal = Journal(board.journals / f"{name}.jsonl")
        self.ids = (f"{name}.{life}.{number}" for number in itertools.count())
        self.url = board.urls[0]

    def run(self) -> None:
        threading.Thread(target=self._die_with_conductor, daemon=True).start()
        with ExitStack() as proxies:
            if not self.url.startswith("sqlite"):
                ways = [proxies.enter_context(Proxy(url)) for url in self.board.urls]
                for proxy in ways:
                    proxy.intercept = self._intercept
                self.url = either([proxy.url for proxy in ways])
            last = self.journal.last()
            if last and last.outcome == "unknown" and last.repeatable:
                self._attempt(last)
            while not self.board.stopping.value:
                if operation := self.plan(last):
                    self.journal.begin(operation)
                    self._attempt(last := operation)
                else:
                    time.sleep(0.02)

    def plan(self, last: Operation | None) -> Operation | None:
        """The next operation, or None if it is not due yet."""
        raise NotImplementedError

    def perform(self, operation: Operation) -> None:
        raise NotImplementedError

    @cached_property
    def log(self) -> convlog.Log:
        return convlog.open(self.url, key=self.board.key, projections=[Said], create=False)

    @property
    def oldest_user(self) -> int:
        """The writers move on from user to user as the run advances."""
        return self.board.appended // min(200, self.board.goal // 20 + 1)

    def _attempt(self, operation: Operation) -> None:
        """After an outage, repeat what the manual says is safe to repeat. The outcome of the rest stays unknown."""
        while True:
            try:
                with self.disk():
                    self.perform(operation)
            except convlog.UnavailableError:
                self.board.count_outage(self.name)
                time.sleep(0.02)
                if operation.repeatable:
                    continue
            except Exception as error:
                erased = isinstance(error, convlog.ErasedError | convlog.NotFoundError) and operation.session
                self.journal.end(operation, "refused" if erased else "failed", traceback.format_exc())
            else:
                self.journal.end(operation, "acknowledged")
                if operation.kind == "append":
                    self.board.count_append(self.name)
            return

    @contextmanager
    def disk(self) -> Iterator[None]:
        """Within this block a full disk refuses writes. The journal, outside it, is on another disk."""
        most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.board.largest_file.value, most))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

    def _intercept(self, request: bytes) -> Lose | None:
        lose = self.board.cut(self.name)
        if lose and (b"COMMIT" in request or b"convlog.append" in request):
            self.board.order_cut(self.name, None)
            return lose
        return None

    def _die_with_conductor(self) -> None:
        while not self.board.orphaned:
            time.sleep(1)
        os._exit(1)


class Writer(Worker):
    """All writers use the same few sessions at a time, so they race each other, and the eraser."""

    fork: Operation | None = None  # its newest

    def plan(self, last: Operation | None) -> Operation:
        chance, id = self.chance, next(self.ids)
        user = f"[user-{self.oldest_user + chance.randrange(_USERS_AT_ONCE)}]"
        session, kind = f"{user}-{chance.randrange(3)}", chance.random()
        if last and last.kind == "fork" and last.outcome == "acknowledged":
            self.fork = last
        if chance.random() < 0.05:
            user, session = "[regular]", "long"
        elif self.fork and chance.random() < 0.1:
            user, session = self.fork.user, self.fork.session
        if kind < 0.02:
            return Operation("fork", id, user, f"fork-{id}", parent=session)
        if kind < 0.06:
            return Operation("remember", id, user, session, [f"<{id}.0>"])
        length = 20_000 if chance.random() < 0.005 else 100
        texts = [f"<{id}.{part}> {text(length, chance)}" for part in range(chance.choice([1, 1, 2, 3]))]
        return Operation("append", id, user, session, texts, keyed=chance.random() < 0.5)

    def perform(self, operation: Operation) -> None:
        chat = self.log.session(operation.parent or operation.session, user=operation.user)
        if operation.kind == "fork":
            operation.version = self.chance.randint(0, chat.version)
            chat.fork(at=operation.version, id=operation.session)
        elif operation.kind == "remember":
            operation.version = chat.remember({self.chance.choice(["city", "seat", "meal"]): operation.texts[0]})
        else:
            messages = [{"role": "user", "content": content} for content in operation.texts]
            operation.version = chat.append(messages, idempotency_key=operation.id if operation.keyed else None)


class Eraser(Worker):
    """Erases some users while they are being written to, and others once the writers have moved on."""

    def plan(self, last: Operation | None) -> Operation | None:
        number = last.version + _ERASE_ONE_IN if last else 1
        if self.oldest_user < number + (2 if number % 2 else 0):
            return None
        return Operation("erase", next(self.ids), f"[user-{number}]", version=number)

    def perform(self, operation: Operation) -> None:
        self.log.erase(user=operation.user)


class Rebuilder(Worker):
    def plan(self, last: Operation | None) -> Operation | None:
        number = last.version + 1 if last else 1
        if self.board.appended < self.board.goal * number / (_REBUILDS + 1):
            return None
        return Operation("rebuild", next(self.ids), projection=_REBUILT[number % len(_REBUILT)], version=number)

    def perform(self, operation: Operation) -> None:
        tables = [Said, swapped(operation.version)]
        with convlog.open(self.url, key=self.board.key, projections=tables, create=False) as log:
            log.rebuild(operation.projection)


class Follower(Worker):
    def plan(self, last: Operation | None) -> Operation:
        return Operation("follow", next(self.ids))

    def perform(self, operation: Operation) -> None:
        """Follow until the run ends. An outage is logged as a warning, and anything worse is a failure."""
        stop, logged = threading.Event(), queue.SimpleQueue[logging.LogRecord]()
        logger = logging.getLogger("convlog")
        logger.handlers, logger.propagate = [QueueHandler(logged)], False
        logger.setLevel(logging.ERROR)
        with ThreadPoolExecutor(1) as thread:
            following = thread.submit(self.log.follow, "said", stop=stop)
            while logged.empty() and not (following.done() or self.board.stopping.value):
                with self.disk():
                    time.sleep(0.02)
            stop.set()
            following.result()
        if not logged.empty():
            raise RuntimeError(logged.get().getMessage())
