"""A page of conversations and a place's alternatives cost what they return, however many sessions or branches exist."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import islice

import convlog
from benchmarks.harness import Figure, Place, interleave, ratio

_QUESTION, _ANSWER = {"role": "user", "content": "Is my flight on time?"}, {"role": "assistant", "content": "It is."}
_FIRST_DAY, _DAYS = datetime(2023, 1, 1, tzinfo=UTC), 100


def _fill(log: convlog.Log, sessions: int) -> convlog.Log:
    """Half of the sessions are one user's, whose newest has ten branches."""
    chats = (
        convlog.Conversation(
            [_QUESTION],
            id=f"chat {number}",
            user=f"user {number % 100}" if number % 2 else "regular",
            time=_FIRST_DAY + timedelta(_DAYS * number / sessions),
        )
        for number in range(sessions)
    )
    for _ in log.import_conversations(chats):
        pass
    return _branch(log, 10)


def _branch(log: convlog.Log, branches: int) -> convlog.Log:
    """The first answer has two alternatives, and the second has one in each of the other branches."""
    chat = log.session("tree", user="regular")
    chat.append(_QUESTION, _ANSWER, _QUESTION, _ANSWER)
    chat.fork(before=2).append(_ANSWER)
    with log._database.store.transaction():
        for _ in range(branches - 2):
            (branch := chat.fork(before=4)).append(_ANSWER)
    branch.switch()
    return log


def _page(log: convlog.Log) -> object:
    return list(log.conversations(user="regular", limit=25))


def _said(log: convlog.Log) -> object:
    return list(islice(log.sessions(by="said", until=_FIRST_DAY + timedelta(_DAYS // 2)), 25))


def _timed(rounds: int, job: Callable[[convlog.Log], object], large: convlog.Log, small: convlog.Log) -> list[float]:
    job(large), job(small)
    return [
        *interleave(rounds, {"large": lambda _: lambda: job(large), "small": lambda _: lambda: job(small)}).values()
    ]


def run(place: Place) -> Iterator[Figure]:
    sessions, branches, rounds = place.scaled(100_000, 200), place.spared(1000, 20), place.spared(50, 2)
    with ExitStack() as opened:
        large, small, bushy = (opened.enter_context(convlog.open(place.new_url())) for _ in range(3))
        _fill(large, sessions)
        _fill(small, sessions // 10)
        jobs: dict[str, Callable[[convlog.Log], object]] = {
            "a page of a user's conversations": _page,
            "a page of all conversations": lambda log: list(log.conversations(limit=25)),
            "a page of sessions by when they were said": _said,
            "two alternatives": lambda log: log.session("tree").alternatives(2),
        }
        for name, job in jobs.items():
            one, other = _timed(rounds, job, large, small)
            yield ratio(f"{name} at {sessions:,} sessions, against {sessions // 10:,}", one, other, 1.25)
        list(
            bushy.import_conversations(convlog.Conversation([_QUESTION], id=str(n), user="regular") for n in range(50))
        )
        _branch(bushy, branches)
        for name in ("a page of a user's conversations", "two alternatives"):
            one, other = _timed(rounds, jobs[name], bushy, small)
            yield ratio(f"{name} with {branches:,} branches, against 10", one, other, 1.25)
        one, other = _timed(min(rounds, 5), lambda log: log.session("tree").alternatives(4), bushy, small)
        yield ratio(f"time per alternative of {branches - 1:,}, against 9", one / (branches - 1), other / 9, 1.25)
