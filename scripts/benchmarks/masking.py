"""What masking before storage costs, how much of what is planted it finds, and what it takes for a secret in error."""

import json
import os
import random
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import convlog
from benchmarks.harness import Figure, Message, Place, conversation, exchange, interleave, ratio
from benchmarks.size import corpus
from convlog import commands
from lib import planted
from lib.model import Model, Raw

ALL = ["card", "iban", "email", "phone", "secret"]
_HOSTILE = {"digits": "4", "groups of digits": "4111 ", "parts of addresses": "a.b@c.", "escapes": "\\%25&amp;"}

Case = Callable[[int], Callable[[], object]]


def run(place: Place) -> Iterator[Figure | str]:
    key = convlog.generate_key()
    with (
        convlog.open(url := place.new_url(), key=key, mask=[]) as plain,
        convlog.open(url, key=key, mask=ALL) as masked,
    ):
        logs = {"plain": plain, "masked": masked}
        times = interleave(place.scaled(2000, 4), {name: _turns(log) for name, log in logs.items()})
        yield ratio("A turn with all five detectors, against one with none", times["masked"], times["plain"], 1.25)
        with Model() as model:
            size = place.spared(1000, 4)
            times = interleave(place.scaled(100, 2), {name: _calls(log, model, size) for name, log in logs.items()})
        yield ratio(f"A recorded call at {size:,} messages, likewise", times["masked"], times["plain"], 1.25)
        yield from _large(masked, place.scaled(30 << 20, 1 << 13))
        yield from _planted(masked, place.scaled(20))
        yield from _false_alarms(masked, place)
    yield from _scan(place, key, "prose", _prose(place.scaled(500, 2)))
    if os.environ.get("CONVLOG_CORPUS"):
        yield from _scan(place, key, "support conversations", corpus(place)[0])


def _turns(log: convlog.Log) -> Case:
    chance, id = random.Random(1), log.session(user="ada").id

    def case(_number: int) -> Callable[[], object]:
        pair = exchange(chance)
        return lambda: ((chat := log.session(id, user="ada")).window(last=20), chat.append(pair))

    return case


def _calls(log: convlog.Log, model: Model, size: int) -> Case:
    """The history is resent in the clear, and one of its messages in fifty has a card."""
    chance, client = random.Random(1), log.session(user="ada").record(model.client())
    held = conversation(size, chance)
    for message in held[::50]:
        message["content"] += f" {planted.card(chance)}"

    def case(_number: int) -> Callable[[], object]:
        question, answer = exchange(chance)
        sent = [*held, question]
        held.extend([question, answer])
        model.received.clear()
        model.say(Raw(200, {"id": f"chatcmpl-{chance.randbytes(15).hex()}", "choices": [{"message": answer}]}))
        return lambda: client.chat.completions.create(model="m", messages=sent)

    return case


def _stored(log: convlog.Log, content: str) -> str:
    return log.session().masked(commands.append({"role": "user", "content": content})).drafts[0].message["content"]


def _large(log: convlog.Log, size: int) -> Iterator[Figure]:
    """A ratio of 1 is linear. Only the digits are run at the full size, to keep the section short."""

    def seconds(unit: str, size: int) -> float:
        start = time.process_time()
        _stored(log, unit * (size // len(unit)))
        return time.process_time() - start

    for name, unit in _HOSTILE.items():
        large = size if name == "digits" else size // 16
        whole, eighth = seconds(unit, large), seconds(unit, large // 8)
        measure = f"Time per byte for {large / 2**20:.2g} MiB of {name}, against an eighth"
        yield Figure(measure, whole / (8 * eighth), at_most=1.5, detail=f"{whole:.2f} s")


def _planted(log: convlog.Log, rounds: int) -> Iterator[Figure]:
    """A secret counts as found only if the sentence comes back with one mask in its place."""
    chance, total, found = random.Random(2), Counter[str](), Counter[str]()
    for name, secret in (each for _ in range(rounds) for each in planted.secrets(chance)):
        sentence = chance.choice(planted.SENTENCES)
        total[name] += 1
        found[name] += _stored(log, sentence.format(secret)) == sentence.format("[redacted]")
    for name, count in total.items():
        yield Figure(f"Planted secrets found: {name}", 100 * found[name] / count, "%", detail=f"of {count:,}")
    for length in (10, 16):
        orders = [f"It is {chance.randrange(10 ** (length - 1), 10**length)}" for _ in range(100 * rounds)]
        lost = sum(_stored(log, order) != order for order in orders)
        yield Figure(f"Random numbers of {length} digits that are masked", 100 * lost / len(orders), "%")


def _false_alarms(log: convlog.Log, place: Place) -> Iterator[Figure | str]:
    """Every distinct string of the public data, ids included. It has made-up addresses, which are no false alarms."""
    if not os.environ.get("CONVLOG_CORPUS"):
        yield "  False alarms need CONVLOG_CORPUS"
        return
    paths = sorted(Path(os.environ["CONVLOG_CORPUS"]).rglob("*.json*"))
    strings = sorted({text for path in paths[: place.spared(len(paths))] for text in _strings(_documents(path))})
    changed = [text for text in strings if _stored(log, text) != text]
    for name in ALL:
        with convlog.open(f"sqlite:///{place.new_path('.db')}", mask=[name]) as alone:
            count = sum(_stored(alone, text) != text for text in changed)
        yield Figure(
            f"Strings of the public data in which {name} masks something", count, "", detail=f"of {len(strings):,}"
        )


def _documents(path: Path) -> object:
    text = path.read_text(encoding="utf-8-sig")
    return list(map(json.loads, text.splitlines())) if path.suffix == ".jsonl" else json.loads(text)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    elif isinstance(value, str | int | float):
        yield str(value)


def _prose(count: int) -> Iterator[list[Message]]:
    chance = random.Random(3)
    for _ in range(count):
        messages = conversation(100, chance)
        messages[0]["content"] += f" {planted.card(chance)}"
        yield messages


def _scan(place: Place, key: str, what: str, conversations: Iterable[list[Message]]) -> Iterator[Figure]:
    with convlog.open(place.new_url(), key=key, mask=[]) as log:
        for number, messages in enumerate(conversations):
            log.session(user=f"user-{number}").append(messages)
        times = interleave(3, {"verify": lambda _: log.verify, "scan": lambda _: log.scan})
        tracemalloc.start()
        events, peak = log.scan().scanned, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    detail = f"{events / times['scan']:,.0f} events a second"
    yield Figure(
        f"Rate of scan on {what}, against verify's", times["verify"] / times["scan"], at_least=0.33, detail=detail
    )
    yield Figure("Memory that scan allocates at its peak", peak / 1e6, "MB", at_most=300)
