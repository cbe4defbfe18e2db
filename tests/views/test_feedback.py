"""Feedback on messages: giving, changing and withdrawing it, and the views of it."""

from datetime import timedelta

import pytest

import convlog
from convlog import commands
from convlog.sealing.chain import Chain


@pytest.fixture
def url(sqlite_url):
    """test_users_in_views.py stores the table on Postgres."""
    return sqlite_url


@pytest.fixture
def chat(log):
    chat = log.session("support", user="alice")
    chat.append({"role": "user", "content": "Where is it?"}, {"role": "assistant", "content": "On its way."})
    return chat


def scores(rows):
    return [(row["message"], row["name"], row["actor"], row["score"]) for row in rows]


def test_each_actors_last_word_under_each_name_stands(log, chat):
    chat.feedback(2, True)
    chat.feedback(2, 4, name="tone", actor="rita")
    chat.feedback(2, 1, actor="rita")
    chat.feedback(2, False, comment="It never came")
    chat.withdraw_feedback(2, actor="rita")

    assert scores(chat.view("feedback")) == [(2, "tone", "rita", 4.0), (2, "rating", None, 0.0)]
    assert [(each.name, each.score, each.user) for each in log.feedback()] == [
        ("tone", 4, "alice"),
        ("rating", 0, "alice"),
    ]
    assert [row["detail"] for row in chat.view("audit")][-2:] == ["rating: 0: It never came", "rating: withdrawn"]
    assert chat.window() == chat.at(2).window()


def test_feedback_on_an_inherited_message_changes_what_was_said_of_it_in_the_parent(log, chat):
    fork = chat.fork(id="fork")
    chat.feedback(2, 1)
    fork.feedback(2, 0)
    assert [(each.session, each.score) for each in log.feedback()] == [("fork", 0)]

    own, other = (each.append({"role": "assistant", "content": "Sorry."}) for each in (chat.fork(2), chat.fork(2)))
    for member in chat.family()[2:]:
        log.session(member.id).feedback(own, 1)
    assert own == other and len(log.feedback()) == 3


def test_feedback_names_the_call_behind_the_message_that_stands(log, chat):
    recorder = convlog.CallRecorder(chat, "/v1/chat/completions", b'{"model": "asked", "messages": []}')
    call = recorder.begin()
    recorder.respond(200)
    recorder.feed(b'{"model": "answered", "choices": [{"message": {"role": "assistant", "content": "Soon."}}]}')
    recorder.finish()
    reply = chat.entries()[-1].version

    chat.feedback(reply, 0)
    replacement = chat.replace(reply, {"role": "assistant", "content": "Tomorrow."})
    chat.feedback(reply, 1, actor="rita")
    chat.feedback(replacement, 1, actor="sam")

    found = [(each.message, each.call, each.model) for each in log.feedback()]
    assert found == [(reply, call, "answered"), (reply, None, None), (reply, None, None)]


def test_a_message_can_be_rated_in_the_write_that_adds_it_and_after_it_is_retracted(chat):
    chat.write(commands.append({"role": "assistant", "content": "Or not."}), commands.feedback(3, 1))
    chat.undo()
    chat.feedback(3, 0)
    assert scores(chat.view("feedback")) == [(3, "rating", None, 0.0)]


def test_a_tenants_feedback_is_filtered_and_leaves_with_its_session(log, chat):
    chat.feedback(2, 1)
    other = log.session("other", user="bob")
    other.feedback(other.append({"role": "assistant", "content": "Hi"}), comment="Rude", name="tone")
    first, second = log.feedback()

    assert log.feedback(user="bob") == log.feedback(name="tone") == log.feedback(since=second.time) == [second]
    assert log.feedback(until=first.time + timedelta(microseconds=1)) == [first]
    other.delete()
    log.erase(user="alice")
    assert log.feedback() == []


def test_redaction_masks_a_comment_and_keeps_the_score(log, chat):
    chat.feedback(2, 4111, comment="It showed my card 4111")
    log.redact("4111", session="support")
    assert [(each.score, each.comment) for each in log.feedback()] == [(4111, "It showed my card [redacted]")]
    assert log.verify().ok


def test_feedback_on_no_message_or_with_no_opinion_is_refused(log, chat):
    labelled = chat.label(title="Parcel")
    for session, version in [(chat, labelled), (chat, 99), (log.session("new"), 1)]:
        with pytest.raises(convlog.NotFoundError, match="no message"):
            session.feedback(version, 1)
    for wrong in [{}, {"score": "up"}, {"score": float("nan")}, {"score": 10**400}, {"comment": 5}]:
        with pytest.raises(convlog.InvalidInputError):
            chat.feedback(2, **wrong)
    assert chat.version == labelled and not log.session("new").exists


def test_the_command_gives_lists_and_withdraws_feedback(cli, chat):
    assert cli("feedback", "support", 2, "--score", 0, "--comment", "Wrong", "--actor", "rita").code == 0
    assert cli("feedback").out.split()[-6:] == ["support", "2", "rita", "rating", "0", "Wrong"]
    assert cli("feedback", "support", 2).code == cli("feedback", "--score", 1).code == 2
    cli("feedback", "support", 2, "--withdraw", "--actor", "rita")
    assert cli("feedback", "support", "--json").json == []


def test_an_applications_own_table_named_feedback_keeps_working(cli, open_log, chat):
    class Own(convlog.Table):
        name, kinds, columns = "feedback", {"shop.feedback"}, {"stars": int}

        def rows(self, event):
            yield event.data

    chat.emit("shop.feedback", {"stars": 4})
    log = open_log(projections=[Own])
    assert log.catch_up("feedback").events == 1 and log.session("support").view("feedback")[0]["stars"] == 4
    assert cli("rebuild", "--all").code == 0
    assert cli("follow", "feedback", "--once").code != 0
    assert log.rebuild("feedback", check=True).ok


def test_a_sessions_feedback_is_found_without_reading_its_messages_again(log, chat, monkeypatch):
    chat.feedback(2, 1)
    chat.append([{"role": "user", "content": "And now?"}] * 200)
    fork = chat.fork()
    fork.feedback(100, 0)
    assert [each.message for each in log.feedback(session=fork.id)] == [2, 100]

    opened, open_row = [], Chain.open
    monkeypatch.setattr(Chain, "open", lambda chain, row: opened.append(row) or open_row(chain, row))
    assert [each.message for each in log.feedback(session=fork.id)] == [2, 100]
    assert [each.message for each in log.feedback(session=chat.id)] == [2]
    assert len(opened) < 50
    assert log.verify().ok
    assert log.rebuild("feedback", check=True).ok
