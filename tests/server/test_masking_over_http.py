"""The API and the proxy store what their log's detectors leave, and the API can scan."""

import json

import pytest
from serving import serving

from lib.model import Model
from privacy.residue import recoverable, traces
from support.messages import assistant, user
from support.proxying import running

CARD, MASK = "4111 1111 1111 1111", "[redacted]"


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


def fragile(text):
    return [int(text)] if "boom" in text else []


def test_no_route_stores_a_secret(open_log, url, connect, caplog):
    log = open_log(mask=["card", fragile])
    request, response = {"messages": [user(CARD)]}, {"choices": [{"message": assistant(CARD)}]}
    call = {"url": "/v1/chat/completions", "request": json.dumps(request), "response": json.dumps(response)}
    writes = {
        "messages": {"messages": [user(CARD)], "user": "alice", "meta": {"card": CARD}},
        "calls": call | {"latency": 1},
        "facts": {"facts": {"card": CARD}},
        "label": {"title": CARD},
        "events": {"kind": "shop.paid", "data": CARD},
        "start-tool": {"tool": "pay", "arguments": {"card": CARD}},
        "request-approval": {"id": "a", "tool": "pay", "arguments": {"card": CARD}, "reason": CARD},
    }
    with serving(log) as (address, _):
        api = connect(log.create_token("shop", "admin"), address)
        assert all(api.post(f"/v1/{path}?session=chat", json=body).is_success for path, body in writes.items())
        failed = api.post("/v1/messages?session=chat", json={"messages": [user(f"boom {CARD}")]})
    assert (failed.status_code, failed.json()["code"], CARD in failed.text + caplog.text) == (500, "detector", False)
    assert log.session("chat").messages() == [user(MASK), assistant(MASK)]
    assert traces(recoverable(url), CARD) == set()


def test_the_proxy_relays_the_original_and_stores_the_mask(open_log, url, caplog):
    log = open_log(mask=["card", fragile])
    with Model() as model, running(log, model.url.removesuffix("/v1")) as proxy:
        streamed = proxy.start(json.dumps({"messages": [user(CARD)], "stream": True})).getresponse().read()
        status, refusal = proxy.ask(json.dumps({"messages": [user(f"boom {CARD}")]}))
    assert (streamed.count(b" 1111"), [each.json["messages"] for each in model.received]) == (3, [[user(CARD)]])
    assert (status, CARD in f"{refusal}{caplog.text}") == (500, False)
    assert [message["content"] for message in log.session("chat").messages()] == [MASK, f"You said: {MASK}"]
    assert traces(recoverable(url), " 1111") == set()


def test_a_scan_reports_and_redacts_but_for_what_is_held(api, tenant):
    for name in ("alice", "bob"):
        tenant.session(name, user=name).append(user(CARD))
    tenant.hold(user="bob")
    found = api.post("/v1/scan", json={"detect": ["card"], "user": "alice"})
    assert found.json()["findings"] == [{"detector": "card", "session": "alice", "user": "alice", "versions": [1]}]
    done = api.post("/v1/scan", json={"redact": True}).json()
    assert (done["redacted"], done["held"], tenant.session("alice").messages()) == (1, ["bob"], [user(MASK)])
