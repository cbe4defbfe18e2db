"""A call that waited resumes from a masked log. Its tool gets the original from the application, or does not run."""

import pytest

import convlog
from lib.model import Reply
from privacy.residue import recoverable, traces

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings(r"ignore:\[EXPERIMENTAL\]", "ignore::DeprecationWarning")]

CARD, MASK = "4111 1111 1111 1111", "[redacted]"
PAY, THREAD = Reply(calls=[("pay", {"card": CARD})]), {"configurable": {"thread_id": "chat", "user_id": "alice"}}


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


@pytest.fixture
def log(open_log, url):
    yield open_log(mask=["card"])
    assert traces(recoverable(url), CARD) == set()


@pytest.fixture
def pay(ran):
    def pay(card: str) -> str:
        """Pays."""
        ran.append(card)
        return "Charged"

    return pay


def asking(card):
    from langchain_core.messages import AIMessage

    return {"messages": [AIMessage("", id="1", tool_calls=[{"id": "c", "name": "pay", "args": {"card": card}}])]}


def paused_before(node, saver):
    from langgraph.graph import START, MessagesState, StateGraph

    builder = StateGraph(MessagesState).add_node("ask", lambda _: asking(CARD)).add_node("tools", node)
    graph = builder.add_edge(START, "ask").add_edge("ask", "tools").compile(saver, interrupt_before=["tools"])
    graph.invoke({"messages": [("user", "Pay")]}, THREAD)
    return graph


@pytest.mark.parametrize("audited", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_langgraph_tells_the_model_that_a_masked_call_did_not_run(log, pay, ran, audited, asynchronous):
    from langgraph.prebuilt import ToolNode

    from convlog.integrations.langgraph import ConvlogSaver

    graph = paused_before(ToolNode([pay]), saver := ConvlogSaver(log))
    config = THREAD | {"callbacks": saver.callbacks if audited else []}
    result = (await graph.ainvoke(None, config) if asynchronous else graph.invoke(None, config))["messages"][-1]
    assert (ran, result.status, "did not run" in result.text) == ([], "error", True)
    assert "tool-started" not in [event.kind for event in log.session("chat").events()]


def test_langgraph_runs_a_call_whose_original_is_given_again(log, pay, ran):
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from convlog.integrations.langgraph import ConvlogSaver

    paused_before(ToolNode([pay]), ConvlogSaver(log)).invoke(Command(update=asking(CARD)), THREAD)
    assert ran == [CARD]


def test_a_node_can_give_a_mask_only_to_a_tool_that_says_it_takes_one(log, pay, ran):
    from langchain_core.tools import tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from convlog.integrations.langgraph import ConvlogSaver

    def node(state):
        paying.invoke(state["messages"][-1].tool_calls[0]["args"])

    paying, graph = tool(pay), paused_before(node, ConvlogSaver(log))
    with pytest.raises(convlog.InvalidInputError, match="pay: The tool did not run"):
        graph.invoke(None, THREAD)
    paused_before(node, InMemorySaver()).invoke(Command(update=asking(MASK)), THREAD)
    paying.tags = ["convlog:takes-masks"]
    graph.invoke(None, THREAD)
    assert ran == [MASK, MASK]


@pytest.mark.parametrize("source", ["log", "caller", "override"])
async def test_pydantic_ai_runs_an_approved_tool_only_with_the_original(log, api, model, pay, ran, source):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool, ToolApproved
    from pydantic_ai.conversation import Conversation
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from convlog.integrations.pydantic_ai import ConvlogCapability, ConvlogStore

    llm, store = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=log.record(api))), ConvlogStore(log)
    options = {"output_type": [str, DeferredToolRequests], "capabilities": [ConvlogCapability(log, scope="alice")]}
    agent = Agent(llm, tools=[Tool(pay, requires_approval=True)], **options)
    model.say(PAY, "Done")
    paused = await agent.run(f"Use {CARD}", conversation=Conversation(conversation_id="chat"))
    await store.save(paused, scope="alice")
    approved = ToolApproved(override_args={"card": CARD} if source == "override" else None)
    results = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: approved})
    conversation = paused.conversation if source == "caller" else await store.load("chat")
    await store.save(await agent.run(conversation=conversation, deferred_tool_results=results), scope="alice")
    assert ran == ([] if source == "log" else [CARD])
    assert (b"did not run" in model.received[-1].body) == (source == "log")
    assert len(log.session("chat").messages()) == 4


async def test_google_adk_tells_the_model_that_a_confirmed_call_with_a_mask_did_not_run(log, pay, ran):
    from google.adk.agents import LlmAgent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from google.adk.tools import FunctionTool
    from google.genai import types

    from convlog.integrations.google_adk import attach
    from lib.providers import Providers

    async def say(**part):
        message = types.Content(role="user", parts=[types.Part(**part)])
        return [event async for event in runner.run_async(user_id="alice", session_id="1", new_message=message)]

    with Providers() as model:
        llm, tools = Gemini(model="gemini-test", client=model.gemini()), [FunctionTool(pay, require_confirmation=True)]
        runner = InMemoryRunner(LlmAgent(name="clerk", model=llm, tools=tools), app_name="shop")
        runner.auto_create_session = True
        attach(runner, log)
        model.say(PAY, "Done")
        *_, request = (call for event in await say(text=f"Use {CARD}") for call in event.get_function_calls())
        await say(function_response={"id": request.id, "name": request.name, "response": {"confirmed": True}})
        assert (ran, b"did not run" in model.received[-1].body) == ([], True)
