import asyncio
import json
import subprocess
import sys
import threading

import pytest
from agent_framework import (
    Agent,
    Content,
    FunctionTool,
    Message,
    MiddlewareFailure,
)
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from running import Profile, alice, events, run, sent, streamed_or_not, texts

import convlog
from convlog.assistant import Summaries
from convlog.integrations.agent_framework import (
    ConvlogHistoryProvider,
    ConvlogMemoryProvider,
    ConvlogSessionStore,
    ConvlogToolMiddleware,
    attach,
    session_for,
)
from lib.model import Reply

pytestmark = pytest.mark.anyio


@streamed_or_not
@pytest.mark.parametrize("kind", [OpenAIChatClient, OpenAIChatCompletionClient])
async def test_real_repeats_are_stored_and_every_request_is_recorded_exactly(log, model, api, kind, stream):
    agent, session = attach(Agent(kind("m", async_client=api)), log), alice()
    model.say("ok", "ok")
    for _ in range(2):
        await run(agent, "yes", session, stream)
    chat = log.session("chat")
    assert texts(chat.messages()) == ["yes", "ok", "yes", "ok"]
    assert [call.request for call in chat.calls()] == [request.body for request in model.received]
    assert texts(chat.call().sent) == ["yes", "ok", "yes"]
    assert "previous_response_id" not in model.received[-1].json


async def test_one_agent_keeps_many_tenants_and_users_apart_at_once(url, client, model):
    gate = threading.Barrier(4)
    model.otherwise = lambda request: Reply(request.json["messages"][-1]["content"], words=1, gate=gate)
    people = [(tenant, user) for tenant in ("acme", "zeta") for user in ("alice", "bob")]
    async with convlog.aio.open(url) as log:
        agent = attach(Agent(client), log)
        await asyncio.gather(*(run(agent, t + u, session_for(u, user=u, tenant=t), True) for t, u in people))
        for tenant, user in people:
            chat = log.for_tenant(tenant).session(user, user=user)
            assert texts(await chat.messages()) == [tenant + user] * 2
            assert [texts(call.sent) for call in await chat.calls()] == [[tenant + user]]


async def test_a_new_session_needs_a_user_unless_it_may_be_anonymous(log, client, model):
    with pytest.raises(convlog.InvalidInputError, match="anonymous=True"):
        await attach(Agent(client), log).run("Hi")
    assert (model.received, list(log.sessions())) == ([], [])
    await attach(Agent(client), log, anonymous=True).run("Hi")
    await attach(Agent(client), log, user=lambda session: "bob").run("Hi")
    assert [info.user for info in log.sessions()] == ["bob", None]


async def test_another_users_session_is_refused_before_the_model_sees_it(log, client, model):
    log.session("chat", user="bob").append({"role": "user", "content": "A secret"})
    with pytest.raises(convlog.InvalidInputError, match="another user"):
        await run(attach(Agent(client), log), "Hi")
    assert model.received == []


async def test_attaching_twice_is_refused_and_other_agents_keep_their_client(log, client):
    with pytest.raises(convlog.InvalidInputError, match="already keeps history"):
        attach(attach(Agent(client), log), log)
    assert (await Agent(client).run("Hi")).text == "You said: Hi"


async def test_filters_choose_what_is_stored_and_provided_and_the_window_stays_valid(log, client, model):
    filters = {"store_filter": lambda m: "secret" not in m.text, "provide_filter": lambda m: m.role != "tool"}
    agent = attach(
        Agent(client, tools=[FunctionTool(name="look", func=lambda: "found")]), log, last=3, record=False, **filters
    )
    model.say("first", Reply(calls=[("look", {})]), "second")
    for message in ("a secret", "look", "again"):
        await run(agent, message)
    assert texts(log.session("chat").messages())[:5] == ["first", "look", "", "found", "second"]
    assert sent(model) == ["first", "look", "second", "again"]


async def test_a_chat_that_plain_openai_code_began_is_continued(log, client, model):
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look", "arguments": "{}"}}]}
    result = {"role": "tool", "tool_call_id": "c", "content": "found"}
    log.session("chat", user="alice").append({"role": "user", "content": "Look"}, call, result)
    await run(attach(Agent(client), log), "And?")
    assert sent(model, "role") == ["user", "assistant", "tool", "user"]
    assert sent(model)[2] == "found"


