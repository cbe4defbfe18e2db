"""Keeps `AgentSession.state` in the log, as events of the session. Open approvals live there."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from agent_framework import AgentContext, AgentMiddleware, AgentSession, SessionStore

import convlog
from convlog import aio
from convlog.integrations._shared import AnyLog
from convlog.integrations.agent_framework.identity import KEY, Sessions, Whose, notes, session_for

KIND = "agent.state"


class ConvlogSessionStore(SessionStore):
    """A session remembers the version that it was loaded or saved at. Saving it over a newer one is a conflict."""

    def __init__(self, log: AnyLog, **whose: Unpack[Whose]) -> None:  # the base class would only make a dict
        self._chats = Sessions(log, whose)

    async def get(self, session_id: str, *, user: str | None = None, tenant: str | None = None) -> AgentSession | None:
        """Naming another user than the session's own is an error."""
        chat = self._chats.chat(session_for(self._checked(session_id), user=user, tenant=tenant))
        saved = await chat.latest(KIND)
        if saved is None or saved.data is None:
            return None
        session = _restored(saved, session_id)
        notes(session).update(notes(session_for(user=await chat.user, tenant=tenant)))
        return session

    async def set(self, session_id: str, session: AgentSession) -> None:
        """Raises `ConflictError` if another writer saved a different state first. The same state writes nothing."""
        chat, data = await self._under(self._checked(session_id), session), session.to_dict()
        data["state"][KEY] = {"asked": notes(session).get("asked", {})}  # the log itself says whose it is
        data = (await chat.masked(convlog.commands.emit(KIND, data))).drafts[0].data  # as a saved state reads back
        seen = notes(session).setdefault("saved", {})
        while (saved := await chat.latest(KIND)) is None or saved.data != data:
            if saved and saved.data is not None and saved.version != seen.get(session_id):
                raise _stale(session_id, saved)
            try:
                seen[session_id] = await chat.emit(KIND, data, expect=saved.version if saved else 0)
            except convlog.ConflictError:
                continue
            return
        seen[session_id] = saved.version

    async def delete(self, session_id: str, *, user: str | None = None, tenant: str | None = None) -> None:
        """Ends the state. The conversation stays in the log; `log.erase` removes it."""
        chat = self._chats.chat(session_for(self._checked(session_id), user=user, tenant=tenant))
        if await chat.latest(KIND):
            await chat.emit(KIND, None)

    async def resume(self, session: AgentSession) -> None:
        """Give a new `AgentSession` the saved state, under what it already has. Refuse one that is stale."""
        saved = await (await self._chats.open(session)).latest(KIND)
        if saved is None or saved.data is None:
            return
        if (seen := notes(session).get("saved", {}).get(session.session_id)) is None:
            restored = _restored(saved, session.session_id)
            notes(session).update(notes(restored) | notes(session), saved=notes(restored)["saved"])
            session.state.update(restored.state | session.state)
            session.service_session_id = session.service_session_id or restored.service_session_id
        elif seen != saved.version:
            raise _stale(session.session_id, saved)

    async def _under(self, key: str, session: AgentSession) -> aio.Session:
        """A key need not be the session's id. It then names another session of the same user."""
        own = await self._chats.open(session)
        return own if key == own.id else self._chats.log(session).session(key, user=notes(session)["user"])

    def _checked(self, key: str) -> str:
        self.validate_session_id(key)
        return key


class ConvlogStateMiddleware(AgentMiddleware):
    """Calls the store around each run, so that an id is enough to resume a session."""

    def __init__(self, log: AnyLog, **whose: Unpack[Whose]) -> None:
        self._store = ConvlogSessionStore(log, **whose)

    async def process(self, context: AgentContext, call_next: Callable[[], Awaitable[None]]) -> None:
        if (session := context.session) is None:
            return await call_next()

        async def save(_response: Any = None) -> None:
            await self._store.set(session.session_id, session)

        await self._store.resume(session)
        if context.stream:
            context.stream_result_hooks.append(save)
            return await call_next()
        await call_next()
        return await save()


def _restored(saved: convlog.events.Emitted, key: str) -> AgentSession:
    """A fork inherits its parent's state, but neither its id nor a conversation that a service holds."""
    own = {} if saved.session == key else {"session_id": key, "service_session_id": None}
    session = AgentSession.from_dict(saved.data | own)
    notes(session)["saved"] = {key: saved.version}
    return session


def _stale(key: str, saved: convlog.events.Emitted) -> convlog.ConflictError:
    return convlog.ConflictError(
        f"session {key!r}: another writer saved its state at version {saved.version}, so this copy is stale; "
        "load the session again and retry"
    )
