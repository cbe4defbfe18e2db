"""Under each adapter, this turn's model and tools get the original, and none is stored.

In later turns the model sees the mask, and a tool does not run if the model passes the mask on as a value.
"""

import pytest
from running import run, run_sdk, texts

import convlog
from lib.model import Reply
from privacy.residue import recoverable, traces

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings(r"ignore:\[EXPERIMENTAL\]", "ignore::DeprecationWarning")]

CARD, MASK = "4111 1111 1111 1111", "[redacted]"
ASKED, PAY = f"Use {CARD}", Reply(calls=[("pay", {"card": CARD})])


@pytest.fixture
def log(open_log):
    return open_log(mask=["card", "iban", "email", "phone", "secret"])


@pytest.fixture
def pay(ran):
    def pay(card: str) -> str:
        """Pays."""
        ran.append(card)
        return f"Charged {card}"

    return pay


@pytest.fixture
def two_turns(log, url, ran):
    async def check(model, say, session="chat", linked=True):
        model.say(PAY, f"Paid with {CARD}", "Welcome")
        await say(ASKED)
        await say("Thanks")
        chat = log.session(session)
        assert [request.body.count(CARD.encode()) for request in model.received] == [1, 3, 0]
        assert (ran, [call.exact for call in chat.calls()]) == ([CARD], [False, False, True])
        said = texts(chat.messages())
        assert (len(said), said[0], said[3:]) == (6, f"Use {MASK}", [f"Paid with {MASK}", "Thanks", "Welcome"])
        assert not linked or [entry.call for entry in chat.entries()][1::2] == [call.version for call in chat.calls()]
        assert traces(recoverable(url), CARD) == set() and log.verify().ok
        model.say(Reply(calls=[("pay", {"card": MASK})]), "Which card?")
        try:
            await say("Pay with it again")
        except Exception as error:  # the Agents SDK's hooks can only end the run
            refusal = str(error)
        else:
            refusal = model.received[-1].body.decode()
        assert (ran, "did not run" in refusal) == ([CARD], True)

    return check


async def test_langgraph(log, model, pay, two_turns):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from convlog.integrations.langgraph import ConvlogSaver

    class State(MessagesState):
        note: str

    with log.http_client() as http:
        llm, saver, graph = ChatOpenAI(model="m", http_client=http), ConvlogSaver(log), StateGraph(State)
        graph.add_node("model", lambda state: {"messages": [llm.invoke(state["messages"])], "note": CARD})
        graph.add_node("tools", ToolNode([pay])).add_edge(START, "model").add_edge("tools", "model")
        graph = graph.add_conditional_edges("model", tools_condition).compile(saver)
        config = {"configurable": {"thread_id": "chat", "user_id": "alice"}, "callbacks": saver.callbacks}

        async def say(text):
            graph.invoke({"messages": [("user", text)]}, config)

        await two_turns(model, say)
    assert graph.get_state(config).values["note"] == MASK
    assert [event.kind for event in log.session("chat").events()].count("message-appended") == 10


async def test_google_adk(log, pay, two_turns):
    from google.adk.agents import LlmAgent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from convlog.integrations.google_adk import attach, session_name
    from lib.providers import Providers

    with Providers() as model:
        agent = LlmAgent(name="clerk", model=Gemini(model="gemini-test", client=model.gemini()), tools=[pay])
        runner = InMemoryRunner(agent, app_name="shop")
        runner.auto_create_session, state = True, {"card": CARD, "user:card": CARD, "app:card": CARD}
        attach(runner, log)

        async def say(text):
            message = types.Content(role="user", parts=[types.Part(text=text)])
            async for _ in runner.run_async(user_id="alice", session_id="1", new_message=message, state_delta=state):
                pass

        await two_turns(model, say, session_name("shop", "alice", "1"))


