"""Starts the workers, and spreads the faults over their work."""

import multiprocessing
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import convlog
from faults import journal
from faults.applications import Caller, Gateway, Graph, Upstream
from faults.board import APPLICATIONS, DIRECT, FOLLOWERS, SERVICES, UPKEEP, WORKERS, WRITERS, Board
from faults.citus import Shards
from faults.journal import Operation
from faults.servers import Pair, paused, until
from faults.tables import Said, swapped
from faults.upkeep import Follower, KeyChanger, Rebuilder, Remover
from faults.writers import Writer
from lib.proxy import Lose

_PATIENCE = 300  # seconds without progress that count as a hang

_ROLES = {
    role.__name__.lower(): role
    for role in (Writer, Follower, Rebuilder, Remover, KeyChanger, Upstream, Gateway, Caller, Graph)
}
_PAST_PATIENCE = 20  # seconds, by which convlog has given up on a silent server

# Each fault's share of a thousand. Every one happens at least once.
_OF_PROCESSES = {
    "kill a writer": 220,
    "kill a follower": 80,
    "kill a process of upkeep": 40,
    "kill the proxy or an application": 70,
    "pause a process": 40,
}
_OF_CONNECTIONS = {"cut before a commit": 235, "cut after a commit": 235}
MIXES = {
    "postgres": _OF_PROCESSES
    | _OF_CONNECTIONS
    | {"pause the server": 30, "crash the server": 30, "fail over": 10, "fail over after the standby was away": 10},
    "sqlite": _OF_PROCESSES | {"kill a writer": 520, "fill the disk": 250},
    "citus": _OF_PROCESSES | _OF_CONNECTIONS | {"kill a worker": 40, "move a shard": 40},
}
Servers = Pair | Shards | None


@dataclass(frozen=True)
class Aftermath:
    """A store at rest, and what its workers were told."""

    url: str
    key: str
    operations: list[Operation]
    faults: Counter[str]


def schedule(store: str, count: int, seed: int) -> list[str]:
    """The faults of a run, in their order."""
    mix, chance = MIXES[store], random.Random(seed)
    shares = [name for name, share in mix.items() for _ in range(share - 1)]
    faults = list(mix)[:count]
    while len(faults) < count:
        faults += [*chance.sample(shares, len(shares)), *mix][: count - len(faults)]
    return chance.sample(faults, count)


