"""A turn through each framework's adapter: read the last 20 messages, then add two. No model is called."""

import asyncio
import random
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from agent_framework import AgentResponse, Message, SessionContext
from agents.extensions.memory.sqlalchemy_session import SQLAlchemySession
from sqlalchemy.ext.asyncio import create_async_engine

import convlog
from benchmarks.harness import Figure, Place, conversation, exchange, interleave, ratio
from convlog.integrations.agent_framework import ConvlogHistoryProvider, session_for
from convlog.integrations.openai_agents import ConvlogSession

_POOL, _CROWD, _TURNS_EACH = 10, 50, 8


def run(place: Place) -> Iterator[Figure]:
    with asyncio.Runner() as runner:
        log = convlog.aio.open(place.new_url(), key=convlog.generate_key(), pool_size=_POOL)
        try:
            if place.cluster:
                yield from _against_sqlalchemy(place, runner, log)
            yield _history(place, runner, log)
        finally:
            runner.run(log.close())


def _against_sqlalchemy(place: Place, runner: asyncio.Runner, log: convlog.aio.Log) -> Iterator[Figure]:
    """Both sides have a pool of the same size, and keep their session objects between turns."""
    chance = random.Random(1)
    engine = create_async_engine(place.new_url().replace("://", "+asyncpg://"), pool_size=_POOL, max_overflow=0)
    runner.run(SQLAlchemySession("first", engine=engine, create_tables=True).get_items())
    makers: dict[str, Callable[[str], Any]] = {
        "ours": lambda name: ConvlogSession(name, log=log, user=f"user of {name}"),
        "theirs": lambda name: SQLAlchemySession(name, engine=engine),
    }
    kept = {(side, n): make(f"chat-{n}") for side, make in makers.items() for n in range(_CROWD)}
    for session in kept.values():
        runner.run(session.add_items(conversation(20, chance)))

    async def turns(session: Any, pairs: list[Any]) -> None:
        for pair in pairs:
            assert len(await session.get_items(20)) == 20
            await session.add_items(pair)

    def case(side: str, crowd: int) -> Callable[[int], Callable[[], object]]:
        def prepare(_round: int) -> Callable[[], object]:
            pairs = [exchange(chance) for _ in range(_TURNS_EACH)]

            async def everyone() -> None:
                await asyncio.gather(*(turns(kept[side, n], pairs) for n in range(crowd)))

            return lambda: runner.run(everyone())

        return prepare

    for crowd, rounds in ((1, place.scaled(300, 10)), (_CROWD, place.scaled(20, place.spared(3)))):
        times = interleave(rounds, {side: case(side, crowd) for side in makers})
        ours, theirs = (times[side] / crowd / _TURNS_EACH * 1e3 for side in makers)
        measure = f"ConvlogSession's speed against SQLAlchemySession, {crowd} at once"
        yield Figure(measure, theirs / ours, at_least=2.5, detail=f"{ours:.3f} against {theirs:.3f} ms a turn")
    runner.run(engine.dispose())


def _history(place: Place, runner: asyncio.Runner, log: convlog.aio.Log) -> Figure:
    chance, rounds, long = random.Random(2), place.scaled(800, 40), place.scaled(10_000, 200)
    provider = ConvlogHistoryProvider(log, last=20)

    def said(count: int) -> list[Message]:
        return [Message(message["role"], [message["content"]]) for message in conversation(count, chance)]

    for number in range(rounds // _TURNS_EACH + 1):
        runner.run(provider.save_messages(f"short-{number}", said(20), user="ada"))
    for _ in range(long // 100):
        runner.run(provider.save_messages("long", said(100), user="ada"))

    def turn(name: str) -> Callable[[], object]:
        question, answer = said(2)

        async def work() -> None:
            context = SessionContext(session_id=name, input_messages=[question])
            hook: Any = {
                "agent": SimpleNamespace(name="bench"),
                "session": session_for(name, user="ada"),
                "context": context,
                "state": {},
            }
            await provider.before_run(**hook)
            assert len(context.get_messages()) == 20
            context._response = AgentResponse(messages=[answer])
            await provider.after_run(**hook)

        return lambda: runner.run(work())

    times = interleave(rounds, {"short": lambda n: turn(f"short-{n // _TURNS_EACH}"), "long": lambda _: turn("long")})
    return ratio(f"A history provider's turn at {long:,} messages, against 20", times["long"], times["short"], 1.25)
