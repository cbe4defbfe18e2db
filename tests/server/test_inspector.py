"""What the pages hold and cost. How they behave in a browser is in test_browser.py."""

import re
from datetime import UTC, date, datetime, timedelta

import pytest
from serving import converse, on_both_stores

import convlog
from convlog.repository.history import History
from lib.model import Model
from support.messages import user


def follow(api, page, relation):
    link = re.search(rf'rel="{relation}" href="([^"]+)"', page)
    return link and api.get(link[1].replace("&amp;", "&")).text


def walk(api, path, relation):
    page = api.get(path).text
    while page:
        yield page
        page = follow(api, page, relation)


def test_sessions_are_paged_and_filtered_by_user_and_day(api, tenant):
    for number in range(60):
        tenant.session(f"s{number}", user="alice" if number % 2 else "bob").append(user("Hi"))
    first, today = min(info.updated for info in tenant.sessions()).date(), datetime.now(UTC).date()

    def listed(query):
        return [id for page in walk(api, f"/?{query}", "next") for id in re.findall(r'href="/sessions/(\w+)"', page)]

    assert listed(f"since={first}&until={today}") == [f"s{number}" for number in range(59, -1, -1)]
    assert listed("user=alice&since=&until=") == [f"s{number}" for number in range(59, 0, -2)]
    assert "No session matches" in api.get(f"/?since={today + timedelta(1)}").text
    assert "write it like 2025-03-14" in api.get("/?since=soon").text


def test_a_long_conversation_is_paged_with_later_retractions_marked(api, tenant):
    chat = tenant.session("s")
    chat.append([user(f"m{number}") for number in range(100)])
    chat.clear()
    chat.append([user(f"n{number}") for number in range(100)])

    def shown(path):
        found = [re.findall(r'id="v(\d+)" class="message user (\w*)', page) for page in walk(api, path, "prev")]
        return {int(version): mark for page in found for version, mark in page}

    assert shown("/sessions/s") == dict.fromkeys(range(1, 101), "retracted") | dict.fromkeys(range(102, 202), "")
    assert shown("/sessions/s?v=100") == dict.fromkeys(range(1, 101), "")


@pytest.mark.parametrize("page", ["", "?v=1500", "?to=900", "/calls", "/audit", "/forks", "/compare/t", "/events/7"])
def test_a_page_reads_a_bounded_part_of_a_long_session(api, tenant, monkeypatch, page):
    chat = tenant.session("s")
    chat.append([user("Hi")] * 3000)
    chat.fork(at=1000, id="t")
    chat.usage()  # the first reader of a session's spend or feedback leaves snapshots for the others
    read, rows = [], History.rows
    monkeypatch.setattr(History, "rows", lambda *given: (read.append(row) or row for row in rows(*given)))
    assert api.get(f"/sessions/s{page}").status_code == 200
    assert 0 < len(read) < 450  # up to six for each of 60 messages, with their alternatives


def test_opening_is_recorded_once_for_a_while_and_each_export_always(api, tenant):
    converse(tenant)
    for path in ("?v=1", "?v=2", "/audit", "/compare/retry", "/calls/5/request", "/calls/5/request"):
        api.get(f"/sessions/order-7{path}").raise_for_status()
    for path in ("/users/alice", "/search?q=parcel", "/sessions/nothing"):
        api.get(path)
    assert [(a.action, a.session or a.user, *a.data.values()) for a in tenant.actions() if a.actor == "shop"] == [
        ("view", "order-7", "conversation"),
        ("view", "retry", "conversation"),
        *[("export", "order-7", "request")] * 2,
        ("view", "alice", "facts"),
        ("view", None, "search"),
    ]


def test_a_new_session_under_an_erased_id_is_recorded_afresh(api, tenant):
    for _ in range(2):
        tenant.erase(session="s")
        tenant.session("s").append(user("Hi"))
        api.get("/sessions/s").raise_for_status()
    assert [action.session for action in tenant.actions() if action.action == "view"] == [None, "s"]


@on_both_stores
def test_status_shows_lag_and_charts_only_this_tenants_stored_usage(api, tenant):
    call = converse(tenant).call(5)
    assert "convlog follow usage" in api.get("/status").text
    with pytest.raises(convlog.NotFoundError, match="convlog follow usage"):
        tenant.daily("usage", "total")
    converse(other := tenant.for_tenant(tenant.tenant + "2"))
    for log in (tenant, other):
        log.catch_up("usage")
    tenant.session("order-7").append(user("More"))
    page = api.get("/status").text
    assert f"{call.usage.input} input, {call.usage.output} output</title>" in page and "1 event behind" in page
    assert list(tenant.daily("usage", "total").values()) == [call.usage.total]
    assert tenant.daily("usage", "total", since=date.max) == {}
    with pytest.raises(convlog.InvalidInputError, match="int column 'model'"):
        tenant.daily("usage", "model")


def test_an_empty_tenant_is_told_what_to_do(api):
    hints = {
        "/": "convlog import",
        "/approvals": "Nothing is waiting",
        "/status": "Not verified",
        "/search?q=a": "No message",
    }
    assert [path for path, hint in hints.items() if hint not in api.get(path).text] == []
    assert [api.get(path).status_code for path in ("/sessions/s", "/users/u", "/sessions/~FF", "/nowhere")] == [404] * 4


@on_both_stores
def test_a_view_does_not_put_a_table_behind(tenant, connect):
    tenant.session("a").append(user("Hi"))
    tenant.catch_up("usage")
    assert connect(tenant.create_token("reviewer")).get("/sessions/a").status_code == 200
    assert [status.lag for status in tenant.status() if status.name == "usage"] == [0]


def test_unknown_tokens_are_never_shown_as_zero(api, tenant):
    chat = tenant.session("s", user="alice")
    with Model() as model:
        list(chat.record(model.client()).chat.completions.create(model="m", messages=[user("Hi")], stream=True))
    tenant.catch_up("usage")
    assert "Tokens not reported" in api.get("/sessions/s").text
    for path in (f"/sessions/s/calls/{chat.call().version}", "/sessions/s/calls"):
        assert "<dt>Input tokens</dt><dd>Not reported" in api.get(path).text
    assert "not counting 1 call whose tokens are unknown" in api.get("/status").text
    assert "unknown input, unknown output, 1 call unreported" in api.get("/status").text
    assert api.get("/v1/calls?session=s").json()["items"][0]["usage"]["total"] is None
