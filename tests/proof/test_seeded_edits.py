"""1,000 edits, 500 on each store, made one at a time and taken back."""

import random
from contextlib import suppress
from itertools import cycle

import pytest
from proof_support import call

import convlog
from convlog.sealing import kinds
from lib.citus import CITUS_URL
from lib.intruder import REFUSALS, intrude, nearby
from support.samples import say, use_everything

EDITS = 500
HARMLESS = {"one", "epoch"}  # the first has one possible value, and the second only voids caches


def targets(contents):
    """Each column of each table, and in `events` for each kind and form. No column stands for deleting the row."""
    for table, rows in contents.items():
        groups = {}
        for row in rows:
            groups.setdefault((row["kind"], row["body"][:1]) if table == "events" else (), []).append(row)
        for group in groups.values():
            for column in [*rows[0], None]:
                if column not in HARMLESS and (table, column) not in (("snapshots", None), ("snapshots", "tenant")):
                    yield table, group, column


def attempt(intruder, table, row, column, other, chance):
    """Make one edit and return what takes it back, or None if it changes nothing or an index refuses it."""
    if column is None:
        intruder.sql(f"DELETE FROM {table} WHERE {' AND '.join(f'{c} = ?' for c in row)}", *row.values())
        return lambda: intruder.insert(table, row)
    old = row[column]
    if column == "position":  # only the order counts, so it moves past another row or out of the feed
        new = chance.choice([0, -old, other[column] + (1 if other[column] > old else -1)]) if other != row else old
    else:
        far = old + (100 if isinstance(old, int) else old)
        new = chance.choice([nearby(old, chance), far, other[column], type(old)()])
    if new != old:
        with suppress(*REFUSALS):
            intruder.update(table, row, **{column: new})
            return lambda: intruder.update(table, row | {column: new}, **{column: old})
    return None


@pytest.mark.parametrize("key", [convlog.generate_key()], ids=["keyed"])
def test_every_edit_to_a_stored_row_is_caught(log, url, monkeypatch):
    chance = random.Random(url[:6])
    monkeypatch.setattr("convlog.sealing.keys.new_id", lambda: chance.randrange(1, 2**63))
    use_everything(log)
    call(log.session("chat"), 1, 2)
    chat = log.session("chat")
    chat.approve(chat.request_approval("refund").id, actor="supervisor")
    chat.finish_tool(chat.start_tool("refund", approval=chat.approvals()[0].id), "done")
    chat.feedback(2, 1, comment="Good")
    log.session("fork").switch()
    log.session("edited").write(*map(convlog.commands.append, [say("one"), say("two")]), convlog.commands.remove(1))
    log.session("edited").write(convlog.commands.Confirm([convlog.events.Confirmed(copies=(2,))]))
    log.session("edited").delete()
    log.session("gone").append(say("hello"))
    log.redact("another", user="alice")
    log.erase(session="gone")
    with intrude(url) as intruder:
        intruder.sql("UPDATE events SET position = -position")
        intruder.sql("UPDATE events SET position = -10 * position")
        log.session("chat").window(), log.memory("alice")
        made, contents, missed = log.checkpoint(), intruder.contents(), []
        contents.pop("migrations", None)  # Postgres's note of its schema, which is no part of the log
        assert {row["kind"] for row in contents["events"]} > {cls.kind for cls in kinds._CLASSES}
        plan = [each for each in targets(contents) if not (CITUS_URL and each[2] == "tenant")]  # Citus refuses that
        assert len(plan) < EDITS
        for _, (table, rows, column) in zip(range(EDITS), cycle(plan)):
            tries = ((chance.choice(rows), chance.choice(contents[table])) for _ in range(200))
            row, undo = next((r, u) for r, other in tries if (u := attempt(intruder, table, r, column, other, chance)))
            if log.verify(checkpoint=made).ok:
                missed.append((table, column, row))
            if table == "snapshots":  # verifying may have made the edited one again
                intruder.sql("DELETE FROM snapshots")
                for each in contents[table]:
                    intruder.insert(table, each)
            else:
                undo()
    assert missed == []
    assert log.verify(checkpoint=made).ok
