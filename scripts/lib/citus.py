"""Distributed stores on a Citus cluster that is already running, for the tests and the fault runs.

The URL names a database on the coordinator in which the workers are registered. Its user is a superuser, with the
same password on every node.
"""

import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

import psycopg

import convlog
from lib.cluster import bin_folder, load_dump

CITUS_URL = os.environ.get("CONVLOG_TEST_CITUS")
Node = tuple[str, int]
_WORKERS = "SELECT nodename, nodeport FROM pg_dist_node WHERE groupid <> 0 AND noderole = 'primary' ORDER BY nodeid"
_HOME = """SELECT shardid, nodename, nodeport FROM pg_dist_shard_placement
WHERE shardid = get_shard_id_for_distribution_column('convlog.events', %s::bigint)"""
_MOVE = "SELECT citus_move_shard_placement(%s, %s, %s, %s, %s, %s::citus.shard_transfer_mode)"


def run(url: str, statement: Any, *parameters: Any) -> list[Any]:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


def on_node(url: str, node: Node) -> str:
    """The same database and user on another node."""
    parts = urlsplit(url)
    return parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@{node[0]}:{node[1]}").geturl()


def home(url: str, tenant: int) -> tuple[int, Node]:
    """The shard that holds a tenant's events, and its node."""
    [(shard, host, port)] = run(url, _HOME, tenant)
    return shard, (host, port)


def move(url: str, tenant: int, to: Node | None = None, mode: str = "force_logical") -> None:
    """Move a tenant's shards to a worker, by default the next one."""
    (shard, node), workers = home(url, tenant), run(url, _WORKERS)
    to = to or workers[(workers.index(node) + 1) % len(workers)]
    run(url, "CALL citus_cleanup_orphaned_resources()")  # the target may still have the copy that last left it
    run(url, _MOVE, shard, *node, *to, mode)


class Citus:
    """Stands in for `Cluster`. On leaving, it drops the databases that it made."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._url, self.password, self.port, self.programs = url, parts.password, parts.port, bin_folder()
        self.workers: list[Node] = run(url, _WORKERS)
        self._coordinator: Node = run(url, "SELECT nodename, nodeport FROM pg_dist_node WHERE groupid = 0")[0]
        self._names = map(f"convlog_{uuid.uuid4().hex[:8]}_{{}}".format, itertools.count())
        self._made: list[str] = []
        self._template: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for name in list(self._made):
            self.drop_database(self.url(name))

    def url(self, database: str | None = None) -> str:
        return urlsplit(self._url)._replace(path=f"/{database}").geturl() if database else self._url

    def sql(self, statement: Any) -> None:
        run(self._url, statement)

    def new_database(self) -> str:
        """The URL of a new, empty, distributed store. Copying one is many times as fast as distributing one."""
        if not self._template:
            convlog.distribute(url := self.plain_database())
            self._template = url.rpartition("/")[2]
            for node in self._nodes():  # Citus keeps a process in each database, and a template may have none
                node.execute(f"ALTER DATABASE {self._template} ALLOW_CONNECTIONS false")
                end = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
                node.execute(end, [self._template])
        return self._create(self._template)

    def plain_database(self) -> str:
        """The URL of an empty database on the cluster, in which the workers are registered."""
        self.install(url := self.bare_database())
        return url

    def bare_database(self) -> str:
        """The URL of an empty database that every node has, as yet without Citus."""
        return self._create("template1")

    def install(self, url: str, workers: int | None = None) -> None:
        """Add Citus to a database, and register some or all of the workers in it."""
        for node in [self._coordinator, *self.workers]:
            run(on_node(url, node), "CREATE EXTENSION citus")
        run(url, "SELECT citus_set_coordinator_host(%s, %s)", *self._coordinator)
        for node in self.workers[:workers]:
            run(url, "SELECT citus_add_node(%s, %s)", *node)

    def restore(self, url: str, dump: bytes) -> None:
        """As the manual says: into a database that has no Citus yet, which is then distributed."""
        self.drop_database(url)
        self._create("template1", url.rpartition("/")[2])
        load_dump(self.programs, url, dump)
        self.install(url)
        convlog.distribute(url)

    def drop_database(self, url: str) -> None:
        self._made.remove(name := url.rpartition("/")[2])
        for node in self._nodes():
            with suppress(psycopg.errors.ObjectInUse):  # Citus's process there can miss a signal while it starts
                node.execute(f"DROP DATABASE {name} WITH (FORCE)")
            node.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    def _create(self, template: str, name: str | None = None) -> str:
        self._made.append(name := name or next(self._names))
        for node in self._nodes():
            node.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
        return self.url(name)

    def _nodes(self) -> Iterator[psycopg.Connection[Any]]:
        for node in [self._coordinator, *self.workers]:
            with psycopg.connect(on_node(self._url, node), autocommit=True) as connection:
                connection.execute("SET citus.enable_ddl_propagation = off")
                yield connection
