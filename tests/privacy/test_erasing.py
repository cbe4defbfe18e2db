from datetime import timedelta

import pytest
from residue import recoverable, traces

import convlog
from lib.intruder import contents, intrude, stored_table
from support.samples import ids, read_everything, say, texts, use_everything
from support.workers import FORK, Child


def test_a_session_takes_its_forks_and_the_report_names_them(log):
    use_everything(log)
    log.session("fork").fork(id="grandchild")
    report = log.erase(session="chat")
    assert (sorted(report.sessions), report.users) == (["chat", "fork", "grandchild", "sandbox"], [])
    assert (ids(log), log.memory("alice"), log.verify().ok) == (["anonymous", "guest"], {"plan": "free"}, True)


def test_erasing_a_fork_leaves_its_parent_and_frees_no_claim(log, open_log):
    chat = log.session("chat")
    chat.append(say("one"))
    sibling = chat.fork(id="sibling")
    assert chat.fork(id="fork").claim("refund") is True
    assert log.erase(session="fork").sessions == ["fork"]
    assert [texts(chat), texts(sibling)] == [["one"], ["one"]]
    assert [info.id for info in chat.family()] == ["chat", "sibling"]
    assert [open_log().session("chat").claim("refund"), chat.fork(id="fork").claim("refund")] == [False, False]
    chat.assign("alice")
    assert log.verify().ok


@pytest.mark.parametrize("change", [lambda chat: chat.forget("city"), lambda chat: chat.remember({"city": "Bergen"})])
def test_erasing_a_correction_does_not_bring_the_older_value_back(log, open_log, change):
    log.session("first", user="alice").remember({"city": "Oslo", "name": "Alice"})
    change(log.session("second", user="alice"))
    log.erase(session="second")
    log.rebuild("memory")
    assert log.memory("alice") == open_log().memory("alice") == {"name": "Alice"}


def test_the_ids_are_free_again_for_anyone(log):
    log.session("chat", user="alice").append(say("old"), idempotency_key="key")
    log.erase(user="alice")
    assert log.session("chat", user="bob").append(say("new"), idempotency_key="key") == 1
    log.remember("alice", {"city": "Oslo"})
    assert (texts(log.session("chat")), log.memory("alice"), log.verify().ok) == (["new"], {"city": "Oslo"}, True)


def test_erasing_what_is_not_there_does_nothing(log, url):
    assert log.erase(user="alice").events == 0
    use_everything(log)
    before = contents(url)
    assert log.erase(user="chat").events == log.erase(session="alice").events == 0
    assert log.for_tenant("other").erase(user="alice").events == 0
    assert contents(url) == before


def test_the_record_says_who_and_why_and_no_longer_whom(log):
    log.session("chat", user="alice").append(say("hello"))
    log.redact("hello", user="alice", actor="dpo")
    assert [action.user for action in log.actions()] == ["alice"]
    log.erase(user="alice", actor="dpo", reason="request 17")
    assert [(a.action, a.user, a.session, a.actor, a.reason, a.data) for a in log.actions()] == [
        ("redact", None, None, "dpo", None, {"events": 1}),
        ("erase", None, None, "dpo", "request 17", {"sessions": 1, "users": 1, "events": 4}),
    ]


def test_a_tenant_is_emptied_and_no_other(log, url):
    acme = log.for_tenant("acme-corp")
    use_everything(log)
    acme.session("acme-chat", user="acme-user").append(say("acme-words"))
    use_everything(acme)
    before, planned = read_everything(log), acme.erase(tenant="acme-corp", dry_run=True)
    report = acme.erase(tenant="acme-corp")
    assert (sorted(report.sessions), report.events) == (sorted(planned.sessions), planned.events)
    assert (len(report.sessions), sorted(report.users)) == (6, ["acme-user", "alice", "bob"])
    assert (ids(acme), acme.memory("alice"), acme.verify().ok, read_everything(log)) == ([], {}, True, before)
    assert not traces(recoverable(url), "acme-")


def test_erased_tenants_are_still_found_by_name_and_by_jobs_that_cover_every_tenant(log, open_log):
    for name in ("acme", "globex"):
        log.for_tenant(name).session("chat").append(say("hello"))
        log.for_tenant(name).erase(tenant=name)
    open_log().change_key(key := convlog.generate_key())
    for name in ("acme", "globex"):
        tenant = open_log(tenant=name, key=key)
        assert [action.action for action in tenant.actions()] == ["erase", "change-key"]
        assert tenant.session("chat").append(say("anew")) == 1 and tenant.verify().ok


def test_a_tenant_that_is_used_again_after_its_erasure_is_stored_under_its_name(log, open_log, url):
    acme, follower = log.for_tenant("acme"), open_log()
    acme.session("chat").append(say("hello"))
    acme.erase(tenant="acme")
    acme.session("chat").append(say("anew"))
    follower.catch_up("audit", all_tenants=True)
    with intrude(url) as intruder:
        assert intruder.sql(f"SELECT DISTINCT tenant FROM {stored_table(url, 'audit')}") == [("acme",)]


