"""The processes that remove things, change the key and keep tables."""

import logging
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import QueueHandler

import convlog
from faults.journal import Operation, secret_of
from faults.tables import Said, swapped
from faults.workers import Worker

_REMOVALS = {1: "erase", 2: "delete", 3: "redact"}  # by a user's number, modulo 5
_REBUILT = ["said", "window", "swapped", "memory"]
_REBUILDS = 12  # in a run, however long


class Remover(Worker):
    """Of every five users it erases one, deletes a session of another, and redacts a third's secret.

    It reaches some while they are being written to, and others once the writers have moved on.
    """

    def plan(self, last: Operation | None) -> Operation | None:
        number = last.version + (1 if (last.version + 1) % 5 in _REMOVALS else 3) if last else 1
        if self.oldest_user < number + (2 if number // 5 % 2 == 0 else 0):
            return None
        kind, user = _REMOVALS[number % 5], f"[user-{number}]"
        return Operation(kind, next(self.ids), user, parent=f"{user}-0" if kind == "delete" else "", version=number)

    def perform(self, operation: Operation) -> None:
        if operation.kind == "erase":
            self.log.erase(user=operation.user)
        elif operation.kind == "delete":
            self.log.session(operation.parent).delete()
        elif next(self.log.sessions(user=operation.user), None):
            self.log.redact(secret_of(operation.user), user=operation.user)


class KeyChanger(Worker):
    """Changes the key once, a fifth of the way through. Every worker was given both keys."""

    def plan(self, last: Operation | None) -> Operation | None:
        return None if last or self.board.appended < self.board.goal // 5 else Operation("change-key", next(self.ids))

    def perform(self, operation: Operation) -> None:
        self.log.change_key(self.board.keys[-1])


class Rebuilder(Worker):
    def plan(self, last: Operation | None) -> Operation | None:
        number = last.version + 1 if last else 1
        if self.board.stopping.value or self.board.appended < self.board.goal * number / (_REBUILDS + 1):
            return None
        return Operation("rebuild", next(self.ids), projection=_REBUILT[number % len(_REBUILT)], version=number)

    def perform(self, operation: Operation) -> None:
        tables = [Said, swapped(operation.version)]
        with convlog.open(self.url, key=self.board.keys, projections=tables, create=False) as log:
            log.rebuild(operation.projection)


class Follower(Worker):
    def plan(self, last: Operation | None) -> Operation | None:
        return None if self.board.stopping.value else Operation("follow", next(self.ids))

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
