"""Stores that were written by a released format open, whole, in this version."""

import gzip
import json
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from freezing import FILES, KEYS, read, read_since_format_1, sources

import convlog
from lib.cluster import bin_folder
from lib.intruder import intrude
from support.samples import say

FOLDER = Path(__file__).parent
KINDS = set(
    "started forked message-appended retracted reduced profile-updated labelled assigned claimed approval-requested "
    "approval-decided tool-started tool-finished model-called model-answered redacted erased administered "
    "shop.feedback convlog.source-fields".split()
)
KINDS_SINCE = set("message-removed messages-confirmed deleted switched feedback-given shop.cart".split())
STORES = [(format, keyed) for format in ("format-1", "format-2") for keyed in KEYS]


@pytest.fixture(params=STORES, ids="-".join)
def thawed(request, url):
    """Puts a frozen store at `url`, and gives its key and what was read from it when it was made."""
    store = "sqlite" if url.startswith("sqlite") else "postgres"
    format, keyed = request.param
    stem = FOLDER / format / f"{store}-{keyed}"
    data = gzip.decompress(Path(f"{stem}.{FILES[store]}").read_bytes())
    if store == "sqlite":
        Path(url.removeprefix("sqlite:///")).write_bytes(data)
    else:
        request.getfixturevalue("cluster").restore(url, data)
    return KEYS[keyed], json.loads(Path(f"{stem}.json").read_bytes())


def test_a_frozen_store_reads_verifies_and_goes_on(url, thawed):
    key, expected = thawed
    with intrude(url, triggers=True) as intruder:
        kinds = {kind for (kind,) in intruder.sql("SELECT kind FROM events")}
    since = expected.get("since_format_1")
    assert kinds >= (KINDS | KINDS_SINCE if since else KINDS)
    with convlog.open(url, key=key) as log:
        assert log.verify(checkpoint=expected["checkpoint"], public_key=expected["public_key"]).problems == []
        assert read(log) == expected["read"]
        assert not since or read_since_format_1(log) == since
        assert log.authenticate(expected["token"]).name == "bot" and log.reapply(expected["receipt"]).events == 0
        assert [each.status for each in log.import_conversations(sources())] == ["unchanged", "unchanged", "erased"]
        assert [action.action for action in log.for_tenant("gone").actions()][:1] == ["erase"]
        for name in log.projections:
            log.rebuild(name)
        assert read(log) == expected["read"]
        chat = log.session("chat", user="alice")
        assert not any(map(chat.claim, ["approval", "card 4111 1111", "in an erased fork"]))
        chat.append(say("Still there?"))
        log.catch_up("audit")
        assert log.rebuild("audit", check=True).ok
        assert log.erase(user="alice").sessions
        assert log.verify(checkpoint=expected["checkpoint"], public_key=expected["public_key"]).problems == []


def schema(url):
    if url.startswith("sqlite"):
        with intrude(url, triggers=True) as intruder:
            objects = intruder.sql("SELECT tbl_name, sql FROM sqlite_schema WHERE sql NOT NULL")
        return sorted(text for table, text in objects if not table.startswith("view_"))
    text = subprocess.check_output([bin_folder() / "pg_dump", "--schema-only", "--schema=convlog", url], text=True)
    return [line for line in text.splitlines() if not line.startswith(("--", "\\"))]


@pytest.mark.parametrize("thawed", STORES[::2], ids="-".join, indirect=True)
def test_migrating_a_frozen_store_gives_the_schema_of_a_new_one(url, thawed, request, tmp_path):
    """So a released migration cannot be edited unnoticed: a change needs a migration of its own."""
    on_sqlite = url.startswith("sqlite")
    new = f"sqlite:///{tmp_path}/new.db" if on_sqlite else request.getfixturevalue("cluster").new_database()
    convlog.migrate(url)
    convlog.migrate(new)
    assert schema(url) == schema(new)


@pytest.mark.parametrize("thawed", STORES[:1], ids="-".join, indirect=True)
def test_a_frozen_store_lists_its_conversations_and_when_they_were_said(url, thawed):
    with convlog.open(url, key=thawed[0]) as log:
        sessions = list(log.sessions())
        said = [log.session(info.id) for info in log.sessions(by="said") if not info.sandbox]
        roots = [chat.family()[0].id for chat in said]
        assert [row.id for row in log.conversations(archived=True)] == list(dict.fromkeys(roots))
        entries = [entry for info in sessions for entry in log.session(info.id).entries() if entry.session == info.id]
        assert entries
        for entry in entries:
            found = log.sessions(by="said", since=entry.time, until=entry.time + timedelta(seconds=1))
            assert entry.session in [info.id for info in found]
        assert log.verify().problems == []
