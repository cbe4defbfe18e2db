"""Which session of the log an `AgentSession` is, and whose.

The framework has no notion of a user, so the user and the tenant travel in the session's state.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

from agent_framework import AgentSession

import convlog
from convlog import aio
from convlog.integrations._shared import AnyLog, refuse_to_start

KEY = "convlog"


class Whose(TypedDict, total=False):
    """For sessions that name no user, such as those that an MCP server makes up."""

    user: str | Callable[[AgentSession], str | None] | None
    anonymous: bool  # lets such a session start with none


@dataclass
class _Caller:
    chat: aio.Session
    tenant: str
    version: int  # of its `tool-started` event
    running: bool = True  # a task that the tool started keeps the context, and may go on to serve other users


_caller: ContextVar[_Caller | None] = ContextVar("convlog.caller", default=None)
_handles: WeakKeyDictionary[AgentSession, dict[object, aio.Session]] = WeakKeyDictionary()


def session_for(session_id: str | None = None, *, user: str | None = None, tenant: str | None = None) -> AgentSession:
    """A session to pass to `agent.run`, new or resumed. `tenant` defaults to the log's."""
    session = AgentSession(session_id=session_id)
    given = {"user": user, "tenant": tenant}
    notes(session).update({name: value for name, value in given.items() if value is not None})
    return session


def notes(session: AgentSession) -> dict[str, Any]:
    """convlog's part of a session's state."""
    kept: dict[str, Any] = session.state.setdefault(KEY, {})
    return kept


class Sessions:
    def __init__(self, log: AnyLog, whose: Whose) -> None:
        if unknown := whose.keys() - Whose.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self._given = log
        self._log, self._user, self._anonymous = aio.wrap(log), whose.get("user"), whose.get("anonymous", False)

    def log(self, session: AgentSession) -> aio.Log:
        tenant = notes(session).get("tenant", self._log.tenant)
        return self._log if tenant == self._log.tenant else self._log.for_tenant(tenant)

    async def open(self, session: AgentSession | None) -> aio.Session:
        """The first time, this settles the session's user."""
        if session is None:
            raise convlog.InvalidInputError("this run has no session to log to; pass session=session_for(user=...)")
        caller = found if (found := _caller.get()) and found.running else None
        if caller:
            notes(session).setdefault("tenant", caller.tenant)
        if not notes(session).get("settled"):
            await self._settle(session, caller)
        return self.chat(session)

    @contextmanager
    def calling(self, session: AgentSession, chat: aio.Session, version: int) -> Iterator[None]:
        """While a tool runs, new sessions belong to this one's user and tenant."""
        caller = _Caller(chat, self.log(session).tenant, version)
        token = _caller.set(caller)
        try:
            yield
        finally:
            caller.running = False
            _caller.reset(token)

    def chat(self, session: AgentSession) -> aio.Session:
        """All the parts share one handle for an `AgentSession`, so that none of them starts an erased session again."""
        log, user = self.log(session), notes(session).get("user")
        handles = _handles.setdefault(session, {})
        return handles.setdefault((self._given, log.tenant, user), log.session(session.session_id, user=user))

    async def _settle(self, session: AgentSession, caller: _Caller | None) -> None:
        kept = notes(session)
        if kept.get("user") is None:
            user = (caller and await caller.chat.user) or self._user
            kept["user"] = user(session) if callable(user) else user
        chat = self.chat(session)
        if caller and not await chat.exists:  # if the caller is anonymous, so is this
            await chat.emit("agent.called-by", {"session": caller.chat.id, "version": caller.version})
            await caller.chat.emit("agent.called", {"session": chat.id}, about=caller.version)
        if kept["user"] is None:
            if not self._anonymous:
                await refuse_to_start(chat, "run with session=session_for(id, user=...), or give the adapter user=...")
            kept["user"] = await chat.user
        kept["settled"] = True
