from datetime import UTC, date, datetime, timedelta, timezone

import pytest

import convlog
from support.messages import nested, user

MIB = 2**20
HUGE = 10**5000  # too long for Python to print
LOOP = []
LOOP.append(LOOP)

NAMES = ["", 7, HUGE, b"x", ["x"], "x" * 257, "\ud83e"]
NUMBERS = [-1, -HUGE, 2**63, HUGE, 1.5, "1", True, [1]]
TIMES = [datetime(2025, 1, 1), date(2025, 1, 1), "2025-01-01", 1.5]
UNREADABLE_TIMES = [
    datetime.min.replace(tzinfo=timezone(timedelta(hours=9))),
    datetime.max.replace(tzinfo=timezone(timedelta(hours=-5))),
]
TWIN_KEYS = dict.fromkeys(["\ud83e", "\ufffd"])  # the same key, once the lone surrogate is replaced
VALUES = [b"x", float("nan"), datetime.now(UTC), {1: 2}, {HUGE: 2}, TWIN_KEYS, HUGE, LOOP, object]
OBJECTS = ["x", ["x"], 7, *({"key": value} for value in VALUES)]
MESSAGES = [None, "Hi", 7, {}, [], [[user()]], {"content": "Hi"}, {"role": 7}, iter([user()]), *map(user, VALUES)]

# For each argument: a call on a log and one of its sessions, and values that it must refuse.
WRITES = {
    "append": (lambda log, chat, bad: chat.append(bad), MESSAGES),
    "append second": (lambda log, chat, bad: chat.append(user(), bad), MESSAGES),
    "append expect": (lambda log, chat, bad: chat.append(user(), expect=bad), NUMBERS),
    "append key": (lambda log, chat, bad: chat.append(user(), idempotency_key=bad), NAMES),
    "append actor": (lambda log, chat, bad: chat.append(user(), actor=bad), NAMES),
    "append meta": (lambda log, chat, bad: chat.append(user(), meta=bad), OBJECTS),
    "append time": (lambda log, chat, bad: chat.append(user(), time=bad), TIMES + UNREADABLE_TIMES),
    "undo expect": (lambda log, chat, bad: chat.undo(expect=bad), NUMBERS),
    "clear expect": (lambda log, chat, bad: chat.clear(expect=bad), NUMBERS),
    "reduce through": (lambda log, chat, bad: chat.reduce(bad, "So far."), [*NUMBERS, None]),
    "reduce summary": (lambda log, chat, bad: chat.reduce(1, bad), [None, "", " \n", 7, user()]),
    "remember": (lambda log, chat, bad: chat.remember(bad), [*OBJECTS, None, {"": 1}, {7: 1}, {"x" * 257: 1}]),
    "remember about": (lambda log, chat, bad: chat.remember({"a": 1}, about=bad), NUMBERS),
    "forget": (lambda log, chat, bad: chat.forget("name", bad), NAMES),
    "label title": (lambda log, chat, bad: chat.label(title=bad), [None, 7, b"x", "x" * 5000]),
    "label archived": (lambda log, chat, bad: chat.label(archived=bad), [1, "no"]),
    "emit kind": (lambda log, chat, bad: chat.emit(bad), [*NAMES, "retracted", "a.", "a.b\n", "a.\0", "商店.赞"]),
    "emit data": (lambda log, chat, bad: chat.emit("a.b", bad), VALUES),
    "emit about": (lambda log, chat, bad: chat.emit("a.b", about=bad), NUMBERS),
    "emit schema": (lambda log, chat, bad: chat.emit("a.b", schema=bad), [*NUMBERS, None, 0, 2**15]),
    "claim": (lambda log, chat, bad: chat.claim(bad), NAMES),
    "assign": (lambda log, chat, bad: chat.assign(bad), [*NAMES, None]),
    "fork at": (lambda log, chat, bad: chat.fork(bad), NUMBERS + TIMES),
    "fork before": (lambda log, chat, bad: chat.fork(before=bad), [*NUMBERS, 0]),
    "fork both": (lambda log, chat, bad: chat.fork(1, before=bad), [1]),
    "fork id": (lambda log, chat, bad: chat.fork(id=bad), NAMES),
    "fork sandbox": (lambda log, chat, bad: chat.fork(sandbox=bad), ["no", None]),
    "log.remember user": (lambda log, chat, bad: log.remember(bad, {"a": 1}), [*NAMES, None]),
    "log.remember": (lambda log, chat, bad: log.remember("bob", bad), OBJECTS),
    "log.forget": (lambda log, chat, bad: log.forget("alice", bad), NAMES),
}
OUT_OF_PLACE = {
    "reduce no message": (lambda log, chat, bad: chat.reduce(bad, "So far."), [0]),
    "remember the future": (lambda log, chat, bad: chat.remember({"a": 1}, about=bad), [99]),
    "emit the future": (lambda log, chat, bad: chat.emit("a.b", about=bad), [99]),
}
READS = {
    "at": (lambda log, chat, bad: chat.at(bad), [*NUMBERS, *TIMES, None]),
    "window last": (lambda log, chat, bad: chat.window(bad), NUMBERS),
    "window tokens": (lambda log, chat, bad: chat.window(tokens=bad), NUMBERS),
    "window counter": (lambda log, chat, bad: chat.window(tokens=9, counter=bad), [7, "gpt-4o", str, list]),
    "entries before": (lambda log, chat, bad: chat.entries(before=bad), NUMBERS),
    "entries limit": (lambda log, chat, bad: chat.entries(limit=bad), [*NUMBERS, None]),
    "events": (lambda log, chat, bad: chat.events(after=bad), NUMBERS),
    "view": (lambda log, chat, bad: chat.view(bad), [*NAMES, None]),
    "log.session": (lambda log, chat, bad: log.session(bad), NAMES),
    "log.session user": (lambda log, chat, bad: log.session("new", user=bad), NAMES),
    "log.sessions user": (lambda log, chat, bad: log.sessions(user=bad), NAMES),
    "log.sessions since": (lambda log, chat, bad: log.sessions(since=bad), TIMES),
    "log.sessions until": (lambda log, chat, bad: log.sessions(until=bad), TIMES),
    "log.memory": (lambda log, chat, bad: log.memory(bad), [*NAMES, None]),
    "log.view": (lambda log, chat, bad: log.view(bad, user="alice"), ["audit", "window"]),
    "log.rebuild": (lambda log, chat, bad: log.rebuild(bad), [*NAMES, None]),
    "log.rebuild progress": (lambda log, chat, bad: log.rebuild("window", progress=bad), [True]),
    "log.verify progress": (lambda log, chat, bad: log.verify(progress=bad), [True]),
    "log.fingerprint": (lambda log, chat, bad: log.fingerprint(bad), ["text"]),
    "log.for_tenant": (lambda log, chat, bad: log.for_tenant(bad), [*NAMES, None]),
}


