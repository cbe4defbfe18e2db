"""A commit that only the lost primary had must not be acknowledged, even though it could be seen there for a moment."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

import convlog
from convlog.projecting.batches import Batches
from faults.servers import Pair, either
from faults.tables import Said
from support.samples import say, texts
from support.workers import until

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def test_an_erasure_that_a_failover_loses_is_not_acknowledged(monkeypatch):
    with Pair() as pair, convlog.open(either(pair.urls())) as log, ThreadPoolExecutor(1) as thread:
        log.session("chat", user="alice").append(say("secret"))
        log.create_token("bot")  # starts the administrative record, so the removal's commit is the first to wait
        monkeypatch.setattr(log, "_prepare_removal", lambda: None)
        removing = []

        def await_its_wait(_writers):
            removing[:] = removing or [thread.submit(log.erase, user="alice")]
            until(lambda: pair.primary.ask(WAITING) or removing[0].done())

        monkeypatch.setattr(pair, "_await_stuck", await_its_wait)
        pair.fail_over_after_outage(1)
        failure = removing[0].exception()
        assert isinstance(failure, convlog.UnavailableError) or (failure, list(log.sessions())) == (None, [])


def test_a_rebuild_goes_on_if_writes_that_it_listed_are_gone(log, monkeypatch):
    log.session("chat").append([say("hello")] * 40)
    directory = log._database.store.directory
    pages = directory.pages

    def as_the_lost_primary_had_them(tenant):
        for page in pages(tenant):
            yield [replace(row, tip=replace(row.tip, version=row.tip.version + 1)) for row in page]

    monkeypatch.setattr(directory, "pages", as_the_lost_primary_had_them)
    log.rebuild("window")
    monkeypatch.undo()
    assert log.rebuild("window", check=True).ok


def test_a_writer_goes_on_after_a_failover_loses_a_key_change_that_it_could_see(monkeypatch):
    keys = [convlog.generate_key(), convlog.generate_key()]
    with (
        Pair() as pair,
        convlog.open(either(pair.urls()), key=keys) as owner,
        convlog.open(either(pair.urls()), key=keys) as log,
        ThreadPoolExecutor(2) as threads,
    ):
        log.session("chat", user="alice").append(say("before"))
        log.create_token("bot")
        monkeypatch.setattr(owner, "_prepare_removal", lambda: None)
        steps, begun = [lambda: owner.change_key(keys[1]), lambda: log.session("chat").append(say("during"))], []

        def begin_the_next(_writers):
            begun.append(threads.submit(steps.pop(0)))
            until(lambda: pair.primary.ask(WAITING) or begun[-1].done())

        monkeypatch.setattr(pair, "_await_stuck", begin_the_next)
        pair.fail_over_after_outage(1)
        for step in begun:
            with suppress(convlog.UnavailableError):
                step.result()
        log.session("chat").append(say("after"))
        owner.change_key(keys[1])
        log.session("chat").append(say("last"))
        assert (texts(log.session("chat"))[-2:], log.verify().ok) == (["after", "last"], True)


def test_a_table_gets_no_row_from_a_write_that_a_failover_loses_while_its_batch_is_read(monkeypatch):
    with Pair() as pair, convlog.open(either(pair.urls()), projections=[Said]) as log:
        log.session("chat").append(say("before"))
        log.catch_up("said")
        pair.standby.stop("immediate")
        with convlog.open(f"{pair.primary.url()}?options=-c%20synchronous_commit%3Dlocal") as hasty:
            hasty.session("other").append([say("lost")] * 50)

        def fail_over(*_):
            monkeypatch.undo()
            pair.primary.stop("immediate")
            pair.standby.start()
            pair._change_places()

        monkeypatch.setattr(Batches, "embed", fail_over)
        log.catch_up("said")
        log.session("chat").append(say("after"))
        log.catch_up("said")
        assert pair.primary.ask("SELECT array_agg(text ORDER BY version) FROM convlog_views.said") == [
            "before",
            "after",
        ]
