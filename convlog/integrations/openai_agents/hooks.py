"""Logs each tool as it starts and ends, and does a run's last work."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from agents import ApplyPatchTool, RunContextWrapper, RunHooks, ShellTool, Tool
from agents.tool_context import ToolContext

import convlog
from convlog import aio
from convlog.assistant import Memory, Summaries, ToolRun
from convlog.integrations._shared.tools import RunningTools, as_text
from convlog.integrations._shared.voiding import NO_VALUE, lacks_value
from convlog.integrations.openai_agents import interruptions

_PAGE = 200  # versions, in the search for a start


class Hooks(RunHooks[Any]):
    """An approval is spent in the same write as its tool's start."""

    def __init__(
        self, chat: Callable[[], Awaitable[aio.Session]], memory: Memory[Any] | None, summaries: Summaries | None
    ) -> None:
        self._chat, self._memory, self._summaries = chat, memory, summaries
        self._running = RunningTools()
        self._started: set[str | None] = set()

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Any, tool: Tool) -> None:
        chat, actor = await self._chat(), agent.name or None
        call_id, arguments, spends = _call_id(context), getattr(context, "tool_arguments", None), None
        if lacks_value(arguments):  # a hook cannot answer in the tool's place
            raise convlog.InvalidInputError(f"{tool.name}: {NO_VALUE}")
        if getattr(tool, "needs_approval", False):
            if isinstance(tool, ShellTool | ApplyPatchTool):
                call_id = self._dispatched(context, tool)
            if approval := await interruptions.granted(chat, context, tool, call_id or "", actor):
                spends, arguments = approval.id, approval.arguments if arguments is None else arguments
        run = ToolRun(chat, tool.name, arguments, call_id=call_id, approval=spends, actor=actor)
        await self._running.astart((tool.name, _call_id(context)), run)
        self._started.add(call_id)

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Any, tool: Tool, result: object) -> None:
        if not await self._running.afinish((tool.name, _call_id(context)), as_text(result)):
            # an agent that is a tool, which started in an earlier run and then waited for an approval
            await _finish_earlier(await self._chat(), _call_id(context), as_text(result), agent.name or None)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Any, system_prompt: str | None, input_items: list[Any]
    ) -> None:
        for call_id in _just_answered(input_items):
            if call_id and call_id not in self._started:
                await interruptions.note_rejection(await self._chat(), context, call_id)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        if self._memory:
            await self._memory.alearn(await self._chat())
        if self._summaries:
            await self._summaries.areduce(await self._chat())

    def _dispatched(self, context: RunContextWrapper[Any], tool: ShellTool | ApplyPatchTool) -> str:
        """The hook is not told these tools' calls. They run one at a time, and the SDK has just marked this one."""
        return next(
            call_id
            for call_id, call in context._tool_invocations.items()
            if call.invocation_type == f"{tool.type}_call"
            and call.executed
            and not call.completed
            and call_id not in self._started
        )


def _call_id(context: RunContextWrapper[Any]) -> str | None:
    return context.tool_call_id if isinstance(context, ToolContext) else None


def _just_answered(items: list[Any]) -> Iterator[str]:
    """The calls whose results end a model's input."""
    for item in reversed(items):
        if not (results := convlog.read_message(item).results):
            return
        yield from (result.id for result in results)


async def _finish_earlier(chat: aio.Session, call_id: str | None, result: str, actor: str | None) -> None:
    for end in range(await chat.version, 0, -_PAGE):
        async for event in chat.at(end).events(max(end - _PAGE, 0)):
            if isinstance(event, convlog.events.ToolStarted) and event.call_id == call_id:
                await chat.finish_tool(event.version, result, actor=actor)
                return