@pytest.fixture
def pydantic_agent(log, api, pay):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from convlog.integrations.pydantic_ai import ConvlogCapability

    llm = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=log.record(api)))
    return Agent(llm, tools=[pay], capabilities=[ConvlogCapability(log, scope="alice")])


async def test_pydantic_ai(log, model, pydantic_agent, two_turns):
    from pydantic_ai.conversation import Conversation

    from convlog.integrations.pydantic_ai import ConvlogStore

    store = ConvlogStore(log)

    async def say(text):
        conversation = await store.load("chat") or Conversation(conversation_id="chat")
        await store.save(await pydantic_agent.run(text, conversation=conversation), scope="alice")

    await two_turns(model, say)


async def test_pydantic_ai_saves_a_conversation_that_its_caller_kept_in_the_clear(log, url, pydantic_agent):
    from pydantic_ai.conversation import Conversation

    from convlog.integrations.pydantic_ai import ConvlogStore

    store, conversation = ConvlogStore(log), Conversation(conversation_id="chat")
    for text in (ASKED, "Thanks", "Bye"):
        result = await pydantic_agent.run(text, conversation=conversation)
        conversation = await store.save(result, scope="alice") and result.conversation
    kinds = [event.kind for event in log.session("chat").events()]
    assert (kinds.count("message-appended"), kinds.count("retracted")) == (6, 0)
    assert traces(recoverable(url), CARD) == set()


async def test_the_agents_sdk(log, api, model, pay, two_turns):
    from agents import Agent, function_tool

    from convlog.integrations.openai_agents import ConvlogSession

    agent, session = Agent("shop", model="m", tools=[function_tool(pay)]), ConvlogSession("chat", log=log, user="alice")
    await two_turns(model, lambda text: run_sdk(agent, text, session, api), linked=False)


async def test_the_agents_sdk_runs_an_approved_tool_with_the_arguments_in_its_state(log, api, model, pay, ran):
    from agents import Agent, RunState, function_tool

    from convlog.integrations.openai_agents import ConvlogSession

    agent = Agent("shop", model="m", tools=[function_tool(pay, needs_approval=True)])
    session = ConvlogSession("chat", log=log, user="alice")
    model.say(PAY, "Paid")
    state = await RunState.from_string(agent, (await run_sdk(agent, ASKED, session, api)).to_state().to_string())
    [approval] = await session.review(state)
    log.session("chat").approve(approval.id, actor="carol")
    await session.review(state)
    await run_sdk(agent, state, session, api)
    assert (ran, MASK in approval.arguments, len(log.session("chat").messages())) == ([CARD], True, 4)


async def test_agent_framework(log, client, model, pay, two_turns):
    from agent_framework import Agent

    from convlog.integrations.agent_framework import attach, session_for

    agent, session = attach(Agent(client, tools=[pay]), log), session_for("chat", user="alice")
    session.state["card"] = CARD
    await two_turns(model, lambda text: run(agent, text, session), linked=False)
    assert [event.kind for event in log.session("chat").events()].count("agent.state") == 1


@pytest.mark.parametrize("kept", [True, False], ids=["kept session", "new session"])
async def test_agent_framework_runs_an_approved_tool_only_with_the_callers_arguments(
    log, client, model, pay, ran, kept
):
    from agent_framework import Agent, tool

    from convlog.integrations.agent_framework import attach, decide, decisions, session_for

    agent = attach(Agent(client, tools=[tool(pay, approval_mode="always_require")]), log)
    model.say(PAY, "Paid")
    [request] = (await run(agent, ASKED, session := session_for("chat", user="alice"))).user_input_requests
    log.session("chat").approve(request.id, actor="carol")
    with pytest.raises(convlog.ApprovalError, match="original arguments"):
        await run(agent, await decisions(log, session_for("chat", user="alice")))
    await run(agent, decide(request, True, actor="carol"), session if kept else None)
    assert (ran, log.session("chat").approval(request.id).status) == ([CARD], "spent")
