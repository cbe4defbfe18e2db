"""A key change of a large store outlasts the time for which a call otherwise waits. No call fails for that."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import convlog
from convlog.stores.rekeying import Rekeying
from support.samples import say, texts

KEYS = ["11" * 32, "22" * 32]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name, seconds in {
        "sqlite.connections._WAIT_SECONDS": 0.6,
        "sqlite.heartbeat._BEAT_SECONDS": 0.02,
        "postgres.connections._WAIT_SECONDS": 1.0,
    }.items():
        monkeypatch.setattr(f"convlog.stores.{name}", seconds)


def writers_during(url, stall):
    """Change the key. `stall` arranges for its argument to be called at a point that holds up writers."""
    with (
        convlog.open(url, key=KEYS) as owner,
        convlog.open(url, key=KEYS, pool_size=1) as app,
        ThreadPoolExecutor() as threads,
    ):
        chats, writers = [app.session(id) for id in "ab"], []
        for chat in chats:
            chat.append(say("before"))

        def outlast_the_wait():
            if not writers:
                writers.extend(threads.submit(chat.append, say("during")) for chat in chats)
                wait(writers, timeout=1.5)

        stall(owner, outlast_the_wait)
        owner.change_key(KEYS[1])
        assert [each.result() for each in writers] == [2, 2]
        assert [texts(chat) for chat in chats] == [["before", "during"]] * 2


def test_writers_wait_for_as_long_as_the_change_takes(url, monkeypatch):
    def stall(_, pause):
        monkeypatch.setattr(Rekeying, "redacted_streams", lambda *_: pause() or set())

    writers_during(url, stall)


def test_writers_wait_for_as_long_as_the_file_is_rewritten(sqlite_url):
    def stall(owner, pause):
        def on_statement(action, *_):
            if action == sqlite3.SQLITE_INSERT and vacuuming:  # by now it has the write lock
                pause()
            vacuuming.extend([True] * (action == sqlite3.SQLITE_ATTACH))
            return sqlite3.SQLITE_OK

        vacuuming = []
        owner._database.store._connections.run(lambda connection: connection.set_authorizer(on_statement))

    writers_during(sqlite_url, stall)
