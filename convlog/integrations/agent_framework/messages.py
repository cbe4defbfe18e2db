"""Between stored messages and the framework's."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from agent_framework import Content, Message

import convlog
from convlog.assistant import Complete, Request

REQUEST, RESPONSE, RESULT = "function_approval_request", "function_approval_response", "function_result"


def loaded(stored: dict[str, Any]) -> Message:
    """One that the framework cannot read, as from plain `openai` code or .NET, gives its text, calls and results."""
    if "contents" in stored and isinstance(stored.get("role"), str):
        with suppress(TypeError, ValueError):
            return Message.from_dict(stored)
    reading = convlog.read_message(stored)
    parts = [Content.from_text(reading.text)] if reading.text and not reading.results else []
    parts += [Content.from_function_call(call.id, call.name, arguments=call.arguments) for call in reading.calls]
    parts += [Content.from_function_result(result.id, result=result.output) for result in reading.results]
    return Message(reading.role, parts)


def contents(messages: Iterable[Message], *types: str) -> Iterator[Content]:
    return (part for message in messages for part in message.contents if part.type in types)


def user_text(messages: Iterable[Message]) -> str:
    return "\n".join(message.text for message in messages if message.role == "user").strip()


def completing(agent: Any) -> Complete:
    """The agent's own model, without its instructions and tools, for extraction and summaries."""

    async def complete(request: Request) -> str:
        options = {name: agent.default_options[name] for name in ("model", "store") if name in agent.default_options}
        options |= {"response_format": request.response_format} if request.schema else {}
        response = await agent.client.get_response([loaded(message) for message in request.messages], options=options)
        return str(response.text)

    return complete
