"""Fills a store with very many events, through the public interface, for the benchmarks that need one."""

import multiprocessing
import random
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import convlog
from benchmarks.harness import Message, exchange

MESSAGES_EACH = 100
SESSIONS_EACH = 10
_WORKERS = 2

Messages = Callable[[int], list[Message]]  # given a session's number; it must be a module's own function


def small_talk(number: int) -> list[Message]:
    """Drawn from a thousand exchanges, since making up each one would take longer than storing it."""
    return [message for pair in random.Random(number).choices(_exchanges(), k=MESSAGES_EACH // 2) for message in pair]


def fill(url: str, sessions: range, messages: Messages = small_talk, key: str | None = None) -> None:
    """Add "session-N" for each number, ten to each "user-N". Call it again with the next range to grow the store."""
    if len(sessions) <= _WORKERS:  # starting the processes would take longer than the writing
        _write(url, sessions, messages, key)
        return
    with ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(_write, url, sessions[first::_WORKERS], messages, key) for first in range(_WORKERS)]:
            job.result()


@cache
def _exchanges() -> list[list[Message]]:
    chance = random.Random(0)
    return [exchange(chance) for _ in range(1000)]


def _write(url: str, sessions: range, messages: Messages, key: str | None) -> None:
    with convlog.open(url, key=key) as log:
        for number in sessions:
            log.session(f"session-{number}", user=f"user-{number // SESSIONS_EACH}").append(messages(number))
