"""Every event that a projection sees has its session's user, also if that was assigned later."""

import pytest

import convlog
from convlog.projecting.batches import Batches
from projections.table_support import stored
from views.spending import answered, completion, on_sqlite

TABLES = ("audit", "usage", "feedback", "tools")


class Seen(convlog.Fold):
    name = "seen"

    def initial(self):
        return []

    def apply(self, state, event):
        return state if event.user in state else [*state, event.user]


def busy(chat):
    answered(chat, completion())
    chat.feedback(chat.entries()[-1].version, 1)
    chat.finish_tool(chat.start_tool("refund"))
    return chat


@pytest.fixture
def stored_users(log, url):
    def users(name):
        log.catch_up(name)
        return set(stored(url, name, '"user"'))

    return users


def test_earlier_rows_gain_the_user_in_stored_tables_and_live_views(log, stored_users):
    chat = busy(log.session("chat"))
    fork = busy(chat.fork(id="fork"))
    assert all(stored_users(name) == {None} for name in TABLES)

    chat.assign("alice")

    for name in TABLES:
        assert log.rebuild(name, check=True).ok  # rows that the follower has yet to redo are lag
        assert {row["user"] for row in [*fork.view(name), *fork.rows(name), *log.rows(name, "chat")]} == {"alice"}
        assert stored_users(name) == {"alice"}
        assert log.rebuild(name, check=True).ok
    assert {event.user for _, event in log.feed()} == {"alice"}
    assert chat.view("audit")[0]["detail"] == "anonymous"


@on_sqlite
def test_a_fold_does_not_start_from_a_snapshot_of_before_the_assignment(open_log):
    log = open_log(projections=[Seen])
    chat = log.session("chat")
    before = chat.append([{"role": "user", "content": "Hi"}] * 40)
    assert chat.view("seen") == [None]

    chat.assign("alice")

    assert chat.view("seen") == ["alice"] and chat.at(before).view("seen") == [None]
    assert log.rebuild("seen", check=True).ok
    log.rebuild("seen")
    assert chat.view("seen") == ["alice"]


@on_sqlite
def test_a_users_own_facts_have_their_user(log):
    log.remember("alice", {"city": "Oslo"})
    assert [event.user for _, event in log.feed()] == ["alice"]


def test_a_rebuild_that_an_assignment_overtakes_does_not_put_anonymous_rows_back(log, stored_users, monkeypatch):
    chat, whole = busy(log.session("chat")), Batches.whole
    log.catch_up("usage")

    def overtaken(*arguments):
        batch = whole(*arguments)
        chat.assign("alice")
        log.catch_up("usage")
        return batch

    monkeypatch.setattr(Batches, "whole", overtaken)
    log.rebuild("usage")
    assert stored_users("usage") == {"alice"}


@on_sqlite
def test_a_tools_run_has_its_duration_and_failure(chat):
    first, second = chat.start_tool("refund", call_id="a"), chat.start_tool("search")
    ends = chat.finish_tool(second, error="Timed out"), chat.finish_tool(first, "Done")
    times = {event.version: event.time for event in chat.events()}
    assert [(row["tool"], row["failed"], row["error"], row["duration"]) for row in chat.view("tools")] == [
        ("search", True, "Timed out", (times[ends[0]] - times[second]).total_seconds()),
        ("refund", False, None, (times[ends[1]] - times[first]).total_seconds()),
    ]
