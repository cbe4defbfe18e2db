import os

import pytest
from agent_framework.openai import OpenAIChatCompletionClient

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"  # its exporter would call OpenAI


@pytest.fixture
def url(request):
    """SQLite, unless a test parametrises it. An adapter does not know which store it has."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def model(model, monkeypatch):
    """A client with no settings reaches it too."""
    for name, value in model.environment.items():
        monkeypatch.setenv(name, value)
    return model


@pytest.fixture
async def api(model):
    """Closed on its own event loop. If it were collected, it would be closed on a later test's."""
    async with model.async_client() as client:
        yield client


@pytest.fixture
def client(api):
    return OpenAIChatCompletionClient("m", async_client=api)


@pytest.fixture
def ran():
    """For a tool to note that it ran."""
    return []


@pytest.fixture
def anyio_backend():
    return "asyncio"
