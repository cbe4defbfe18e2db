import asyncio
import os
import random
import signal
import threading
from contextlib import suppress

import pytest
from table_support import Other, Said, Shouted, following, hooked, level, once, sql, status, stored, tables, talk, upper

import convlog
from support.pgbouncer import pgbouncer
from support.samples import say, use_everything
from support.workers import FORK, PATIENCE, Child, until


def test_catching_up_applies_each_event_once_and_a_forks_inheritance_under_its_writer(log, url):
    texts = talk(log, 7)
    assert log.catch_up("said").events == 7
    log.session("chat").fork(at=3, id="fork").append(say("another way"))
    assert (status(log).lag, log.catch_up("said").events, log.catch_up("said").events) == (2, 1, 0)
    found = sql(url, f"SELECT session, version, text FROM {status(log).table} ORDER BY _position")
    assert found == [*[("chat", n, text) for n, text in enumerate(texts, 1)], ("fork", 5, "another way")]


def test_a_follower_killed_at_random_points_ends_equal_to_a_clean_rebuild(log, url):
    def follow_until_killed(steps):
        """Dies before or after one of the store's calls, inside a transaction or outside."""
        log = convlog.open(url, projections=[Shouted if steps % 2 and life > 9 else Said])

        def mortal(call):
            def step():
                nonlocal steps
                if (steps := steps - 1) < 0:
                    os.kill(os.getpid(), signal.SIGKILL)

            return lambda *arguments: (step(), call(*arguments), step())[1]

        store = log._database.store
        store.query_with, store.tables.insert = mortal(store.query_with), mortal(store.tables.insert)
        convlog.projecting.follow._POLL_SECONDS = convlog.projecting.follow._RETRY_SECONDS = 0.001
        log.follow("said")

    chance, texts, seen = random.Random(3), [], set()
    for life in range(24):
        texts += talk(log, chance.randrange(1, 6), f"chat-{life}")
        child = Child(follow_until_killed, chance.randrange(190))
        child.process.join(PATIENCE)
        assert child.process.exitcode == -signal.SIGKILL
        if "said" in tables(url):
            found = stored(url)
            assert found in (texts[: len(found)], upper(texts[: len(found)]))
            seen.add(len(found))
    assert len(seen) > 5
    with convlog.open(url, projections=[Shouted]) as new:
        new.catch_up("said")
        survived = sql(url, "SELECT * FROM {} ORDER BY _position")
        new.drop_table("said")
        new.catch_up("said")
    assert survived == sql(url, "SELECT * FROM {} ORDER BY _position")
    assert (stored(url), tables(url)) == (upper(texts), ["said"])


def test_of_two_followers_with_the_same_batch_only_one_stores_it(log, open_log, url):
    texts = talk(log, 12)
    overtaken = open_log(projections=[hooked(Said, once("chat 6", lambda: log.catch_up("said")))])
    assert overtaken.catch_up("said").events == 5
    assert stored(url) == texts


def test_a_second_follower_takes_over_when_the_first_dies_holding_a_batch(log, url):
    holding = FORK.Event()

    def follow_and_hang():
        log = convlog.open(url, projections=[Said])
        insert = log._database.store.tables.insert
        log._database.store.tables.insert = lambda *arguments: (insert(*arguments), holding.set(), signal.pause())
        log.follow("said")

    texts = talk(log, 12)
    first = Child(follow_and_hang)
    assert holding.wait(PATIENCE)
    with following(log):
        first.kill()
        texts += talk(log, 3, "later")
        level(log)
    assert stored(url) == texts


def test_a_table_is_stored_for_one_tenant_or_for_all_including_later_ones(log, url):
    ours, theirs = talk(log, 3), talk(log.for_tenant("b"), 7, "theirs")
    log.catch_up("said")
    assert (stored(url), stored(url, tenant="b"), status(log.for_tenant("b")).table) == (ours, [], None)
    with following(log, all_tenants=True):
        level(log.for_tenant("b"))
        later = talk(log.for_tenant("c"), 2, "later")
        level(log.for_tenant("c"))
    assert [stored(url, tenant=name) for name in ("default", "b", "c")] == [ours, theirs, later]
    assert (log.drop_table("said"), log.drop_table("said")) == (True, False)
    assert (stored(url), stored(url, tenant="b")) == ([], theirs)
    assert log.drop_table("said", all_tenants=True)
    assert tables(url) == []


