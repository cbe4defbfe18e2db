"""Records calls from made-up responses. Nothing is sent, so a URL is only a label."""

import json

import pytest

import convlog

OPENAI = "https://api.openai.com/v1/chat/completions"
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def completion(model="gpt-4o-2024-08-06", **usage):
    """By default it costs $0.0035."""
    choice = {"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}
    return {"model": model, "choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100} | usage}


def answered(chat, response, url=OPENAI, **options):
    recorder = convlog.CallRecorder(chat, url, b'{"messages": []}', **options)
    version = recorder.begin()
    recorder.respond(200)
    recorder.feed(json.dumps(response).encode())
    recorder.finish()
    return chat.call(version)
