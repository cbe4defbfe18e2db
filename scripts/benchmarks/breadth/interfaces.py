"""Each feature through each interface, against the sync call. Every interface has an equal tenant in one store.

A command is a whole process, so it is compared with a process that only opens the store.
"""

import asyncio
import json
import os
import random
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing
from functools import partial

from agent_framework import Message as FrameworkMessage

import convlog
from benchmarks.breadth import features as f
from benchmarks.breadth.features import CHAT, LAST, LEAVER, LISTED, MESSAGES, USER, Feature, Job, cell
from benchmarks.harness import Place, conversation, exchange, interleave
from benchmarks.http import Client, serving
from convlog import aio
from convlog.integrations.agent_framework import ConvlogHistoryProvider
from convlog.integrations.openai_agents import ConvlogSession

Calls = dict[Feature, Callable[[Job], object]]
AsyncCalls = dict[Feature, Callable[[Job], Awaitable[object]]]

SYNC, ASYNC, HTTP, AGENTS, FRAMEWORK, COMMAND = NAMES = [
    "Sync",
    "Async",
    "HTTP",
    "`ConvlogSession`",
    "History provider",
    "Command",
]
_COMMAND_ROUNDS = 3


def table(place: Place) -> Iterator[list[str]]:
    url, key, chance = place.new_url(), convlog.generate_key(), random.Random(1)
    with convlog.open(url, key=key) as log, serving(url, key) as port, closing(asyncio.new_event_loop()) as loop:
        tenants = {name: log.for_tenant(name) for name in NAMES}
        for name, tenant in tenants.items():
            f.add_neighbours(place, tenant, chance)
            said = conversation(MESSAGES, chance)
            tenant.session(CHAT, user=USER).append([m.to_dict() for m in _framed(said)] if name == FRAMEWORK else said)
            message = f.furnish(tenant, chance)

        def awaited(calls: AsyncCalls) -> Calls:
            return {each: lambda job, call=call: loop.run_until_complete(call(job)) for each, call in calls.items()}

        settings = os.environ | {"CONVLOG_URL": url, "CONVLOG_KEY": key, "CONVLOG_TENANT": COMMAND}
        python = partial(_python, settings)
        interfaces: dict[str, Calls] = {
            SYNC: {feature: partial(feature.sync, tenants[SYNC]) for feature in f.FEATURES},
            ASYNC: awaited(_async(aio.wrap(tenants[ASYNC]))),
            HTTP: _http(Client(port, tenants[HTTP].create_token("bench", "admin"))),
            AGENTS: awaited(_agents(ConvlogSession(CHAT, log=tenants[AGENTS], user=USER))),
            FRAMEWORK: awaited(_framework(ConvlogHistoryProvider(tenants[FRAMEWORK], last=LAST))),
            COMMAND: _commands(partial(python, "-m", "convlog")),
        }

        def prepare(feature: Feature, name: str, _round: int) -> Callable[[], object]:
            if feature is f.ERASE:
                tenants[name].session(LEAVER, user=LEAVER).append(conversation(MESSAGES, chance))
            if feature is f.SWITCH:
                tenants[name].session(f.BRANCH).switch()
            return partial(interfaces[name][feature], Job(exchange(chance), chance.randrange(LAST, MESSAGES), message))

        start_up = partial(python, "-c", "import convlog; convlog.open().close()")
        cases = {feature.name: partial(prepare, feature, COMMAND) for feature in interfaces[COMMAND]}
        commands = interleave(place.scaled(_COMMAND_ROUNDS), {"start-up": lambda _: start_up, **cases})
        yield ["", "Sync, ms", *NAMES[1:-1], f"{COMMAND}, against a start-up of {commands['start-up'] * 1e3:.0f} ms"]
        for feature in f.FEATURES:
            cases = {name: partial(prepare, feature, name) for name in NAMES[:-1] if feature in interfaces[name]}
            times = interleave(feature.rounds(place, slow=place.scaled(15, place.spared(3))), cases)
            ratios = {name: seconds / times[SYNC] for name, seconds in times.items()}
            if feature.name in commands:
                ratios[COMMAND] = commands[feature.name] / commands["start-up"]
            others = [cell(ratios[name]) if name in ratios else "" for name in NAMES[1:]]
            yield [feature.name, cell(times[SYNC] * 1e3), *others]


def _async(log: aio.Log) -> AsyncCalls:
    async def listed(items: AsyncIterator[object]) -> None:
        for _ in range(LISTED):
            await anext(items, None)

    async def turn(job: Job) -> None:
        chat = log.session(CHAT, user=USER)
        await chat.window(last=LAST)
        await chat.append(job.said)

    return {
        f.LIST: lambda _: listed(log.sessions()),
        f.PAGE: lambda _: log.session(CHAT).entries(limit=LAST),
        f.PAST: lambda job: log.session(CHAT).at(job.version).window(last=LAST),
        f.SEARCH: lambda job: log.search(job.word, user=USER),
        f.AUDIT: lambda _: log.session(CHAT).view("audit"),
        f.VERIFY: lambda _: log.verify(),
        f.CONVERSATIONS: lambda _: listed(log.conversations(limit=LISTED)),
        f.ALTERNATIVES: lambda job: log.session(CHAT).alternatives(job.message),
        f.FEEDBACK: lambda _: log.feedback(session=CHAT),
        f.USAGE: lambda _: log.usage(),
        f.FILTERED: lambda job: log.search(job.word, user=USER, role="user"),
        f.FIXTURE: lambda _: log.fixture(CHAT),
        f.SCAN: lambda _: log.scan(user=USER),
        f.RATE: lambda job: log.session(CHAT).feedback(job.message, job.version),
        f.SWITCH: lambda _: log.session(CHAT).switch(),
        f.ERASE: lambda _: log.erase(user=LEAVER),
        f.TURN: turn,
        f.REMEMBER: lambda job: log.session(CHAT).remember({"seat": job.version}),
        f.MEMORY: lambda _: log.memory(USER),
        f.FORK: lambda job: log.session(CHAT).fork(at=job.version),
    }


