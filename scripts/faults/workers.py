"""What all the processes that use the store have in common. They use the public interface, as applications do."""

import itertools
import logging
import os
import random
import resource
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import convlog
from faults.board import DIRECT, Board
from faults.journal import Journal, Operation
from faults.servers import either
from faults.tables import Said
from lib.proxy import Lose, Proxy


class Worker:
    def __init__(self, name: str, life: int, seed: int, board: Board) -> None:
        """`life` counts the times that this worker was killed."""
        self.name, self.chance, self.board = name, random.Random(f"{seed} {name} {life}"), board
        self.journal = Journal(board.journals / f"{name}.jsonl")
        self.ids = (f"{name}.{life}.{number}" for number in itertools.count())
        self.url = board.urls[0]

    def run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the conductor ends it
        logging.getLogger("psycopg").setLevel(logging.ERROR)  # its pool warns of each outage
        threading.Thread(target=self._die_with_conductor, daemon=True).start()
        with ExitStack() as proxies:
            if self.name in DIRECT and len(self.board.urls) > 1:
                self.url = either(self.board.urls)
            elif self.name not in DIRECT and not self.url.startswith("sqlite"):
                ways = [proxies.enter_context(Proxy(url)) for url in self.board.urls]
                for proxy in ways:
                    proxy.intercept = self._intercept
                self.url = either([proxy.url for proxy in ways])
            self.work()

    def work(self) -> None:
        """Carry out what `plan` gives until the run ends, and then whatever is still due."""
        last = self.journal.last()
        if last and last.outcome == "unknown" and last.repeatable:
            self._attempt(last)
        while (operation := self.plan(last)) or not self.board.stopping.value:
            if operation:
                self.journal.begin(operation)
                self._attempt(last := operation)
            else:
                time.sleep(0.05)

    def plan(self, last: Operation | None) -> Operation | None:
        """The next operation, or None if it is not due yet."""
        raise NotImplementedError

    def perform(self, operation: Operation) -> None:
        raise NotImplementedError

    @cached_property
    def log(self) -> convlog.Log:
        return convlog.open(self.url, key=self.board.keys, projections=[Said], create=False)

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
