"""The function middleware."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from agent_framework import Content, FunctionInvocationContext, FunctionMiddleware, MiddlewareFailure

import convlog
from convlog import aio
from convlog.assistant import ToolRun
from convlog.integrations._shared import AnyLog
from convlog.integrations._shared.tools import as_text, find_approval
from convlog.integrations._shared.voiding import NO_VALUE, lacks_value
from convlog.integrations.agent_framework import approval_flow
from convlog.integrations.agent_framework.identity import Sessions, Whose

_UNRECORDED = (convlog.UnavailableError, convlog.TamperedError, convlog.ErasedError, convlog.WrongKeyError)


class ConvlogToolMiddleware(FunctionMiddleware):
    """Logs a tool's start before it runs, and its outcome at once, as events beside the transcript.

    An approval is spent in the same write as the start. An agent that the tool runs gets this session's user.
    """

    def __init__(self, log: AnyLog, **whose: Unpack[Whose]) -> None:
        self._sessions = Sessions(log, whose)

    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        tools_own: Exception | None = None
        try:
            chat = await self._sessions.open(context.session)
            assert context.session
            run = await _tool_run(chat, context)
            if lacks_value(context.arguments):
                context.result = NO_VALUE
                return
            async with run:
                try:
                    with self._sessions.calling(context.session, chat, run.version):
                        await call_next()
                except Exception as error:
                    if isinstance(error.__cause__, _UNRECORDED):  # an inner agent's client wrapped it
                        raise error.__cause__ from None
                    tools_own = None if isinstance(error, _UNRECORDED) else error
                    raise
                run.result = _output(context.result)
        except convlog.Error as error:
            if error is tools_own:
                raise
            raise MiddlewareFailure(str(error)) from error  # any other exception is shown to the model, which goes on


async def _tool_run(chat: aio.Session, context: FunctionInvocationContext) -> ToolRun:
    name, call_id = context.function.name, context.metadata.get("call_id")
    response = context.metadata.get("approval_response")
    always = context.function.approval_mode == "always_require"
    # A call that only waited beside another has a response too, but was never put to anyone.
    if response and (always or await find_approval(chat, approval_flow.approval_id(response))):
        approval = await approval_flow.log_decision(chat, response)
        # These are the approval's own arguments, as `log_decision` has checked. The stored ones may be masked.
        return ToolRun(chat, name, response.function_call.arguments, call_id=call_id, approval=approval.id)
    return ToolRun(chat, name, as_text(context.arguments), call_id=call_id)


def _output(result: Any) -> str:
    parts = result if isinstance(result, list) else [result]
    if not all(isinstance(part, Content) for part in parts):
        return as_text(result)
    return "\n".join(part.text or "" if part.type == "text" else as_text(part.to_dict()) for part in parts)
