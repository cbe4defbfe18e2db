import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psycopg
import pytest
from table_support import Interrupted, Said, following, level, stored, talk

import convlog
from convlog.projecting import feed, follow
from lib.cluster import Cluster
from lib.intruder import dump
from support.samples import say
from support.staging import queries
from support.workers import PATIENCE, in_threads, until


@contextmanager
def uncommitted(log, text, commit=True):
    """An append that has its position, and ends only with the block."""
    written, end = threading.Event(), threading.Event()

    def write():
        with suppress(Interrupted), log._database.store.transaction():
            log.session("slow").append(say(text))
            written.set()
            end.wait(PATIENCE)
            if not commit:
                raise Interrupted

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(write)
        assert written.wait(PATIENCE)
        try:
            yield
        finally:
            end.set()
            writer.result()


@pytest.fixture
def polled(monkeypatch):
    """Released each time that a follower has looked for appends under way, with some tenant behind."""
    looks, settle = threading.Semaphore(0), feed.settle
    monkeypatch.setattr(feed, "settle", lambda *arguments: (settle(*arguments), looks.release())[0])
    return looks


@pytest.mark.parametrize("commit", [True, False], ids=["commits", "rolls back"])
def test_the_feed_waits_for_an_earlier_position_that_ends_late(postgres_url, polled, commit):
    with convlog.open(postgres_url, projections=[Said]) as log, convlog.open(postgres_url) as slow:
        first = talk(log, 1)
        log.catch_up("said")
        polled.acquire()
        with following(log):
            with uncommitted(slow, "early", commit):
                log.session("chat").append(say("late"))
                assert all(polled.acquire(timeout=PATIENCE) for _ in range(2))
                assert stored(postgres_url) == first
            level(log)
        assert stored(postgres_url) == [*first, *["early"] * commit, "late"]


def test_a_follower_does_not_take_a_store_for_idle_while_an_append_is_under_way(postgres_url, monkeypatch):
    monkeypatch.setattr(follow, "_IDLE_SECONDS", 10 * PATIENCE)
    with convlog.open(postgres_url, projections=[Said]) as log, convlog.open(postgres_url) as slow:
        first = talk(log, 1)
        log.catch_up("said")
        with ExitStack() as later, queries(log) as asked:
            with uncommitted(slow, "slow"):
                later.enter_context(following(log))
                until(lambda: [name for name, _ in asked].count("last_position") > 1)
            level(log)
    assert stored(postgres_url) == [*first, "slow"]


def test_neither_an_idle_transaction_nor_another_tenants_append_holds_the_feed(postgres_url):
    with convlog.open(postgres_url, projections=[Said]) as log, psycopg.connect(postgres_url) as idle:
        talk(other := log.for_tenant("other"), 1)
        idle.execute("CREATE TABLE unrelated AS SELECT count(*), pg_current_xact_id() FROM convlog.events")
        with uncommitted(other, "elsewhere"):
            texts = talk(log, 7)
            log.catch_up("said")
        assert stored(postgres_url) == texts


def test_racing_writers_events_are_each_applied_once(log, url):
    def write(index, together):
        together()
        return [text for turn in range(15) for text in talk(log, 2, f"{index}-{turn}")]

    with following(log):
        written = [text for texts in in_threads(4, write) for text in texts]
        level(log)
    assert sorted(stored(url)) == sorted(written)


def test_a_dump_restored_into_a_new_cluster_verifies_and_is_followed_on(postgres_url):
    key = convlog.generate_key()
    with convlog.open(postgres_url, key=key, projections=[Said]) as log:
        texts = talk(log, 7)
        log.catch_up("said")
        texts += talk(log, 3, "behind")
    with Cluster(fsync="off") as new:
        new.restore(new.url(), dump(postgres_url))
        with convlog.open(new.url(), key=key, projections=[Said]) as log:
            texts += talk(log, 2, "after")
            assert log.catch_up("said").events == 5
            assert stored(new.url()) == texts
            assert log.verify().ok