async def test_a_chat_that_dotnet_began_is_continued(log, client, model):
    log.session("chat", user="alice").append(
        {"role": "user", "authorName": "Alice", "contents": [{"$type": "text", "text": "Look"}]},
        {"role": "assistant", "contents": [{"$type": "functionCall", "callId": "c", "name": "look", "arguments": {}}]},
        {"role": "tool", "contents": [{"$type": "functionResult", "callId": "c", "result": "found"}]},
        {"role": {"value": "assistant"}, "contents": [{"type": "text", "text": "Here"}]},
    )
    await run(attach(Agent(client), log), "And?")
    assert sent(model, "role") == ["user", "assistant", "tool", "assistant", "user"]
    assert sent(model)[2:] == ["found", "Here", "And?"]


@pytest.mark.parametrize("option", [{"store_filter": bool}, {"store_inputs": False}, {"store_outputs": False}])
async def test_what_is_kept_out_of_the_transcript_is_recorded_only_by_choice(log, client, option):
    with pytest.raises(convlog.InvalidInputError, match="record=False"):
        attach(Agent(client), log, **option)
    await run(attach(Agent(client), log, record=True, **option), "Hi")
    assert len(log.session("chat").calls()) == 1


async def test_history_that_the_framework_keeps_is_not_stored_again_as_state(log, client, model):
    agent, session = attach(Agent(client), log, load_messages=False), alice()
    for message in ("one", "two"):
        await run(agent, message, session)
    assert (sent(model), events(log, "agent.state")) == (["one", "You said: one", "two"], [])


async def test_a_summary_is_stored_once_and_stands_for_the_older_messages(log, client, model):
    model.otherwise = lambda request: "the gist" if b"Summarise" in request.body else "ok"
    agent = attach(Agent(client), log, summaries=Summaries(tokens=1000))
    for message in ("long " * 480, "longer " * 70, "short", "shorter"):
        await run(agent, message)
    assert [event.summary for event in events(log, "reduced")] == ["the gist"]
    assert sent(model)[0].endswith("the gist")
    assert [call.purpose for call in log.session("chat").calls()] == [None, None, "summary", None, None]


@pytest.mark.parametrize("order", [1, -1])
async def test_facts_come_from_this_run_whatever_the_order_of_the_providers(log, client, model, order):
    providers = [ConvlogHistoryProvider(log), ConvlogMemoryProvider(log, Profile)][::order]
    model.say("Hello", json.dumps({"facts": {"name": {"value": "Alice", "quote": "I am Alice"}}}))
    await run(Agent(client, context_providers=providers), "I am Alice")
    assert log.memory("alice") == {"name": "Alice"}


async def test_a_fork_does_not_recall_its_parents_later_messages(log, client, model):
    log.session("other", user="alice").append({"role": "user", "content": "My bike is red"})
    chat = log.session("chat", user="alice")
    chat.append({"role": "user", "content": "Hi"})
    chat.fork(id="fork")
    chat.append({"role": "user", "content": "Sell the bike"})
    await run(attach(Agent(client), log, recall="search"), "bike", session_for("fork"))
    assert sent(model)[0].splitlines()[1:] == ['user: "My bike is red"']


async def test_a_tools_own_failure_is_logged_and_the_run_goes_on(log, client, model):
    def look() -> str:
        raise convlog.NotFoundError("no such order")

    model.say(Reply(calls=[("look", {})]), "Sorry")
    assert (await run(attach(Agent(client, tools=[look]), log), "Look")).text == "Sorry"
    assert [event.error for event in events(log, "tool-finished")] == ["NotFoundError: no such order"]


async def test_no_tool_runs_if_the_log_cannot_be_written(log, client, model, ran):
    agent = Agent(client, tools=[FunctionTool(name="pay", func=lambda: ran.append(1))])
    model.say(Reply(calls=[("pay", {})]))
    log.close()
    with pytest.raises(MiddlewareFailure, match="closed"):
        await agent.run("Pay", session=alice(), middleware=[ConvlogToolMiddleware(log)])
    assert (ran, len(model.received)) == ([], 1)


async def test_the_outer_run_fails_if_an_inner_agent_cannot_log(open_log, log, client, model):
    closed = open_log()
    closed.close()
    inner = attach(Agent(client, name="inner"), closed)
    model.say(Reply(calls=[("inner", {"task": "x"})]))
    with pytest.raises(MiddlewareFailure, match="closed"):
        await run(attach(Agent(client, tools=[inner.as_tool()]), log), "Ask")
    assert len(model.received) == 1


