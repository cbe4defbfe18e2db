import pytest

import convlog
from support.messages import user


def test_a_fact_stored_by_one_process_is_in_the_next_read_of_another(chat, log, open_log):
    other = open_log()
    assert other.memory("alice") == {}
    for city in ("Oslo", "Bergen"):
        chat.remember({"city": city})
        assert other.memory("alice") == other.session(user="alice").memory() == {"city": city}
    other.forget("alice", "city")
    assert log.memory("alice") == chat.memory() == {}


def test_a_fact_knows_its_event_who_set_it_when_and_what_it_replaced(chat, log, open_log):
    log.remember("alice", {"city": "Oslo"}, actor="crm")
    said = chat.append(user("I moved to Bergen"))
    version = chat.remember({"city": "Bergen"}, about=said, actor="bot")
    for facts in (log.facts("alice"), open_log().facts("alice"), chat.facts()):
        fact, old = facts["city"], facts["city"].replaced
        assert (fact.value, fact.session, fact.version, fact.about) == ("Bergen", "chat", version, said)
        assert (fact.actor, fact.time) == ("bot", list(chat.events())[version].time)
        assert (old.value, old.session, old.actor, old.replaced) == ("Oslo", None, "crm", None)


def test_null_and_empty_values_are_facts_like_any_other(log, open_log):
    facts = {"null": None, "no": False, "zero": 0, "blank": "", "list": [], "dict": {}}
    log.remember("alice", facts)
    assert repr(open_log().memory("alice")) == repr(facts)


def test_users_do_not_share_facts(chat, log):
    chat.remember({"name": "Alice"})
    assert log.memory("Alice") == log.memory("chat") == log.session(user="bob").memory() == log.session().memory() == {}


def test_a_forgotten_fact_stays_forgotten_through_a_rebuild(chat, log, open_log):
    for number in range(20):
        chat.remember({"card": number, "name": "Alice"})
    log.session(user="alice").forget("card")
    live = log.facts("alice")
    assert log.rebuild("memory").events == 41
    assert log.facts("alice") == open_log().facts("alice") == live
    assert list(live) == ["name"]
    assert log.rebuild("memory", check=True).ok


def test_forgetting_what_is_not_known_writes_nothing(chat, log):
    version = chat.remember({"name": "Alice"})
    events = log.verify().events
    assert chat.forget("unknown") == version
    log.forget("alice", "unknown")
    log.forget("nobody", "name")
    assert log.verify().events == events


def test_clearing_a_session_keeps_the_facts_learned_in_it(chat):
    chat.remember({"name": "Alice"}, about=chat.append(user()))
    chat.clear()
    assert chat.memory() == {"name": "Alice"}


def test_assigning_gives_the_user_the_whole_family_and_its_facts_in_the_order_learned(log):
    log.remember("alice", {"name": "Alice", "city": "Oslo"})
    chat = log.session("chat")
    chat.remember({"city": "Bergen", "pet": "cat"})
    fork, sandbox = chat.fork(), chat.fork(sandbox=True)
    fork.remember({"pet": "dog", "job": "cook"})
    chat.remember({"job": "pilot"})
    sandbox.remember({"pet": "dragon"})
    assert log.memory("alice") == {"name": "Alice", "city": "Oslo"}

    assert fork.assign("alice") == fork.version
    assert log.memory("alice") == chat.memory() == {"name": "Alice", "city": "Bergen", "pet": "dog", "job": "pilot"}
    assert sandbox.memory() == {"city": "Bergen", "pet": "dragon"}
    assert {info.id for info in log.sessions(user="alice")} == {"chat", fork.id, sandbox.id}
    assert (chat.at(2).user, chat.at(2).memory()) == (None, {"city": "Bergen", "pet": "cat"})


def test_assigning_again_changes_nothing_and_another_user_is_a_conflict(log):
    chat = log.session()
    version = chat.assign("alice")
    assert chat.assign("alice") == version
    with pytest.raises(convlog.ConflictError, match="another user"):
        chat.assign("bob")
    assert (chat.user, chat.version) == ("alice", version)


def test_assigning_neither_overrides_what_the_user_said_later_nor_forgets_what_they_said_before(log):
    log.remember("alice", {"name": "Alice"})
    chat = log.session()
    chat.remember({"city": "Oslo", "card": "4111", "name": "Guest", "pet": "cat"})
    chat.forget("name")
    fork = chat.fork()
    log.remember("alice", {"city": "Bergen", "card": "5500"})
    log.forget("alice", "card")
    version = fork.assign("alice")
    assert log.memory("alice") == fork.at(version).memory() == {"name": "Alice", "city": "Bergen", "pet": "cat"}
