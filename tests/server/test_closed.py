"""Walks every route that the application has, so a new one cannot be forgotten."""

import http.client
import re

import pytest
from serving import bearer, converse, serving

import convlog
from lib.intruder import contents
from support.messages import user

OPEN = {"GET /v1/health", "GET /sign-in", "POST /sign-in", "GET /static/{name}"}
WRITE = {f"POST /v1/{name}" for name in ("messages", "facts", "forget", "reduce", "undo", "label", "fork")}
WRITE |= {f"POST /v1/{name}" for name in ("events", "assign", "start-tool", "finish-tool", "request-approval")}
WRITE |= {"POST /sessions/{key}/fork", "POST /v1/delete", "POST /v1/calls"}
WRITE |= {"POST /v1/feedback"}
WRITE |= {"POST /v1/switch"}
REVIEW = {"POST /v1/review", "POST /v1/approve", "POST /v1/deny"}
ADMIN = {"GET /metrics", "POST /v1/erase", "GET /record", "GET /v1/tokens", "POST /v1/grant", "POST /v1/revoke"}
ADMIN |= {"POST /v1/scan"}
ADMIN |= {"GET /record/holds"}
REVIEW |= {"POST /approvals/{key}", "POST /sessions/{key}/feedback"}
BODIES = {
    "feedback": {"version": 1, "score": 1},
    "review": {"version": 1, "score": 1},
    "messages": {"messages": [user("Hi")]},
    "facts": {"facts": {"a": 1}},
    "forget": {"names": ["a"]},
    "reduce": {"through": 1, "summary": "Short"},
    "fork": {"id": "another"},
    "label": {"title": "Mine"},
    "events": {"kind": "shop.rating"},
    "calls": {"url": "/v1/responses", "request": "{}", "response": "{}", "latency": 1},
    "assign": {"user": "alice"},
    "start-tool": {"tool": "find"},
    "request-approval": {"id": "new", "tool": "refund"},
    "approve": {"id": "yes"},
    "deny": {"id": "no"},
    "grant": {"name": "granted"},
    "revoke": {"name": "granted"},
    "erase": {"user": "alice", "dry_run": True},
}
QUERIES = {f"/v1/{name}": {"session": "order-7", "version": 5} for name in ("call", "request")}
QUERIES |= {"/v1/approvals": {}, "/v1/approval": {"session": "order-7", "id": "yes"}}
QUERIES |= {"/v1/latest": {"session": "order-7", "kind": "shop.feedback"}}
QUERIES |= {"/v1/search": {"q": "Where"}, "/v1/sessions": {}, "/v1/verify": {}, "/v1/erase": {}}
QUERIES |= {"/v1/experiments": {}, "/v1/experiment": {"name": "x"}}
QUERIES |= {"/v1/tokens": {}, "/v1/grant": {}, "/v1/revoke": {}}
QUERIES |= {"/v1/usage": {}, "/v1/table": {"name": "audit", "format": "csv", "session": "order-7"}}
QUERIES |= {"/v1/conversations": {}, "/v1/users": {}, "/v1/alternatives": {"session": "order-7", "version": 1}}
QUERIES |= {"/v1/scan": {}}


def routes(app):
    found = {f"{method} {route.path_format}" for route in app.routes for method in route.methods - {"OPTIONS"}}
    return sorted(found - {"GET /v1", "GET /v1/{path}"})  # the framework's own answers to an unknown path


def visit(client, route, expect=1, started=1, word="parcel"):
    """A request that would succeed for the owner of `order-7`."""
    method, path = route.split()
    key = {"users": "alice", "experiments": "x"}.get(path.split("/")[1], "order-7")
    path = path.format(key=key, other="retry", version=5, name="icon.svg")
    query = QUERIES.get(path, {"session": "order-7"}) if path.startswith("/v1") else {"q": "Where", "form": "archive"}
    query = {} if path == "/metrics" else query
    if method != "POST" or path.startswith("/v1"):
        bodies = BODIES | {"undo": {"expect": expect}, "finish-tool": {"started": started}}
        body = bodies.get(path.rpartition("/")[2], {}) if method == "POST" else None
        return client.request(method, path, params=query, json=body)
    if path.startswith("/approvals"):  # the request that `converse` made
        return client.post(path, data={"approval": word, "decision": "deny", "_csrf_token": csrf(client)})
    return client.post(path, params=query, data={"at": 1, "verdict": "good", "_csrf_token": csrf(client)})


def csrf(client):
    client.get("/sign-in")
    return next(cookie.value for cookie in client.cookies.jar if cookie.name.endswith("_csrf"))


def signed_in(client, secret):
    assert client.post("/sign-in", data={"token": secret}).status_code == 303
    return client


