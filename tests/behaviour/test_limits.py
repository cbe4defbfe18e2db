"""Each stated limit, from just below and from far past it, in a process whose memory and processor time are capped.

The caps are generous. They catch work that runs away, and time nothing.
"""

import gc
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import reduce

import pytest

import convlog
from support.messages import nested, user

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the caps")

MIB = 2**20
MEMORY, SECONDS = 600 * MIB, 30  # so there is no room for a second copy of `vast_text()`


def vast_text():
    return "x" * (300 * MIB)


def doubled(value, times):
    return reduce(lambda inner, _: [inner, inner], range(times), value)


def endless():
    items = []
    items.append(items)
    return items


def largest_message():
    return user("x" * (32 * MIB - len('{"role":"user","content":""}')))


# Each is given the log and a session that holds one message, beside the words that its refusal must have.
PAST = {
    "a vast message": (lambda _, chat: chat.append(user(vast_text())), "32 MiB"),
    "a vast summary": (lambda _, chat: chat.reduce(1, vast_text()), "32 MiB"),
    "vast meta": (lambda _, chat: chat.append(user(), meta={"note": vast_text()}), "32 MiB"),
    "a vast fact": (lambda log, _: log.remember("ada", {"note": vast_text()}), "32 MiB"),
    "a vast event": (lambda _, chat: chat.emit("shop.note", vast_text()), "32 MiB"),
    "vast arguments": (lambda _, chat: chat.start_tool("fetch", vast_text()), "32 MiB"),
    "text that grows when escaped": (lambda _, chat: chat.append(user("\0" * 6 * MIB)), "32 MiB"),
    "text shared exponentially": (lambda _, chat: chat.append(user(doubled("x" * 1000, 100))), "32 MiB"),
    "nesting 100,000 deep": (lambda _, chat: chat.append(user(nested(100_000))), "128 levels"),
    "a list that holds itself": (lambda _, chat: chat.append(user(endless())), "128 levels"),
    "one message too many": (lambda _, chat: chat.append([largest_message()] * 8 + [user()]), "256 MiB"),
    "many long messages": (lambda _, chat: chat.append([user("x" * 100_000)] * 10**5), "256 MiB"),
    "a million short messages": (lambda _, chat: chat.append([user()] * 10**6), "100,000 messages"),
    "too many facts": (lambda _, chat: chat.remember(dict.fromkeys(map(str, range(10_001)))), "10,000 facts"),
    "numbers shared exponentially": (lambda _, chat: chat.append(user(doubled(0, 100))), "32 MiB"),
    "long numbers shared exponentially": (lambda _, chat: chat.append(user(doubled(10**3999, 20))), "32 MiB"),
    "a deep list for an id": (lambda log, _: log.session(nested(100_000)), "string"),
    "a shared list for a number": (lambda _, chat: chat.window(doubled(0, 100)), "whole number"),
    "vast text for a number": (lambda _, chat: chat.window(vast_text()), "whole number"),
    "a vast key": (lambda _, chat: chat.append(user({vast_text(): 0})), "32 MiB"),
    "a vast padded summary": (lambda _, chat: chat.reduce(1, "x".center(300 * MIB)), "32 MiB"),
    "meta on too many messages": (lambda _, chat: chat.append([user()] * 300, meta={"note": "x" * MIB}), "256 MiB"),
    "a vast id": (lambda _, chat: chat.fork(id=vast_text()), "limit is 256"),
    "a vast title": (lambda _, chat: chat.label(title=vast_text()), "4,096"),
    "a vast reason": (lambda log, _: log.erase(user="ada", reason=vast_text()), "4,096"),
    "vast text to redact": (lambda log, _: log.redact(vast_text(), user="ada"), "4,096"),
    "too long a conversation": (lambda *_: convlog.Conversation([user()] * 10**7), "100,000"),
}


def _cap():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


@pytest.fixture(scope="module")
def capped():
    """Runs a function of this module in a capped process, and gives its result or raises its error."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_cap) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def _refusal(url, case):
    gc.collect()  # the last refusal's traceback holds its vast text
    with convlog.open(url) as log, pytest.raises(convlog.InvalidInputError) as refused:
        PAST[case][0](log, log.session("chat"))
    return str(refused.value)


@pytest.mark.parametrize("case", PAST)
def test_what_is_past_a_limit_is_refused_within_the_caps_and_writes_nothing(capped, sqlite_url, case):
    with convlog.open(sqlite_url) as log:
        log.session("chat", user="ada").append(user())
        before = log.verify().events
        assert PAST[case][1] in capped(_refusal, sqlite_url, case)
        assert log.verify().events == before


def _store_the_largest(url):
    name, title, deep = "名" * 256, "题" * 4096, {"deep": nested(127)}
    with convlog.open(url, tenant=name) as log:
        chat = log.session(name, user=name)
        chat.append(largest_message(), idempotency_key=name, actor=name, meta=deep)
        chat.remember({name: nested(127)})
        chat.emit("shop.note", deep)
        chat.label(title=title)
    with convlog.open(url, tenant=name) as log:
        chat = log.session(name, user=name)
        return {
            "message": chat.window() == [largest_message()],
            "meta": chat.entries()[0].meta == deep,
            "fact": chat.memory() == {name: nested(127)},
            "event": chat.latest("shop.note").data == deep,
            "title": chat.title == title,
            "verified": log.verify().ok,
        }


def test_what_is_just_within_the_limits_comes_back_within_the_caps(capped, url):
    same = capped(_store_the_largest, url)
    assert same == dict.fromkeys(same, True)
