"""Sessions by when their messages were said, and the index that makes that quick."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import convlog
from convlog import Conversation
from support.messages import user

EDITS = [
    "DELETE FROM said",
    "UPDATE said SET latest = latest + 1",
    "DELETE FROM family_times",
    "UPDATE family_times SET latest = latest + 1",
    "UPDATE family_times SET owner = 1",
]


def march(day, hour=12):
    return datetime(2023, 3, day, hour, tzinfo=UTC)


def said(log, **options):
    return [info.id for info in log.sessions(by="said", **options)]


def test_an_imported_session_is_found_on_each_day_on_which_it_was_said(log):
    long = log.session("long", user="alice")
    long.append(user(), time=march(1))
    long.append(user(), time=march(9))
    list(log.import_conversations([Conversation([user()], id="dated", user="bob", time=march(5))]))
    assert said(log) == ["long", "dated"]
    log.session("live", user="alice").append(user())
    assert said(log) == ["live", "long", "dated"]
    for options in ({}, {"user": "alice"}):
        assert said(log, since=march(1, 0), until=march(2, 0), **options) == ["long"]
        assert said(log, since=march(2), until=march(5), **options) == []
        first = next(log.sessions(by="said", **options))
        assert said(log, after=first.cursor, **options)[0] == "long"
    assert [(info.id, info.said) for info in log.sessions(by="said", until=march(6))] == [
        ("dated", march(5)),
        ("long", march(1)),
    ]
    long.delete()
    log.erase(user="bob")
    assert said(log) == ["live"]
    assert log.verify().problems == []


def test_the_restricted_role_can_list_and_switch(app_url):
    with convlog.open(app_url) as log:
        log.session("chat").append(user())
        log.session("chat").fork(id="fork").switch()
        assert (said(log), [row.current for row in log.conversations()]) == (["chat"], ["fork"])


def test_verify_reports_an_index_that_hides_or_moves_a_session(sqlite_url):
    with convlog.open(sqlite_url) as log, closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as database:
        log.session("chat").append(user(), time=march(1))
        for edit in EDITS:
            assert said(log) == ["chat"]
            assert log.verify().ok
            database.executescript(edit)
            assert [problem.session for problem in log.verify().problems] == ["chat"]
            database.executescript("DELETE FROM said; DELETE FROM said_ends; DELETE FROM family_times")
        said(log)
        database.executescript("UPDATE said_ends SET position = position + 1")
        assert not log.verify().ok
