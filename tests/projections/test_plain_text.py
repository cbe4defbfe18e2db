import pytest
from table_support import (
    Interrupted,
    Other,
    Said,
    Shouted,
    following,
    hooked,
    interrupt,
    level,
    once,
    sql,
    stored,
    tables,
    talk,
)

import convlog
from lib.intruder import dump, shows
from support.samples import say
from support.workers import until


class Facts(convlog.Table):
    name, kinds, columns = "facts", {"profile-updated"}, {"text": str}

    def rows(self, event):
        yield {"text": event.value}


def test_nothing_is_stored_until_a_table_is_followed(log, url):
    talk(log, 7, "private")
    log.session("private").view("said")
    assert {log.rebuild(name).stored for name in ("said", "audit")} == {False}
    assert tables(url) == []
    assert not shows(dump(url), "private")


def test_rows_in_the_catalogue_make_no_follower_store_another_table_or_tenant(open_log, url):
    log = open_log(projections=[Said, Other])
    talk(log, 1)
    log.catch_up("other")
    log.catch_up("said")
    talk(log.for_tenant("b"), 7, "private")
    new = open_log(projections=[Shouted, Other])
    with pytest.raises(Interrupted):
        new.catch_up("said", progress=interrupt)
    theirs = log.for_tenant("b")._ref.find().id
    forge = "INSERT INTO cursors (name, version, tenant, position, ready) VALUES (?, ?, ?, ?, true)"
    for name, version, position in (("other", 1, 0), ("said", 1, 10**6), ("said", 2, 0)):
        sql(url, forge, name, version, theirs, position)
    new.rebuild("said")
    with following(new):
        talk(new.for_tenant("b"), 2, "private too")
        new.for_tenant("b").status()
        new.for_tenant("b").rebuild("other", check=True)
        talk(new, 1, "later")
        until(lambda: any("LATER 0" in stored(url, name) for name in tables(url)))  # so the follower has had its turn
        new.catch_up("said")
    assert not shows(dump(url).lower(), "private")


@pytest.mark.parametrize("job", ["first build", "catching up", "rebuild", "new version"])
@pytest.mark.parametrize("removal", ["erase", "redact"])
def test_a_batch_read_before_a_removal_never_writes_its_text_back(log, open_log, url, job, removal):
    def remove():
        log.erase(user="alice") if removal == "erase" else log.redact("4111-secret", user="alice")

    def nothing_is_back(_):
        assert not remover or not any("secret" in text.lower() for name in tables(url) for text in stored(url, name))

    def hook(text):
        if text == "4111-secret" and not remover:
            remover.append(remove())

    remover, kept = [], talk(log, 2, "kept")
    if job == "catching up":
        log.catch_up("said")
    log.session("chat", user="alice").append([say(text) for text in ["hi", *["4111-secret"] * 7, "bye"]])
    if job in ("rebuild", "new version"):
        log.catch_up("said")
    lagging = open_log(projections=[hooked(Shouted if job == "new version" else Said, hook)])
    (lagging.rebuild if job == "rebuild" else lagging.catch_up)("said", progress=nothing_is_back)
    assert remover
    assert not shows(dump(url).lower(), "4111-secret")
    lagging.catch_up("said")
    left = [] if removal == "erase" else [message["content"].lower() for message in log.session("chat").messages()]
    assert [text.lower() for text in stored(url)] == kept + left
    assert lagging.rebuild("said", check=True).ok


def test_erasure_reaches_a_version_that_is_half_built(log, open_log, url):
    talk(log, 12, "private")
    log.catch_up("said")
    with pytest.raises(Interrupted):
        open_log(projections=[hooked(Shouted, once("private 7", interrupt))]).rebuild("said")
    assert len(stored(url, "_said_v2")) == 5
    log.erase(session="private")
    assert not shows(dump(url).lower(), "private")


def test_a_follower_restores_redacted_sessions_forks_and_facts_masked(open_log, url):
    log = open_log(projections=[Said, Facts])
    chat = log.session("chat", user="alice")
    chat.append(say("card 4111-secret"), say("thanks"))
    chat.fork(id="fork").append(say("again 4111-secret"))
    chat.remember({"card": "4111-secret"})
    log.remember("alice", {"note": "pays with 4111-secret"})
    with following(log, "said", "facts"):
        for name in ("said", "facts"):
            level(log, name)
        log.redact("4111-secret", user="alice")
        for name in ("said", "facts"):
            level(log, name)
    assert stored(url) == [message["content"] for message in log.session("fork").messages()]
    assert stored(url, "facts") == list(log.memory("alice").values())
    assert not shows(dump(url), "4111-secret")


def test_a_failure_is_stored_without_its_message(open_log, url):
    log = open_log(projections=[hooked(Said, lambda text: {}[text])])
    talk(log, 1, "private")
    with pytest.raises(convlog.ProjectionError, match="private 0"):
        log.catch_up("said")
    assert not shows(dump(url), "private")
