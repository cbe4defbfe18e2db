"""Starts the workers, and spreads the faults over their work."""

import multiprocessing
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import convlog
from faults import journal, workers
from faults.board import FOLLOWERS, WORKERS, WRITERS, Board
from faults.journal import Operation
from faults.servers import Pair, until
from faults.tables import Said, swapped
from lib.proxy import Lose

_PATIENCE = 300  # seconds without progress that count as a hang

# Each fault's share of a run. Every one happens at least once.
MIXES = {
    "postgres": {
        "kill a writer": 300,
        "kill a follower": 100,
        "kill the rebuilder or the eraser": 40,
        "cut before a commit": 250,
        "cut after a commit": 250,
        "crash the server": 40,
        "fail over": 10,
        "fail over after the standby was away": 10,
    },
    "sqlite": {
        "kill a writer": 550,
        "kill a follower": 150,
        "kill the rebuilder or the eraser": 50,
        "fill the disk": 250,
    },
}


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
    pair: Pair | None, appends: int, faults: list[str], seed: int, progress: Callable[[int, int], None] | None = None
) -> Iterator[Aftermath]:
    """On these servers, or else on a SQLite file that lasts as long as the block."""
    with tempfile.TemporaryDirectory(prefix="convlog-") as folder:
        urls, key = pair.urls() if pair else [f"sqlite:///{folder}/log.db"], convlog.generate_key()
        with convlog.open(urls[0], key=key, projections=[Said, swapped(1)]) as log:
            log.session("long", user="[regular]").label(title="Never erased")
            log.catch_up("said")
            log.catch_up("swapped")
        board = Board(urls, key, Path(folder), appends)
        with ExitStack() as stack:
            conductor = _Conductor(board, pair, seed, stack)
            for number, fault in enumerate(faults, 1):
                conductor.await_appends(max(appends * number // (len(faults) + 1), board.appended + 1))
                conductor.inflict(fault)
                if progress:
                    progress(board.appended, number)
            conductor.await_appends(max(appends, board.appended + 1))
            conductor.finish()
        yield Aftermath(pair.primary.url() if pair else urls[0], key, journal.read(board.journals), Counter(faults))


class _Conductor:
    def __init__(self, board: Board, pair: Pair | None, seed: int, stack: ExitStack) -> None:
        self._board, self._pair, self._seed, self._chance = board, pair, seed, random.Random(seed)
        self._processes: dict[str, BaseProcess] = {}
        self._lives = Counter[str]()
        stack.callback(lambda: [self._kill(name) for name in list(self._processes)])
        for name in WORKERS:
            self._start(name)

    def inflict(self, fault: str) -> None:
        choose, pair = self._chance.choice, self._pair
        match fault:
            case "kill a writer":
                self._restart(choose(WRITERS))
            case "kill a follower":
                self._restart(choose(FOLLOWERS))
            case "kill the rebuilder or the eraser":
                self._restart(choose(["rebuilder", "eraser"]))
            case "cut before a commit":
                self._cut(Lose.REQUEST)
            case "cut after a commit":
                self._cut(Lose.REPLY)
            case "crash the server" if pair:
                pair.crash()
            case "fail over" if pair:
                pair.fail_over()
            case "fail over after the standby was away" if pair:
                pair.fail_over_after_outage(len(WRITERS))
            case "fill the disk":
                self._fill_disk()
            case _:
                raise ValueError(f"this store has no fault {fault!r}")

    def await_appends(self, count: int) -> None:
        while (seen := self._board.appended) < count:
            self._await(lambda: self._board.appended > seen, "an append")

    def finish(self) -> None:
        """Let each worker end what it is doing."""
        self._board.stopping.value = True
        self._await(lambda: all(process.exitcode == 0 for process in self._processes.values()), "the workers to stop")

    def _cut(self, lose: Lose) -> None:
        """The connection of whichever of these commits first is cut. The eraser and the rebuilder seldom do."""
        board, choose = self._board, self._chance.choice
        names = [choose(WRITERS), choose(FOLLOWERS), "eraser", "rebuilder"]
        names = names[1:] + FOLLOWERS if self._chance.random() < 0.2 else names[:1] + names[2:]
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

    def _await(self, condition: Callable[[], object], what: str) -> None:
        def crashed() -> list[str]:
            return [name for name, process in self._processes.items() if process.exitcode]

        if not until(lambda: condition() or crashed(), _PATIENCE):
            raise RuntimeError(f"waited {_PATIENCE} seconds for {what}")
        if names := crashed():
            raise RuntimeError(f"{names[0]} crashed by itself, with exit code {self._processes[names[0]].exitcode}")

    def _restart(self, name: str) -> None:
        self._kill(name)
        self._start(name)

    def _start(self, name: str) -> None:
        arguments = (name, self._lives[name], self._seed, self._board)
        process = multiprocessing.get_context("fork").Process(target=workers.main, args=arguments, name=name)
        process.start()
        self._processes[name] = process
        self._lives[name] += 1

    def _kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.join()
        process.close()
