"""Reads go on the administrative record, by one rule for the API and the inspector."""

import pytest
from serving import converse, serving
from test_closed import OPEN, routes, visit

import convlog
from convlog.privacy import views
from lib.model import Model
from support.messages import user

SHOWS_NOBODY = {"GET /docs", "GET /status", "GET /record", "GET /metrics", "GET /v1/openapi.json"}


@pytest.fixture(autouse=True)
def no_timer(monkeypatch):
    monkeypatch.setattr(views, "_BATCH_SECONDS", 600)


def looks(log, actor):
    found = (each for each in log.actions() if each.actor == actor and each.action in ("view", "export"))
    return [each.sessions or each.session or each.user for each in found]


def start(log, *ids):
    for id in ids:
        log.session(id, user=f"user-{id}").append(user("Hi"))


@pytest.mark.parametrize("role", ["write", "admin"])
def test_every_route_that_reads_leaves_a_trace(site, tenant, connect, role):
    converse(tenant).request_approval("refund", id="yes")
    with Model() as model:
        client = model.client()
        tenant.session("tried").record(client).chat.completions.create(model="m", messages=[user("Hi")])
        tenant.experiment(client, name="x", sessions="tried")
    for each in routes(site.app):
        if each.startswith("GET") and each not in OPEN | SHOWS_NOBODY:
            response = visit(connect(tenant.create_token(each, role)), each)
            site.app.state.gate.views.flush()
            assert response.status_code == 403 or (response.is_success and looks(tenant, each)), each


def test_repeats_are_merged_for_a_while_and_each_page_of_a_list_is_noted(tenant, connect, monkeypatch):
    start(tenant, "a", "b")
    api = connect(tenant.create_token("dana"))
    for path in ["/v1/messages?session=a", "/sessions/a", "/v1/window?session=none", "/v1/facts?user=user-b"] * 2:
        api.get(path).raise_for_status()
    first, _ = (api.get("/v1/sessions?limit=1").json() for _ in range(2))
    api.get("/v1/sessions", params={"limit": 1, "cursor": first["next"]})
    assert looks(tenant, "dana") == ["a", "user-b", None, None]
    now = views.time.monotonic
    monkeypatch.setattr(views, "time", type("Later", (), {"monotonic": lambda: now() + 301}))
    api.get("/v1/messages?session=a")
    assert looks(tenant, "dana")[4:] == ["a"]


def test_an_applications_reads_share_one_entry_which_a_stopping_server_writes(tenant, connect):
    start(tenant, "a", "b", "c")
    with serving(tenant) as (address, _):
        api = connect(tenant.create_token("shop", "write"), address)
        for id in "abcabc":
            api.get(f"/v1/window?session={id}").raise_for_status()
        opaque_id = api.post("/v1/delete?session=c", json={}).json()["opaque_id"]
        assert looks(tenant, "shop") == []
    assert looks(tenant, "shop") == [sorted(["a", "b", opaque_id])]
    tenant.erase(user="user-a")
    assert looks(tenant, "shop") == [sorted(["b", opaque_id])]


def test_nothing_more_is_shown_while_the_record_cannot_be_written(site, tenant, connect, monkeypatch):
    def refuse(*_):
        raise convlog.UnavailableError("the disk is full")

    start(tenant, "a", "b")
    reader, writer = (connect(tenant.create_token(role, role)) for role in ("read", "write"))
    writer.get("/v1/window?session=a").raise_for_status()
    with monkeypatch.context() as patched:
        patched.setattr(views.admin, "record", refuse)
        site.app.state.gate.views.flush()
        assert [client.get("/v1/window?session=b").status_code for client in (reader, writer)] == [503, 503]
    site.app.state.gate.views.flush()
    assert looks(tenant, "write") == ["a"]


def test_a_batch_that_waits_through_a_key_change_is_written(log):
    start(log, "a")
    recorder = convlog.ViewRecorder(log)
    recorder.note(log.authenticate(log.create_token("shop", "write")), "conversation", session="a", batch=True)
    log.change_key(convlog.generate_key())
    recorder.flush()
    assert looks(log, "shop") == ["a"]
