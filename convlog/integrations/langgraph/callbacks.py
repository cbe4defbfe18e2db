"""The LangChain callbacks that log a graph's model calls and tool runs to the thread that it is running."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.errors import GraphBubbleUp, ParentCommand

import convlog
from convlog.assistant import ToolRun
from convlog.integrations._shared.tools import RunningTools, as_text
from convlog.integrations.langgraph.guard import refuse_masks
from convlog.integrations.langgraph.messages import Stored
from convlog.integrations.langgraph.steps import ROOT
from convlog.integrations.langgraph.thread import Thread

_REMEMBERED = 4096  # answers, in all threads. One is needed only until its node returns

ChatOf = Callable[[RunnableConfig], convlog.Session]


@dataclass(slots=True)
class _Answer:
    session: str
    id: str | None
    words: int
    call: int
    source: int  # the call that first gave the words: an earlier one, if this call only repeated what it was shown
    quoted: bool  # whether the call was shown the words
    at: str = field(default_factory=lambda: datetime.now(UTC).isoformat())  # written as a checkpoint's `ts` is
    saved: bool = False


class _Running(NamedTuple):
    session: str
    calls: list[int]
    block: Generator[list[int], None, None]
    prompt: list[BaseMessage]


class Recorder(BaseCallbackHandler):
    """Names the session for each model call, and notes which call gave which answer.

    Calls leave the transcript alone. An answer gets there only if the graph saves it, which a router's node does not.
    """

    run_inline = raise_error = True  # inline, so that the model's request is sent in the context that is set here

    def __init__(self, chat_of: ChatOf) -> None:
        self._chat_of, self._lock = chat_of, threading.Lock()
        self._running: dict[UUID, _Running] = {}
        self._answers: deque[_Answer] = deque(maxlen=_REMEMBERED)

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **kwargs: Any) -> None:
        chat = self._chat_of(ensure_config())
        block = _recording(chat)
        self._running[run_id] = _Running(chat.id, next(block), block, messages[0])

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if (run := self._stop(run_id)) is None or not run.calls:
            return
        shown = [each.text for each in run.prompt if each.type == "system" or each is run.prompt[-1]]
        generations = (each for choices in response.generations for each in choices)
        for message in (each.message for each in generations if isinstance(each, ChatGeneration)):
            words, call = _words(message), run.calls[-1]
            quoted = bool(message.text) and any(message.text in text for text in shown)
            earlier = self._alike(run.session, words) if quoted else []
            source = next((each.call for each in reversed(earlier) if not (each.quoted or each.saved)), call)
            with self._lock:
                self._answers.append(_Answer(run.session, message.id, words, call, source, quoted))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._stop(run_id)

    def _stop(self, run_id: UUID) -> _Running | None:
        if running := self._running.pop(run_id, None):
            running.block.close()
        return running

    def call_of(self, thread: Thread, stored: Stored, given: Any) -> int | None:
        """The call that gave a new message. A node may have put the model's words in a message of its own.

        A message with a name may pass on an answer of the step under way, as in supervisor graphs. It may then have
        the user's role, and repeat an answer that a subgraph has saved.
        """
        role, name = stored.message.get("role"), stored.message.get("name")
        if not self._answers or not (role == "assistant" or (role == "user" and name)):
            return None
        alike = self._alike(thread.chat.id, _words(given))
        free = [each for each in alike if not each.saved and role == "assistant"]
        if same := next((each for each in free if each.id == stored.id), None):
            return same.call
        last = thread.index.newest.get(ROOT)
        since = last.fields["checkpoint"].get("ts", "") if last else ""
        chosen = free or [each for each in alike if name and each.at >= since and not each.quoted]
        return chosen[-1].source if chosen else None

    def _alike(self, session: str, words: int) -> list[_Answer]:
        with self._lock:
            return [each for each in self._answers if each.words == words and each.session == session]

    def mark_saved(self, session: str, calls: set[int]) -> None:
        """Note that messages link to these calls, so that no later message is taken for one of their answers."""
        with self._lock:
            for each in self._answers:
                if each.session == session and (each.call in calls or each.source in calls):
                    each.saved = True

    def forget(self, session: str) -> None:
        with self._lock:
            self._answers = deque((each for each in self._answers if each.session != session), _REMEMBERED)


def _recording(chat: convlog.Session) -> Generator[list[int], None, None]:
    """A `recording()` block. It is a generator because closing one ends the block, even from another context."""
    with chat.recording(messages=False) as recording:
        yield recording.calls


def _words(message: BaseMessage | dict[str, Any]) -> int:
    """A hash, so that no text outlives its erasure here."""
    if isinstance(message, dict):
        reading = convlog.read_message(message)
        return hash((reading.text, *(call.id for call in reading.calls)))
    return hash((str(message.text), *(call["id"] for call in getattr(message, "tool_calls", ()))))


class ToolAuditor(BaseCallbackHandler):
    """Logs each tool as it starts and ends. In an async run, LangChain calls it on a thread."""

    raise_error = True

    def __init__(self, chat_of: ChatOf) -> None:
        self._chat_of, self._running = chat_of, RunningTools()

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        arguments = input_str if kwargs.get("inputs") is None else as_text(kwargs["inputs"])
        refuse_masks(serialized["name"], arguments, kwargs.get("tags"))  # the guard may come later, and log no end
        chat = self._chat_of(ensure_config())
        self._running.start(run_id, ToolRun(chat, serialized["name"], arguments, call_id=kwargs.get("tool_call_id")))

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(output, ToolMessage) and output.status == "error":  # the tool handled its own exception
            self._running.finish(run_id, failure=RuntimeError(output.text))
        else:
            self._running.finish(run_id, output.content if isinstance(output, ToolMessage) else output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(
            error, GraphBubbleUp
        ):  # LangGraph raises to pause a run or to hand it on, and neither is a failure
            self._running.finish(
                run_id,
                {"handed_on" if isinstance(error, ParentCommand) else "paused": error.args[0] if error.args else None},
            )
        else:
            self._running.finish(run_id, failure=error)
