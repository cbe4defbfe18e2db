"""Puts the framework's approval requests and responses on record. Denials never reach function middleware."""

from typing import Any, Unpack

from agent_framework import AgentSession, Content, ContextProvider, Message, SessionContext

import convlog
from convlog import aio
from convlog.integrations._shared import AnyLog
from convlog.integrations._shared.tools import settle
from convlog.integrations._shared.voiding import is_masked
from convlog.integrations.agent_framework.identity import Sessions, Whose, notes
from convlog.integrations.agent_framework.messages import REQUEST, RESPONSE, contents
from convlog.integrations.agent_framework.state import ConvlogSessionStore

_DECIDER = "convlog_decided_by"


def decide(request: Content, approved: bool, *, actor: str) -> Message:
    """The answer to an approval request, for `agent.run`. `actor` is who decided."""
    response = request.to_function_approval_response(approved)
    response.additional_properties = {**response.additional_properties, _DECIDER: actor}
    return Message("user", [response])


async def decisions(log: AnyLog, session: AgentSession) -> list[Message]:
    """The answers to this session's open requests that were decided in the log, as by `chat.approve`."""
    await ConvlogSessionStore(log).resume(session)
    chat, answers = await Sessions(log, {}).open(session), []
    for id, request in notes(session).get("asked", {}).items():
        approval = await chat.approval(id)
        asked = Content.from_dict(request)
        if approval.decided_by and approval.status != "spent" and not await _has_result(chat, asked, approval.version):
            answers.append(decide(asked, approval.status == "approved", actor=approval.decided_by))
    return answers


async def _has_result(chat: aio.Session, request: Content, asked_at: int) -> bool:
    """A run that fails leaves the request open in the state, even if it had stored the call's result."""
    call_id = request.function_call and request.function_call.call_id
    entries = await chat.entries(limit=max(await chat.version - asked_at, 0))
    later = [convlog.read_message(entry.message) for entry in entries if entry.version > asked_at]
    return any(result.id == call_id for reading in later for result in reading.results)


class ConvlogApprovalProvider(ContextProvider):
    """Logs each request after the run that made it, and each decision before the run that acts on it."""

    def __init__(self, log: AnyLog, *, source_id: str = "convlog_approvals", **whose: Unpack[Whose]) -> None:
        super().__init__(source_id)
        self._sessions = Sessions(log, whose)

    async def before_run(self, *, agent: Any, session: AgentSession, context: SessionContext, state: Any) -> None:
        for response in contents(context.input_messages, RESPONSE):
            await log_decision(await self._sessions.open(session), response)
            _restore_arguments(session.state, response)
            notes(session).get("asked", {}).pop(approval_id(response), None)

    async def after_run(self, *, agent: Any, session: AgentSession, context: SessionContext, state: Any) -> None:
        for request in contents(context.response.messages if context.response else (), REQUEST):
            approval = await _ask(await self._sessions.open(session), request, agent.name or None)
            notes(session).setdefault("asked", {})[approval.id] = request.to_dict()


def _restore_arguments(state: Any, response: Content) -> None:
    """Put a response's arguments, which the log has checked, in the framework's own copy of the request.

    The framework runs that copy, and a state that was loaded from the log has it masked.
    """
    if isinstance(state, dict) and state.get("type") == REQUEST and state.get("id") == approval_id(response):
        if response.function_call and is_masked(state["function_call"].get("arguments")):
            state["function_call"]["arguments"] = response.function_call.arguments
    elif isinstance(state, dict | list):
        for item in state.values() if isinstance(state, dict) else state:
            _restore_arguments(item, response)


def approval_id(content: Content) -> str:
    """The framework gives a response the id of its call, which differs from the request's if that was replaced."""
    return str(content.additional_properties.get("_approval_request_id", content.id))


async def log_decision(chat: aio.Session, response: Content) -> convlog.Approval:
    approval, actor = await _ask(chat, response, None), response.additional_properties.get(_DECIDER)
    return await settle(chat, approval, approved=response.approved is True, actor=actor)


async def _ask(chat: aio.Session, content: Content, actor: str | None) -> convlog.Approval:
    call = content.function_call
    if call is None or call.name is None:
        raise convlog.InvalidInputError(f"session {chat.id!r}: approval {content.id!r} names no function call")
    return await chat.request_approval(call.name, call.arguments, id=approval_id(content), actor=actor)