def test_a_raising_projection_stops_at_its_event_names_it_and_blocks_nothing_else(open_log, url, caplog):
    log = open_log(projections=[hooked(Said, lambda text: text != "chat 7" or {}[text]), Other])
    first, elsewhere = talk(log, 2, "first"), talk(log.for_tenant("b"), 1, "elsewhere")
    log.catch_up("said")
    texts = talk(log, 10)
    with following(log, "said", "other", all_tenants=True):
        until(lambda: "following 'said': ProjectionError" in caplog.text)
        assert "'chat'" not in caplog.text
        later = talk(log, 1, "later")
        level(log, "other")
        level(log.for_tenant("b"))
    assert (stored(url), stored(url, tenant="b")) == (first + texts[:7], elsewhere)
    assert stored(url, "other") == first + texts + later
    assert status(log).error == "KeyError at session 'chat', version 8"
    with pytest.raises(convlog.ProjectionError, match="session 'chat', version 8"):
        log.catch_up("said")
    assert open_log(projections=[Said]).catch_up("said").events == 4
    assert (stored(url), status(log).error) == (first + texts + later, None)


def test_a_follower_outlasts_its_connections(cluster, postgres_url):
    with convlog.open(postgres_url, projections=[Said]) as log, following(log):
        texts = talk(log, 7)
        level(log)
        name = postgres_url.rpartition("/")[2]
        cluster.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
        texts += talk(log, 7, "after")
        level(log)
    assert stored(postgres_url) == texts


def test_closing_the_log_ends_a_follower(log):
    talk(log, 1)
    follower = threading.Thread(target=log.follow, args=["said"], daemon=True)
    follower.start()
    level(log)
    log.close()
    follower.join(PATIENCE)
    assert not follower.is_alive()


def test_a_stop_does_not_wait_for_a_blocked_batch(open_log, monkeypatch):
    blocked, released = threading.Event(), threading.Event()
    monkeypatch.setattr(convlog.projecting.follow, "_STOP_SECONDS", 0.01)
    log = open_log(projections=[hooked(Said, lambda _: (blocked.set(), released.wait(2 * PATIENCE)))])
    talk(log, 1)
    with following(log):
        assert blocked.wait(PATIENCE)
    released.set()
    until(lambda: "convlog-follow" not in [thread.name for thread in threading.enumerate()])
    assert log.rebuild("said", check=True).ok


def whole_life(url, direct):
    with convlog.open(url, projections=[Said]) as old, convlog.open(url, projections=[Shouted]) as new:
        with following(old):
            texts = talk(old, 12)
            level(old)
        assert stored(direct) == texts
        assert old.rebuild("said").events == 12
        new.rebuild("said")
        assert new.rebuild("said", check=True).ok
        assert stored(direct) == upper(texts)
        assert new.drop_table("said")


def test_tables_work_behind_pgbouncer(postgres_url):
    with pgbouncer(postgres_url) as url:
        whole_life(url, postgres_url)


def test_tables_work_as_the_restricted_role(postgres_url, app_url):
    whole_life(app_url, postgres_url)


def test_the_stored_audit_trail_takes_every_kind_of_event(log, url):
    use_everything(log)
    log.catch_up("audit")
    found = sql(url, "SELECT DISTINCT session, version FROM {}", table="audit")
    assert set(found) == {(event.session, event.version) for _, event in log.feed()}
    assert log.rebuild("audit", check=True).ok


def test_only_a_known_table_can_be_followed(log, url):
    for call in (log.follow, log.catch_up):
        with pytest.raises(convlog.InvalidInputError, match="is a fold"):
            call("memory")
        with pytest.raises(convlog.NotFoundError, match="said"):
            call("siad")
    with pytest.raises(convlog.InvalidInputError, match="at least one"):
        log.follow()
    assert tables(url) == []


def test_the_async_log_follows_until_its_task_is_cancelled(log, url):
    async def main():
        async with convlog.aio.open(url, projections=[Said]) as twin:
            await twin.session("chat").append(say("one"))
            assert (await twin.catch_up("said")).events == 1
            follower = asyncio.create_task(twin.follow("said"))
            await twin.session("chat").append(say("two"))
            await asyncio.to_thread(level, log)
            follower.cancel()
            with suppress(asyncio.CancelledError):
                await follower
            until(lambda: "convlog-follow" not in [thread.name for thread in threading.enumerate()])
            assert (await twin.rebuild("said", check=True)).ok
            assert [position async for position, _ in twin.feed()][-1] == await twin.position()

    asyncio.run(main())
    assert stored(url) == ["one", "two"]
