"""Attaches convlog to a runner."""

from collections.abc import AsyncGenerator, Callable
from functools import wraps
from typing import Any, TypeVar

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.events import Event
from google.adk.memory import InMemoryMemoryService
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext

import convlog
from convlog import aio
from convlog.integrations._shared import AnyLog
from convlog.integrations._shared.voiding import NO_VALUE, lacks_value
from convlog.integrations.google_adk import models, names, runs, tools, waiting
from convlog.integrations.google_adk.memory import ConvlogMemoryService
from convlog.integrations.google_adk.sessions import ConvlogSessionService

R = TypeVar("R", bound=Runner)
Running = Callable[..., AsyncGenerator[Event, None]]


def attach(runner: R, log: AnyLog, *, record: bool = True, anonymous: bool = False) -> R:
    """Keep a runner's sessions and memory in the log, with its model calls and tool runs. Returns the same runner.

    ADK's in-memory services are replaced, and any other memory service is kept. `record=False` leaves out model calls.
    """
    if runner.plugin_manager.get_plugin("convlog"):
        raise convlog.InvalidInputError("this runner is already attached to a log")
    if type(runner.session_service) is InMemorySessionService:
        runner.session_service = ConvlogSessionService(log, anonymous=anonymous)
    elif not isinstance(runner.session_service, ConvlogSessionService):
        raise convlog.InvalidInputError(
            f"the runner keeps its sessions in a {type(runner.session_service).__name__}, which attach would hide; "
            "build it with session_service=ConvlogSessionService(log)"
        )
    if runner.memory_service is None or type(runner.memory_service) is InMemoryMemoryService:
        runner.memory_service = ConvlogMemoryService(log, anonymous=anonymous)
    runner.plugin_manager.plugins.insert(0, _Plugin("convlog"))  # a plugin that answers a hook hides it from later ones
    for name in ("run_async", "run_live"):
        setattr(runner, name, _in_a_run(getattr(runner, name), runner.app_name, aio.wrap(log), record))
    return runner


def _in_a_run(method: Running, app_name: str, log: aio.Log, record: bool) -> Running:
    @wraps(method)
    def running(**given: Any) -> AsyncGenerator[Event, None]:
        session = given.get("session")
        user, id = (session.user_id, session.id) if session else (given.get("user_id"), given.get("session_id"))
        chat = log.session(names.session_name(app_name, user or "", id or ""), user=user or None)
        return runs.stepped(method(**given), runs.Run(log, chat, record).entered)

    return running


class _Plugin(BasePlugin):
    """An agent that runs as a tool inherits this plugin, so its calls and tools are logged in its caller's session."""

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        """Once a handle has seen its session, a write after an erasure fails and cannot start the session anew."""
        if not await (chat := _run().chat).exists:
            raise convlog.NotFoundError(f"there is no session {chat.id!r}; attach the log that keeps the sessions")

    async def before_model_callback(self, *, callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        run, context = _run(), callback_context.get_invocation_context()
        is_tool = not isinstance(context.session_service, ConvlogSessionService)
        speaker = runs.Speaker(context.invocation_id, callback_context.agent_name, context.branch, is_tool)
        run.requests[speaker] = llm_request
        run.answers.pop(speaker, None)
        if resolve := getattr(context.agent, "canonical_model_async", None):
            models.watch(await resolve(ReadonlyContext(context)))

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        tools.expect(_run(), tool, tool_context)
        if waiting.is_void(tool_args, tool_context):
            return dict(waiting.REFUSAL)
        return {"error": NO_VALUE} if lacks_value(tool_args) else None

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, result: dict[str, Any]
    ) -> None:
        await tools.finish(_run(), tool, tool_args, tool_context, result)

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, error: Exception
    ) -> None:
        await tools.finish(_run(), tool, tool_args, tool_context, failure=error)


def _run() -> runs.Run:
    if (run := runs.current.get()) is None:
        raise convlog.InvalidInputError("convlog's plugin works only in the runner that was passed to attach()")
    return run
