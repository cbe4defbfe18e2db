"""Each feature on each shape of input, against an ordinary store. Near 1 means that the shape costs nothing extra.

Where a feature must cover more than it does in the ordinary store, the ratio is per event (e) or per byte (b).
"""

import random
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import convlog
from benchmarks.breadth import features as f
from benchmarks.breadth.features import CHAT, LAST, LEAVER, MESSAGES, USER, Feature, Job, cell
from benchmarks.harness import Message, Place, exchange, interleave, text

_HANZI = "的一是不了人我在有他这中大来上个到说们为你时要就出会可也对能行机票座位改签退款旅客，。"
_SLOW_ROUNDS = 3


@dataclass(frozen=True)
class Shape:
    """One user's data, and what else the store holds."""

    name: str
    say: Callable[[random.Random], list[Message]] = exchange  # two messages
    word: str = "refund"
    messages: int = MESSAGES  # in the main session, with those that it inherits
    depth: int = 0  # how many forks lie between the first session and the main one
    tiny_sessions: int = 0
    other_tenants: int = 0
    bulk: float = 1  # a message's bytes, against an ordinary one's
    cached: bool = True

    def add_user(self, log: convlog.Log, user: str, chance: random.Random) -> None:
        for _ in range(self.tiny_sessions):
            log.session(user=user).append(self.say(chance))
        names, chat = [*(f"{user}-{level}" for level in range(self.depth)), user], None
        for name in names:
            chat = chat.fork(id=name) if chat else log.session(name, user=user)
            chat.append([message for _ in range(self.messages // 2 // len(names)) for message in self.say(chance)])


def _chinese(chance: random.Random) -> list[Message]:
    """As many bytes as an ordinary exchange."""
    return [m | {"content": "".join(chance.choices(_HANZI, k=len(m["content"]) // 3))} for m in exchange(chance)]


def _tool_round(length: int, chance: random.Random) -> list[Message]:
    call = {"id": uuid.uuid4().hex, "type": "function", "function": {"name": "fetch", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": call["id"], "content": text(length, chance)}
    return [{"role": "assistant", "tool_calls": [call]}, result]


def _shapes(place: Place) -> list[Shape]:
    tiny, huge, tenants = place.scaled(1000), place.scaled(20_000, 2 * MESSAGES), place.scaled(1000)
    depth, result = place.spared(100), place.spared(1_000_000, 10_000)
    deep = Shape(f"Forks {depth} deep", messages=MESSAGES + 2, depth=depth)
    return [
        Shape(f"{tiny:,} tiny sessions", tiny_sessions=tiny),
        Shape(f"{huge:,} messages", messages=huge),
        Shape(f"{result / 1e6:g} MB tool results", partial(_tool_round, result), messages=LAST + 2, bulk=result / 800),
        Shape("Chinese", _chinese, word="退款"),
        deep,
        replace(deep, name="The same, both uncached", cached=False),
        Shape(f"{tenants:,} tenants", other_tenants=tenants - 1),
    ]


class _Store:
    def __init__(self, place: Place, log: convlog.Log, shape: Shape) -> None:
        self._log, self._shape, self._chance = log, shape, random.Random(1)
        for number in range(shape.other_tenants):
            log.for_tenant(f"tenant-{number}").session(CHAT, user=USER).append(exchange(self._chance))
        f.add_neighbours(place, log, self._chance)
        shape.add_user(log, USER, self._chance)
        self._version, self._message = log.session(CHAT).version, f.furnish(log, self._chance)
        mine = sum(info.version - (info.forked_at or -1) for info in log.sessions(user=USER))
        others = log.verify().events - mine
        events = {"window": LAST, "session": self._version + 1, "user": mine}
        self.sizes = {"nothing": 1.0} | {covers: count * shape.bulk for covers, count in events.items()}
        self.sizes["tenant"] = self.sizes["user"] + others

    def prepare(self, feature: Feature, _round: int) -> Callable[[], object]:
        if feature is f.ERASE:
            self._shape.add_user(self._log, LEAVER, self._chance)
        if feature is f.SWITCH:
            self._log.session(f.BRANCH).switch()
        if not self._shape.cached:
            self._log._database.cache.clear()
        said = self._shape.say(self._chance) if feature is f.TURN else []
        job = Job(said, self._chance.randrange(LAST, self._version), self._message, self._shape.word)
        return partial(feature.sync, self._log, job)


def table(place: Place) -> Iterator[list[str]]:
    shapes, key = _shapes(place), convlog.generate_key()
    ordinary = {True: Shape("ordinary"), False: Shape("ordinary, uncached", cached=False)}
    yield ["", *(shape.name for shape in shapes)]
    with ExitStack() as logs:
        stores = {
            shape.name: _Store(place, logs.enter_context(convlog.open(place.new_url(), key=key)), shape)
            for shape in (*ordinary.values(), *shapes)
        }
        for feature in f.FEATURES:
            cases = {name: partial(store.prepare, feature) for name, store in stores.items()}
            times, row = interleave(feature.rounds(place, place.spared(_SLOW_ROUNDS)), cases), [feature.name]
            for shape in shapes:
                base = ordinary[shape.cached].name
                more = stores[shape.name].sizes[feature.covers] / stores[base].sizes[feature.covers]
                unit = "" if more == 1 else " b" if shape.bulk > 1 else " e"
                row.append(cell(times[shape.name] / times[base] / more) + unit)
            yield row