def test_a_copy_does_not_bring_back_an_erased_tenants_name(log, tmp_path):
    acme = log.for_tenant("acme-corp")
    acme.session("chat").append(say("hello"))
    acme.erase(tenant="acme-corp")
    acme.copy_to(target := f"sqlite:///{tmp_path}/copy.db")
    assert not traces(recoverable(target), "acme-")
    with convlog.open(target, tenant="acme-corp") as copy:
        assert [action.action for action in copy.actions()] == ["erase", "export"] and copy.verify().ok


def test_an_erased_tenants_tokens_are_revoked(log):
    acme = log.for_tenant("acme")
    secret, others = acme.create_token("bot"), log.create_token("bot")
    acme.erase(tenant="acme", dry_run=True)
    assert log.authenticate(secret)
    acme.erase(tenant="acme")
    assert (log.authenticate(secret), log.authenticate(others).tenant) == (None, "default")


USES = {
    "messages": lambda chat: chat.messages(),
    "window": lambda chat: chat.window(last=2),
    "memory": lambda chat: chat.memory(),
    "events": lambda chat: list(chat.events()),
    "audit": lambda chat: chat.view("audit"),
    "past": lambda chat: chat.at(1).messages(),
    "info": lambda chat: chat.info(),
    "append": lambda chat: chat.append(say("more")),
    "remember": lambda chat: chat.remember({"more": 1}),
    "claim": lambda chat: chat.claim("more"),
    "fork": lambda chat: chat.fork(),
    "assign": lambda chat: chat.assign("alice"),
}


@pytest.mark.parametrize("reused", [False, True])
def test_handles_in_another_process_can_neither_read_nor_write(log, url, reused):
    use_everything(log)
    turn = FORK.Barrier(2, timeout=60)

    def work():
        with convlog.open(url) as other:
            used, fork = other.session("chat"), other.session("fork")
            assert used.window(last=5) and used.memory() and fork.window(last=5)
            unused = [
                (other.for_tenant("default").session("chat", user=user), use)
                for user in (None, "alice")
                for use in USES.values()
            ]
            turn.wait()
            turn.wait()
            for chat, use in [*unused, *((chat, use) for chat in (used, fork) for use in USES.values())]:
                with pytest.raises(convlog.ErasedError, match="was erased"):
                    use(chat)
            return other.memory("alice"), texts(other.session("chat"))

    child = Child(work)
    turn.wait()
    log.erase(user="alice")
    if reused:
        log.session("chat", user="alice").append(say("new"))
    turn.wait()
    assert child.result() == ({}, ["new"] if reused else [])


@pytest.mark.parametrize("user", ["alice", None])
def test_a_handle_is_bound_before_its_first_use(log, open_log, user):
    log.session("chat", user="alice").append(say("old"))
    unused = open_log().session("chat", user=user)
    log.erase(user="alice")
    with pytest.raises(convlog.ErasedError):
        unused.append(say("more"))


def test_a_handle_is_bound_though_another_view_started_its_tenant(log, open_log):
    log.for_tenant("default").session("chat", user="alice").append(say("old"))
    unused = log.session("chat", user="alice")
    open_log().erase(user="alice")
    with pytest.raises(convlog.ErasedError):
        unused.append(say("more"))


def test_a_handle_opened_after_the_erasure_starts_anew_despite_a_warm_cache(log, open_log):
    log.session("chat", user="alice").append(say("old"))
    open_log().erase(user="alice")
    assert log.session("chat", user="alice").append(say("new")) == 1
    assert texts(open_log().session("chat")) == ["new"]


def test_lazy_iterators_stop_or_skip_at_their_next_page(log, open_log):
    chat = log.session("chat", user="alice")
    chat.append([say("secret")] * 1100)
    log.session("other").append(say("kept"))
    events, transcript, feed = chat.events(), chat.transcript(), log.feed()
    for items in (events, transcript, feed):
        next(items)
    open_log().erase(user="alice")
    for items in (events, transcript):
        with pytest.raises(convlog.ErasedError):
            list(items)
    assert [event.session for _, event in feed][-3:] == ["chat", "other", "other"]


@pytest.mark.parametrize(
    "call",
    [
        lambda log: log.erase(),
        lambda log: log.erase(user="alice", session="chat"),
        lambda log: log.erase(user=""),
        lambda log: log.erase(tenant="other"),
        lambda log: log.erase(tenant="default", user="alice"),
        lambda log: log.erase(user="alice", dry_run="no"),
        lambda log: log.erase(user="alice", reason="x" * 5000),
        lambda log: log.erase(user="alice", actor=7),
        lambda log: log.expire(180),
        lambda log: log.expire(timedelta(days=-1)),
        lambda log: log.redact(" ", user="alice"),
        lambda log: log.redact("x" * 5000, user="alice"),
        lambda log: log.redact("hello"),
        lambda log: log.reapply(b"receipt"),
        lambda log: log.change_key(""),
    ],
)
def test_a_bad_request_is_refused_and_loses_nothing(sqlite_url, call):
    with convlog.open(sqlite_url) as log:
        log.session("chat", user="alice").append(say("hello"))
        before = contents(sqlite_url)
        with pytest.raises(convlog.InvalidInputError):
            call(log)
        assert contents(sqlite_url) == before
