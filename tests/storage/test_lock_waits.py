"""Calls that wait for one user's lock hold up nobody else, and end when the log is closed."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import convlog
from convlog import aio, waiting
from lib.intruder import intrude
from support.pgbouncer import pgbouncer
from support.redacting import long_redaction
from support.samples import say, texts
from support.workers import PATIENCE, until


async def others_go_on(log, redactor, url, count, write):
    await log.for_tenant("other").session("bob").append(say("hello"))
    await log.session("chat", user="alice").append(say("hello"))
    with long_redaction(redactor):
        waiters = [asyncio.ensure_future(write(log, index)) for index in range(count)]
        await asyncio.sleep(0)  # so that they are ahead in the queue
        async with asyncio.timeout(PATIENCE / 3):
            bob = log.for_tenant("other").session("bob")
            assert await bob.window() == [say("hello")]
            assert await log.tokens() == []
            assert await log.session("chat").window() == [say("hello")]
            if url.startswith("postgres"):
                assert await bob.append(say("meanwhile")) == 2
                assert await log.session("carol", user="carol").append(say("meanwhile")) == 1
        assert not [waiter for waiter in waiters if waiter.done()]
    return await asyncio.gather(*waiters)


def append(log, index):
    return log.session("chat").append(say(str(index)))


@pytest.mark.parametrize("same_log", [True, False])
def test_a_hundred_appends_wait_for_a_redaction_while_others_go_on_and_then_land(url, log, open_log, same_log):
    async def scenario():
        async with aio.open(url) as own:
            return await others_go_on(aio.wrap(log) if same_log else own, log, url, 100, append)

    assert sorted(asyncio.run(scenario())) == list(range(2, 102))
    assert sorted(texts(open_log().session("chat"))[1:], key=int) == [str(index) for index in range(100)]


@pytest.mark.parametrize(
    "write",
    [
        lambda log, index: log.session(f"new {index}", user="alice").append(say("hello")),
        lambda log, index: log.remember("alice", {f"fact {index}": index}),
        lambda log, index: log.note_view("conversation", session="chat"),
    ],
    ids=["new session", "fact", "transaction"],
)
def test_other_writes_wait_without_taking_the_only_connection(url, log, write):
    async def scenario():
        async with aio.open(url, pool_size=1) as own:
            await others_go_on(own, log, url, 5, write)

    asyncio.run(scenario())
    assert log.verify().ok


def test_waiters_leave_a_poolers_connections_free(postgres_url):
    async def scenario():
        with pgbouncer(postgres_url) as pooled, convlog.open(postgres_url) as log:
            async with aio.open(pooled) as own:
                return await others_go_on(own, log, pooled, 10, append)

    assert sorted(asyncio.run(scenario())) == list(range(2, 12))


def test_a_wait_later_in_a_transaction_has_no_limit(postgres_url):
    with convlog.open(postgres_url) as log:
        tenant = log._ref.ensure()
        with tenant.store.transaction():
            tenant.store.lock(tenant.id, [1])
            assert tenant.store.run(lambda connection: connection.execute("SHOW lock_timeout").fetchall()) == [("0",)]


def test_closing_an_async_log_ends_the_calls_that_wait_and_stores_none(url, log, chat, monkeypatch):
    monkeypatch.setattr("convlog.waiting._GRACE_SECONDS", 0.2)
    chat.append(say("hello"))

    async def scenario():
        own = await aio.open(url)
        with long_redaction(log):
            waiters = asyncio.gather(*[append(own, index) for index in range(3)], return_exceptions=True)
            await asyncio.sleep(0)
            await asyncio.wait_for(own.close(), PATIENCE)
            return await waiters

    assert [("log is closed" in str(error)) for error in asyncio.run(scenario())] == [True] * 3
    assert texts(chat) == ["hello"]


def test_closing_a_log_ends_a_query_that_is_blocked_on_a_table(postgres_url):
    with convlog.open(postgres_url) as log, ThreadPoolExecutor(1) as thread, intrude(postgres_url) as admin:
        log.session("chat").append(say("hello"))
        admin.sql("BEGIN; LOCK TABLE streams")
        read = thread.submit(log.session("chat").window)
        until(lambda: admin.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        log.close()
        with pytest.raises(convlog.UnavailableError, match="log is closed"):
            read.result(PATIENCE)
        until(lambda: not admin.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))


def test_workers_count_only_the_jobs_that_are_not_waiting_and_shed_their_extra_threads():
    together, go = threading.Barrier(6, timeout=PATIENCE), threading.Event()

    def wait():
        waiting.step_aside()
        together.wait()
        go.wait(PATIENCE)

    with waiting.Workers(1, "counted") as workers:
        jobs = [workers.submit(wait) for _ in range(5)]
        together.wait()
        assert workers.submit(lambda: 7).result(PATIENCE) == 7
        go.set()
        assert [job.result() for job in jobs] == [None] * 5
        until(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("counted")])
