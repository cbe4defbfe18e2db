"""A Citus cluster that someone else runs, reached through its coordinator."""

import random
import secrets
import shlex
import subprocess
import time
from typing import Any, Self
from urllib.parse import urlsplit

import psycopg

_WORKERS = "SELECT nodename, nodeport FROM pg_dist_node WHERE groupid <> 0 AND noderole = 'primary' ORDER BY nodeid"
_SHARD = """
    SELECT shardid, nodename, nodeport FROM pg_dist_shard_placement
    WHERE shardid = (SELECT get_shard_id_for_distribution_column('convlog.events', tenant) FROM convlog.tenants)
"""
_MOVE = "SELECT citus_move_shard_placement(%s, %s, %s, %s, %s, shard_transfer_mode := %s)"


class Citus:
    """A run gets a database of its own on every node, which is dropped on leaving.

    `restart` is a command that kills a worker and starts it again. It is given the worker's host and port.
    """

    def __init__(self, url: str, restart: str) -> None:
        self._url, self._restart, self._name = url, shlex.split(restart), f"torture_{secrets.token_hex(4)}"
        self._workers = _ask(url, _WORKERS)

    def __enter__(self) -> Self:
        coordinator = urlsplit(self._url)
        for node in [None, *self._workers]:
            _ask(self._at(node), f"CREATE DATABASE {self._name}")
            _ask(self._at(node, self._name), "CREATE EXTENSION IF NOT EXISTS citus")
        [url] = self.urls()
        _ask(url, "SELECT citus_set_coordinator_host(%s, %s)", coordinator.hostname, coordinator.port or 5432)
        for worker in self._workers:
            _ask(url, "SELECT citus_add_node(%s, %s)", *worker)
        return self

    def __exit__(self, *exception: object) -> None:
        for node in [None, *self._workers]:
            _ask(self._at(node), f"DROP DATABASE {self._name} WITH (FORCE)")

    def urls(self) -> list[str]:
        return [self._at(None, self._name)]

    def kill_worker(self) -> None:
        """The one that holds the run's tenant."""
        [(_, host, port)] = _ask(self.urls()[0], _SHARD)
        subprocess.run([*self._restart, host, str(port)], check=True, stdout=subprocess.DEVNULL)

    def move_shard(self, chance: random.Random) -> None:
        """Move the run's tenant to another worker. Citus gives up a move that it finds in a deadlock."""
        [url] = self.urls()
        for tries_left in reversed(range(10)):
            [(shard, *source)] = _ask(url, _SHARD)
            target = chance.choice([worker for worker in self._workers if list(worker) != source])
            try:
                _ask(url, "CALL citus_cleanup_orphaned_resources()")
                _ask(url, _MOVE, shard, *source, *target, chance.choice(["block_writes", "force_logical"]))
            except psycopg.Error:
                if not tries_left:
                    raise
                time.sleep(1)
            else:
                return

    def _at(self, node: tuple[str, int] | None, database: str | None = None) -> str:
        parts = urlsplit(self._url)
        netloc = f"{parts.netloc.rpartition('@')[0]}@{node[0]}:{node[1]}" if node else parts.netloc
        return parts._replace(netloc=netloc, path=f"/{database}" if database else parts.path).geturl()


def _ask(url: str, query: Any, *parameters: object) -> list[Any]:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, parameters or None)
        return cursor.fetchall() if cursor.description else []