def _http(client: Client) -> Calls:
    def ask(path: str, body: object = None) -> object:
        return json.loads(client.ask(f"/v1/{path}", body))

    return {
        f.LIST: lambda _: ask(f"sessions?limit={LISTED}"),
        f.PAGE: lambda _: ask(f"messages?session={CHAT}&limit={LAST}"),
        f.PAST: lambda job: ask(f"window?session={CHAT}&last={LAST}&at={job.version}"),
        f.SEARCH: lambda job: ask(f"search?q={job.word}&user={USER}"),
        f.AUDIT: lambda _: ask(f"audit?session={CHAT}&limit={MESSAGES + 1}"),
        f.VERIFY: lambda _: ask("verify", {"checkpoint": None}),
        f.CONVERSATIONS: lambda _: ask(f"conversations?limit={LISTED}"),
        f.ALTERNATIVES: lambda job: ask(f"alternatives?session={CHAT}&version={job.message}"),
        f.FEEDBACK: lambda _: ask(f"feedback?session={CHAT}"),
        f.USAGE: lambda _: ask("usage"),
        f.FILTERED: lambda job: ask(f"search?q={job.word}&user={USER}&role=user"),
        f.FIXTURE: lambda _: client.ask(f"/v1/fixture?session={CHAT}", {"after": 0}),
        f.SCAN: lambda _: ask("scan", {"user": USER}),
        f.RATE: lambda job: ask(f"feedback?session={CHAT}", {"version": job.message, "score": job.version}),
        f.SWITCH: lambda _: ask(f"switch?session={CHAT}", {"meta": None}),
        f.ERASE: lambda _: ask("erase", {"user": LEAVER}),
        f.TURN: lambda job: client.turn(CHAT, job.said),
        f.REMEMBER: lambda job: ask(f"facts?session={CHAT}", {"facts": {"seat": job.version}}),
        f.MEMORY: lambda _: ask(f"facts?user={USER}"),
        f.FORK: lambda job: ask(f"fork?session={CHAT}", {"id": uuid.uuid4().hex, "at": job.version}),
    }


def _agents(session: ConvlogSession) -> AsyncCalls:
    async def turn(job: Job) -> None:
        await session.get_items(LAST)
        await session.add_items(job.said)

    return {f.PAGE: lambda _: session.get_items(LAST), f.TURN: turn}


def _framework(provider: ConvlogHistoryProvider) -> AsyncCalls:
    async def turn(job: Job) -> None:
        await provider.get_messages(CHAT, user=USER)
        await provider.save_messages(CHAT, _framed(job.said), user=USER)

    return {f.PAGE: lambda _: provider.get_messages(CHAT, user=USER), f.TURN: turn}


def _commands(command: Callable[..., None]) -> Calls:
    return {
        f.LIST: lambda _: command("sessions", "--limit", LISTED),
        f.PAGE: lambda _: command("show", CHAT, "--last", LAST),
        f.PAST: lambda job: command("show", CHAT, "--at", job.version, "--window", LAST),
        f.SEARCH: lambda job: command("search", job.word, "--user", USER),
        f.AUDIT: lambda _: command("audit", CHAT),
        f.EXPORT: lambda _: command("export", CHAT),
        f.VERIFY: lambda _: command("verify"),
        f.CONVERSATIONS: lambda _: command("conversations", "--limit", LISTED),
        f.ALTERNATIVES: lambda job: command("alternatives", CHAT, job.message),
        f.FEEDBACK: lambda _: command("feedback", CHAT),
        f.USAGE: lambda _: command("usage"),
        f.FILTERED: lambda job: command("search", job.word, "--user", USER, "--role", "user"),
        f.FIXTURE: lambda _: command("fixture", CHAT),
        f.SCAN: lambda _: command("scan", "--user", USER),
        f.RATE: lambda job: command("feedback", CHAT, job.message, "--score", job.version),
        f.SWITCH: lambda _: command("switch", CHAT),
        f.ERASE: lambda _: command("erase", "--user", LEAVER, "--yes"),
        f.MEMORY: lambda _: command("memory", USER),
        f.FORK: lambda job: command("fork", CHAT, "--at", job.version),
    }


def _python(settings: dict[str, str], *arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], env=settings, check=True, capture_output=True)


def _framed(messages: list[dict[str, str]]) -> list[FrameworkMessage]:
    return [FrameworkMessage(message["role"], [message["content"]]) for message in messages]
