"""Tokens that expire, or that reach one user. The walks cover every route, so a new one cannot be forgotten."""

import io
import re
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from litestar import get
from serving import converse, on_both_stores, serving
from test_closed import ADMIN, OPEN, REVIEW, WRITE, routes, signed_in, visit

import convlog
from convlog.privacy import tokens
from convlog.server.gate import Caller
from convlog.server.routing import route
from lib.intruder import dump, shows
from support.messages import user

ONE_DAY = timedelta(days=1)


@pytest.fixture
def two_days_on(monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + 2 * ONE_DAY

    return lambda: monkeypatch.setattr(tokens, "datetime", Later)


def limited_routes(app):
    handlers = ((each, method, pair[0]) for each in app.routes for method, pair in each.route_handler_map.items())
    return {f"{method} {each.path_format}" for each, method, handler in handlers if handler.opt.get("limited")}


def text_of(response):
    if not response.content.startswith(b"PK"):
        return response.text
    archive = zipfile.ZipFile(io.BytesIO(response.content))
    return "".join(archive.read(name).decode() for name in archive.namelist())


@pytest.mark.parametrize("role", ["write", "review"])
def test_on_every_route_another_users_session_looks_missing(site, tenant, connect, role):
    empty = tenant.for_tenant(tenant.tenant + "2")
    chat = converse(tenant, word="classified")
    chat.request_approval("refund", id="yes"), chat.request_approval("refund", id="no")
    before, allowed = [(info.id, info.version) for info in tenant.sessions()], limited_routes(site.app)
    here, there = (connect(log.create_token("app", role, user="bob")) for log in (tenant, empty))
    for each in (each for each in routes(site.app) if each not in OPEN):
        taken, missing = visit(here, each), visit(there, each)
        assert "classified" not in text_of(taken) and taken.status_code < 500, each
        assert each in allowed or taken.status_code == 403, each
        if started := list(empty.sessions()):  # a tenant has one session of an id, so this write cannot succeed
            assert (taken.status_code, "is taken" in taken.text) == (409, True), each
            empty.erase(session=started[0].id)
        else:
            assert taken.status_code == missing.status_code, each
            if each.split()[1].startswith("/v1"):
                assert missing.text.replace(empty.tenant, tenant.tenant) == taken.text, each
    assert [(info.id, info.version) for info in tenant.sessions()] == before
    assert not [each for each in tenant.actions() if each.session or each.user == "alice"]


def test_every_route_that_takes_a_limited_token_serves_its_user_and_shows_no_other(site, tenant, connect):
    chat = converse(tenant)
    converse(tenant, "theirs", "bob", "classified", "their-fork")
    started = chat.start_tool("find")
    chat.request_approval("refund", id="yes"), chat.request_approval("refund", id="no")
    writer, reviewer = (connect(tenant.create_token(role, role, user="alice")) for role in ("write", "review"))
    allowed = limited_routes(site.app) & set(routes(site.app))
    assert allowed >= WRITE | REVIEW and not allowed & ADMIN
    for each in sorted(sorted(allowed), key="POST /v1/delete".__eq__):
        response = visit(reviewer if each in REVIEW else writer, each, expect=chat.version, started=started)
        assert response.status_code < 400, (each, response.text)
        assert not re.search("classified|theirs|their-fork|bob", text_of(response)), each


def test_a_route_that_says_nothing_refuses_a_limited_token_and_one_that_errs_reaches_no_further(tenant, connect):
    @route("GET", "/v1/silent", "read")
    def silent(caller: Caller) -> str:
        return "shown"

    @get("/v1/bare", opt={"role": "read"})
    async def bare() -> str:
        return "shown"

    @route("GET", "/v1/careless", "read", limited=True)
    def careless(caller: Caller) -> int:
        return len(list(caller.log.feed()))

    with serving(tenant) as (address, app):
        for handler in (silent, bare, careless):
            app.register(handler)
        full, limited = (connect(tenant.create_token(str(who), user=who and "bob"), address) for who in (None, 1))
        for path in ("/v1/silent", "/v1/bare", "/v1/careless"):
            assert (full.get(path).status_code, limited.get(path).status_code) == (200, 403)


def test_a_limited_token_starts_sessions_for_its_user_alone(tenant, connect):
    tenant.session("theirs", user="alice").append(user("Hi"), idempotency_key="k")
    tenant.session("anonymous").append(user("Hi"))
    api, body = connect(tenant.create_token("app", "write", user="bob")), {"messages": [user("Hi")]}
    assert api.post("/v1/messages?session=a", json=body | {"user": "alice"}).status_code == 403
    assert api.post("/v1/messages?session=b", json=body).status_code == 200
    assert api.post("/v1/messages?session=theirs", json=body, headers={"Idempotency-Key": "k"}).status_code == 409
    assert api.post("/v1/assign?session=b", json={"user": "alice"}).status_code in (400, 409)
    assert api.post("/v1/assign?session=anonymous", json={"user": "bob"}).status_code == 404
    assert api.post("/v1/fork?session=b", json={"id": "theirs"}).status_code == 409
    for path in ("sessions?", "facts?", "approvals?", "search?q=Hi&", "window?session=theirs&"):
        assert {api.get(f"/v1/{path}user={name}").status_code for name in ("alice", "nobody")} == {403}
    assert {info.id: info.user for info in tenant.sessions()} == {"theirs": "alice", "anonymous": None, "b": "bob"}


def test_a_session_named_like_anothers_deleted_one_does_not_export_it(log):
    (theirs := log.session("theirs", user="alice")).append(user("classified"))
    opaque_id, bob = theirs.delete(), log.for_user("bob")
    bob.session(opaque_id).append(user("Hi"))
    with pytest.raises(convlog.NotFoundError):
        bob.export(io.BytesIO(), session=opaque_id)
    with pytest.raises(convlog.ForbiddenError):
        bob.for_user("alice")


def test_an_expired_token_is_refused_on_every_route_and_in_a_cookie(site, tenant, connect, two_days_on):
    secret = tenant.create_token("temp", "admin", expires=ONE_DAY)
    clients = connect(secret), signed_in(connect(), secret)
    assert [client.get("/").status_code for client in clients] == [200, 200]
    two_days_on()
    closed = [each for each in routes(site.app) if each not in OPEN]
    assert {visit(client, each).status_code for client in clients for each in closed} == {401}
    assert connect().post("/sign-in", data={"token": secret}).status_code == 401
    assert tenant.tokens() == []
    assert tenant.authenticate(tenant.create_token("temp")).expires is None


def test_a_revoked_token_no_longer_reads_the_description(api, tenant):
    assert api.get("/v1/openapi.json").status_code == 200
    tenant.revoke_token("shop")
    assert api.get("/v1/openapi.json").status_code == 401


def test_erasing_the_user_ends_the_token_for_good_and_leaves_no_name(log, url):
    secret = log.create_token("app", user="private-user")
    log.for_user("private-user").session("s").append(user("a secret"))
    log.redact("secret", user="private-user")
    assert log.authenticate(secret).user == next(log.actions()).user == "private-user"
    log.erase(user="private-user")
    assert not shows(dump(url), "private-user") and "private-user" not in repr(list(log.actions()))
    log.session("s", user="private-user").append(user("Hi"))
    assert (log.authenticate(secret), log.tokens(), log.verify().ok) == (None, [], True)


def test_receipts_end_limited_tokens_in_a_restored_backup(tmp_path):
    with convlog.open(f"sqlite:///{tmp_path}/live.db") as live:
        secrets = [live.create_token(name, user=who) for name, who in (("a", "alice"), ("b", "bob"), ("c", "carol"))]
        live.copy_to(f"sqlite:///{tmp_path}/backup.db")
        live.erase(user="alice"), live.revoke_token("b")
        with convlog.open(f"sqlite:///{tmp_path}/backup.db") as backup:
            backup.reapply(live.receipt())
            assert [token and token.user for token in map(backup.authenticate, secrets)] == [None, None, "carol"]


def test_the_first_release_cannot_take_a_limited_secret_for_a_full_one(tenant):
    its_form = re.compile(r"convlog_([\w-]{2,1400})\.[\w-]{43}", re.ASCII)
    assert its_form.fullmatch(tenant.create_token("full"))
    for secret in (tenant.create_token("a", user="bob"), tenant.create_token("b", expires=ONE_DAY)):
        assert not its_form.fullmatch(secret)
        assert tenant.authenticate(its_form.match(secret)[0]) is None


@pytest.mark.parametrize(
    "options",
    [
        {"role": "admin", "user": "bob"},
        {"user": "Bot"},
        {"user": ""},
        {"expires": -ONE_DAY},
        {"expires": timedelta.max},
        {"expires": datetime(2999, 1, 1)},
        {"expires": 60},
    ],
)
def test_limits_that_make_no_sense_are_refused(tenant, options):
    with pytest.raises(convlog.InvalidInputError):
        tenant.create_token("the-bot", **options)
    assert tenant.tokens() == []


@on_both_stores
def test_an_admin_grants_over_http_a_token_that_does_not_outlive_its_own(tenant, connect):
    until = datetime.now(UTC) + ONE_DAY
    api = connect(tenant.create_token("backend", "admin", expires=until))
    token = tenant.authenticate(api.post("/v1/grant", json={"name": "app", "user": "bob"}).json()["token"])
    assert (token.user, token.role, token.expires) == ("bob", "read", until)
    assert [each["user"] for each in api.get("/v1/tokens").json()["tokens"]] == [None, "bob"]
    api.post("/v1/revoke", json={"name": "app"}).raise_for_status()
    assert [each.name for each in tenant.tokens()] == ["backend"]
