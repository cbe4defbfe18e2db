import http.client
import json
from datetime import UTC, datetime

import pytest
from serving import ODD_IDS, bearer, converse, on_both_stores, serving

import convlog
from convlog.repository.database import Database
from lib.intruder import intrude, stream_of
from support.messages import assistant, user
from support.workers import in_threads


def get(api, path, **query):
    response = api.get(f"/v1/{path}", params=query)
    assert response.status_code == 200, response.text
    return response.json()


def post(api, path, session=None, headers=None, **body):
    return api.post(f"/v1/{path}", params={"session": session} if session else {}, json=body, headers=headers)


def pages(api, path, **query):
    page = get(api, path, **query)
    yield page["items"]
    while page["next"]:
        page = get(api, path, **query, cursor=page["next"])
        yield page["items"]


def code(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


@on_both_stores
def test_a_turn_is_written_under_the_tokens_name(api, tenant):
    assert get(api, "window", session="s") == {"messages": [], "version": 0}
    assert post(api, "messages", "s", messages=[user("Hi"), assistant("Hello")], user="alice").json() == {"version": 2}
    assert post(api, "facts", "s", facts={"city": "Oslo", "pet": "cat"}, about=1).json() == {"version": 4}
    assert post(api, "forget", "s", names=["pet"]).json() == {"version": 5}
    assert post(api, "reduce", "s", through=1, summary="Greeted").json() == {"version": 6}
    assert post(api, "label", "s", title="Greeting").json() == {"version": 7}
    assert get(api, "window", session="s", last=1) == {"messages": tenant.session("s").window(last=1), "version": 7}
    assert post(api, "undo", "s", expect=7).json() == {"version": 8}

    assert get(api, "window", session="s", at=2)["messages"] == [user("Hi"), assistant("Hello")]
    assert get(api, "facts", user="alice")["facts"]["city"]["about"] == 1
    assert list(get(api, "facts", session="s", at=4)["facts"]) == ["city", "pet"]
    assert get(api, "session", session="s")["title"] == "Greeting"
    assert {event.actor for event in tenant.session("s").events(after=0)} == {"shop"}


def test_a_stale_version_conflicts_and_a_repeated_key_writes_once(api, tenant):
    once = {"Idempotency-Key": "req-1"}
    answers = [post(api, "messages", "s", once, messages=[user("Hi")], expect=0).json() for _ in range(2)]
    assert answers == [{"version": 1}] * 2
    assert code(post(api, "messages", "s", messages=[user("Late")], expect=0)) == (409, "conflict")
    assert tenant.session("s").messages() == [user("Hi")]


@on_both_stores
def test_any_id_names_its_own_session(api, tenant):
    for id in ODD_IDS:
        assert post(api, "messages", id, messages=[user(id)], user=id).json() == {"version": 1}
    for id in ODD_IDS:
        assert get(api, "window", session=id)["messages"] == tenant.session(id).messages() == [user(id)]
        assert [info["id"] for info in get(api, "sessions", user=id)["items"]] == [id]
    assert code(api.get("/v1/window?session=%FF")) == (400, "invalid-input")


@on_both_stores
def test_messages_come_back_byte_for_byte(api):
    message = f'{{"z":null,"role":"user","content":"a\\u0000b 退款","n":{10**40 + 1},"f":1.0,"a":{{"y":1,"x":[]}}}}'
    assert api.post("/v1/messages?session=s", content=f'{{"messages": [{message}]}}').status_code == 200
    for path in ("window", "messages", "events"):
        assert message in api.get(f"/v1/{path}?session=s").text


def test_a_lone_surrogate_is_mended_and_a_byte_order_mark_passes(api):
    body = '\ufeff{"messages": [{"role": "user", "content": "a\\ud83d \\ud83d\\ude00", "\\udc00": 1}]}'
    assert api.post("/v1/messages?session=s", content=body).status_code == 200
    assert get(api, "window", session="s")["messages"] == [user("a\ufffd 😀") | {"\ufffd": 1}]


BAD_BODIES = {
    "NaN": ('{"messages": [{"role": "user", "n": [NaN]}]}', "messages[0]['n'][0] is nan"),
    "overflow": ('{"messages": [{"role": "user", "n": 1e999}]}', "is inf"),
    "deep": ('{"messages": [{"role": "user", "n": ' + "[" * 200 + "]" * 200 + "}]}", "128 levels"),
    "bottomless": ("[" * 100_000, "recursion"),
    "long number": ('{"messages": [{"role": "user", "n": ' + "9" * 5000 + "}]}", "digits"),
    "no role": ('{"messages": [{"role": "user"}, {}]}', "messages[1]"),
    "misspelt": ('{"messages": [{"role": "user"}], "expected": 3}', "unknown field `expected`"),
    "an actor": ('{"messages": [{"role": "user"}], "actor": "boss"}', "unknown field `actor`"),
    "text for a number": ('{"messages": [{"role": "user"}], "expect": "0"}', "$.expect"),
    "surrogate id": ('{"messages": [{"role": "user"}], "user": "\\ud800"}', "surrogate"),
    "not UTF-8": (b'{"messages": [{"role": "\xff"}]}', "utf-8"),
    "empty": ("", "body is empty"),
}


@pytest.mark.parametrize(("body", "cause"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_bad_body_is_refused_with_its_cause(api, tenant, body, cause):
    response = api.post("/v1/messages?session=s", content=body)
    assert code(response) == (400, "invalid-input")
    assert cause in response.json()["detail"]
    assert not tenant.session("s").exists


@on_both_stores
def test_pages_cover_everything_once(api, tenant):
    chat = converse(tenant)
    back = [
        entry["message"] for page in reversed([*pages(api, "messages", session=chat.id, limit=2)]) for entry in page
    ]
    assert back == chat.messages()

    def every(path, **query):
        return [item for page in pages(api, path, **query) for item in page]

    events = every("events", session=chat.id, limit=4)
    assert [(e["version"], e["kind"], e["link"]) for e in events] == [
        (e.version, e.kind, e.link.hex()) for e in chat.events()
    ]
    audit = every("audit", session=chat.id, limit=4)
    assert [(r["version"], r["detail"]) for r in audit] == [(r["version"], r["detail"]) for r in chat.view("audit")]
    assert every("calls", session=chat.id, limit=4) == every("calls", session=chat.id) != []
    hits = every("search", q="parcel", limit=2)
    assert [hit["message"] for hit in hits] == [hit.message for hit in tenant.search("parcel")] and len(hits) > 2
    assert code(api.get("/v1/events", params={"session": chat.id, "cursor": "?"})) == (400, "invalid-input")


@on_both_stores
def test_sessions_written_in_the_same_microsecond_are_each_listed_once(api, tenant, monkeypatch):
    for number in range(9):
        monkeypatch.setattr(Database, "now", lambda *_, number=number: 10**15 + number // 4 * 10**6)
        tenant.session(f"s{number}").append(user("Hi"))
    listed = [info["id"] for page in pages(api, "sessions", limit=3) for info in page]
    assert listed == [info.id for info in tenant.sessions()] and len(listed) == 9
    since, until = (datetime.fromtimestamp(10**9 + second, UTC).isoformat() for second in (1, 2))
    middle = [info["id"] for page in pages(api, "sessions", limit=3, since=since, until=until) for info in page]
    assert sorted(middle) == ["s4", "s5", "s6", "s7"]


def test_the_request_behind_an_answer_is_exact_until_it_is_redacted(api, tenant):
    chat, query = converse(tenant), {"session": "order-7", "version": 4}
    response = api.get("/v1/request", params=query)
    assert (response.content, response.headers["convlog-exact"]) == (chat.call(5).request, "true")
    assert get(api, "call", **query)["sent"] == json.loads(response.content)["messages"]
    tenant.redact("Where is", user="alice")
    response = api.get("/v1/request", params=query)
    assert b"Where is" not in response.content and response.headers["convlog-exact"] == "false"


def test_a_fork_starts_from_its_version(api, tenant):
    tenant.session("s").append(user("a"), assistant("b"))
    made = post(api, "fork", "s", before=2, id="t", sandbox=True)
    assert (made.status_code, made.json()["forked_at"], made.json()["sandbox"]) == (201, 1, True)
    assert tenant.session("t").messages() == [user("a")]
    assert (
        code(post(api, "fork", "s", at=9, id="u")) == code(post(api, "fork", "nothing", id="u")) == (404, "not-found")
    )


@on_both_stores
def test_erasure_can_be_tried_is_stopped_by_a_hold_and_leaves_the_log_verifiable(api, tenant):
    converse(tenant)
    assert sorted(post(api, "erase", user="alice", dry_run=True).json()["sessions"]) == ["order-7", "retry"]
    tenant.hold(user="alice")
    assert code(post(api, "erase", user="alice")) == (409, "held")
    tenant.release(user="alice")
    assert code(post(api, "erase")) == (400, "invalid-input")
    assert post(api, "erase", user="alice", reason="asked").json()["users"] == ["alice"]
    assert code(api.get("/v1/messages?session=order-7")) == (404, "not-found")
    assert post(api, "erase", user="alice").json()["sessions"] == []
    assert post(api, "verify").json()["ok"] is True
    assert [(each.action, each.actor) for each in tenant.recent_actions(limit=2)] == [
        ("verify", "shop"),
        ("erase", "shop"),
    ]


def test_tampering_is_an_error_and_verify_says_where(api, tenant, site):
    chat = tenant.session("s")
    chat.append(user("a"), assistant("b"))
    with intrude(site.url) as intruder:
        intruder.sql("UPDATE events SET micros = 1 WHERE stream = ? AND version = 1", stream_of(chat))
    assert code(api.get("/v1/window?session=s")) == (500, "tampered")
    assert "The record was tampered with" in api.get("/sessions/s").text
    report = post(api, "verify").json()
    assert (report["ok"], report["problems"][0]["session"], report["problems"][0]["version"]) == (False, "s", 1)


@on_both_stores
def test_concurrent_clients_lose_nothing(api, tenant):
    def write(number, together):
        together()
        return [post(api, "messages", "s", messages=[user(f"{number}.{turn}")]).raise_for_status() for turn in range(4)]

    in_threads(16, write)
    assert sorted(m["content"] for m in tenant.session("s").messages()) == sorted(
        f"{number}.{turn}" for number in range(16) for turn in range(4)
    )


def test_a_request_that_waits_for_the_store_holds_up_no_other(api, tenant, monkeypatch):
    def wait(*_, **__):
        meet()
        meet()
        return verify(tenant)

    def act(number, together):
        nonlocal meet
        meet = together
        if number:
            return post(api, "verify").raise_for_status()
        together()
        post(api, "messages", "s", messages=[user("Hi")]).raise_for_status()
        return together()

    meet, verify = None, convlog.Log.verify
    monkeypatch.setattr(convlog.Log, "verify", wait)
    in_threads(2, act)
    assert tenant.session("s").version == 1


def test_health_fails_with_the_store_and_tells_a_stranger_nothing(postgres_url, cluster, connect):
    with convlog.open(postgres_url) as log, serving(log) as (address, _):
        secret, client = log.create_token("bot"), connect(address=address)
        assert client.get("/v1/health").json() == {"status": "ok"}
        database = postgres_url.rpartition("/")[2]
        cluster.sql(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        cluster.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{database}'")
        for response in (client.get("/v1/health"), client.get("/v1/sessions", headers=bearer(secret))):
            assert code(response) == (503, "unavailable") and database not in response.text


def test_an_option_in_the_query_that_would_be_ignored_is_refused(api, tenant):
    chat, reply = tenant.session("a", user="alice"), {"messages": [assistant("Hello")]}
    chat.append(user("Hi"))
    for response in (
        api.post("/v1/erase?dry_run=true", json={"user": "alice"}),
        api.post("/v1/messages?session=a&expect=0", json=reply),
        api.post("/v1/messages?session=b&session=a", json=reply),
        api.get("/v1/messages?session=a&user=bob"),
        api.get("/v1/sessions?usr=bob"),
    ):
        assert code(response) == (400, "invalid-input")
    assert chat.window() == [user("Hi")]


def test_an_undo_or_a_fork_that_could_not_be_retried_safely_is_refused(api, tenant):
    chat = tenant.session("a")
    chat.append(user("Hi"))
    for path, needed in (("undo", {"expect": 1}), ("fork", {"id": "b"})):
        assert code(post(api, path, "a")) == (400, "invalid-input")
        assert code(post(api, path, "a", {"Idempotency-Key": "k"}, **needed)) == (400, "invalid-input")
    assert (chat.version, len(chat.family())) == (1, 1)


@on_both_stores
def test_a_retried_undo_gets_its_first_answer_and_retracts_nothing_more(api, connect, tenant):
    chat, other = tenant.session("a"), connect(tenant.create_token("other", "write"))
    chat.append(user("a"), assistant("b"))
    chat.emit("shop.feedback")
    assert post(api, "undo", "a", expect=2).json() == {"version": 4}
    chat.append(assistant("c"))
    assert post(api, "undo", "a", expect=2).json() == {"version": 4}
    for client, expect in ((other, 2), (api, 1), (api, 4), (api, 99)):
        assert code(post(client, "undo", "a", expect=expect)) == (409, "conflict")
    assert chat.messages() == [user("a"), assistant("c")]


def test_each_other_write_that_is_sent_twice_leaves_what_one_leaves(api, tenant):
    chat = tenant.session("a", user="alice")
    chat.append(user("a"), assistant("b"))
    writes = {
        "facts": {"facts": {"city": "Oslo", "pet": "cat"}},
        "forget": {"names": ["pet"]},
        "reduce": {"through": 1, "summary": "Short"},
        "label": {"title": "Mine"},
        "fork": {"id": "b"},
    }
    for path, body in writes.items():
        post(api, path, "a", **body).raise_for_status()
        once = (chat.window(), chat.memory(), chat.title, len(chat.family()))
        assert post(api, path, "a", **body).status_code == (409 if path == "fork" else 200)
        assert (chat.window(), chat.memory(), chat.title, len(chat.family())) == once


def test_a_client_that_hangs_up_half_way_is_no_failure_of_the_servers(tenant, caplog):
    secret = tenant.create_token("bot", "write")
    with serving(tenant) as (address, _):  # stopping it waits for the request to end
        connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=10)
        headers = bearer(secret) | {"Content-Length": "100", "Expect": "100-continue"}
        connection.request("POST", "/v1/messages?session=s", headers=headers)
        assert b"100 Continue" in connection.sock.recv(100)
        connection.close()
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
    assert not tenant.session("s").exists


def test_an_empty_body_and_a_time_with_no_zone_are_told_what_to_send(api):
    assert "{}" in api.post("/v1/verify").json()["detail"]
    assert "2025-03-14T09:30:00Z" in api.get("/v1/sessions?since=2020-01-01").json()["detail"]
