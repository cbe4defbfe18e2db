import base64

import httpx
import pytest
from serving import bearer, serving

import convlog
from convlog.repository import admin
from lib.intruder import contents, dump, intrude, shows
from support.messages import user


def test_a_token_names_its_tenant_and_role_in_any_process_until_it_is_revoked(log, open_log):
    other = open_log()
    secret = log.for_tenant("租户/1").create_token("bot", "write", actor="ops")
    token = other.authenticate(secret)
    assert (token.name, token.role, token.tenant) == ("bot", "write", "租户/1")
    assert (other.for_tenant("租户/1").tokens(), other.tokens()) == ([token], [])

    log.for_tenant("租户/1").revoke_token("bot")
    assert other.authenticate(secret) is None
    again = log.for_tenant("租户/1").create_token("bot")
    assert (other.authenticate(secret), other.authenticate(again).role) == (None, "read")


def test_only_a_hash_of_the_secret_is_stored(log, url):
    secret = log.create_token("bot")
    assert not shows(dump(url), secret.partition(".")[2])
    assert [(action.action, action.data) for action in log.actions()] == [
        ("create-token", {"name": "bot", "role": "read"})
    ]


def test_an_unknown_or_malformed_secret_creates_nothing(log, url):
    secret = log.create_token("bot")
    before, elsewhere = contents(url), base64.urlsafe_b64encode(b"nobody").decode()
    prefix, _, random = secret.partition(".")
    wrong = [None, "", "x", secret + "\n", secret[:-1], f"{prefix}.{'A' * 43}", f"convlog_{elsewhere}.{random}"]
    wrong += [f"convlog_____.{random}", f"convlog_AAAAA.{random}", "退" * 60, "convlog_" + "A" * 10**6]
    assert [log.authenticate(each) for each in wrong] == [None] * len(wrong)
    assert contents(url) == before


def test_a_secret_does_not_work_under_another_tenants_name(log):
    ours, theirs = log.create_token("bot"), log.for_tenant("other").create_token("bot")
    assert log.authenticate(f"{theirs.partition('.')[0]}.{ours.partition('.')[2]}") is None


def test_a_taken_name_an_unknown_one_and_a_wrong_role_are_refused(log):
    with pytest.raises(convlog.NotFoundError):
        log.revoke_token("bot")
    log.create_token("bot")
    with pytest.raises(convlog.ConflictError, match="already has a token 'bot'"):
        log.create_token("bot", "admin")
    with pytest.raises(convlog.NotFoundError, match="no token 'bob'"):
        log.revoke_token("bob")
    with pytest.raises(convlog.InvalidInputError, match="read, write, review or admin"):
        log.create_token("root", "root")
    assert [(token.name, token.role) for token in log.tokens()] == [("bot", "read")]


@pytest.mark.parametrize("key", [convlog.generate_key()], ids=["keyed"])
@pytest.mark.parametrize("edit", ["repeat the grant", "remove the revocation"])
def test_editing_a_keyed_database_does_not_bring_a_token_back(log, open_log, url, edit):
    secret = log.create_token("bot", "admin")
    log.revoke_token("bot")
    log.note_view("search")
    with intrude(url) as intruder:
        if edit == "repeat the grant":
            intruder.sql("UPDATE events SET body = (SELECT body FROM events WHERE version = 1) WHERE version = 3")
        else:
            intruder.sql("DELETE FROM events WHERE version = 2")
    with pytest.raises(convlog.TamperedError):
        open_log().authenticate(secret)


def test_a_check_reads_few_events_however_long_the_record_and_none_while_it_stands_still(log, open_log, monkeypatch):
    secret = log.create_token("bot")
    for _ in range(100):
        log.note_view("search")
    log.authenticate(secret)
    read, rows = [], admin.History.rows
    monkeypatch.setattr(admin.History, "rows", lambda *given: (read.append(row) or row for row in rows(*given)))
    other = open_log()
    assert other.authenticate(secret) and 0 < len(read) < 16
    read.clear()
    assert other.authenticate(secret) and read == []
    assert log.verify().ok


def test_the_restricted_role_serves_everything_but_erasure(postgres_url, app_url):
    with convlog.open(postgres_url) as owner, convlog.open(app_url) as app:
        secret = owner.create_token("bot")
        owner.catch_up("usage")
        app.session("s").append(user("Hi"))
        for _ in range(20):
            app.note_view("conversation", session="s", actor="bot")
        assert app.authenticate(secret).name == "bot"
        assert app.daily("usage", "total") == {}
        owner.revoke_token("bot")
        assert app.authenticate(secret) is None
        with serving(app) as (address, _):
            headers = bearer(owner.create_token("dpo", "admin"))
            refused = httpx.post(f"{address}/v1/erase", json={"session": "s"}, headers=headers, trust_env=False)
        assert (refused.status_code, refused.json()["code"]) == (403, "forbidden")


def test_the_record_of_a_view_names_nobody_once_they_are_erased(log, url):
    log.session("private-session", user="private-user").append(user("Hi"))
    log.note_view("conversation", session="private-session", actor="reviewer")
    log.note_view("facts", user="private-user", actor="reviewer")
    assert [(a.session, a.user) for a in log.recent_actions()] == [(None, "private-user"), ("private-session", None)]
    log.erase(user="private-user")
    assert [(a.action, a.actor, a.session, a.user) for a in log.recent_actions(3)] == [
        ("view", "reviewer", None, None)
    ] * 2
    assert not shows(dump(url), "private-")
    with pytest.raises(convlog.NotFoundError):
        log.note_view("conversation", session="private-session")


def test_the_record_is_paged_newest_first(log):
    assert log.recent_actions() == []
    for number in range(5):
        log.create_token(f"t{number}")
    first = log.recent_actions(limit=3)
    rest = log.recent_actions(first[-1].number, 3)
    assert first + rest == list(log.actions())[::-1]
    assert log.recent_actions(rest[-1].number) == log.recent_actions(0) == log.recent_actions(limit=0) == []
