"""Turns, blocks and writers that overlap."""

import asyncio

import pytest
from dialogue import ask, kinds, texts

import convlog
from lib.model import Raw
from support.messages import assistant, user


def test_a_request_built_before_another_turn_landed_leaves_that_turn(chat, client, model):
    model.say("a1", "first", "second", "third")
    ask(client, "q1")
    stale = chat.window()
    ask(client, *stale, "one tab")
    ask(client, *stale, "another tab")
    ask(client, *stale, "one tab", assistant("first"), "more")
    assert texts(chat) == ["q1", "a1", "one tab", "first", "another tab", "second", "more", "third"]
    assert "retracted" not in kinds(chat)


def test_a_retry_does_not_ask_again_though_another_turn_landed_meanwhile(chat, client, model):
    def busy(_request):
        model.say("first", "second")
        ask(client, "another tab")
        return Raw(429)

    model.otherwise = busy
    model.say("a1")
    ask(client, "q1")
    ask(client.with_options(max_retries=1), *chat.window(), "one tab")
    assert texts(chat) == ["q1", "a1", "one tab", "another tab", "first", "second"]


@pytest.mark.parametrize("signed", [{}, {"actor": "app"}])
def test_a_turn_saved_message_by_message_after_its_call_lands_once(chat, client, model, log, signed):
    for turn, said in enumerate(["yes", "yes", "no"]):
        model.say("ok")
        reply = ask(client, *chat.window(), said).choices[0].message
        keys = [{"idempotency_key": f"{part}{turn}"} if signed else {} for part in "qa"]
        asked = chat.append(user(said), **signed, **keys[0])
        version = chat.append(reply, expect=asked, **signed, **keys[1])
        assert not signed or chat.append(reply, **signed, **keys[1]) == version
    assert texts(chat) == ["yes", "ok", "yes", "ok", "no", "ok"]
    assert [entry.actor for entry in chat.entries()] == [signed.get("actor")] * 6
    assert [entry.call for entry in chat.entries()[1::2]] == [call.version for call in chat.calls()]
    assert log.verify().ok


@pytest.mark.parametrize(("said", "reply"), [("q", "another answer"), ("another question", "You said: q")])
def test_a_turn_appended_by_hand_that_only_resembles_the_recorded_one_is_kept(chat, client, said, reply):
    ask(client, "q")
    chat.append(user(said))
    chat.append(assistant(reply))
    assert texts(chat) == ["q", "You said: q", said, reply]


@pytest.mark.parametrize("appended_first", [False, True])
def test_a_question_appended_again_after_its_answer_is_a_real_repeat(chat, client, model, appended_first):
    model.say("Sure?", "Done")
    if appended_first:
        chat.append(user("yes"))
    ask(client, "yes")
    chat.append(user("yes"))
    ask(client, *chat.window())
    assert texts(chat) == ["yes", "Sure?", "yes", "Done"]


def streaming(chat):
    with chat.recording():
        yield


def test_blocks_that_end_out_of_order_leave_no_session_behind(log, model):
    shared, first, second = log.record(model.client()), *(streaming(log.session(id)) for id in "ab")
    next(first), next(second), list(first)
    ask(shared, "for b")
    list(second)
    with pytest.raises(convlog.InvalidInputError, match="no session"):
        ask(shared, "for nobody")
    assert (texts(log.session("a")), texts(log.session("b"))[0]) == ([], "for b")


def test_a_block_in_a_generator_that_another_task_closed_gets_no_later_call(log, chat, model):
    async def answering():
        with chat.recording():
            yield

    async def scenario():
        await anext(abandoned := answering())
        await asyncio.ensure_future(abandoned.aclose())
        ask(log.record(model.client()), "for nobody")

    with pytest.raises(convlog.InvalidInputError, match="no session"):
        asyncio.run(scenario())


def test_an_inner_block_keeps_the_actor_and_meta_of_its_own_session_only(log, chat, model):
    shared, other = log.record(model.client()), log.session()
    with chat.recording(actor="bot", meta={"request": 7}):
        for session in (chat, other):
            with session.recording(messages=False):
                ask(shared, "q")
    assert (chat.call().actor, chat.call().meta, other.call().actor) == ("bot", {"request": 7}, None)
