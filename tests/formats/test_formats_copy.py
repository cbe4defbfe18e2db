"""Copying a tenant between stores."""

import tracemalloc
from random import Random

import pytest
from formats_support import chatgpt, file_of, talk

import convlog
from convlog.formats import import_files
from convlog.importing import copying
from convlog.repository import paging
from lib.intruder import contents, dump, intrude, shows
from lib.proxy import Lose, Proxy
from support.samples import texts
from support.workers import in_threads

KEY, OTHER_KEY = convlog.generate_key(), convlog.generate_key()
HELLO = talk("hello")["messages"]


@pytest.fixture
def target(url, sqlite_url, postgres_url):
    """The other kind of store."""
    return postgres_url if url == sqlite_url else sqlite_url


def live_a_little(log):
    import_files(log, file_of(chatgpt("ab", "ac"), chatgpt("de", id="gone")), user="alice")
    chat = log.session("live", user="bob")
    chat.append(talk(*["card 4111"] * 40)["messages"], idempotency_key="once")
    chat.remember({"city": "Oslo"})
    chat.fork(at=3, id="fork").claim("approval")
    log.for_tenant("neighbour").session("theirs").append(HELLO)
    yield
    log.redact("4111", user="bob")
    log.erase(session="gone")
    log.hold(user="alice")
    yield


@pytest.mark.parametrize(
    ("key", "target_key"),
    [(None, None), (KEY, None), (KEY, OTHER_KEY), (None, KEY)],
    ids=["none", "same", "new", "first"],
)
def test_a_copy_holds_all_that_the_tenant_did_and_earlier_checkpoints_verify(log, key, target, target_key):
    signing = convlog.generate_signing_key().private
    public = convlog.public_key_of(signing)
    checkpoints = [log.checkpoint(signing) for _ in live_a_little(log)]
    with convlog.open(target, key=target_key or key) as copy:
        copy.for_tenant("resident").session("x").append(HELLO)
        report = log.copy_to(target, key=target_key)
        assert (report.sessions, report.keyed) == (4, bool(key or target_key))
        for checkpoint in checkpoints:
            verified = copy.verify(checkpoint=checkpoint, public_key=public)
            assert (verified.problems, verified.events) == ([], report.events)
        assert [event for _, event in copy.feed()] == [event for _, event in log.feed()]
        assert list(copy.sessions()) == list(log.sessions()) and list(copy.actions()) == list(log.actions())
        assert copy.memory("bob") == {"city": "Oslo"} and copy.reapply(log.receipt()).sessions == []
        assert texts(copy.session("fork")) == ["card [redacted]"] * 3 and not copy.session("live").claim("approval")
        assert import_files(copy, file_of(chatgpt("de", id="gone"))).erased == 1
        with pytest.raises(convlog.HeldError):
            copy.erase(user="alice")
        copy.session("live").append(HELLO)
        assert copy.checkpoint(signing, previous=checkpoints[-1]).origin == checkpoints[-1].origin
        assert list(copy.for_tenant("neighbour").sessions()) == [] and copy.for_tenant("resident").verify().ok
    assert not shows(dump(target), "Oslo")


def test_every_table_is_copied_or_is_known_to_be_derived(sqlite_url):
    convlog.migrate(sqlite_url)
    with intrude(sqlite_url) as intruder:
        tables = {name for (name,) in intruder.sql("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    assert tables - {*copying.TABLES, "store", "seed", "tenants"} == {
        "layouts",
        "cursors",
        "family_times",
        "rewriters",
        "said",
        "said_ends",
        "tiles",
    }


def test_a_target_that_has_the_tenant_is_refused_and_neither_store_changes(log, url, target):
    log.session("x").append(HELLO)
    log.copy_to(target)
    before = contents(url), contents(target)
    for taken in (target, url):
        with pytest.raises(convlog.ConflictError, match="already has tenant"):
            log.copy_to(taken)
    assert (contents(url), contents(target)) == before


@pytest.mark.parametrize("key", [KEY], ids=["keyed"])
def test_keyed_data_never_lands_in_a_store_with_no_key(log, target):
    log.session("x").append(HELLO)
    with convlog.open(target, tenant="resident") as other:
        other.session("x").append(HELLO)
    before = contents(target)
    with pytest.raises(convlog.WrongKeyError, match="never copied"):
        log.copy_to(target)
    assert contents(target) == before


def test_a_copy_is_of_one_moment_while_writers_go_on(log, open_log, target, monkeypatch):
    log.session("x").append(HELLO)
    writer, pages = open_log(), copying.pages

    def write(ours):
        ours.session("x").append(HELLO)
        ours.session().append(HELLO)

    def interleaved(*arguments):
        yield from pages(*arguments)
        in_threads(2, lambda index, _together: write((writer, log)[index]))

    monkeypatch.setattr(copying, "pages", interleaved)
    log.copy_to(target)
    with convlog.open(target) as copy:
        assert [(info.id, info.version) for info in copy.sessions()] == [("x", 1)] and copy.verify().ok
    assert log.session("x").version > 1


def test_an_interrupted_copy_leaves_nothing_and_can_be_repeated(log, target):
    def interrupt(_done):
        raise KeyboardInterrupt

    log.session("x").append(talk(*"x" * 2500)["messages"])
    with pytest.raises(KeyboardInterrupt):
        log.copy_to(target, progress=interrupt)
    assert not any(contents(target)[table] for table in (*copying.TABLES, "tenants"))
    assert log.copy_to(target).sessions == 1


def test_a_copy_whose_commit_is_cut_says_truly_whether_it_landed(sqlite_url, postgres_url):
    convlog.migrate(postgres_url)
    with convlog.open(sqlite_url) as log, Proxy(postgres_url) as proxy:
        log.session("x").append(HELLO)
        proxy.cut(Lose.REQUEST, matching=b"COMMIT\0")
        with pytest.raises(convlog.UnavailableError, match="nothing was copied"):
            log.copy_to(proxy.url)
        proxy.cut(Lose.REPLY, matching=b"COMMIT\0")
        assert (log.copy_to(proxy.url).sessions, proxy.cuts) == (1, 2)


def test_a_copy_holds_a_page_at_a_time(log, target, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", 2**18)
    log.session("x").append(talk(*(Random(seed).randbytes(2**15).hex() for seed in range(300)))["messages"])
    convlog.migrate(target)
    tracemalloc.start()
    try:
        log.copy_to(target)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
