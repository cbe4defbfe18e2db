"""A fork family as one conversation: its row, its current branch, and the alternatives at each place."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Barrier

import pytest

import convlog
from convlog import Conversation, SourceMessage
from convlog.conversations import rewriters
from support.messages import assistant, user


def currents(log, **options):
    return [row.current for row in log.conversations(user="alice", **options)]


def texts(chat, version):
    return [entry.message["content"] for entry in chat.alternatives(version)]


def regenerate(chat, version, text, id=None):
    branch = chat.fork(before=version, id=id)
    return branch, branch.append(assistant(text))


def march(day):
    return datetime(2023, 3, day, tzinfo=UTC)


def test_imported_conversations_are_listed_by_when_they_were_last_spoken_in(log):
    def chat(id, began, *days):
        answers = [
            SourceMessage(assistant(), id=f"a{n}", parent="q", time=day and march(day)) for n, day in enumerate(days)
        ]
        return Conversation([SourceMessage(user(), id="q"), *answers], id=id, user="alice", time=march(began))

    log.session("live", user="alice").append(user())
    stored = [chat("long", 1, 9, 2), chat("undated", 5, None, None), chat("new", 7, 8), chat("old", 2, 3)]
    list(log.import_conversations(stored))
    log.session("backdated", user="alice").append(user(), time=march(4))
    expected = [
        ("long", march(9)),
        ("new", march(8)),
        ("undated", march(5)),
        ("backdated", march(4)),
        ("old", march(3)),
    ]
    for options in ({}, {"user": "alice"}):
        first, *rest = log.conversations(**options)
        assert (first.id, [(row.id, row.updated) for row in rest]) == ("live", expected)
    log.session("undated").append(user())
    assert [(row.id, row.updated) for row in log.conversations(after=first.cursor)] == expected
    assert [row.id for row in log.conversations(limit=2)] == ["undated", "live"]
    assert log.verify().problems == []


def test_only_a_message_moves_a_conversation(log, chat):
    chat.append(user("my secret"), assistant())
    log.session("future", user="alice").append(user(), time=datetime(2999, 1, 1, tzinfo=UTC))
    log.session("other", user="alice").append(user())
    before = [(row.id, row.updated) for row in log.conversations()]
    chat.feedback(2, score=1, actor="reviewer")
    log.redact("secret", session="chat")
    chat.label(title="Trip")
    chat.fork().switch()
    assert [(row.id, row.updated) for row in log.conversations()] == before
    assert [id for id, _ in before] == ["other", "future", "chat"]


def test_the_list_follows_a_sign_in_and_the_erasure_of_a_branch(log, chat):
    chat.append(user())
    log.session("guest").append(user())
    log.session("empty", user="alice").label(title="New chat")
    chat.fork(id="fork").append(user())
    assert currents(log) == ["chat", "empty"]
    log.session("guest").assign("alice")
    log.erase(session="fork")
    assert log.verify().problems == []
    assert currents(log) == ["empty", "guest", "chat"]
    assert log.verify().problems == []


def test_a_family_is_one_row_that_follows_any_branch_but_a_sandbox(log, chat):
    chat.append(user(), assistant())
    chat.label(title="Trip")
    again, _ = regenerate(chat, 2, "again", "again")
    log.session("other", user="alice").append(user())
    log.session("bobs", user="bob").append(user())
    chat.fork(sandbox=True).append(user())
    assert currents(log) == ["other", "chat"]
    again.append(user())
    assert currents(log) == ["chat", "other"]
    again.switch()
    assert [(row.id, row.title, row.current) for row in log.conversations(limit=2)] == [
        ("chat", "Trip", "again"),
        ("bobs", None, "bobs"),
    ]
    assert list(log.conversations(user="nobody")) == []
    with pytest.raises(convlog.InvalidInputError, match="sandbox"):
        chat.fork(sandbox=True).switch()
    with pytest.raises(convlog.InvalidInputError, match="cursor"):
        log.conversations(after="nonsense")


def test_renaming_archiving_and_deleting_can_cover_the_family(log, chat):
    chat.append(user(), assistant())
    again, _ = regenerate(chat, 2, "again", "again")
    again.fork(sandbox=True)
    assert again.label(title="Trip", archived=True, family=True) == again.version
    assert (chat.title, currents(log), currents(log, archived=True)) == ("Trip", [], ["chat"])
    again.label(archived=False, family=True)
    assert currents(log) == ["chat"]
    again.delete(family=True)
    assert currents(log) == list(log.sessions()) == []
    [row] = log.conversations(deleted=True)
    assert (row.deleted, row.title) == (True, "Trip")
    assert len(log.erase(session=row.id).sessions) == 3
    assert list(log.conversations(deleted=True)) == log.verify().problems == []


def test_when_the_current_branch_goes_the_one_before_it_is_current(log, chat):
    chat.append(user(), assistant())
    chat.label(title="Trip")
    a, b, c, _ = (regenerate(chat, 2, id, id)[0] for id in "abcd")
    b.switch()
    c.switch()
    log.erase(session="c")
    assert currents(log) == ["b"]
    chat.switch()
    chat.delete()
    assert currents(log) == ["b"]
    b.delete()
    assert [(row.id, row.title, row.current) for row in log.conversations()] == [("a", "Trip", "a")]
    assert texts(a, a.version) == ["a", "d"]
    assert log.verify().problems == []


def test_pages_neither_skip_nor_repeat_while_branches_are_written_and_deleted(log):
    chance, branches = random.Random(1), []
    for number in range(12):
        branches.append(log.session(f"c{number}", user="alice"))
        branches[-1].append(user())
    for _ in range(24):
        branches.append(chance.choice(branches).fork(sandbox=chance.random() < 0.2))
        branches[-1].append(user(), time=chance.choice([None, march(1)]))
    expected, found, cursor = [row.id for row in log.conversations(user="alice")], [], None
    while page := list(log.conversations(user="alice", after=cursor, limit=2)):
        found, cursor = found + [row.id for row in page], page[-1].cursor
        for branch in chance.sample(branches, 3):
            branch.append(user())
        chance.choice(branches).fork()
        if listed := [each for each in branches[12:] if each.family()[0].id == page[0].id]:
            branches.remove(listed[-1])
            listed[-1].delete()
    assert found == expected
    assert len(set(found)) == 12


def say(chat, city):
    chat.remember({"city": city}, about=chat.append(user(f"I live in {city}")))


def remove(log, id, how):
    return log.erase(session=id) if how == "erase" else log.session(id).delete()


@pytest.mark.parametrize("how", ["erase", "delete"])
@pytest.mark.parametrize("before", [1, None], ids=["an edit", "a correction"])
def test_the_branch_that_becomes_current_gets_its_facts_back(log, open_log, chat, how, before):
    say(chat, "Paris")
    (branch := chat.fork(before=before, id="branch")).switch()
    say(branch, "Lyno")
    remove(log, "branch", how)
    assert log.memory("alice") == open_log().memory("alice") == {"city": "Paris"}
    assert log.verify().problems == []


def test_a_fork_gets_its_facts_back_when_the_root_that_withdrew_them_is_deleted(log, chat):
    chat.append(user())
    say(chat.fork(), "Paris")
    chat.switch()
    chat.delete()
    assert log.memory("alice") == {"city": "Paris"}


def test_deleting_a_branch_that_is_not_current_moves_no_fact(log, chat):
    chat.append(user())
    chat.fork().switch()
    say(chat.fork(), "Paris")
    chat.fork().delete()
    assert log.memory("alice") == {"city": "Paris"}


@pytest.mark.parametrize("how", ["erase", "delete"])
def test_a_correction_in_a_removed_branch_does_not_hide_the_facts_of_another(log, chat, how):
    say(chat, "Paris")
    say(other := chat.fork(), "Nice")
    (branch := chat.fork(id="branch")).switch()
    say(branch, "Lyno")
    say(branch, "Lyon")
    chat.fork(before=1, id="empty").switch()
    remove(log, "branch", how)
    remove(log, "empty", how)
    other.switch()
    assert log.memory("alice") == {"city": "Nice"}


@pytest.mark.parametrize("how", ["erase", "delete"])
@pytest.mark.parametrize("withdrawn", [True, False])
def test_a_forgotten_fact_stays_forgotten_when_the_forgetting_is_removed(log, chat, how, withdrawn):
    say(chat, "Paris")
    chat.fork(before=1 if withdrawn else None).switch()
    log.session("other", user="alice").forget("city")
    remove(log, "other", how)
    say(branch := chat.fork(before=1), "Lyno")
    branch.undo()
    chat.switch()
    assert log.memory("alice") == {}


@pytest.mark.parametrize("how", ["erase", "delete"])
def test_removing_a_branch_restores_nothing_that_was_forgotten_in_it(log, chat, how):
    say(chat, "Paris")
    (branch := chat.fork(before=1, id="branch")).switch()
    say(branch, "Lyno")
    branch.forget("city")
    remove(log, "branch", how)
    chat.switch()
    assert log.memory("alice") == {}


def test_racing_switches_leave_the_facts_of_the_branch_that_won(log, open_log, chat):
    chat.append(user())
    for id in "abcd":
        branch = chat.fork(before=1, id=id)
        branch.remember({"city": id, id: True}, about=branch.append(user(id)))
    barrier, branches = Barrier(4), [open_log().session(id) for id in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda branch: (barrier.wait(), branch.switch()), branches))
    [won] = currents(log)
    assert log.memory("alice") == {"city": won, won: True}
    assert log.verify().problems == []


def test_switching_back_restores_a_fact_unless_it_was_overruled_or_forgotten(log, chat):
    log.remember("alice", {"city": "Paris"})
    chat.remember({"name": "Ann"}, about=chat.append(user("I'm Ann")))
    said = chat.append(user("Lyno, 30, a cat"))
    chat.remember({"city": "Lyno", "age": 30, "pet": "cat"}, about=said)
    edited = chat.fork(before=said)
    version = edited.switch()
    assert log.memory("alice") == {"city": "Paris", "name": "Ann"}
    assert edited.switch() == version
    log.remember("alice", {"age": 31})
    log.forget("alice", "pet")
    chat.switch()
    assert log.memory("alice") == {"city": "Lyno", "name": "Ann", "age": 31}


def test_a_switch_goes_by_what_each_branch_took_back(log, chat):
    chat.remember({"city": "Lyno"}, about=chat.append(user()))
    undone, cleared = chat.fork(), chat.fork()
    undone.undo()
    cleared.clear()
    for branch, facts in [(chat, {"city": "Lyno"}), (cleared, {"city": "Lyno"}), (undone, {}), (cleared, {})]:
        branch.switch()
        assert log.memory("alice") == facts


def test_signing_in_brings_no_fact_from_a_branch_that_was_left(log):
    chat = log.session()
    chat.remember({"city": "Lyno"}, about=chat.append(user()))
    chat.fork(before=1).switch()
    chat.assign("alice")
    assert log.memory("alice") == {}


def test_alternatives_are_the_same_from_every_branch_and_each_comes_once(chat):
    chat.append(user("q"), assistant("one"))
    two, second = regenerate(chat, 2, "two")
    three, third = regenerate(two, second, "three")
    follower = three.fork()
    follower.append(user("more"))
    regenerate(chat.fork(sandbox=True), 2, "staff")
    edited = follower.fork(before=1)
    first = edited.append(user("edited"))
    edited.append(assistant("elsewhere"))
    for branch, version in [(chat, 2), (two, second), (follower, third)]:
        assert texts(branch, version) == ["one", "two", "three"]
    assert [entry.session for entry in chat.alternatives(2)] == [chat.id, two.id, three.id]
    assert two.alternatives(second).index(two.entries()[-1]) == 1
    assert texts(edited, first) == texts(two, 1) == ["q", "edited"]


def test_an_undone_message_is_an_alternative_only_while_a_branch_holds_it(chat):
    chat.append(user("q"), assistant("one"))
    chat.undo()
    second = chat.append(assistant("two"))
    assert texts(chat, second) == ["two"]
    keeper = chat.fork(2)
    assert [(entry.version, entry.session) for entry in chat.alternatives(second)] == [(2, keeper.id), (second, "chat")]
    for version in (0, 2, 3, 99):
        with pytest.raises(convlog.NotFoundError):
            chat.alternatives(version)


@pytest.mark.parametrize("seed", [3, 4])
def test_alternatives_agree_with_reading_every_transcript(log, chat, seed):
    chance, branches = random.Random(seed), [chat]
    chat.append(user("first"))
    for step in range(60):
        branch = chance.choice(branches)
        places, action = [entry.version for entry in branch.entries()], chance.randrange(8)
        if action < 2:
            branches.append(branch.fork(chance.randint(0, branch.version)))
        elif action < 6 or not places:
            branch.append(user(str(step)))
        else:
            (branch.rewind if action == 6 else branch.remove)(chance.choice(places))
        if step == 30:
            rewriters.file(log._ref.find())
    following, paths = {}, [(branch, branch.entries()) for branch in branches]
    pairs = [
        (branch, before and before.message["content"], entry)
        for branch, entries in paths
        for before, entry in zip([None, *entries], entries, strict=False)
    ]
    for _, before, entry in pairs:
        following.setdefault(before, set()).add(entry.message["content"])
    for branch, before, entry in pairs:
        assert sorted(texts(branch, entry.version)) == sorted(following[before])


def test_alternatives_read_no_more_rows_among_more_branches(log, monkeypatch):
    def rows_read(id, branches):
        chat = log.session(id)
        chat.append(user("q"), assistant("one"), user(), assistant())
        regenerate(chat, 2, "two")
        late = chat.fork().fork()
        late.rewind(1)
        late.append(assistant("three"))
        for _ in range(branches):
            chat.fork(before=4)
            elsewhere.append(user())
            elsewhere.pop()
        counts, query = [], log._database.store.query
        chat.alternatives(2)
        with monkeypatch.context() as patch:
            patch.setattr(
                log._database.store, "query", lambda *a, **k: (rows := query(*a, **k), counts.append(len(rows)))[0]
            )
            assert texts(chat, 2) == ["one", "two", "three"]
        return sum(counts)

    elsewhere = log.session("elsewhere")
    assert rows_read("few", 1) >= rows_read("many", 20) > 0


def test_an_imported_tree_is_one_conversation_on_its_current_node(log):
    answers = [SourceMessage(assistant(id), id=id, parent="q") for id in "abc"]
    tree = Conversation([SourceMessage(user(), id="q"), *answers], id="chat", user="alice", current="b")
    list(log.import_conversations([tree]))
    [current] = currents(log)
    last = log.session(current).entries()[-1]
    assert (last.message, sorted(texts(log.session(current), last.version))) == (assistant("b"), ["a", "b", "c"])


def test_alternatives_hold_after_an_import_that_moves_to_another_branch(log):
    parents = {"q1": None, "a": "q1", "q2": None, "b": "q1"}
    tree = [SourceMessage(user(id), id=id, parent=parent) for id, parent in parents.items()]
    for known in (tree[:3], tree):
        list(log.import_conversations([Conversation(known, id="chat", current=known[-1].id)]))
    branches = [log.session(info.id) for info in log.session("chat").family()]
    found = {each.messages()[-1]["content"]: sorted(texts(each, each.entries()[-1].version)) for each in branches}
    assert found == {"a": ["a", "b"], "b": ["a", "b"], "q2": ["q1", "q2"]}


def test_users_are_listed_even_without_a_session(log, chat):
    chat.append(user())
    log.remember("bob", {"city": "Nice"})
    first, second = log.users()
    assert {first.id, second.id} == {"alice", "bob"}
    assert list(log.users(after=first.cursor)) == [second]
