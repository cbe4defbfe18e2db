"""Erasing one user, and redacting a word of theirs, costs the same in a store ten times the size."""

from collections.abc import Callable, Iterator

import convlog
from benchmarks import large
from benchmarks.harness import Figure, Place, interleave, ratio

_ROUNDS = 5
_EVENTS_EACH = large.MESSAGES_EACH * large.SESSIONS_EACH


def run(place: Place) -> Iterator[Figure]:
    rounds = place.spared(_ROUNDS)
    few = place.scaled(100_000, rounds * _EVENTS_EACH) // _EVENTS_EACH
    many = max(place.scaled(1_000_000) // _EVENTS_EACH, few)
    urls = {"small": place.new_url(), "large": place.new_url()}
    for url, users in zip(urls.values(), (few, many), strict=True):
        large.fill(url, range(users * large.SESSIONS_EACH))
    with convlog.open(urls["small"]) as small, convlog.open(urls["large"]) as big:

        def timed(act: Callable[[convlog.Log, str], convlog.Erasure | convlog.Redaction]) -> list[float]:
            def case(log: convlog.Log) -> Callable[[int], Callable[[], object]]:
                def work(number: int) -> None:
                    assert act(log, f"user-{number}").events

                return lambda number: lambda: work(number)

            return list(interleave(rounds, {"large": case(big), "small": case(small)}).values())

        redacting = timed(lambda log, user: log.redact("insurance card", user=user))
        erasing = timed(lambda log, user: log.erase(user=user))
    sizes = f"at {many * _EVENTS_EACH:,} events, against {few * _EVENTS_EACH:,}"
    yield ratio(f"Erasing a user of {_EVENTS_EACH:,} events {sizes}", erasing[0], erasing[1], 2)
    yield ratio(f"Redacting a user's text {sizes}", redacting[0], redacting[1], 2)
