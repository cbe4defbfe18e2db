"""Facts and summaries follow messages that are replaced or removed."""

import json

import pytest
from people import Profile, found

from convlog.assistant import Memory, Summaries
from support.messages import assistant, numbered, user

memory = Memory(Profile)


def naming(request):
    name = next(name for name in ("Bea", "Cleo", "Ann") if f"I'm {name}" in json.dumps(request.messages[-1]))
    return found(f"I'm {name}", name=name)


def test_a_message_that_was_replaced_after_a_version_is_learned_from(chat):
    chat.append(user("I'm Ann"))
    memory.learn(chat, naming)
    read = chat.append(assistant(), *numbered(6))
    edit = chat.replace(1, user("I'm Bea"))
    assert memory.learn(chat, naming, after=read).remembered == {"name": "Bea"}
    assert chat.facts()["name"].about == edit


def test_a_replacement_is_newer_than_a_fact_that_was_set_before_it(log, chat):
    chat.append(user("I'm Ann"))
    log.remember("alice", {"name": "Zoe"})
    chat.replace(1, user("I'm Bea"))
    assert memory.learn(chat, naming).remembered == {"name": "Bea"}


def test_an_older_message_does_not_overrule_a_replacement_that_stands_before_it(chat):
    chat.append(user("I'm Ann"), assistant(), user("I'm Cleo"))
    chat.replace(1, user("I'm Bea"))
    memory.learn(chat, lambda _: found("I'm Bea", name="Bea"), after=3)
    assert memory.learn(chat, lambda _: found("I'm Cleo", name="Cleo")).rejected.keys() == {"name"}
    assert chat.memory() == {"name": "Bea"}


@pytest.mark.parametrize("place", [1, 20])
@pytest.mark.parametrize("how", ["replace", "remove"])
def test_no_summary_covers_a_message_that_was_edited_while_the_model_worked(chat, how, place):
    chat.append([user("word " * 100), assistant("word " * 100)] * 12)
    summaries, edits = Summaries(tokens=600), []

    def edit_once(_request):
        if not edits:
            edits.append(chat.remove(place) if how == "remove" else chat.replace(place, user()))
        return "Gist"

    assert "out of date" in summaries.reduce(chat, edit_once).error
    assert chat.summary() is None or chat.summary().through < place
    assert summaries.reduce(chat, edit_once).error is None
    assert chat.summary().through >= place - 1


@pytest.mark.parametrize("learn_first", [False, True])
def test_a_mistyped_name_goes_with_the_edit_that_corrects_it(log, chat, learn_first):
    chat.append(user("I'm Ann"))
    memory.learn(chat, naming)
    edited = chat.fork(before=1)
    edited.append(user("I'm Bea"))
    steps = [edited.switch, lambda: memory.learn(edited, naming)]
    for step in reversed(steps) if learn_first else steps:
        step()
    assert log.memory("alice") == {"name": "Bea"}
    edited.undo()
    assert log.memory("alice") == {}
    chat.switch()
    assert log.memory("alice") == {"name": "Ann"}
