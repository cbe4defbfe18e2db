"""A process of the first release goes on sending its statements after `migrate`. They are frozen with its stores."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

import convlog
from lib.intruder import intrude, sqlite_path
from support.samples import say

STATEMENTS = Path(__file__).parent / "format-1" / "statements.json.gz"


def columns(url, texts):
    """How many columns each statement returns, or the error with which the database refuses to compile it."""
    found = {}
    if path := sqlite_path(url):
        with closing(sqlite3.connect(path)) as connection:
            for name, text in texts.items():
                try:
                    program = connection.execute(f"EXPLAIN {text}", Nulls()).fetchall()
                    found[name] = max((step[3] for step in program if step[1] == "ResultRow"), default=0)
                except sqlite3.Error as error:
                    found[name] = str(error)
        return found
    with psycopg.connect(url, autocommit=True) as connection:
        for name, text in texts.items():
            error = connection.pgconn.prepare(b"", text.encode()).error_message
            found[name] = error.decode() or connection.pgconn.describe_prepared(b"").nfields
    return found


class Nulls(dict):
    def __missing__(self, name):
        return None


def frozen(url):
    return json.loads(gzip.decompress(STATEMENTS.read_bytes()))["sqlite" if sqlite_path(url) else "postgres"]


def test_its_statements_still_compile_and_return_as_many_columns(url):
    convlog.migrate(url)
    statements = frozen(url)
    assert len(statements) > 70
    found = columns(url, {name: text for name, (text, _) in statements.items()})
    assert found == {name: count for name, (_, count) in statements.items()}


def test_its_removals_are_refused_since_they_would_miss_deleted_sessions(log, url):
    for id in ("deleted", "erased"):
        log.session(id, user="alice").append(say("hello"))
    log.session("deleted").delete()
    log.erase(session="erased")
    first_step, _ = frozen(url)["advance_epoch"]
    with intrude(url, triggers=True) as old, pytest.raises((sqlite3.Error, psycopg.Error), match=r"upgrade.convlog"):
        old.sql(first_step.partition(" WHERE")[0])
