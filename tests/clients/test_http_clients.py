"""The recording HTTP client, alone and under the libraries that docs/guides/clients.md shows."""

import asyncio
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from sdk_steps import Anthropic, texts

import convlog
from convlog import aio

ROOT = Path(__file__).parents[2]
QUESTION = {"model": "small", "messages": [{"role": "user", "content": "Hi"}]}


def test_it_takes_the_options_of_record_and_waits_for_a_slow_model(chat, model):
    with chat.http_client(messages=False, purpose="title") as client:
        answer = client.post(f"{model.url}/chat/completions", json=QUESTION)
    assert (chat.call().request, chat.call().response) == (model.received[0].body, answer.json())
    assert (chat.call().purpose, texts(chat), client.timeout.read) == ("title", [], 600)


@pytest.mark.parametrize("shared", [False, True])
def test_an_async_log_gives_one_too(url, chat, model, shared):
    async def main():
        async with aio.open(url) as log:
            session = log.session("chat", user="alice")
            async with (log if shared else session).http_client(asynchronous=True) as client:
                with session.recording():
                    await client.post(f"{model.url}/chat/completions", json=QUESTION)

    asyncio.run(main())
    assert texts(chat) == ["Hi", "You said: Hi"]


def test_it_uses_the_environments_proxy(chat, model, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", model.root)
    chat.http_client().post(f"{model.url}/chat/completions", json=QUESTION)
    assert (model.received[0].path[:7], len(chat.calls())) == ("http://", 1)  # as only a proxy is asked


def test_closing_it_closes_its_connections_but_closing_a_copy_does_not(chat, model):
    client = chat.http_client()
    answer = client.post(f"{model.url}/chat/completions", json=QUESTION)
    connection = answer.extensions["network_stream"].get_extra_info("socket")
    chat.record(client).close()
    assert connection.fileno() != -1
    client.close()
    assert connection.fileno() == -1


def test_an_error_from_the_log_gets_through_anthropic(log, model):
    with pytest.raises(convlog.InvalidInputError, match=r"chat\.recording"):
        Anthropic().ask(model.anthropic(http_client=log.http_client(), max_retries=2), "Hi")
    assert model.received == []


@pytest.mark.parametrize("options", [{"asynchronous": "yes"}, {"timeout": 5}])
def test_bad_options_are_refused(log, chat, options):
    for owner in (log, chat):
        with pytest.raises(convlog.InvalidInputError, match=next(iter(options))):
            owner.http_client(**options)


def test_the_litellm_example_runs(model, tmp_path):
    """LiteLLM needs an older `tokenizers` than the other tests have, so it gets an environment of its own."""
    guide = (ROOT / "docs/guides/clients.md").read_text("utf-8")
    [example] = re.findall(r"^```python litellm\n(.*?)^```", guide, re.M | re.S)
    venv.create(tmp_path / "venv", symlinks=True)
    python, pins = tmp_path / "venv" / "bin" / "python", Path(__file__).with_name("litellm.txt")
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", python, "-r", pins, ROOT]
    offline = {"LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1"}
    for command, settings in [(install, {}), ([python, "-c", example], offline)]:
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