@pytest.mark.parametrize(("propagate", "sessions"), [(False, 2), (True, 1)])
async def test_an_inner_agent_has_the_outer_ones_tenant_and_user(log, client, model, propagate, sessions):
    inner = attach(Agent(client, name="inner"), log, user="someone else").as_tool(propagate_session=propagate)
    model.say(Reply(calls=[("inner", {"task": "x"})]))
    await run(attach(Agent(client, tools=[inner]), log.for_tenant("acme")), "Ask")
    assert [info.user for info in log.for_tenant("acme").sessions()] == ["alice"] * sessions
    assert list(log.sessions()) == []


async def test_a_user_who_is_erased_during_a_run_stays_erased(log, client, model):
    agent = attach(Agent(client), log, record=False)
    await run(agent, "Hi")
    model.otherwise = lambda request: log.erase(user="alice") and "Bye"
    with pytest.raises(convlog.ErasedError):
        await run(agent, "My address is 1 High Street")
    assert list(log.sessions()) == []


async def test_history_that_is_saved_after_each_model_call_is_not_doubled(log, client, model):
    look = FunctionTool(name="look", func=lambda: "found")
    model.say(Reply(calls=[("look", {})]), "Done")
    await run(attach(Agent(client, tools=[look], require_per_service_call_history_persistence=True), log), "Look")
    assert sent(model, "role") == ["user", "assistant", "tool"]
    assert texts(log.session("chat").messages()) == ["Look", "", "found", "Done"]


async def test_a_call_that_the_application_answers_is_sent_with_its_result(log, client, model):
    agent = attach(Agent(client, tools=[FunctionTool(name="locate", func=None)]), log)
    model.say(Reply(calls=[("locate", {})]))
    [call] = (await run(agent, "Where am I?")).user_input_requests
    await run(agent, Message("tool", [Content.from_function_result(call.call_id, result="Oslo")]))
    assert sent(model, "role") == ["user", "assistant", "tool"]


@pytest.mark.parametrize("name", ["chat", "another key"])
async def test_the_store_refuses_a_stale_writer(open_log, log, name):
    one, other, session = ConvlogSessionStore(log), ConvlogSessionStore(open_log()), alice()
    assert await one.get(name) is None
    await one.set(name, session)
    stale = await other.get(name)
    session.state["cart"], stale.state["cart"] = ["bell"], ["lamp"]
    await one.set(name, session)
    for writer in (stale, alice()):
        with pytest.raises(convlog.ConflictError, match="stale"):
            await other.set(name, writer)
    loaded = await other.get(name, user="alice")
    assert (loaded.session_id, loaded.state["cart"], log.session(name).user) == ("chat", ["bell"], "alice")
    await one.delete(name)
    assert await other.get(name) is None
    await other.set(name, alice())


async def test_state_is_saved_only_when_it_changes_and_a_stale_copy_cannot_run(log, client, model):
    agent, stale, fresh = attach(Agent(client), log), alice(), alice()
    for session in (stale, fresh, stale):
        await run(agent, "Hi", session)
    assert len(events(log, "agent.state")) == 1
    fresh.state["cart"] = ["bell"]
    await run(agent, "Hi", fresh)
    with pytest.raises(convlog.ConflictError, match="stale"):
        await run(agent, "Hi", stale)
    assert len(model.received) == 4


async def test_a_fork_inherits_the_state_under_its_own_id(log):
    store, session = ConvlogSessionStore(log), alice()
    session.state["cart"] = ["bell"]
    await store.set("chat", session)
    fork = await store.get(log.session("chat").fork(id="fork").id)
    fork.state["cart"].append("lamp")
    await store.set("fork", fork)
    assert (fork.session_id, (await store.get("chat")).state["cart"]) == ("fork", ["bell"])


@pytest.mark.parametrize(("module", "library"), [("agent_framework", "agent_framework"), ("openai_agents", "agents")])
def test_a_missing_extra_names_the_command_that_installs_it(module, library):
    code = f"import sys; sys.modules['{library}'] = None; import convlog.integrations.{module}"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"pip install '.[{module.replace('_', '-')}]'" in errors.splitlines()[-1]
