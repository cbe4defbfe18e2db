"""Agent Framework runs that fail, are erased under way, or leave a task behind."""

import asyncio
from datetime import date

import pytest
from agent_framework import Agent, ContextProvider, FunctionTool, MiddlewareFailure, chat_middleware, tool
from agent_framework.exceptions import ChatClientException
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from running import run, streamed_or_not

import convlog
from convlog.integrations.agent_framework import attach, decide, decisions, session_for
from lib.model import Raw, Reply

pytestmark = pytest.mark.anyio
BOOK = Reply(calls=[("book", {"day": "2030-01-02"})])


def book(day: date) -> dict:
    return {"booked": day.isoformat()}


def roles(messages):
    return " ".join(message["role"] for message in messages)


@streamed_or_not
async def test_a_tool_that_ran_is_in_the_next_window_even_if_the_run_fails(log, client, model, stream):
    agent, chat = attach(Agent(client, tools=[book]), log), log.session("chat")
    model.say(BOOK, Raw(500))
    with pytest.raises(ChatClientException):
        await run(agent, "Book it", stream=stream)
    assert [event.arguments for event in chat.events() if event.kind == "tool-started"] == ['{"day": "2030-01-02"}']
    assert [event.result for event in chat.events() if event.kind == "tool-finished"] == ['{"booked": "2030-01-02"}']
    await run(agent, "Well?", stream=stream)
    assert roles(model.received[-1].json["messages"]) == "user assistant tool user"


@streamed_or_not
async def test_a_chat_goes_on_after_an_approved_tool_ran_and_the_model_failed(log, client, model, stream):
    agent = attach(Agent(client, tools=[tool(book, approval_mode="always_require")]), log)
    model.say(BOOK, Raw(500))
    [request] = (await run(agent, "Book it", stream=stream)).user_input_requests
    with pytest.raises(ChatClientException):
        await run(agent, decide(request, True, actor="carol"), stream=stream)
    await run(agent, "Well?", stream=stream)
    sent = model.received[-1].json["messages"]
    assert (roles(sent), sent[2]["content"]) == ("user assistant tool user", '{"booked": "2030-01-02"}')


@pytest.mark.parametrize("verdicts", [["deny"], ["deny", "approve"]], ids=" ".join)
async def test_decisions_that_are_sent_again_after_a_failure_give_each_call_one_result(log, client, model, verdicts):
    agent, chat = attach(Agent(client, tools=[tool(book, approval_mode="always_require")]), log), log.session("chat")
    model.say(Reply(calls=BOOK.calls * len(verdicts)), Raw(500))
    for request, verdict in zip((await run(agent, "Book it")).user_input_requests, verdicts, strict=True):
        getattr(chat, verdict)(request.id, actor="carol")
    with pytest.raises(ChatClientException):
        await run(agent, await decisions(log, session_for("chat")))
    await run(agent, await decisions(log, session_for("chat")))
    assert roles(model.received[-1].json["messages"]) == "user assistant" + " tool" * len(verdicts)
    assert sum(len(convlog.read_message(message).results) for message in chat.messages()) == len(verdicts)


@streamed_or_not
@pytest.mark.parametrize("kind", [OpenAIChatClient, OpenAIChatCompletionClient])
async def test_rounds_of_tools_are_stored_once_as_the_framework_returns_them(log, api, model, kind, stream):
    agent = attach(Agent(kind("m", async_client=api), name="shop", tools=[book]), log)
    for _ in range(2):
        model.say(Reply("Wait", calls=BOOK.calls * 2), BOOK, "Done")
        response = await run(agent, "Book it", stream=stream)
    stored = log.session("chat").messages()
    assert roles(stored) == " ".join(["user assistant tool assistant tool assistant"] * 2)
    assert [each["contents"] for each in stored[7:]] == [each.to_dict()["contents"] for each in response.messages]
    assert {each["author_name"] for each in stored[7:]} == {"shop"}


async def test_a_model_call_that_is_retried_doubles_nothing(log, client, model):
    @chat_middleware
    async def retry(context, call_next):
        try:
            await call_next()
        except ChatClientException:
            await call_next()

    model.say(BOOK, Raw(500), "Done")
    await run(attach(Agent(client, tools=[book], middleware=[retry]), log), "Book it")
    assert roles(log.session("chat").messages()) == "user assistant tool assistant"


async def test_a_tool_does_not_restart_a_session_that_was_erased_during_the_model_call(log, client, model):
    agent = attach(Agent(client, tools=[book]), log, record=False)
    await run(agent, "Hi")
    model.otherwise = lambda request: BOOK if log.erase(user="alice").sessions else "Done"
    with pytest.raises(MiddlewareFailure, match="erased"):
        await run(agent, "Book it")
    assert list(log.sessions()) == []


async def test_state_does_not_restart_a_session_that_was_erased_as_its_run_ended(log, client, model):
    class Late(ContextProvider):
        async def after_run(self, **run):
            log.erase(user="alice")

    agent = attach(Agent(client), log)
    agent.context_providers.insert(0, Late("late"))
    with pytest.raises(convlog.ErasedError):
        await run(agent, "Hi")
    assert list(log.sessions()) == []


async def test_a_session_object_does_not_bring_its_state_back_after_an_erasure(log, client, model):
    agent, session = attach(Agent(client), log), session_for("chat", user="alice")
    session.state["address"] = "1 High Street"
    await agent.run("Hi", session=session)
    log.erase(user="alice")
    with pytest.raises(convlog.ErasedError):
        await agent.run("Hi", session=session)
    assert list(log.sessions()) == []
    assert (await run(agent, "Anew")).text == "You said: Anew"


async def test_a_task_that_outlives_its_tool_does_not_inherit_the_tenant(log, client, model):
    go, tasks = asyncio.Event(), []

    async def worker():
        await go.wait()
        await agent.run("Hi", session=session_for("bobs", user="bob"))

    async def start():
        tasks.append(asyncio.create_task(worker()))

    agent = attach(Agent(client, tools=[FunctionTool(name="start", func=start)]), log)
    model.say(Reply(calls=[("start", {})]))
    await agent.run("Start", session=session_for("chat", user="alice", tenant="acme"))
    go.set()
    await tasks[0]
    assert [[info.user for info in each.sessions()] for each in (log, log.for_tenant("acme"))] == [["bob"], ["alice"]]
