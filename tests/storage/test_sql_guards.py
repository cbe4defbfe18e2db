"""What the stores' own SQL refuses, and what it may cost."""

import sqlite3

import psycopg
import pytest

import convlog
from convlog.stores import sqlite
from lib.intruder import contents, intrude
from support.samples import say


def test_a_body_cannot_be_emptied(chat, url):
    chat.append(say("hello"))
    with intrude(url, triggers=True) as intruder, pytest.raises((sqlite3.Error, psycopg.Error), match="append-only"):
        intruder.sql("UPDATE events SET body = ?", b"")


@pytest.mark.parametrize("step", [-1, 0, 1])
def test_a_sessions_end_moves_only_by_the_events_that_are_added(postgres_url, step):
    with convlog.open(postgres_url) as log:
        log.session("chat").append(say("one"), say("two"))
    before = contents(postgres_url)
    with intrude(postgres_url, triggers=True) as intruder:
        intruder.sql(
            f"SELECT append(tenant, stream, owner, version, link, version + {step}, '', 0, '[]', '', NULL) FROM streams"
        )
    assert contents(postgres_url) == before


def test_sqlite_finds_a_users_oldest_sessions_without_reading_the_tenants(sqlite_url):
    convlog.migrate(sqlite_url)
    with intrude(sqlite_url, triggers=True) as intruder:
        plan = intruder.sql(
            f"EXPLAIN QUERY PLAN {sqlite._QUERIES['started_by']}".replace(":tenant", "1").replace(":owner", "1")
        )
    assert "owner=?" in plan[0][3]
