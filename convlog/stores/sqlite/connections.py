"""Two connections to one file: one that writes, and a spare, so that a read need not wait for a commit."""

import math
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

from convlog import waiting
from convlog.errors import Error, TamperedError, UnavailableError
from convlog.stores.callers import OwningCall
from convlog.stores.records import StaleKey
from convlog.stores.sqlite.heartbeat import Heartbeat
from convlog.stores.sqlite.scrubbing import Scrubber

T = TypeVar("T")

_WAIT_SECONDS = 30.0
_LONGEST_PAUSE = 0.02
_PRAGMAS = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
_slots: "weakref.WeakSet[_Slot]" = weakref.WeakSet()
_forking = waiting.FairLock()  # held across a fork, so that no slot is added meanwhile
_held_for_fork: list["_Slot"] = []
_inherited: list[sqlite3.Connection | None] = []


class _Slot:
    """A connection that is opened on demand, and the line of calls that take turns on it."""

    def __init__(self, owner: object) -> None:
        self.line, self.closed = waiting.FairLock(), False
        self.connection: sqlite3.Connection | None = None
        self.writer: OwningCall | None = None  # whose transaction is open
        self._finalizer = weakref.finalize(owner, self.close)
        _forking.take()
        _slots.add(self)
        _forking.release()

    def check(self) -> None:
        if self.closed or waiting.abandoned():
            raise UnavailableError("this log is closed")

    def release(self) -> None:
        self.line.release()
        if self.closed:
            self.close()

    def end(self) -> None:
        """Roll back whatever was not committed, and release the connection."""
        try:
            if self.connection and self.connection.in_transaction:
                self.connection.rollback()
        except sqlite3.Error:
            self.disconnect()  # which rolls back too
        finally:
            self.release()

    def close(self) -> None:
        """Close the connection now or, if it is in use, when that call releases it."""
        self.closed = True
        self._finalizer.detach()
        if self.line.try_take():
            try:
                self.disconnect()
            finally:
                self.line.release()

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()