def test_every_route_refuses_no_token_a_weaker_role_and_another_tenant(site, tenant, connect, model):
    chat, closed = converse(tenant, word="classified"), [route for route in routes(site.app) if route not in OPEN]
    secrets = {role: tenant.create_token(role, role) for role in convlog.ROLES}
    revoked = connect(tenant.create_token("gone", "admin"))
    assert revoked.get("/").status_code == 200
    tenant.revoke_token("gone")
    tenant.session("tried").record(model.client()).responses.create(model="small", input="classified")
    tenant.experiment(model.client(), name="x", sessions="tried")
    started = chat.start_tool("find")
    chat.request_approval("refund", id="yes"), chat.request_approval("refund", id="no")
    reader, writer, reviewer, owner = (connect(secrets[role]) for role in convlog.ROLES)
    assert set(closed) >= WRITE | REVIEW | ADMIN and len(closed) > 35

    before = contents(site.url)["events"]
    for client in (connect(), connect("nonsense"), revoked):
        for route in closed:
            response = visit(client, route)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), route
            assert "classified" not in response.text and tenant.tenant not in response.text
    for client, beyond in ((reader, WRITE | REVIEW | ADMIN), (writer, REVIEW | ADMIN), (reviewer, WRITE | ADMIN)):
        assert {route: visit(client, route).status_code for route in beyond} == dict.fromkeys(beyond, 403)
    assert contents(site.url)["events"] == before

    version, stranger = chat.version, connect(tenant.for_tenant(tenant.tenant + "2").create_token("other", "admin"))
    for route in closed:
        response = visit(stranger, route)
        assert response.status_code < 500 and b"classified" not in response.content, route
    assert (chat.version, len(chat.family())) == (version, 2)

    for route in sorted(closed, key="POST /v1/delete".__eq__):  # so the refusals were of good requests
        client = owner if route in ADMIN else writer if route in WRITE else reviewer if route in REVIEW else reader
        response = visit(client, route, expect=chat.version, started=started, word="classified")
        assert response.status_code < 400, (route, response.text)
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert (response.headers["cache-control"], response.headers["referrer-policy"]) == ("no-store", "no-referrer")


def test_a_form_needs_its_csrf_token_and_its_own_site(tenant, connect):
    chat, client = converse(tenant), signed_in(connect(), tenant.create_token("bot", "write"))
    form, path = {"at": 1, "_csrf_token": csrf(client)}, "/sessions/order-7/fork"
    assert client.post(path, data={"at": 1}).status_code == 403
    assert client.post(path, data=form | {"_csrf_token": csrf(connect())}).status_code == 403
    assert client.post(path, data=form, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert len(chat.family()) == 2
    assert client.post(path, data=form).status_code == 303


def test_the_cookie_hides_the_token_does_not_open_the_api_and_ends_with_it(tenant, connect):
    secret, client = tenant.create_token("bot"), connect()
    cookie = client.post("/sign-in", data={"token": secret}).headers.get_list("set-cookie")[0]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and secret.partition(".")[2] not in cookie
    assert (client.get("/").status_code, client.get("/v1/sessions").status_code) == (200, 401)
    behind_tls = connect().post("/sign-in", data={"token": secret}, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in behind_tls.headers.get_list("set-cookie")[0] and "Secure" not in cookie
    tenant.revoke_token("bot")
    assert client.get("/").status_code == 401


@pytest.mark.parametrize("next", ["//elsewhere.invalid", "/\\elsewhere.invalid", "http://elsewhere.invalid", "/a\nb"])
def test_signing_in_leads_only_to_this_site(tenant, connect, next):
    response = connect().post("/sign-in", data={"token": tenant.create_token("bot"), "next": next})
    assert response.headers["location"] == "/"


def test_servers_that_share_a_secret_share_sign_ins_and_a_runs_token_ends_with_it(site, tenant, connect):
    with serving(tenant, secret="s" * 32, run_token="r" * 43) as (one, _), serving(tenant, secret="s" * 32) as (two, _):
        for secret, status in ((tenant.create_token("bot"), 200), ("r" * 43, 401)):
            [cookie] = signed_in(connect(address=one), secret).cookies.items()
            sent = {"Cookie": "=".join(cookie)}
            assert connect(address=two).get("/", headers=sent).status_code == status


def test_another_host_name_is_refused(api):
    assert api.get("/v1/sessions", headers={"Host": "rebound.invalid"}).status_code == 400
    assert api.get("/sign-in", headers={"Host": "rebound.invalid"}).status_code == 400


@pytest.mark.parametrize("site", ["sqlite", "postgres"], indirect=True)
def test_only_the_health_check_answers_to_a_pods_address(api, connect):
    for host in ("192.0.2.17:8700", "[2001:db8::17]:8700"):
        assert connect().get("/v1/health", headers={"Host": host}).json() == {"status": "ok"}
        for path in ("/v1/sessions", "/v1/openapi.json", "/sign-in", "/static/icon.svg"):
            assert api.get(path, headers={"Host": host}).status_code == 400


@pytest.mark.parametrize(
    ("path", "known", "status"),
    [("/v1/messages?session=s", True, 413), ("/v1/messages?session=s", False, 401), ("/sign-in", False, 413)],
)
def test_a_huge_body_is_refused_before_it_is_sent(site, tenant, path, known, status):
    connection = http.client.HTTPConnection(site.address.removeprefix("http://"), timeout=10)
    headers = {"Content-Length": str(2**26 + 1), **(bearer(tenant.create_token("bot", "write")) if known else {})}
    connection.request("POST", path, headers=headers)
    response = connection.getresponse()
    assert (response.status, b"67,108,864 bytes" in response.read()) == (status, known)
    connection.close()


def test_the_docs_page_lists_every_operation_and_loads_nothing_from_elsewhere(api):
    page, paths = api.get("/docs").text, api.get("/v1/openapi.json").json()["paths"]
    assert len(paths) > 15 and all(f"<code>{path}</code>" in page for path in paths)
    assert re.findall(r'(?:src|href)="(?!/\w|/"|#)', page) == []


def test_only_the_listed_static_files_are_served(connect):
    client = connect()
    assert client.get("/static/inspector.css").headers["content-type"].startswith("text/css")
    assert client.get("/static/inspector.js").headers["content-type"].startswith("text/javascript")
    assert client.get("/static/icon.svg").text.startswith("<svg")
    assert {client.get(f"/static/{name}").status_code for name in ("%00", "a" * 300, "..%2Fapp.py")} == {404}
