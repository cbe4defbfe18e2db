"""No column can be changed unnoticed. A table or column that is added later joins the sweep by itself."""

import random
from contextlib import suppress

import pytest

import convlog
from convlog.conversations import rewriters
from lib.citus import CITUS_URL
from lib.intruder import REFUSALS, intrude, nearby
from support.samples import say, use_everything

# Positions are assigned after sealing, `one` can hold one value only, and a new epoch only voids caches.
# Only the highest migration counts. How far an index is filled in matters only if that hides an event.
UNCHECKED = {
    ("migrations", "number"),
    ("events", "position"),
    ("said_ends", "position"),
    ("family_times", "position"),
    ("rewriters", "position"),
    ("rewriters", "tenant"),
    ("store", "one"),
    ("tenants", "epoch"),
    ("streams", "epoch"),
}


def changes(table, rows, column, chance):
    """A small change, the value of another row, and the empty value."""
    yield lambda _: chance.choice(rows)[column]
    if (table, column) != ("snapshots", "tenant"):  # given to no tenant it is merely dropped, as any snapshot may be
        yield lambda value: nearby(value, chance)
        yield lambda value: type(value)()


def edit(intruder, table, rows, column, change):
    """Change the first row that no unique index protects, and return it as it was and as it is."""
    for row in rows * 10:
        if (new := change(row[column])) != row[column]:
            with suppress(*REFUSALS):
                intruder.update(table, row, **{column: new})
                return row, row | {column: new}
    return None


def noticed(url, key, running):
    """By `verify` on a log that is already open or, failing that, by opening another."""
    if not (running.verify().ok and running.for_tenant("other").verify().ok):
        return True
    try:
        convlog.open(url, key=key).close()
    except convlog.Error:
        return True
    return False


@pytest.mark.parametrize("key", [None, convlog.generate_key()], ids=["unkeyed", "keyed"])
def test_a_change_to_any_column_is_noticed(log, url, key, monkeypatch):
    chance, missed = random.Random(f"{url[:6]} {bool(key)}"), []
    monkeypatch.setattr("convlog.sealing.keys.new_id", lambda: chance.randrange(1, 2**63))
    use_everything(log)
    list(log.sessions(by="said"))
    rewriters.file(log._ref.find())
    log.for_tenant("other").session("chat").append([say("hello")] * 16, idempotency_key="first")
    with intrude(url) as intruder:
        contents = intruder.contents()
        assert not contents.pop("seed"), "it is deleted at the first write"
        if not contents.get("tenant_names"):  # only a cluster has rows there
            contents.pop("tenant_names", None)
        for table, rows in contents.items():
            assert rows, f"use_everything leaves {table} empty"
            for column in [column for column in rows[0] if (table, column) not in UNCHECKED]:
                made = 0
                for change in changes(table, rows, column, chance):
                    if edited := edit(intruder, table, chance.sample(rows, len(rows)), column, change):
                        old, new = edited
                        made += 1
                        if not noticed(url, key, log):
                            missed.append((table, column, old[column], new[column]))
                        if table == "snapshots":  # a read may have made the moved one again
                            intruder.sql(
                                "DELETE FROM snapshots WHERE stream = ? AND fold = ? AND version = ? AND sealed <> ?",
                                old["stream"],
                                old["fold"],
                                old["version"],
                                new["sealed"],
                            )
                        intruder.update(table, new, **{column: old[column]})
                assert made or (CITUS_URL and column == "tenant"), f"{table}.{column} was never changed"
    assert missed == []
    assert not noticed(url, key, log)
