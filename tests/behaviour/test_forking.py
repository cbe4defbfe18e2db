import pytest

import convlog
from support.messages import assistant, numbered, summary, user


def test_a_fork_and_its_parent_never_see_each_others_later_messages(chat, open_log):
    chat.append(numbered(3))
    fork = chat.fork(at=2, id="fork")
    fork.append(user("fork"))
    chat.append(user("parent"))
    cold = open_log()
    assert cold.session("fork").messages() == fork.window() == [*numbered(2), user("fork")]
    assert cold.session("chat").messages() == chat.window() == [*numbered(3), user("parent")]
    assert [entry.session for entry in fork.entries()] == ["chat", "chat", "fork"]


def test_a_fork_is_one_event_and_keeps_its_parents_user(chat, log):
    chat.append(numbered(50))
    events = log.verify().events
    info = chat.fork(at=40).info()
    assert log.verify().events == events + 1
    assert (info.user, info.parent, info.forked_at, info.sandbox, chat.version) == ("alice", "chat", 40, False, 50)


def test_forking_before_a_message_regenerates_it(chat):
    version = chat.append(user(), assistant("Wrong"))
    assert chat.fork(before=version).messages() == [user()]
    assert chat.fork(before=1).messages() == []


def test_a_fork_can_be_made_at_an_instant(chat):
    chat.append(user("1"))
    chat.append(user("2"))
    assert chat.fork(at=chat.entries()[0].time).messages() == [user("1")]


def test_retracting_on_either_side_leaves_the_other_whole(chat):
    chat.reduce(chat.append(numbered(3)), "Three.")
    kept, undone = chat.fork(), chat.fork()
    undone.undo()
    assert chat.window() == [summary("Three.")]
    chat.clear()
    assert (kept.window(), kept.messages(), undone.window()) == ([summary("Three.")], numbered(3), numbered(2))


def test_a_fork_that_cannot_be_made_writes_nothing(chat, log):
    chat.append(user())
    log.session("taken").append(assistant())
    for error, fork in [
        (convlog.ConflictError, lambda: chat.fork(id="taken")),
        (convlog.ConflictError, lambda: chat.fork(id="chat")),
        (convlog.NotFoundError, lambda: chat.fork(at=2)),
        (convlog.NotFoundError, lambda: chat.fork(before=2)),
        (convlog.NotFoundError, log.session("unstarted").fork),
    ]:
        with pytest.raises(error):
            fork()
    assert [(info.id, info.version) for info in log.sessions()] == [("taken", 1), ("chat", 1)]


def test_any_member_lists_its_whole_family_oldest_first(chat, log):
    chat.append(user())
    log.session("stranger").append(user())
    grandchild = chat.fork(id="child").fork(id="grandchild")
    chat.fork(id="second")
    expected = [("chat", None), ("child", "chat"), ("grandchild", "child"), ("second", "chat")]
    assert [(info.id, info.parent) for info in grandchild.family()] == expected


def test_facts_learned_in_an_ordinary_fork_count_for_the_user(chat, log):
    chat.append(user())
    chat.fork().remember({"city": "Oslo"})
    assert log.memory("alice") == chat.memory() == {"city": "Oslo"}


def test_a_sandbox_and_its_forks_see_the_facts_of_the_fork_point_and_keep_their_own(chat, log):
    log.remember("alice", {"city": "Oslo", "pet": "cat"})
    version = chat.append(user())
    log.remember("alice", {"city": "Bergen"})
    sandbox = chat.fork(at=version, sandbox=True)
    sandbox.remember({"mood": "curious"})
    sandbox.forget("pet")
    inner = sandbox.fork()
    inner.remember({"mood": "bored"})
    log.remember("alice", {"job": "pilot"})
    assert sandbox.memory() == {"city": "Oslo", "mood": "curious"}
    assert inner.memory() == {"city": "Oslo", "mood": "bored"}
    assert log.memory("alice") == {"city": "Bergen", "pet": "cat", "job": "pilot"}


def test_a_sandbox_cannot_be_left_by_forking_from_before_it_began(chat, log):
    chat.append(user())
    chat.fork(sandbox=True).fork(at=0).remember({"leak": True})
    assert log.memory("alice") == {}
