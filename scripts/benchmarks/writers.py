"""Eight processes append to their own sessions. On Postgres each commit waits 2 ms, as on a cloud disk."""

import multiprocessing
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

import convlog
from benchmarks import floor
from benchmarks.harness import Figure, Place, exchange

WRITERS = 8


def run(place: Place) -> Iterator[Figure]:
    bare, url = place.new_url(), place.new_url()
    floor.connect(bare).create()
    if place.cluster:
        for database in (bare.rpartition("/")[2], url.rpartition("/")[2]):
            place.cluster.sql(f"ALTER DATABASE {database} SET commit_delay = 2000")
            place.cluster.sql(f"ALTER DATABASE {database} SET commit_siblings = 0")
    with writer_pool() as pool:
        seconds, rounds = place.scaled(1500, 200) / 1000, place.spared(6, 2)
        rates = [(rate(pool, bare, True, seconds), rate(pool, url, False, seconds)) for _ in range(rounds)][1:]
    theirs, ours = (statistics.median(column) for column in zip(*rates, strict=True))
    measure = f"{WRITERS} writers' appends a second, against the floor"
    yield Figure(measure, ours / theirs, at_least=0.8, detail=f"{ours:,.0f} against {theirs:,.0f}")


def writer_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(WRITERS, multiprocessing.get_context("spawn"))


def rate(pool: ProcessPoolExecutor, url: str, bare: bool, seconds: float) -> float:
    start = time.time() + 0.2
    jobs = [pool.submit(_write, url, bare, start, seconds) for _ in range(WRITERS)]
    return sum(job.result() for job in jobs) / seconds


@cache
def _connect(url: str, bare: bool) -> Any:
    return floor.connect(url) if bare else convlog.open(url)


def _write(url: str, bare: bool, start: float, seconds: float) -> int:
    store, chance, count = _connect(url, bare), random.Random(), 0
    name, pair = f"writer-{chance.random()}", exchange(chance)
    time.sleep(max(0.0, start - time.time()))
    while not count or time.time() < start + seconds:  # a rate of nothing could not be compared
        if bare:
            store.append(name, pair)
        else:
            store.session(name).append(*pair)
        count += 1
    return count
