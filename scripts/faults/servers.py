"""A Postgres primary and its synchronous standby, which change places at each failover."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import psycopg

from lib.cluster import Cluster

_SETTINGS = {
    "synchronous_standby_names": "standby",
    "synchronous_commit": "off",  # so a write is safe only if convlog itself asks for that
    "fsync": "off",  # the processes crash and the kernel does not, so syncing would change only the run's length
    "full_page_writes": "off",  # for the same reason, no page is torn
    "max_wal_size": "128MB",  # keeps crash recovery short
    "wal_keep_size": "256MB",
    "wal_retrieve_retry_interval": "50ms",
}


def until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


@contextmanager
def paused(processes: list[int]) -> Iterator[None]:
    def send(number: int) -> None:
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


class Server(Cluster):
    def ask(self, query: Any) -> Any:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            return connection.execute(query).fetchall()[0][0]

    def stand_by(self, primary: "Server") -> None:
        """Become a fresh copy of the primary, and follow it."""
        shutil.rmtree(self.data, ignore_errors=True)
        self._server("pg_basebackup", "-D", "data", "-d", primary.url(), "--checkpoint=fast", "--no-sync")
        source = f"{primary.url()}?application_name=standby"
        (self.data / "postgresql.auto.conf").write_text(f"port = {self.port}\nprimary_conninfo = '{source}'\n")
        (self.data / "standby.signal").touch()
        self.start()

    def pause(self, seconds: float) -> None:
        """Stop all its processes for a while. Connections stay open, and get no answer."""
        parent = (self.data / "postmaster.pid").read_text().split()[0]
        with paused([int(parent)]):
            listed = subprocess.run(["pgrep", "-P", parent], capture_output=True, check=True).stdout
            with paused([int(child) for child in listed.split()]):
                time.sleep(seconds)

    def promote(self) -> None:
        self._server("pg_ctl", "-D", "data", "-w", "promote")


class Pair:
    """Both are started on entering and deleted on leaving. Keyword arguments are server settings."""

    def __init__(self, **settings: Any) -> None:
        self._settings = _SETTINGS | settings

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.primary = stack.enter_context(Server(**self._settings))
            self.standby = stack.push(Server())
            self.standby.stand_by(self.primary)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def urls(self) -> list[str]:
        """The primary's comes first."""
        return [self.primary.url(), self.standby.url()]

    def crash(self) -> None:
        self.primary.stop("immediate")
        self.primary.start()

    def fail_over(self) -> None:
        self.primary.stop("immediate")
        self._change_places()

    def fail_over_after_outage(self, writers: int) -> None:
        """The worst order: the standby is away, and the primary crashes, comes back for a moment and is then lost.

        Crash recovery makes visible the commits that were still waiting for the standby, which never gets them.
        """
        self.standby.stop("immediate")
        self._await_stuck(writers)
        self.crash()
        self._await_stuck(writers)
        self.primary.stop("immediate")
        self.standby.start()
        self._change_places()

    def _await_stuck(self, writers: int) -> None:
        query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' OR wait_event_type = 'Lock'"
        until(lambda: self.primary.ask(query) >= writers, 1.0)

    def _change_places(self) -> None:
        """The new primary acknowledges nothing until the old one has become its standby."""
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
        self.standby.stand_by(self.primary)


def either(urls: list[str]) -> str:
    """One URL that lists all these servers' addresses."""
    addresses = [url.split("/")[2].rpartition("@")[2] for url in urls]
    return urls[0].replace(addresses[0], ",".join(addresses))
