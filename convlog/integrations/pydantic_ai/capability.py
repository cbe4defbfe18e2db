"""Logs what happens during a run, in the session of its conversation. The store saves the messages afterwards."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    RawToolArgs,
    WrapOutputProcessHandler,
    WrapRunHandler,
)
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.output import OutputContext
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

import convlog
from convlog import aio
from convlog.assistant import ToolRun
from convlog.integrations._shared import AnyLog, no_user
from convlog.integrations._shared.tools import as_text
from convlog.integrations._shared.voiding import NO_VALUE, VOID, is_masked, lacks_value

_running: ContextVar["ConvlogCapability | None"] = ContextVar("convlog.pydantic_ai.run", default=None)


class ConvlogCapability(AbstractCapability[Any]):
    """Logs each tool run, and names the session for a model whose client is recorded, as by `log.record(client)`.

    `scope` is the user, or a function that finds the user in the run's context. A new conversation needs one, unless
    `anonymous` is set. One instance serves any number of runs.
    """

    def __init__(
        self,
        log: AnyLog,
        *,
        scope: str | Callable[[RunContext[Any]], str | None] | None = None,
        anonymous: bool = False,
    ) -> None:
        self._log, self._scope, self._anonymous = aio.wrap(log), scope, anonymous
        self._chat: aio.Session  # of one run, on the copy that `for_run` makes
        self._user: str | None = None
        self._ended = False

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec cannot name this capability, which holds an open log."""

    def get_ordering(self) -> CapabilityOrdering:
        """Outermost, so that the model calls of other capabilities are recorded too."""
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> "ConvlogCapability":
        """The run keeps one handle, so that it cannot start its session again after an erasure."""
        user = self._scope(ctx) if callable(self._scope) else self._scope
        chat = self._log.session(ctx.conversation_id, user=user)
        exists = await chat.exists
        if not exists and (caller := await self._caller(user)):
            chat, user = caller._chat, caller._user
        elif not exists:
            if any(message.conversation_id for message in ctx.messages):
                raise convlog.NotFoundError(
                    f"conversation {chat.id!r} has earlier turns but is not in the log, so it may have been deleted or "
                    "erased; load it again, or save it first if it comes from elsewhere"
                )
            if user is None and not self._anonymous:
                raise no_user(chat.id, "give ConvlogCapability scope=...")
        for_run = copy(self)
        for_run._chat, for_run._user = chat, user
        return for_run

    async def _caller(self, user: str | None) -> "ConvlogCapability | None":
        """The run that this one was started in, unless that has ended or is for another tenant or user."""
        caller = _running.get()
        if caller is None or caller._ended or caller._log.tenant != self._log.tenant:
            return None
        return caller if user is None or user == (caller._user or await caller._chat.user) else None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        token = _running.set(self)
        try:
            with self._chat.recording(messages=False):
                return await handler()
        finally:
            self._ended = True
            _running.reset(token)

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: RawToolArgs
    ) -> RawToolArgs:
        """Redacting a call's arguments voids its approval, unless the approval brings arguments of its own."""
        if ctx.tool_call_approved and is_masked(args):
            raise ToolFailed(VOID)
        if lacks_value(args):
            raise ToolFailed(NO_VALUE)
        return args

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """A toolset is called after every hook, so it sees the arguments that the tool gets."""
        return _LoggedTools(toolset, self)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: WrapOutputProcessHandler
    ) -> Any:
        """An output function is a tool run. Its runs on the partial outputs of a stream are left out."""
        if not output_context.has_function or ctx.partial_output:
            return await handler(output)
        call = output_context.tool_call
        name = output_context.function_name or (call.tool_name if call else "output_function")
        return await self._logged(ctx, name, output, call.tool_call_id if call else None, lambda: handler(output))

    async def _logged(
        self, ctx: RunContext[Any], tool: str, arguments: Any, call_id: str | None, work: Callable[[], Awaitable[Any]]
    ) -> Any:
        actor = ctx.agent.name if ctx.agent else None
        async with ToolRun(self._chat, tool, as_text(arguments), call_id=call_id, actor=actor) as run:
            result = await work()
            run.result = as_text(result)
        return result


@dataclass
class _LoggedTools(WrapperToolset[Any]):
    capability: ConvlogCapability

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        work = partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
        return await self.capability._logged(ctx, name, tool_args, ctx.tool_call_id, work)
