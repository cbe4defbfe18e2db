"""A fact stops counting when the user takes its message back, and the value before it returns."""

import pytest

from convlog import commands
from support.messages import assistant, user


def say(chat, city):
    said = chat.append(user(f"I live in {city}"))
    chat.remember({"city": city}, about=said)
    return said


def city(log, open_log):
    """The fact as this process, another one and the projection have it, on a store that verifies."""
    [found] = {
        each.get("city") for each in (log.memory("alice"), open_log().memory("alice"), log.view("memory", user="alice"))
    }
    assert log.verify().problems == []
    return found


@pytest.fixture
def older(log):
    say(session := log.session("older", user="alice"), "Paris")
    return session


def test_undo_returns_the_earlier_value_with_its_own_source(log, open_log, older, chat):
    before = log.facts("alice")
    say(chat, "Lyno")
    version = chat.undo(actor="alice")
    assert version == chat.version
    assert log.facts("alice") == open_log().facts("alice") == before
    *_, withdrawal, _ = chat.events()
    assert (withdrawal.revision, withdrawal.withdraws, withdrawal.actor) == (3, (2,), "alice")
    assert chat.at(withdrawal.version - 1).memory() == {"city": "Lyno"}
    log.rebuild("memory")
    assert city(log, open_log) == "Paris"


def test_rewind_withdraws_only_what_rests_on_the_messages_that_it_takes(log, chat):
    first = chat.append(user("I'm Ann"))
    say(chat, "Lyno")
    chat.remember({"name": "Ann"}, about=first)
    chat.remember({"plan": "gold"})
    chat.rewind(first)
    assert log.memory("alice") == {"name": "Ann", "plan": "gold"}


@pytest.mark.parametrize("how", ["pop", "clear", "fork"])
def test_other_ways_of_dropping_a_message_withdraw_nothing_then_or_later(log, chat, how):
    said = say(chat, "Lyon")
    chat.fork(before=said) if how == "fork" else getattr(chat, how)()
    if how != "fork":
        chat.append(user())
        chat.rewind(0)
    assert log.memory("alice") == {"city": "Lyon"}


def test_a_later_value_stays_and_a_withdrawn_one_does_not_return_behind_it(log, open_log, older, chat):
    say(chat, "Lyno")
    say(later := log.session("later", user="alice"), "Nice")
    chat.undo()
    assert city(log, open_log) == "Nice"
    later.undo()
    assert city(log, open_log) == "Paris"


def test_forgetting_is_never_withdrawn_nor_passed(log, older, chat):
    chat.forget("city", about=chat.append(user("Forget my city")))
    say(chat, "Lyno")
    chat.rewind(0)
    assert log.memory("alice") == {}


def test_a_fact_that_another_process_learned_is_withdrawn(log, open_log, older, chat):
    said = chat.append(user("I live in Lyno"))
    open_log().session("chat").fork().remember({"city": "Lyno"}, about=said)
    chat.undo()
    assert city(log, open_log) == "Paris"


def test_one_write_can_set_facts_and_withdraw_one(log, open_log, chat):
    chat.write(
        commands.append(user("Paris"), user("Lyno")),
        commands.remember({"city": "Paris"}, about=1),
        commands.remember({"city": "Lyno"}, about=2),
        commands.undo(),
    )
    assert log.facts("alice") == open_log().facts("alice")
    assert (log.facts("alice")["city"].value, log.facts("alice")["city"].version) == ("Paris", 3)


def test_a_fact_that_rests_on_a_replacement_goes_with_its_place(log, chat):
    edit = chat.replace(chat.append(user("Hello")), user("I live in Lyno"))
    chat.remember({"city": "Lyno"}, about=edit)
    chat.undo()
    assert log.memory("alice") == {}


@pytest.mark.parametrize("how", ["erase", "delete"])
@pytest.mark.parametrize(("gone", "left"), [("chat", "Paris"), ("older", None)])
def test_a_withdrawal_outlives_its_session_and_keeps_no_copy_of_the_value(log, open_log, older, chat, how, gone, left):
    say(chat, "Lyno")
    chat.undo()
    assert "Paris" not in repr(list(open_log().session("chat").events()))
    log.erase(session=gone) if how == "erase" else log.session(gone).delete()
    assert city(log, open_log) == left
    say(later := log.session("later", user="alice"), "Nice")
    later.undo()
    assert city(log, open_log) == left


def test_a_withdrawal_outlives_the_fork_that_made_it(log, open_log, chat):
    say(chat, "Lyno")
    chat.fork(id="fork").undo()
    log.erase(session="fork")
    assert city(log, open_log) is None


def test_a_returned_value_and_its_name_are_redacted_with_their_source(log, open_log, older, chat):
    say(chat, "Lyno")
    chat.undo()
    log.redact("Paris", user="alice")
    log.redact("city", user="alice")
    assert open_log().memory("alice") == log.memory("alice") == {"[redacted]": "[redacted]"}
    assert log.verify().problems == []


def test_an_anonymous_session_withdraws_its_own_facts(log, open_log):
    chat = log.session("chat")
    for each in ("Paris", "Nice", "Lyon", "Lyno"):
        say(chat, each)
    for left in ("Lyon", "Nice", "Paris"):
        chat.undo()
        assert chat.memory() == chat.view("memory") == open_log().session("chat").memory() == {"city": left}
    chat.append(assistant())
    chat.assign("alice")
    assert log.memory("alice") == {"city": "Paris"}
    chat.rewind(0)
    assert log.memory("alice") == {}


def test_a_sandbox_withdraws_nothing_of_the_user(log, chat):
    say(chat, "Paris")
    say(trial := chat.fork(sandbox=True), "Lyno")
    trial.undo()
    assert trial.memory() == {"city": "Paris"}
    trial.undo()
    assert log.memory("alice") == {"city": "Paris"}


@pytest.mark.parametrize(("edits", "left"), [(True, {}), (False, {"city": "Lyno"})])
def test_a_recorded_edit_withdraws_and_its_request_stays_exact(log, chat, model, edits, left):
    client = chat.record(model.client(), edits=edits)
    client.chat.completions.create(model="m", messages=[user("Hi")])
    start = chat.messages()
    client.chat.completions.create(model="m", messages=[*start, user("I live in Lyno")])
    chat.remember({"city": "Lyno"}, about=chat.entries()[-2].version)
    client.chat.completions.create(model="m", messages=[*start, user("I live in Lyno")])  # a regeneration
    assert log.memory("alice") == {"city": "Lyno"}
    client.chat.completions.create(model="m", messages=(edited := [*start, user("Never mind that")]))
    assert log.memory("alice") == left
    assert chat.call().sent == edited
