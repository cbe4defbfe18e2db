"""A repeat that finds its work done waits for the standby. That wait can end on a new primary that lacks the work."""

import sqlite3
from contextlib import closing

import pytest

import convlog
from support.messages import user

REPEATS = {
    "delete": (lambda log: log.session("fork").delete(), [("chat", "chat")], {"chat"}),
    "switch": (lambda log: log.session("fork").switch(), [("chat", "fork")], {"chat", "fork"}),
}


@pytest.mark.parametrize("name", REPEATS)
def test_a_repeat_does_the_work_again_if_a_failover_lost_it(tmp_path, monkeypatch, name):
    work, rows, sessions = REPEATS[name]
    path = tmp_path / "log.db"
    with closing(sqlite3.connect(":memory:")) as standby:
        with convlog.open(f"sqlite:///{path}") as log, closing(sqlite3.connect(path)) as primary:
            log.session("chat").append(user())
            log.session("chat").fork(id="fork")
            primary.backup(standby)
            work(log)
        with convlog.open(f"sqlite:///{path}") as log, closing(sqlite3.connect(path)) as primary:
            waits = []

            def fail_over(tenant=None):
                if not waits:
                    standby.backup(primary)
                waits.append(tenant)
                return True

            monkeypatch.setattr(log._database.store, "confirm", fail_over)
            work(log)
    with convlog.open(f"sqlite:///{path}") as log:
        assert waits
        assert [(row.id, row.current) for row in log.conversations()] == rows
        assert {info.id for info in log.sessions()} == sessions
