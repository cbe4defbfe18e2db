import asyncio
import json
import random

import pytest
from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool
from agents.memory import Session
from running import Profile, run_sdk, streamed_or_not, texts

import convlog
from convlog.assistant import Memory, Summaries
from convlog.integrations.openai_agents import ConvlogSession
from lib.model import Raw, Reply

pytestmark = pytest.mark.anyio

ITEMS = [
    {"role": "user", "content": "yes"},
    {"role": "system", "content": "Be brief"},
    {"role": "user", "content": [{"type": "input_text", "text": "退款 \0 🚲"}], "unknown": {"b": None, "a": 1.5}},
    {"id": "__fake_id__", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]},
    {"id": "rs_1", "type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c", "name": "look", "arguments": '{ "q":1 }'},
    {"type": "function_call_output", "call_id": "c", "output": "found"},
    {"type": "item_reference", "id": "msg_1"},
]


@function_tool
def look(order: int) -> dict:
    return {"order": order}


async def run(session, api, message, stream=False):
    agent = Agent(name="shop", instructions="Be brief.", model="m", tools=[look])
    return await run_sdk(agent, message, session, api, stream)


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize(("seed", "settings"), [(1, None), (2, {"limit": 3})])
async def test_random_operations_give_what_the_sdks_sqlite_session_gives(url, log, seed, settings):
    chance, theirs = random.Random(seed), SQLiteSession("chat", session_settings=settings)
    async with convlog.aio.open(url) as awaited:
        ours = [ConvlogSession("chat", log=each, user="alice", session_settings=settings) for each in (log, awaited)]
        assert isinstance(ours[0], Session)
        for step in range(400):
            operations = [
                ("add_items", chance.choices(ITEMS, k=chance.choice([0, 1, 2, 3, 12]))),
                ("get_items", chance.choice([None, 0, 1, 2, 5, 30, 2**31 - 1])),
                ("pop_item",),
                ("clear_session",),
            ]
            [(name, *arguments)] = chance.choices(operations, [8, 12, 10, 1])
            got, wanted = [await getattr(session, name)(*arguments) for session in (chance.choice(ours), theirs)]
            assert json.dumps(got) == json.dumps(wanted), (step, name, arguments)
    theirs.close()


async def test_clearing_and_popping_erase_nothing(log):
    session = ConvlogSession("chat", log=log, user="alice")
    await session.add_items(ITEMS)
    await session.pop_item()
    await session.clear_session()
    assert (await session.get_items(), log.session("chat").at(len(ITEMS)).messages()) == ([], ITEMS)


async def test_its_own_window_is_valid_and_an_explicit_limit_is_exact(log):
    session = ConvlogSession("chat", log=log, user="alice", last=2)
    await session.add_items([ITEMS[0], *ITEMS[4:7], ITEMS[0]])
    assert await session.get_items(-1) == []  # as the SDK's contract says, though its SQLiteSession returns everything
    assert (await session.get_items(), await session.get_items(2)) == ([ITEMS[0]], [ITEMS[6], ITEMS[0]])


async def test_a_cancelled_write_has_landed_by_the_time_its_caller_hears(log):
    writing = asyncio.create_task(ConvlogSession("chat", log=log, user="alice").add_items(ITEMS))
    await asyncio.sleep(0)
    writing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await writing
    assert log.session("chat").messages() == ITEMS


@streamed_or_not
async def test_a_run_is_recorded_and_its_tool_survives_a_failed_model_call(log, model, api, stream):
    session, chat = ConvlogSession("chat", log=log, user="alice"), log.session("chat")
    model.say(Reply(calls=[("look", {"order": 7})]), Raw(500), "ok", "ok")
    with pytest.raises(Exception, match="scripted 500"):
        await run(session, api, "Look", stream)
    assert [event.result for event in chat.events() if event.kind == "tool-finished"] == ['{"order": 7}']
    for _ in range(2):
        await run(session, api, "yes", stream)
    assert texts(chat.messages())[-4:] == ["yes", "ok", "yes", "ok"]
    assert [call.request for call in chat.calls()] == [request.body for request in model.received]


