"""The history provider."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Unpack

from agent_framework import AgentSession, HistoryProvider, Message, SessionContext

from convlog import aio
from convlog.assistant import Summaries
from convlog.integrations._shared import AnyLog, limits
from convlog.integrations.agent_framework.identity import KEY, Sessions, Whose, session_for
from convlog.integrations.agent_framework.messages import REQUEST, RESPONSE, RESULT, completing, contents, loaded
from convlog.integrations.agent_framework.rounds import Rounds

Filter = Callable[[Message], bool]

_SAVED, _WAITING = f"{KEY}.saved", f"{KEY}.waiting"
# The base class passes only an id to `save_messages`.
_saving: ContextVar[tuple[aio.Session, Rounds | None] | None] = ContextVar("convlog.saving", default=None)


class ConvlogHistoryProvider(HistoryProvider):
    """Stores each round of tool calls as it ends and the rest after the run, and provides a valid window.

    With no `last`, `tokens` or `summaries`, that is the whole conversation. A message is stored only if `store_filter`
    accepts it, and provided only if `provide_filter` does. The other flags are those of `HistoryProvider`.
    """

    def __init__(
        self,
        log: AnyLog,
        *,
        last: int | None = None,
        tokens: int | None = None,
        counter: Callable[[Any], int] | None = None,
        summaries: Summaries | None = None,
        store_filter: Filter | None = None,
        provide_filter: Filter | None = None,
        source_id: str = "convlog_history",
        load_messages: bool = True,
        store_inputs: bool = True,
        store_outputs: bool = True,
        store_context_messages: bool = False,
        store_context_from: set[str] | None = None,
        **whose: Unpack[Whose],
    ) -> None:
        super().__init__(
            source_id,
            load_messages=load_messages,
            store_inputs=store_inputs,
            store_outputs=store_outputs,
            store_context_messages=store_context_messages,
            store_context_from=store_context_from,
        )
        self._sessions, self._summaries, self._store_filter = Sessions(log, whose), summaries, store_filter
        self._limits = limits(last, tokens, counter, summaries)
        self._where = (lambda stored: provide_filter(loaded(stored))) if provide_filter else None

    async def get_messages(self, session_id: str | None, *, state: Any = None, **whose: Any) -> list[Message]:
        """Outside a run. It takes `user=` and `tenant=`."""
        return await self._window(await self._sessions.open(session_for(session_id, **whose)))

    async def save_messages(
        self, session_id: str | None, messages: Sequence[Message], *, state: Any = None, **whose: Any
    ) -> None:
        """Outside a run, it takes `user=` and `tenant=`."""
        chat, rounds = _saving.get() or (await self._sessions.open(session_for(session_id, **whose)), None)
        await self._save(chat, rounds.unsaved(messages) if rounds else messages)

    async def _save(self, chat: aio.Session, messages: Sequence[Message]) -> None:
        if stored := [message.to_dict() for message in filter(self._store_filter, messages)]:
            await chat.append(stored)

    async def before_run(self, *, agent: Any, session: AgentSession, context: SessionContext, state: Any) -> None:
        chat = await self._sessions.open(session)
        if context.service_session_id is None:  # or else the service has the history, and would get it twice
            answers = contents(context.input_messages, RESULT, RESPONSE)
            calls = [(answer.function_call or answer).call_id or "" for answer in answers]
            context.extend_messages(self, await self._window(chat, calls))
        if self.store_outputs and not getattr(agent, "require_per_service_call_history_persistence", False):
            given = partial(context.get_messages, include_input=True)
            rounds = Rounds(partial(self._save, chat), partial(self._opening, context), given, agent.name)
            context.extend_middleware(self.source_id, rounds)

    async def after_run(self, *, agent: Any, session: AgentSession, context: SessionContext, state: Any) -> None:
        chat = await self._sessions.open(session)
        rounds = next((part for part in context.middleware.get(self.source_id, ()) if isinstance(part, Rounds)), None)
        token = _saving.set((chat, rounds))
        try:
            await super().after_run(agent=agent, session=session, context=context, state=state)
        finally:
            _saving.reset(token)
        context.metadata[_SAVED] = True
        for work in context.metadata.pop(_WAITING, ()):
            await work()
        if self._summaries:
            await self._summaries.areduce(chat, None if self._summaries.has_client else completing(agent))

    def _opening(self, context: SessionContext) -> list[Message]:
        return self._get_context_messages_to_store(context) + (context.input_messages if self.store_inputs else [])

    async def _window(self, chat: aio.Session, answering: Sequence[str] = ()) -> list[Message]:
        window = await chat.window(**self._limits, where=self._where, answering=answering)
        return [message for message in map(_without_approvals, map(loaded, window)) if message.contents]


async def once_saved(context: SessionContext, work: Callable[[], Awaitable[object]]) -> None:
    """Do something when the run's messages are in the log, whatever the order of the providers."""
    if context.metadata.get(_SAVED):
        await work()
    else:
        context.metadata.setdefault(_WAITING, []).append(work)


def _without_approvals(message: Message) -> Message:
    """The session's state tracks those of local tools. An old answer, cut off from its result, would count as new."""
    message.contents = [
        part
        for part in message.contents
        if part.type not in (REQUEST, RESPONSE) or (part.function_call and part.function_call.hosted)
    ]
    return message
