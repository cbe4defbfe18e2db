"""Tells a writer that is at a long job from one that is stuck, by the time at which the WAL was last touched."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BEAT_SECONDS = 1.0


class Heartbeat:
    def __init__(self, database: Path) -> None:
        self._wal = f"{database}-wal"

    def last(self) -> int:
        """A number that changes with each beat, and with each page that any process writes."""
        with suppress(OSError):
            return os.stat(self._wal).st_mtime_ns
        return 0

    @contextmanager
    def beating(self) -> Iterator[None]:
        """For a job that holds the write lock, and may read for long before it writes a page."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(_BEAT_SECONDS):
                with suppress(OSError):
                    os.utime(self._wal)

        threading.Thread(target=beat, name="convlog-heartbeat", daemon=True).start()
        try:
            yield
        finally:
            done.set()