@streamed_or_not
async def test_facts_reach_the_same_users_next_session_and_never_the_transcript(log, model, api, stream):
    memory = Memory(Profile, api, model="m")
    model.say("Hello", json.dumps({"facts": {"name": {"value": "Alice", "quote": "I am Alice"}}}))
    await run(ConvlogSession("monday", log=log, user="alice", memory=memory), api, "I am Alice", stream)
    for user in ("alice", "bob"):
        model.say("ok", '{"facts": {}}')
        await run(ConvlogSession(user, log=log, user=user, memory=memory), api, "Who am I?", stream)
        assert ("Alice" in model.received[-2].json["instructions"]) == (user == "alice")
        assert texts(log.session(user).messages()) == ["Who am I?", "ok"]


async def test_a_summary_stands_for_the_older_items(log, model, api):
    model.otherwise = lambda request: "the gist" if b"Summarise" in request.body else "ok"
    session = ConvlogSession("chat", log=log, user="alice", summaries=Summaries(api, model="m", tokens=1000))
    for message in ("long " * 300, "longer " * 250, "short", "shorter"):
        await run(session, api, message)
    assert model.received[-1].json["input"][0]["content"].endswith("the gist")
    assert len(log.session("chat").messages()) == 8


async def test_one_client_records_to_the_session_of_each_run(log, model, api):
    agent = Agent(name="shop", model=OpenAIChatCompletionsModel("m", log.record(api)))

    async def turn(name):
        session = ConvlogSession(name, log=log, user="alice")
        with session.recording():
            await Runner.run(agent, name, session=session)

    await asyncio.gather(turn("a"), turn("b"))
    assert [texts(log.session(name).call().sent) for name in "ab"] == [["a"], ["b"]]
    assert texts(log.session("a").messages()) == ["a", "You said: a"]


async def test_the_run_fails_if_the_log_cannot_be_written(log, model, api):
    model.otherwise = lambda request: log.close() or Reply(calls=[("look", {"order": 7})])
    with pytest.raises(convlog.UnavailableError):
        await run(ConvlogSession("chat", log=log, user="alice"), api, "Look")
    assert len(model.received) == 1


async def test_the_sdks_default_client_is_the_one_that_is_recorded(log, model, api, monkeypatch):
    monkeypatch.setattr("agents.models._openai_shared._default_openai_client", api.with_options(api_key="chosen"))
    await run(ConvlogSession("chat", log=log, user="alice"), None, "Hi")
    assert [request.headers["authorization"] for request in model.received] == ["Bearer chosen"]
    assert len(log.session("chat").calls()) == 1


async def test_a_new_session_needs_a_user_unless_it_may_be_anonymous(log, model, api):
    nameless = ConvlogSession("chat", log=log)
    for attempt in (run(nameless, api, "Hi"), nameless.add_items(ITEMS)):
        with pytest.raises(convlog.InvalidInputError, match="anonymous=True"):
            await attempt
    assert (model.received, list(log.sessions())) == ([], [])
    await run(ConvlogSession("chat", log=log, user="alice"), api, "Hi")
    await run(nameless, api, "Again")
    await run(ConvlogSession("other", log=log, anonymous=True), api, "Hi")
    assert [info.user for info in log.sessions()] == [None, "alice"]


async def test_closing_a_session_leaves_the_log_open(log):
    session = ConvlogSession("chat", log=log, user="alice")
    await session.add_items(ITEMS)
    session.close()
    assert log.session("chat").messages() == ITEMS


async def test_a_models_name_never_leads_round_the_record_or_to_the_wrong_provider(log, model, api, monkeypatch):
    monkeypatch.setattr("agents.models._openai_shared.get_default_openai_responses_transport", lambda: "websocket")
    session = ConvlogSession("chat", log=log, user="alice")
    for name in ("openai/m", "maker/m"):
        await run_sdk(Agent(name="shop", model=name), "Hi", session, api)
    with pytest.raises(convlog.InvalidInputError, match="cannot be recorded"):
        await run_sdk(Agent(name="shop", model="litellm/maker/m"), "Hi", session, api)
    assert [call.model for call in log.session("chat").calls()] == ["m", "maker/m"]


async def test_the_sdks_traces_hold_no_words_unless_asked(log, api):
    session = ConvlogSession("chat", log=log, user="alice")
    assert not session.run_config(api).trace_include_sensitive_data
    assert session.run_config(api, trace_include_sensitive_data=True).trace_include_sensitive_data


async def test_a_tools_span_ends_in_the_context_that_began_it(log, model, api, spans, caplog):
    model.say(Reply(calls=[("look", {"order": 7})]))
    await run(ConvlogSession("chat", log=log, user="alice"), api, "Look")
    assert "execute_tool look" in [span.name for span in spans()]
    assert "Failed to detach" not in caplog.text
