"""What the adapters' tests share."""

import agents
import msgspec
import pytest

import convlog
from convlog.integrations.agent_framework import session_for

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


class Profile(msgspec.Struct):
    name: str


def alice():
    return session_for("chat", user="alice")


async def run(agent, message, session=None, stream=False):
    """Under Agent Framework."""
    started = agent.run(message, session=session or alice(), stream=stream)
    return await (started.get_final_response() if stream else started)


async def run_sdk(agent, message, session, api, stream=False):
    """Under the Agents SDK, with all that the adapter offers."""
    options = {"session": session, "hooks": session.hooks(), "run_config": session.run_config(api)}
    if not stream:
        return await agents.Runner.run(agent, message, **options)
    result = agents.Runner.run_streamed(agent, message, **options)
    async for _ in result.stream_events():
        pass
    return result


def texts(messages):
    return [convlog.read_message(message).text for message in messages]


def events(log, kind):
    return [event for event in log.session("chat").events() if event.kind == kind]


def sent(model, field="content"):
    return [message.get(field) for message in model.received[-1].json["messages"]]
