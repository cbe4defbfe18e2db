"""What recording adds to a call, in time and in bytes. The model is a loopback server that answers at once."""

import base64
import json
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice

import httpx2
import openai

import convlog
from benchmarks import floor
from benchmarks.harness import Figure, Message, Place, conversation, exchange, interleave, ratio, text
from benchmarks.size import corpus, stored_bytes
from lib.model import Model, Raw

_WINDOW = 20


def run(place: Place) -> Iterator[Figure]:
    yield from _times(place)
    yield from _sizes(place)


def _completion(message: Message) -> Message:
    usage = {"prompt_tokens": 2000, "completion_tokens": 100, "total_tokens": 2100}
    choice = {"index": 0, "message": message | {"refusal": None, "annotations": []}, "finish_reason": "stop"}
    head = {"id": f"chatcmpl-{random.randbytes(15).hex()}", "object": "chat.completion", "created": 1767225600}
    return head | {"model": "gpt-4o-2024-08-06", "choices": [choice], "usage": usage}


def _times(place: Place) -> Iterator[Figure]:
    """Each call brings a new question and a new answer, and resends the replies in other bytes than they came in."""
    chance, bare = random.Random(1), floor.connect(place.new_url())
    bare.create()
    for _ in range(_WINDOW):
        bare.append("floor", exchange(chance))
    with convlog.open(place.new_url(), key=convlog.generate_key()) as log, Model() as model:
        plain = model.client()

        def floor_turn(_number: int) -> Callable[[], object]:
            pair = exchange(chance)
            return lambda: (bare.window("floor"), bare.append("floor", pair))

        def calls(client: openai.OpenAI, size: int) -> Callable[[int], Callable[[], object]]:
            held = conversation(size, chance)

            def case(_number: int) -> Callable[[], object]:
                question, answer = exchange(chance)
                sent = [*held[1 - size :], question]
                held.extend([question, answer])
                model.received.clear()
                model.say(Raw(200, json.dumps(_completion(answer))))
                return lambda: client.chat.completions.create(model="m", messages=sent)

            return case

        def measure(size: int, rounds: int) -> dict[str, float]:
            recorded = calls(log.session(user="ada").record(plain), size)
            return interleave(rounds, {"floor": floor_turn, "plain": calls(plain, size), "recorded": recorded})

        short, long = measure(_WINDOW, place.scaled(1500, 40)), measure(1000, place.scaled(200, 20))
    added = "Time that recording adds to a call with"
    yield ratio(f"{added} 20 messages, in floor turns", short["recorded"] - short["plain"], short["floor"], 2.5)
    yield ratio(f"{added} 1,000 messages, against the call", long["recorded"] - long["plain"], long["plain"], 0.25)


def _stored(place: Place, conversations: Iterable[list[Message]], **options: bool) -> int:
    """Every answer comes from a call that resends all that went before. Bodies are made directly, to be quick."""
    url, answers = place.new_url(), []
    transport = httpx2.MockTransport(lambda _request: httpx2.Response(200, json=_completion(answers.pop())))
    plain = openai.OpenAI(
        api_key="none", base_url="http://127.0.0.1/v1", http_client=httpx2.Client(transport=transport)
    )
    with convlog.open(url, key=convlog.generate_key()) as log:
        for messages in conversations:
            client, sent = log.session().record(plain, **options), []
            for message in messages:
                if message["role"] == "assistant":
                    answers.append(message)
                    body = b'{"messages":[%s],"model":"gpt-4o"}' % b",".join(sent)
                    client.post("/chat/completions", content=body, cast_to=object)
                sent.append(_compact(message))
    return stored_bytes(url)


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def _sizes(place: Place) -> Iterator[Figure]:
    chance, empty = random.Random(2), _stored(place, [])
    image = base64.b64encode(chance.randbytes(750_000)).decode()
    shown = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}]}
    ]
    shown += [{"role": "assistant", "content": text(100, chance)}, *conversation(38, chance)]
    once, often = (_stored(place, [shown[:count]]) - empty for count in (2, 40))
    yield Figure("A 1 MB image in 20 requests, against in one", often / once, at_most=1.25, detail=f"{often:,} bytes")

    conversations, size = corpus(place)
    if not size:
        return
    stored = _stored(place, conversations)
    measure = "Bytes stored per byte of the corpus, with calls"
    yield Figure(measure, stored / size, at_most=3, detail=f"{stored:,} for {size:,}")
    turns = [message for messages in conversations for message in messages if message["role"] != "system"]
    ratios, total = [], place.scaled(10_000, place.spared(1000, 100))
    for length in (total // 10, total):
        joined = [_unique(message, number // len(turns)) for number, message in enumerate(islice(cycle(turns), total))]
        size = sum(len(_compact(message)) + 1 for message in joined)
        stored = _stored(place, [joined[at : at + length] for at in range(0, total, length)]) - empty
        ratios.append(stored / size)
        yield Figure(
            f"The same, in sessions of {length:,} messages", ratios[-1], at_most=4, detail=f"{stored:,} for {size:,}"
        )
    yield Figure("The longer sessions against the shorter", ratios[1] / ratios[0], at_most=1.1)


def _unique(message: Message, lap: int) -> Message:
    """The corpus is gone through several times, and a repeat would be stored for less."""
    return message | {"lap": lap} if lap else message
