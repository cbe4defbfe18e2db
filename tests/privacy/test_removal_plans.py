"""A removal's cost follows what it removes: each of its queries finds its rows by more than the tenant."""

import re
from collections import Counter
from datetime import timedelta
from unittest import mock

import pytest
from residue import analyse
from restoring import first_release_receipt

import convlog
from convlog.privacy import erasure
from convlog.repository import admin
from convlog.stores import postgres, sqlite
from lib.intruder import intrude, sqlite_path, stored_table
from support.samples import say, use_everything
from support.staging import queries

LARGE = r"(events|streams|names|marks|snapshots|(view_)?audit|[sned])\b"


def sqlite_sweeps(store, name, identifiers, parameters):
    text = "EXPLAIN QUERY PLAN " + sqlite._QUERIES[name].format_map(identifiers or {})
    steps = [row[3] for row in store._connections.run(lambda c: c.execute(text, parameters).fetchall())]
    sweep = rf"SCAN {LARGE}(?! VIRTUAL)|SEARCH {LARGE}.*(AUTOMATIC|\(_?tenant=\?\))"
    return [step for step in steps if re.match(sweep, step)]


def postgres_sweeps(store, name, identifiers, parameters):
    text, names = postgres._numbered(postgres._TEXTS[name].format_map(identifiers or {}))
    values = [parameters.get(name) for name in names]  # the store adds its own settings later
    [([explained],)] = store.run(lambda c: c.execute(b"EXPLAIN (FORMAT JSON) " + text, values).fetchall())
    nodes, sweeps = [explained["Plan"]], []
    for node in nodes:
        nodes += node.get("Plans", [])
        if re.match(LARGE, node.get("Relation Name", "")) and node["Node Type"] == "Seq Scan":
            sweeps.append(node["Relation Name"])
        if "Index Name" in node and not node["Index Name"].startswith("tenants"):
            narrowed = re.search(r"stream|owner|root|scope|updated", node.get("Index Cond", ""))
            sweeps += [] if narrowed else [node["Index Name"]]
    return sweeps


def fill(url):
    """Thousands of other streams in the same tenant, which only the planner looks at."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)"
    audit = stored_table(url, "audit")
    fresh = {"stream": "i", "_stream": "i", "scope": "i", "root": "i", "owner": "i", "updated": f"{2**60} + i"}
    fresh |= {"position": "1000 + i", "_position": "1000 + i", "revision": "0"}
    with intrude(url) as intruder:
        for table in ("streams", "names", "events", "marks", "snapshots", audit):
            unique = {"name": "CAST(CAST(i AS TEXT) AS BLOB)" if sqlite_path(url) else "int4send(i)"}
            made = fresh | (unique if table == "names" else {})
            described = intruder._connection.execute(f"SELECT * FROM {table} LIMIT 0").description
            columns = ", ".join(made.get(column[0], f'"{column[0]}"') for column in described)
            sample = "SELECT * FROM streams WHERE type = 'session'" if table == "streams" else f"SELECT * FROM {table}"
            if not sqlite_path(url):
                intruder.sql(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
            intruder.sql(f"{numbers} INSERT INTO {table} SELECT {columns} FROM n, ({sample} LIMIT 1) sample")


@pytest.mark.parametrize("analysed", [False, True])
def test_no_query_of_a_removal_sweeps_a_tenant(log, url, analysed):
    use_everything(log)
    log.catch_up("audit")
    fill(url)
    if analysed:
        analyse(url)
    store, explain = log._database.store, sqlite_sweeps if sqlite_path(url) else postgres_sweeps
    query_with, found = store.query_with, {}

    def explained(name, identifiers, parameters):
        if name not in ("vacuum", "empty_wal"):
            found.setdefault(name, set()).update(explain(store, name, identifiers, parameters))
        return query_with(name, identifiers, parameters)

    store.query_with = explained
    log.redact("message", user="alice")
    log.erase(session="fork")
    log.erase(user="alice")
    log.session("late").append(say("hello"))
    log.expire(timedelta(0))
    explained("replace_body", None, {"tenant": 1, "stream": 1, "version": 1, "body": b""})
    assert {"sessions_of", "forks_of", "purge_table", "drop_marks", "newest", "inactive_users"} <= found.keys()
    assert {name: sweeps for name, sweeps in found.items() if sweeps} == {}


@pytest.mark.parametrize("remove", [lambda log: log.erase(user="alice"), lambda log: log.expire(timedelta(0))])
def test_a_removal_does_not_read_each_session_by_a_query_of_its_own(sqlite_url, remove):
    with convlog.open(sqlite_url) as log:
        for _ in range(20):
            log.session(user="alice").append(say("hello"))
        with queries(log) as made:
            assert len(remove(log).sessions) == 20
    assert max(Counter(name for name, _ in made).values()) < 20


def scrubs(log):
    store = log._database.store
    return mock.patch.object(store, "scrub", wraps=store.scrub)


@pytest.mark.parametrize("bulk", ["expire", "tenant", "reapply"])
def test_sqlite_is_rewritten_once_for_a_request_of_many_batches(sqlite_url, monkeypatch, bulk):
    monkeypatch.setattr(erasure, "BATCH", 2)
    with convlog.open(sqlite_url) as log:
        chats = [log.session(user=f"user {number}") for number in range(6)]
        for chat in chats:
            chat.append(say("hello"))
        receipt = first_release_receipt(log, chats)
        with scrubs(log) as scrub:
            report = {
                "expire": lambda: log.expire(timedelta(0)),
                "tenant": lambda: log.erase(tenant="default"),
                "reapply": lambda: log.reapply(receipt),
            }[bulk]()
    assert len(report.receipt.splitlines()) >= 3 and scrub.call_count == 1


def test_sqlite_is_not_rewritten_for_a_request_that_a_hold_refuses(sqlite_url):
    with convlog.open(sqlite_url) as log:
        log.session("chat").append(say("hello"))
        log.hold(session="chat")
        with scrubs(log) as scrub, pytest.raises(convlog.HeldError):
            log.erase(session="chat")
    assert not scrub.called


def test_a_long_administrative_record_is_not_read_again_for_holds_tokens_or_receipts(log, open_log, monkeypatch):
    monkeypatch.setattr(admin, "_FOLD_EVERY", 32)
    for id in ("first", "second", "held"):
        log.session(id).append(say("hello"))
    secret = log.create_token("bot")
    log.erase(session="first")
    log.hold(session="held")
    for _ in range(130):
        log.note_view("session", session="held")
    other = open_log()
    for read in (other.holds, other.receipt, lambda: other.authenticate(secret), lambda: other.erase(session="second")):
        with queries(other) as made:
            assert read()
        assert sum(len(rows) for name, rows in made if name == "select") < 16
    assert len(other.receipt().splitlines()) == 3
    with queries(other) as made:
        assert [action.session for action in other.actions()].count("held") == 131
    assert len(made) < 5