def not_refused(calls, log, chat):
    """Each argument and value that did not end in a short `InvalidInputError`, with what happened instead."""
    for argument, (call, values) in calls.items():
        for index, value in enumerate(values):
            try:
                call(log, chat, value)
            except Exception as error:
                if not isinstance(error, convlog.InvalidInputError) or len(str(error).encode()) > 400:
                    yield f"{argument} #{index}: {error!r:.100}"
            else:
                yield f"{argument} #{index}: accepted"


def test_every_bad_argument_is_refused_and_writes_nothing(chat, log):
    chat.append(user())
    chat.remember({"name": "Alice"})
    before = log.verify()
    assert list(not_refused(WRITES | OUT_OF_PLACE | READS, log, chat)) == []
    assert log.verify() == before


def test_malformed_writes_leave_an_empty_store_free_to_take_a_key(url):
    with convlog.open(url) as log:
        chat = log.session("chat", user="alice")
        assert list(not_refused(WRITES, log, chat)) == []
    with convlog.open(url, key=convlog.generate_key()) as log:
        assert log.verify().events == 0


def test_the_largest_numbers_and_times_are_good_limits(chat, log):
    chat.append(user())
    most, first, last = 2**63 - 1, datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    assert chat.window(most, tokens=most) == chat.at(last).messages() == [user()]
    assert len(chat.entries(before=most, limit=most)) == len(list(log.sessions(since=first, until=last))) == 1
    assert list(chat.events(after=most)) == chat.at(first).messages() == []


def test_a_message_may_hold_32_mib_and_not_a_byte_more(chat, open_log):
    room = 32 * MIB - len('{"role":"user","content":""}')
    with pytest.raises(convlog.InvalidInputError, match="32 MiB"):
        chat.append(user("x" * (room - 1) + "é"))
    chat.append(user("x" * room))
    assert [len(message["content"]) for message in open_log().session("chat").window()] == [room]


def test_a_value_far_over_the_limit_is_refused_before_all_of_it_is_looked_at(chat):
    for vast in ([{"k" * MIB: 0}] * 40, ["x" * MIB] * 40, [[0] * 17 * MIB]):
        with pytest.raises(convlog.InvalidInputError, match="32 MiB"):
            chat.append(user([*vast, b"never reached"]))


def test_a_message_may_be_128_levels_deep_and_no_deeper(chat, open_log):
    with pytest.raises(convlog.InvalidInputError, match="128 levels"):
        chat.append(user(nested(128)))
    chat.append(user(nested(127)))
    assert open_log().session("chat").window() == [user(nested(127))]
