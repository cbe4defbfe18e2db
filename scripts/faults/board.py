"""What the conductor and its workers share. It has no lock, since a worker may be killed at any moment."""

import os
import resource
import socket
from multiprocessing.sharedctypes import RawArray, RawValue
from pathlib import Path

from lib.model import Model
from lib.proxy import Lose

WRITERS = ["writer-1", "writer-2", "writer-3", "writer-4"]
DIRECT = WRITERS[2:]  # the others reach Postgres through a proxy that can cut them off, which slows them
FOLLOWERS = ["follower-1", "follower-2"]
UPKEEP = ["rebuilder", "remover", "keychanger"]
APPLICATIONS = ["caller", "graph"]
SERVICES = ["upstream", "gateway"]  # these run until they are killed
WORKERS = [*SERVICES, *WRITERS, *FOLLOWERS, *UPKEEP, *APPLICATIONS]
_CUTS = [None, *Lose]


class Board:
    def __init__(self, urls: list[str], keys: list[str], token: str, journals: Path, appends: int) -> None:
        """`keys` are the store's first key and its next."""
        self.urls, self.keys, self.token, self.journals, self.goal = urls, keys, token, journals, appends
        self.model, self.listener = Model(), socket.create_server(("127.0.0.1", 0))
        self.stopping = RawValue("b")
        self.largest_file = RawValue("q", resource.getrlimit(resource.RLIMIT_FSIZE)[1])
        self._appended, self._outages, self._cuts = (RawArray("q", len(WORKERS)) for _ in range(3))
        self._conductor = os.getpid()

    @property
    def orphaned(self) -> bool:
        return os.getppid() != self._conductor

    @property
    def appended(self) -> int:
        """How many appends were acknowledged."""
        return sum(self._appended)

    @property
    def outages(self) -> int:
        """How often a worker was told that the store is unavailable."""
        return sum(self._outages)

    def count_append(self, worker: str) -> None:
        self._appended[WORKERS.index(worker)] += 1

    def count_outage(self, worker: str) -> None:
        self._outages[WORKERS.index(worker)] += 1

    def cut(self, worker: str) -> Lose | None:
        """What this worker is to lose at its next commit."""
        return _CUTS[self._cuts[WORKERS.index(worker)]]

    def order_cut(self, worker: str, lose: Lose | None) -> None:
        self._cuts[WORKERS.index(worker)] = _CUTS.index(lose)
