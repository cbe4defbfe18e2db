"""A commit whose wait was cut short shows before the standby has it, so finding it is not enough to acknowledge it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import convlog
from lib.cluster import Cluster
from support.samples import say, texts
from support.workers import until

REPEATS = {
    "append": lambda log: log.session("chat").append(say("once"), idempotency_key="key"),
    "clear": lambda log: log.session("chat").clear(),
    "assign": lambda log: log.session("anonymous").assign("bob"),
    "erase": lambda log: log.erase(user="alice"),
    "delete": lambda log: log.session("chat").delete(),
    "switch": lambda log: log.session("fork").switch(),
}


@pytest.fixture(scope="module")
def cluster():
    """Its standby never comes. Only the role `eager` waits for it."""
    with Cluster(fsync="off", synchronous_standby_names="standby", synchronous_commit="local") as started:
        started.sql(f"CREATE ROLE eager LOGIN SUPERUSER PASSWORD '{started.password}'")
        started.sql("ALTER ROLE eager SET synchronous_commit = on")
        yield started


@pytest.fixture
def url(postgres_url):
    with convlog.open(postgres_url) as log:
        log.session("chat", user="alice").append(say("first"))
        log.session("chat").fork(id="fork")
        log.session("anonymous").append(say("first"))
        log.remember("bob", {"city": "Rome"})
    return postgres_url


def waits(url, work, *interruptions):
    """Whether `work` waits for the standby, and again after each wait that is interrupted. Then it is let through."""
    seen, database = set(), url.rpartition("/")[2]
    with (
        convlog.open(url.replace("//postgres:", "//eager:")) as log,
        psycopg.connect(url, autocommit=True) as watcher,
        ThreadPoolExecutor(1) as thread,
    ):
        working = thread.submit(work, log)

        def new_waits():
            query = "SELECT pid, query_start FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            return set(watcher.execute(query)) - seen

        for how in [*interruptions, None]:
            until(lambda: working.done() or new_waits())
            if working.done():
                return False
            [wait] = new_waits()
            seen.add(wait)
            if how is None:
                watcher.execute(f"ALTER ROLE eager IN DATABASE {database} SET synchronous_commit = local")
            watcher.execute(f"SELECT pg_{how or 'terminate'}_backend(%s)", wait[:1])
        working.result()
    return True


@pytest.mark.parametrize("name", REPEATS)
def test_a_repeat_that_finds_its_work_done_waits_for_the_standby(log, url, name):
    REPEATS[name](log)
    assert waits(url, REPEATS[name])


@pytest.mark.parametrize("how", ["terminate", "cancel"])
def test_an_append_whose_wait_was_interrupted_waits_again(log, url, how):
    assert waits(url, lambda log: log.session("chat").append(say("once")), how)
    assert texts(log.session("chat")) == ["first", "once"]


@pytest.mark.parametrize("how", ["terminate", "cancel"])
def test_an_assignment_whose_wait_was_interrupted_waits_again(log, url, monkeypatch, how):
    def assign(log):
        confirm = log._database.store.confirm
        skipped = iter([False])  # the look that comes before the assignment's own transaction
        monkeypatch.setattr(log._database.store, "confirm", lambda *id: next(skipped, None) is None and confirm(*id))
        log.session("anonymous").assign("bob")

    assert waits(url, assign, how)
    assert log.session("anonymous").user == "bob"