class Connections:
    def __init__(self, path: Path, empty_wal: str) -> None:
        self._path, self._empty_wal, self._scrubber = path, empty_wal, Scrubber(path)
        self._main, self._spare, self.heartbeat = _Slot(self), _Slot(self), Heartbeat(path)
        self._last_try = -math.inf  # when a call last woke to try for a lock again

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Read. A caller that has a transaction open reads within it."""
        slot = self._main
        if slot.writer and slot.writer.is_current():
            assert slot.connection
            return work(slot.connection)
        if self._scrubber.is_due():
            self._finish_scrub()
        if not slot.line.try_take():
            slot = self._spare
            if not slot.line.try_take():
                if slot.line.has_this_thread():  # a signal handler has interrupted a read
                    with self.frozen() as connection:
                        return work(connection)
                slot.line.take()
        try:
            return self._patiently(slot, work)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        finally:
            slot.release()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        slot = self._main
        if slot.writer and slot.writer.is_current():
            if not (slot.connection and slot.connection.in_transaction):  # some errors make SQLite roll back
                raise UnavailableError(f"cannot use {self._path}: an earlier error ended the transaction")
            try:
                yield slot.connection
            except sqlite3.Error as error:
                raise self._explain(error) from None
            return
        connection = self._begin()
        try:
            slot.writer = OwningCall()
            yield connection
            connection.commit()
        except sqlite3.Error as error:
            raise self._explain(error) from None
        finally:
            slot.writer = None
            slot.end()

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Write, in the caller's transaction or a new one. `work` must use only the connection that it is given.

        No other call can then join the transaction, so its owner need not be looked for while writers wait.
        """
        slot = self._main
        if slot.writer and slot.writer.is_current():
            with self.transaction() as connection:
                return work(connection)
        connection = self._begin()
        try:
            result = work(connection)
            connection.commit()
            return result
        except sqlite3.Error as error:
            raise self._explain(error) from None
        finally:
            slot.end()

    @contextmanager
    def frozen(self) -> Iterator[sqlite3.Connection]:
        """A long read gets a connection of its own, so that it keeps neither of the others busy."""
        self._main.check()
        slot = _Slot(self)
        slot.line.take()
        try:
            self._patiently(slot, lambda connection: connection.execute("BEGIN"))
            yield self._patiently(slot, lambda connection: connection.execute("PRAGMA user_version").connection)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        finally:
            slot.closed = True
            slot.release()

    def alone(self, statement: str, long: bool = False) -> list[tuple[int, ...]]:
        """Run a statement that needs the write lock, and cannot be part of a transaction."""

        def attempt(connection: sqlite3.Connection) -> list[tuple[int, ...]]:
            with self.heartbeat.beating() if long else nullcontext():
                return connection.execute(statement).fetchall()

        slot = self._main
        slot.line.take(slot.check)
        try:
            return self._patiently(slot, attempt)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        finally:
            slot.release()

    def empty_wal(self) -> bool:
        """False if a reader still needs the WAL. It is then emptied once that reader has closed."""
        return self._scrubber.start(self._checkpoint)

    def close(self) -> None:
        if not self._main.closed and self._scrubber.is_due():
            self._finish_scrub()
        self._main.close()
        self._spare.close()

    def _begin(self) -> sqlite3.Connection:
        """Wait for this process's turn and the file's write lock. The caller must `end` the main slot's turn."""
        if self._scrubber.is_due():
            self._finish_scrub()
        slot = self._main
        slot.line.take(slot.check)
        try:
            return self._patiently(slot, _begin)
        except BaseException as error:
            slot.end()
            if isinstance(error, sqlite3.Error):
                raise self._explain(error) from None
            raise

    def _finish_scrub(self) -> None:
        self._scrubber.resume(self._checkpoint, now=not self._main.line)

    def _checkpoint(self) -> bool:
        return not self.alone(self._empty_wal)[0][0]

    def _patiently(self, slot: _Slot, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do some work, again and again while another connection has a lock that it needs and shows signs of life.

        SQLite's own wait cannot be ended by `close`, stops every greenlet, and does not cover a change of journal mode.
        A process that has only just waited pauses for longer, since each change of writer empties SQLite's page cache.
        """
        try:
            return work(self._connect(slot))
        except sqlite3.OperationalError as error:
            if not _is_busy(error):
                raise
        start, beat = time.monotonic(), self.heartbeat.last()
        deadline, crowded = start + _WAIT_SECONDS, start - self._last_try < _LONGEST_PAUSE
        while True:
            waited = time.monotonic() - start
            if waited > waiting.LONG_SECONDS:
                waiting.step_aside()
            time.sleep(_LONGEST_PAUSE if crowded else min(0.001 + waited / 4, _LONGEST_PAUSE))
            slot.check()
            self._last_try = time.monotonic()
            try:
                return work(self._connect(slot))
            except sqlite3.OperationalError as error:
                if beat != (beat := self.heartbeat.last()):
                    deadline = time.monotonic() + _WAIT_SECONDS
                if not _is_busy(error) or start + waited > deadline:
                    raise

    def _connect(self, slot: _Slot) -> sqlite3.Connection:
        if slot.closed:
            raise UnavailableError("this log is closed")
        if slot.connection is None:
            uri = f"{self._path.as_uri()}?mode=rw"
            connection = sqlite3.connect(uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True)
            try:
                connection.executescript(_PRAGMAS)
            except BaseException:
                connection.close()
                raise
            slot.connection = connection
        return slot.connection

    def _explain(self, error: sqlite3.Error) -> Error:
        code = getattr(error, "sqlite_errorcode", 0)
        if code & 0xFF == sqlite3.SQLITE_CORRUPT or str(error).startswith("Could not decode to UTF-8"):
            return TamperedError(f"{self._path} is damaged: {error}")
        if code == sqlite3.SQLITE_CONSTRAINT_UNIQUE and "events." in str(error):
            return TamperedError("it holds events beyond the recorded end of a session; run `convlog verify`")
        if str(error).startswith("the store's key was changed"):
            return StaleKey(str(error))
        return UnavailableError(f"cannot use {self._path}: {error}")


def _begin(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.execute("BEGIN IMMEDIATE")
    return connection


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _before_fork() -> None:
    """A child that inherits a connection believes that it holds the file's locks, and can lose writes."""
    _forking.take()
    for slot in list(_slots):
        if not slot.line.has_this_thread():  # a callback that forks must not end the transaction around it
            slot.line.take()
            _held_for_fork.append(slot)
            slot.disconnect()


def _in_parent() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _forking.release()


def _in_child() -> None:
    """The threads that were in line do not exist here. A connection that is still open is the parent's to close."""
    global _forking
    _forking = waiting.FairLock()
    _held_for_fork.clear()
    for slot in _slots:
        _inherited.append(slot.connection)
        slot.line, slot.connection, slot.writer = waiting.FairLock(), None, None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