@contextmanager
def run(
    servers: Servers, appends: int, faults: list[str], seed: int, go_on: Callable[[int, int], bool] = lambda *_: True
) -> Iterator[Aftermath]:
    """On these servers, or else on a SQLite file that lasts as long as the block.

    After each fault, `go_on` is given the numbers of appends and faults so far, and can end the run early.
    """
    with tempfile.TemporaryDirectory(prefix="convlog-") as folder:
        urls = servers.urls() if servers else [f"sqlite:///{folder}/log.db"]
        keys = [convlog.generate_key(), convlog.generate_key()]
        with convlog.open(urls[0], key=keys[0], projections=[Said, swapped(1)]) as log:
            log.session("long", user="[regular]").label(title="Never erased")
            log.catch_up("said")
            log.catch_up("swapped")
            token = log.create_token("caller", "write")
        if isinstance(servers, Shards):
            convlog.distribute(urls[0])
        board = Board(urls, keys, token, Path(folder), appends)
        with ExitStack() as stack:
            stack.enter_context(board.listener)
            conductor = _Conductor(board, servers, seed, stack)
            for number, fault in enumerate(faults, 1):
                conductor.await_appends(max(appends * number // (len(faults) + 1), board.appended + 1))
                conductor.inflict(fault)
                if not go_on(board.appended, number):
                    faults, appends = faults[:number], 0
                    break
            conductor.await_appends(max(appends, board.appended + 1))
            conductor.finish()
        url = servers.urls()[0] if servers else urls[0]
        yield Aftermath(url, keys[-1], journal.read(board.journals), Counter(faults))


class _Conductor:
    def __init__(self, board: Board, servers: Servers, seed: int, stack: ExitStack) -> None:
        self._board, self._servers, self._seed, self._chance = board, servers, seed, random.Random(seed)
        self._processes: dict[str, BaseProcess] = {}
        self._lives = Counter[str]()
        stack.callback(lambda: [self._kill(name) for name in list(self._processes)])
        for name in WORKERS:
            self._start(name)

    def inflict(self, fault: str) -> None:
        choose = self._chance.choice
        match fault, self._servers:
            case "kill a writer", _:
                self._restart(choose(WRITERS))
            case "kill a follower", _:
                self._restart(choose(FOLLOWERS))
            case "kill a process of upkeep", _:
                self._restart(choose(UPKEEP))
            case "kill the proxy or an application", _:
                self._restart(choose(["gateway", *APPLICATIONS]))
            case "pause a process", _:
                process = self._processes[choose([*WRITERS, *FOLLOWERS, *UPKEEP])]
                with paused([process.pid] if process.pid else []):
                    time.sleep(self._chance.uniform(0.05, 0.5))
            case "pause the server", Pair() as pair:
                pair.primary.pause(_PAST_PATIENCE if self._chance.random() < 0.04 else self._chance.uniform(0.1, 1))
            case "kill a worker", Shards() as cluster:
                cluster.kill_worker()
            case "move a shard", Shards() as cluster:
                cluster.move_shard(self._chance)
            case "cut before a commit", _:
                self._cut(Lose.REQUEST)
            case "cut after a commit", _:
                self._cut(Lose.REPLY)
            case "crash the server", Pair() as pair:
                pair.crash()
            case "fail over", Pair() as pair:
                pair.fail_over()
            case "fail over after the standby was away", Pair() as pair:
                pair.fail_over_after_outage(len(WRITERS))
            case "fill the disk", _:
                self._fill_disk()
            case _:
                raise ValueError(f"this store has no fault {fault!r}")

    def await_appends(self, count: int) -> None:
        while (seen := self._board.appended) < count:
            self._await(lambda: self._board.appended > seen, "an append")

    def finish(self) -> None:
        """Let each worker end what it is doing. That may be a rebuild, which takes longer in a longer run."""
        self._board.stopping.value = True
        ending = [process for name, process in self._processes.items() if name not in SERVICES]
        patience = _PATIENCE + self._board.appended // 1000
        self._await(lambda: all(process.exitcode == 0 for process in ending), "the workers to stop", patience)

    def _cut(self, lose: Lose) -> None:
        """The connection of whichever of these commits first is cut. The processes of upkeep seldom do."""
        board, choose = self._board, self._chance.choice
        writer = choose([name for name in WRITERS if name not in DIRECT])
        names = [*choose([[writer]] * 6 + [FOLLOWERS] * 2 + [["gateway"], ["graph"]]), *UPKEEP]
        for name in names:
            board.order_cut(name, lose)
        self._await(lambda: not all(map(board.cut, names)), "a commit to cut")
        for name in names:
            board.order_cut(name, None)

    def _fill_disk(self) -> None:
        """No file can be written past a random byte, which may be in the middle of a page, until writes have failed."""
        board = self._board
        usual, goal = board.largest_file.value, board.outages + len(WRITERS)
        board.largest_file.value = self._chance.randrange(2**19)
        self._await(lambda: board.outages >= goal, "the full disk to be reported")
        board.largest_file.value = usual

    def _await(self, condition: Callable[[], object], what: str, patience: int = _PATIENCE) -> None:
        def crashed() -> list[str]:
            return [name for name, process in self._processes.items() if process.exitcode]

        if not until(lambda: condition() or crashed(), patience):
            raise RuntimeError(f"waited {patience} seconds for {what}")
        if names := crashed():
            raise RuntimeError(f"{names[0]} crashed by itself, with exit code {self._processes[names[0]].exitcode}")

    def _restart(self, name: str) -> None:
        self._kill(name)
        self._start(name)

    def _start(self, name: str) -> None:
        worker = _ROLES[name.split("-")[0]](name, self._lives[name], self._seed, self._board)
        process = multiprocessing.get_context("fork").Process(target=worker.run, name=name)
        process.start()
        self._processes[name] = process
        self._lives[name] += 1

    def _kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.join()
        process.close()
