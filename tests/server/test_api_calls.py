"""A model call that a client made itself is recorded as one that convlog saw."""

import json

import httpx
import pytest

from lib.model import Model
from support.messages import user


def report(api, **body):
    return api.post(
        "/v1/calls", params={"session": "chat"}, json={"url": "/v1/chat/completions", "latency": 1.5} | body
    )


def ask(*messages, **settings):
    request = json.dumps({"model": "m", "messages": messages, **settings}, indent=1)
    with Model() as model:
        answer = httpx.post(f"{model.url}/chat/completions", content=request, trust_env=False)
    return {"request": request, "response": answer.text, "content_type": answer.headers["content-type"]}


@pytest.mark.parametrize("stream", [False, True])
def test_a_reported_call_has_its_exact_request_and_adds_its_turn_once(api, tenant, stream):
    first = ask(user("Gold tier"), user("Hi"), stream=stream)
    call = report(api, **first, user="alice", context=["Gold tier"], expect=0).json()
    assert (call["latency"], call["actor"], call["model"], call["error"]) == (1.5, "shop", "m", None)
    assert report(api, **first, user="alice", context=["Gold tier"], expect=0).status_code == 409
    chat = tenant.session("chat", user="alice")
    assert chat.call().request == first["request"].encode()
    report(api, **ask(*chat.window(), user("Bye"), stream=stream), expect=chat.version)
    assert [message["role"] for message in chat.messages()] == ["user", "assistant"] * 2
    assert [message["content"] for message in chat.messages()[::2]] == ["Hi", "Bye"]


def test_a_reported_call_is_priced(api):
    assert float(report(api, **ask(user("Hi"), model="gpt-4o-mini")).json()["cost"]) > 0


def test_a_call_that_got_no_response_is_a_failed_one(api):
    call = report(api, request=ask(user("Hi"))["request"], error="timed out").json()
    assert (call["status"], call["error"], call["usage"]["total"]) == (None, "ClientError: timed out", None)


@pytest.mark.parametrize(
    "wrong", [{}, {"response": "{}", "response_base64": "e30="}, {"response": "{}", "latency": -1}, {"response": {}}]
)
def test_a_report_that_makes_no_sense_writes_nothing(api, tenant, wrong):
    assert report(api, request="{}", **wrong).status_code == 400
    assert not tenant.session("chat").exists
