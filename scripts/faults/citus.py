"""A database of a run's own, on a Citus cluster that is already running."""

import random
import shlex
import subprocess
import time
from typing import Self

import psycopg

from lib import citus


class Shards(citus.Citus):
    """`restart` is a command that kills a worker and starts it again. It is given the worker's host and port."""

    def __init__(self, url: str, restart: str) -> None:
        super().__init__(url)
        self._restart = shlex.split(restart)

    def __enter__(self) -> Self:
        self._store = self.plain_database()
        return self

    def urls(self) -> list[str]:
        return [self._store]

    def kill_worker(self) -> None:
        """The one that holds the run's tenant."""
        _, (host, port) = citus.home(self._store, self._tenant())
        subprocess.run([*self._restart, host, str(port)], check=True, stdout=subprocess.DEVNULL)

    def move_shard(self, chance: random.Random) -> None:
        """Move the run's tenant to the next worker. Citus gives up a move that it finds in a deadlock."""
        for tries_left in reversed(range(10)):
            try:
                citus.move(self._store, self._tenant(), mode=chance.choice(["block_writes", "force_logical"]))
                break
            except psycopg.Error:
                if not tries_left:
                    raise
                time.sleep(1)

    def _tenant(self) -> int:
        return citus.run(self._store, "SELECT tenant FROM convlog.tenants")[0][0]
