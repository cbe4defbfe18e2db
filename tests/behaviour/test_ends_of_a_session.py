"""The newest messages and events: reading them exactly, taking them, and answering them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import convlog
from support.messages import calling, numbered, result, user

CALL, RESULT = calling("c"), result("c")


@pytest.mark.parametrize("last", [0, 1, 2, 30, 2**31 - 1])
def test_the_last_messages_are_exact_even_if_they_are_no_valid_window(open_log, last):
    messages = [{"role": "system", "content": "Be brief"}, *numbered(40), CALL, RESULT]
    warm = open_log().session("chat")
    warm.reduce(warm.append(messages), "A summary")
    for chat in (warm, warm, open_log().session("chat")):
        assert chat.messages(last=last) == (messages[-last:] if last else [])


def test_writers_that_pop_at_once_each_get_another_message(open_log):
    open_log().session("chat").append(numbered(12, 0))
    chats = [open_log().session("chat") for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        popped = [*pool.map(lambda chat: chat.pop(), chats * 4)]
    assert sorted(int(message["content"]) for message in popped) == list(range(12))
    assert chats[0].pop() is None


def test_a_window_that_leaves_out_a_result_leaves_out_its_call(log):
    chat = log.session()
    chat.append(user("a"), CALL, RESULT, user("b"))
    assert chat.window(last=2, where=lambda message: message["role"] != "tool") == [user("a"), user("b")]


def test_only_the_newest_open_call_stays_for_a_caller_who_is_answering_it(log):
    chat = log.session()
    chat.append(CALL, user("again"), CALL)
    assert chat.window() == [user("again")]
    assert chat.window(answering=["c"]) == [user("again"), CALL]


def test_an_own_event_is_refused_only_if_another_of_its_kind_came_first(open_log):
    one, other = open_log().session("chat"), open_log().session("chat")
    assert one.latest("shop.cart") is None
    first = one.emit("shop.cart", 1, expect=0)
    other.emit("shop.feedback")
    other.emit("shop.cart", 2, expect=first)
    with pytest.raises(convlog.ConflictError, match="expected none after version 1"):
        one.emit("shop.cart", 3, expect=first)
    assert (one.latest("shop.cart").data, one.at(first).latest("shop.cart").data) == (2, 1)


def test_a_wrapped_log_is_awaited_and_stays_open(log):
    async def main():
        async with convlog.aio.wrap(log) as wrapped:
            await wrapped.session("chat").append(user("a"))

    asyncio.run(main())
    assert log.session("chat").messages() == [user("a")]
