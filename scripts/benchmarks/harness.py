"""What every benchmark shares: empty stores, messages, and timing that is fair to both sides of a ratio."""

import itertools
import json
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import convlog
from lib.cluster import Cluster

Message = dict[str, Any]

_WORDS = (
    "the a to of and your my flight booking seat refund please would could change help thanks reservation cabin "
    "passenger baggage payment card travel insurance confirm details number available morning evening airport"
).split()


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    unit: str = "×"
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def missed(self) -> bool:
        return self.value > (self.at_most or self.value) or self.value < (self.at_least or self.value)


class Place:
    """Makes empty stores of one kind. `scale` shrinks the work, for a quick look."""

    def __init__(self, folder: Path, cluster: Cluster | None, scale: float) -> None:
        self.folder, self.cluster, self._scale = folder, cluster, scale
        self._numbers = itertools.count(1)

    def new_url(self) -> str:
        return self.cluster.new_database() if self.cluster else f"sqlite:///{self.new_path('.db')}"

    def new_path(self, suffix: str) -> Path:
        return self.folder / f"{next(self._numbers)}{suffix}"

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self._scale))

    def spared(self, count: int, least: int = 1) -> int:
        """For work that even a quick look needs whole. It shrinks only below a scale of 0.1."""
        return max(least, round(count * min(1, 10 * self._scale)))


def text(length: int, chance: random.Random) -> str:
    return " ".join(chance.choices(_WORDS, k=length // 3))[:length]


def exchange(chance: random.Random) -> list[Message]:
    return [{"role": "user", "content": text(150, chance)}, {"role": "assistant", "content": text(650, chance)}]


def conversation(messages: int, chance: random.Random) -> list[Message]:
    return [message for _ in range(messages // 2) for message in exchange(chance)]


def record(chat: convlog.Session, request: dict[str, Any], reply: str, **options: Any) -> None:
    """Record a call of Chat Completions, with no client or socket."""
    body = json.dumps(request, separators=(",", ":")).encode()
    recorder = convlog.CallRecorder(chat, "/v1/chat/completions", body, **options)
    recorder.begin()
    recorder.respond(200)
    recorder.feed(json.dumps({"choices": [{"message": {"role": "assistant", "content": reply}}]}).encode())
    recorder.finish()


def interleave(rounds: int, cases: dict[str, Callable[[int], Callable[[], object]]]) -> dict[str, float]:
    """The median seconds of each case. A case is given the round's number, and returns the work to time.

    Every round runs all the cases in a new order, so that a noisy moment falls on all of them alike.
    """
    chance, order = random.Random(0), list(cases)
    times: dict[str, list[float]] = {name: [] for name in cases}
    for number in range(rounds):
        chance.shuffle(order)
        for name in order:
            work = cases[name](number)
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[rounds // 10 :]) for name, seconds in times.items()}


def ratio(measure: str, seconds: float, against: float, at_most: float | None) -> Figure:
    return Figure(
        measure, seconds / against, at_most=at_most, detail=f"{seconds * 1e3:.3f} against {against * 1e3:.3f} ms"
    )
