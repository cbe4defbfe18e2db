import asyncio

import pytest
from agents import Agent, RunState, ShellTool, UserError, function_tool
from running import events, run_sdk, streamed_or_not

import convlog
from convlog.integrations.openai_agents import ConvlogSession
from lib.model import Raw, Reply

pytestmark = pytest.mark.anyio
REFUND = Reply(calls=[("refund", {"order": 7})])


@pytest.fixture
def session(log):
    return ConvlogSession("chat", log=log, user="alice")


@pytest.fixture
def shop(ran):
    async def is_large(context, arguments, call_id):
        return arguments["order"] > 1

    @function_tool(needs_approval=is_large)
    def refund(order: int) -> str:
        ran.append(order)
        return "refunded"

    return Agent(name="shop", model="m", tools=[refund])


@pytest.fixture
def interrupt(session, api, model):
    """Runs until a tool needs approval. Gives a function that restores the saved state, approved or not."""

    async def interrupt(agent, *replies):
        model.say(*replies)
        saved = (await run_sdk(agent, "Go", session, api)).to_state().to_string()

        async def restore(approve=False):
            state = await RunState.from_string(agent, saved)
            for item in state.get_interruptions() if approve else ():
                state.approve(item)
            return state

        return restore

    return interrupt


def standing(log):
    return [(approval.status, approval.decided_by) for approval in log.session("chat").approvals()]


@streamed_or_not
async def test_a_state_that_is_resumed_twice_or_in_a_fork_runs_its_tool_once(
    log, api, session, shop, interrupt, ran, stream
):
    restore = await interrupt(shop, REFUND)
    fork = ConvlogSession(log.session("chat").fork().id, log=log)
    racing = [run_sdk(shop, await restore(approve=True), session, api, stream) for _ in range(2)]
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert sum(isinstance(outcome, UserError) for outcome in outcomes) == 1
    with pytest.raises(UserError) as refusal:
        await run_sdk(shop, await restore(approve=True), fork, api, stream)
    assert isinstance(refusal.value.__cause__, convlog.ApprovalError)
    assert (ran, standing(log)) == ([7], [("spent", "application")])


async def test_a_call_that_needs_no_approval_is_given_none(log, api, model, session, shop, ran):
    model.say(Reply(calls=[("refund", {"order": 1})]))
    await run_sdk(shop, "Go", session, api)
    assert (ran, standing(log)) == ([1], [])


async def test_decisions_made_in_the_log_reach_the_state(log, api, session, shop, interrupt, ran):
    restore = await interrupt(shop, Reply(calls=[*REFUND.calls, ("refund", {"order": 8})]))
    first, second = await session.review(await restore())
    assert log.approvals() == [first, second]
    log.session("chat").approve(first.id, actor="carol")
    log.session("chat").deny(second.id, actor="dave")
    state = await restore()
    assert await session.review(state) == []
    assert (await run_sdk(shop, state, session, api)).interruptions == []
    assert (ran, standing(log)) == ([7], [("spent", "carol"), ("denied", "dave")])
    with pytest.raises(convlog.ApprovalError, match="already spent"):
        await session.review(await restore())


async def test_a_rejection_on_the_state_is_logged_and_no_copy_can_overrule_it(log, api, session, shop, interrupt, ran):
    restore = await interrupt(shop, REFUND)
    await session.review(state := await restore())
    state.reject(*state.get_interruptions())
    await run_sdk(shop, state, session, api)
    with pytest.raises(UserError, match="already denied"):
        await run_sdk(shop, await restore(approve=True), session, api)
    assert (ran, standing(log)) == ([], [("denied", "application")])


@pytest.mark.parametrize("reviewed", [False, True])
async def test_each_shell_command_runs_once(log, api, session, interrupt, ran, reviewed):
    def execute(request):
        ran.extend(request.data.action.commands)
        return "done"

    calls = [
        {
            "type": "shell_call",
            "id": f"sh_{name}",
            "call_id": name * 300,
            "status": "completed",
            "action": {"commands": [name]},
        }
        for name in ("a", "b")
    ]
    agent = Agent(name="shop", model="m", tools=[ShellTool(execute, needs_approval=True)])
    restore = await interrupt(agent, Raw(body={"id": "resp", "object": "response", "output": calls}))
    if reviewed:
        assert ['["a"]' in waiting.arguments for waiting in await session.review(await restore())] == [True, False]
    await run_sdk(agent, await restore(approve=True), session, api)
    with pytest.raises(convlog.ApprovalError):
        await run_sdk(agent, await restore(approve=True), session, api)
    assert ran == [event.approval[0] for event in events(log, "tool-started")] == ["a", "b"]


async def test_an_agent_that_is_a_tool_ends_on_record_after_its_approval(log, api, session, shop, interrupt, ran):
    desk = Agent(name="desk", model="m", tools=[shop.as_tool("ask", "Asks the shop", hooks=session.hooks())])
    restore = await interrupt(desk, Reply(calls=[("ask", {"input": "Refund"})]), REFUND, "Paid back")
    await run_sdk(desk, await restore(approve=True), session, api)
    ended = [(event.tool, event.result) for event in events(log, "tool-finished")]
    assert ended == [("refund", "refunded"), ("ask", "Paid back")]
    await run_sdk(desk, await restore(approve=True), session, api)  # the SDK shows the refusal to the outer model
    assert ran == [7]
