"""A write is stored once, wherever the connection is cut."""

import itertools

import pytest

import convlog
from lib.proxy import Lose, Proxy
from support.samples import say, texts
from support.workers import Child

WRITES = {
    "append": lambda chat: chat.append(say("yes"), say("yes")),
    "expecting append": lambda chat: chat.append(say("yes"), expect=2),
    "undo": lambda chat: chat.undo(),
    "claim": lambda chat: chat.claim("approval"),
    "remember": lambda chat: chat.remember({"city": "Oslo"}),
    "fork": lambda chat: chat.fork(id=f"fork of {chat.id}").version,
    "assign": lambda chat: chat.assign(f"user of {chat.id}"),
}


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def proxy(url):
    with Proxy(url) as proxy:
        yield proxy


@pytest.fixture
def remote(proxy):
    with convlog.open(proxy.url) as log:
        yield log


def outcome(log, name):
    chat = log.session(name)
    return [event.kind for event in chat.events()], texts(chat), chat.memory(), len(chat.family())


def cut_everywhere(proxy, lose, log, prepare, write):
    """Do a write once uncut, then cut at its first request, its second, and so on, and expect the same each time."""
    expected = write(prepare("uncut")), outcome(log, "uncut")
    for skip in itertools.count():
        proxy.intercept = lambda request: None
        chat = prepare(f"cut {skip}")
        proxy.cut(lose, skip=skip)
        assert (write(chat), outcome(log, chat.id)) == expected, f"request {skip}"
        if proxy.cuts == skip:
            break
    assert proxy.cuts
    assert log.verify().problems == []


@pytest.mark.parametrize("lose", Lose)
@pytest.mark.parametrize("write", WRITES)
def test_a_write_lands_once_whichever_of_its_requests_is_cut(log, remote, proxy, write, lose):
    def prepare(name):
        chat = remote.session(name, user=None if write == "assign" else f"user of {name}")
        chat.append(say("one"), say("two"))
        if write == "assign":
            chat.remember({"plan": "free"})
        return chat

    cut_everywhere(proxy, lose, log, prepare, WRITES[write])


@pytest.mark.parametrize("lose", Lose)
def test_the_first_write_of_a_tenant_user_and_session_lands_once(log, remote, proxy, lose):
    for skip in itertools.count():
        proxy.cut(lose, skip=skip)
        assert remote.for_tenant(str(skip)).session("chat", user="alice").append(say("hello")) == 1
        assert [(info.id, info.version) for info in log.for_tenant(str(skip)).sessions(user="alice")] == [("chat", 1)]
        if proxy.cuts == skip:
            break
    assert proxy.cuts


def contend(proxy, rival, at_commit):
    """Beat each of a writer's tries until it takes the lock. `at_commit` then decides the fate of its commit."""

    def until_locked(request):
        if b"BEGIN" in request:
            proxy.intercept = lambda request: at_commit() if b"COMMIT" in request and not proxy.cuts else None
        else:
            rival.emit("shop.noise")

    proxy.intercept = until_locked


@pytest.mark.parametrize("lose", Lose)
@pytest.mark.parametrize(
    ("write", "kinds"),
    [
        ("append", ["message-appended"] * 2),
        ("undo", ["retracted"]),
        ("claim", ["claimed"]),
        ("remember", ["profile-updated"]),
    ],
)
def test_a_write_under_the_contention_lock_lands_once_when_its_commit_is_cut(log, remote, proxy, write, kinds, lose):
    chat = remote.session("chat", user="alice")
    chat.append(say("one"), say("two"))
    contend(proxy, log.session("chat"), lambda: lose)
    answer = WRITES[write](chat)
    assert proxy.cuts == 1
    assert answer == (True if write == "claim" else chat.version)
    assert [event.kind for event in chat.events(after=2) if event.kind != "shop.noise"] == kinds
    assert log.verify().ok


def test_a_lost_reply_is_resolved_though_another_writer_has_since_said_the_same(log, remote, proxy):
    chat = remote.session("chat")
    chat.append(say("yes"))

    def rival_goes_next(request):
        proxy.intercept = lambda request: None
        log.session("chat").append(say("yes"))

    for lose, version in ((Lose.REPLY, 2), (Lose.REQUEST, 5)):

        def cut(request, lose=lose):
            if b"convlog.append" not in request:  # the pool may be setting up another connection
                return None
            proxy.intercept = rival_goes_next
            return lose

        assert chat.version
        proxy.intercept = cut
        assert chat.append(say("yes")) == version
    assert texts(chat) == ["yes"] * 5


@pytest.mark.parametrize("locked", [False, True])
def test_a_write_whose_fate_is_unknown_says_so_and_a_new_process_retries_it(log, remote, proxy, monkeypatch, locked):
    monkeypatch.setattr("convlog.stores.postgres.connections._RECONNECT_SECONDS", 0.1)
    chat = remote.session("chat")
    chat.append(say("one"))

    def go_down(*request):
        proxy.refusing = True
        return Lose.REPLY

    if locked:
        contend(proxy, log.session("chat"), go_down)
    else:
        proxy.intercept = go_down
    with pytest.raises(convlog.UnavailableError, match="may or may not have landed"):
        chat.append(say("two"), idempotency_key="request 9")
    landed, proxy.refusing = log.session("chat").version, False
    assert texts(log.session("chat")) == ["one", "two"]
    log.session("chat").append(say("three"))

    def retry():
        return convlog.open(proxy.url).session("chat").append(say("two"), idempotency_key="request 9")

    proxy.intercept = lambda request: None
    assert Child(retry).result() == landed
    assert texts(chat) == ["one", "two", "three"]


def test_an_assign_that_lands_on_its_last_try_is_not_reported_as_failed(postgres_url):
    with Proxy(postgres_url) as proxy, convlog.open(proxy.url) as log:
        chat = log.session("chat")
        chat.append(say("hello"))
        proxy.intercept = lambda request: Lose.REQUEST if b"BEGIN" in request and proxy.cuts < 2 else None
        assert chat.assign("alice") == 2


def test_an_outage_while_a_write_waits_its_turn_is_not_reported_as_a_conflict(postgres_url, monkeypatch):
    with Proxy(postgres_url) as proxy, convlog.open(proxy.url) as log:
        log.session("chat").append(say("before"))
        monkeypatch.setattr("convlog.repository.writes._lost", lambda batch: True)  # as if others kept coming first
        proxy.intercept = lambda request: Lose.REQUEST if b"convlog.lock" in request else None
        with pytest.raises(convlog.UnavailableError, match="nothing was written"):
            log.session("chat").append(say("during"))
        assert texts(log.session("chat")) == ["before"]
