"""What `open` makes, and what it refuses to touch."""

import os
import sqlite3
from contextlib import closing

import pytest

import convlog
from lib.intruder import contents, dump, intrude, sqlite_path
from support.samples import say, texts


def test_without_create_a_missing_file_stays_missing(sqlite_url, tmp_path):
    with pytest.raises(convlog.NotFoundError, match=r"log\.db"):
        convlog.open(sqlite_url, create=False)
    assert list(tmp_path.iterdir()) == []


def test_without_create_an_empty_file_stays_empty(sqlite_url):
    sqlite_path(sqlite_url).touch()
    with pytest.raises(convlog.NotFoundError):
        convlog.open(sqlite_url, create=False)
    assert dump(sqlite_url) == b""


def test_without_create_an_empty_database_gets_no_schema(postgres_url):
    with pytest.raises(convlog.NotFoundError, match="convlog migrate"):
        convlog.open(postgres_url, create=False)
    assert b"convlog" not in dump(postgres_url)


@pytest.mark.parametrize("key", [None, convlog.generate_key()], ids=["unkeyed", "keyed"])
def test_without_create_reading_a_migrated_store_writes_nothing(url, open_log):
    convlog.migrate(url)
    before, log = contents(url), open_log(create=False)
    assert (log.session("chat", user="alice").window(), log.memory("alice"), list(log.sessions())) == ([], {}, [])
    assert log.verify().ok
    assert contents(url) == before


def test_another_programs_database_is_left_as_it_was(sqlite_url):
    with closing(sqlite3.connect(sqlite_path(sqlite_url))) as other:
        other.execute("CREATE TABLE invoices (total)")
    before = dump(sqlite_url)
    with pytest.raises(convlog.UnavailableError, match="another program's"):
        convlog.open(sqlite_url)
    assert dump(sqlite_url) == before


def test_a_file_that_is_no_database_is_left_as_it_was(sqlite_url):
    sqlite_path(sqlite_url).write_bytes(notes := b"Things to do\n" * 100)
    with pytest.raises(convlog.UnavailableError, match=r"log\.db.*not a database"):
        convlog.open(sqlite_url)
    assert dump(sqlite_url) == notes


@pytest.mark.parametrize("path", ["missing/log.db", "."])
def test_a_path_that_cannot_be_a_file_is_named(tmp_path, path):
    with pytest.raises(convlog.UnavailableError, match=tmp_path.name):
        convlog.open(f"sqlite:///{tmp_path}/{path}")
    assert list(tmp_path.iterdir()) == []


def test_a_files_name_may_hold_what_a_uri_would_escape(tmp_path):
    path = tmp_path / "50% of #1 日志.db"
    with convlog.open(f"sqlite:///{path}") as log:
        log.session("chat").append(say("hello"))
    assert list(tmp_path.iterdir()) == [path]


def test_a_truncated_file_is_reported_as_damage(sqlite_url):
    with convlog.open(sqlite_url) as log:
        log.session("chat").append([say("hello")] * 200)
    path = sqlite_path(sqlite_url)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(convlog.TamperedError, match="damaged"), convlog.open(sqlite_url) as log:
        texts(log.session("chat"))


def test_a_byte_that_makes_a_column_unreadable_is_reported_as_damage(sqlite_url):
    with convlog.open(sqlite_url) as log:
        log.session("chat").append(say("hello"))
        with intrude(sqlite_url) as intruder:
            intruder.sql("UPDATE events SET kind = CAST(x'ff' AS TEXT)")
        assert "damaged" in str(log.verify().problems[0])


def test_sqlites_files_are_for_their_owner_alone(sqlite_url, tmp_path):
    umask = os.umask(0)
    try:
        with convlog.open(sqlite_url) as log:
            log.session("chat").append(say("hello"))
            modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    finally:
        os.umask(umask)
    assert modes == {"log.db": 0o600, "log.db-wal": 0o600, "log.db-shm": 0o600}


def test_a_file_that_stays_locked_is_an_error_that_loses_nothing(sqlite_url, monkeypatch):
    monkeypatch.setattr("convlog.stores.sqlite.connections._WAIT_SECONDS", 0.05)
    with convlog.open(sqlite_url) as log, intrude(sqlite_url, triggers=True) as other:
        other.sql("BEGIN IMMEDIATE")
        with pytest.raises(convlog.UnavailableError, match="locked"):
            log.session("chat").append(say("refused"))
        other.sql("ROLLBACK")
        assert log.session("chat").append(say("hello")) == 1


@pytest.mark.parametrize("path", ["a\0b", "a\ud83e", "~no-such-user/log.db"], ids=ascii)
def test_a_path_that_the_system_cannot_spell_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(convlog.InvalidInputError, match="path"):
        convlog.open(f"sqlite:///{path}")
