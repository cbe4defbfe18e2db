"""Keeps a tool from taking a mask for a value. A run that resumes reads its tools' arguments from a masked checkpoint.

LangGraph tells a checkpointer nothing about tools, and a saver's callbacks are optional. So the guard is a handler that
LangChain adds to every run in the process, and it acts only in a graph whose checkpointer is a `GuardedSaver`.
"""

from contextvars import ContextVar
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.prebuilt.tool_node import ToolInvocationError

import convlog
from convlog.integrations._shared.voiding import NO_VALUE, is_masked

TAKES_MASKS = "convlog:takes-masks"  # the tag of a tool that may be given masked text


class GuardedSaver(BaseCheckpointSaver[Any]):
    def __init__(self, *, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        _install()


class _MaskedArgumentsError(convlog.InvalidInputError, ToolInvocationError):
    """`ToolNode` gives the model an error of this class as the call's result, and lets any other end the run."""

    def __init__(self, tool: str) -> None:
        self.message = f"{tool}: {NO_VALUE}"
        Exception.__init__(self, self.message)


class Guard(BaseCallbackHandler):
    run_inline = raise_error = True
    ignore_chain = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        saver = ensure_config()["configurable"].get("__pregel_checkpointer")
        if isinstance(saver, GuardedSaver):
            refuse_masks(serialized["name"], kwargs.get("inputs") or input_str, kwargs.get("tags"))


def refuse_masks(tool: str, arguments: object, tags: list[str] | None) -> None:
    if TAKES_MASKS not in (tags or ()) and is_masked(arguments):
        raise _MaskedArgumentsError(tool)


@cache
def _install() -> None:
    handler = ContextVar[BaseCallbackHandler | None]("convlog.langgraph.guard", default=Guard())  # noqa: B039
    register_configure_hook(handler, inheritable=False)
