"""What the command line says of replaced messages, and of wrong pointers."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

import convlog
from convlog import commands, events
from support.messages import numbered, user


def test_show_and_diff_name_the_event_that_replaced_a_message(cli, url):
    with convlog.open(url) as log:
        log.session("s").write(commands.append(numbered(2)), commands.replace(1, user("New")))
    assert "replaced at v3" in cli("show", "s").out
    assert "replaced at v3" in cli("diff", "s", "--at", 2).out


def test_verify_prints_its_notes_and_passes(cli, url, monkeypatch):
    skipping = events.MessageAppended(raw=msgspec.Raw(msgspec.json.encode(user())), previous=1)
    with convlog.open(url) as log, monkeypatch.context() as first_release:
        first_release.setattr("convlog.sealing.chain.CORE_LINKED", 0)
        log.session("s").write(commands.append(numbered(2)), commands.Add([skipping]))
    shown, report = cli("verify"), json.loads(cli("verify", "--json").out)
    assert (shown.code, "Note: session 's', version 3" in shown.out) == (0, True)
    assert (report["problems"], [(note["session"], note["version"]) for note in report["notes"]]) == ([], [("s", 3)])


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_conversation_is_listed_switched_renamed_and_deleted(cli, chat):
    chat.append(user("one"), user("two"), time=datetime(2023, 3, 14, tzinfo=UTC))
    chat.fork(before=2, id="edit").append(user("three"))
    assert len(cli("show", "chat", "--alternate", "--json").json) == 1
    assert "2 of 2, in edit" in cli("alternatives", "chat", 2).out
    assert cli("switch", "edit").code == cli("label", "edit", "--title", "Trip", "--family").code == 0
    assert [(row["title"], row["current"]) for row in cli("conversations", "--json").json] == [("Trip", "edit")]
    assert [row["id"] for row in cli("sessions", "--said", "--until", "2023-04-01", "--json").json] == ["chat"]
    assert "alice" in cli("users").out
    assert cli("delete", "edit", "--family").code == 0
    assert "No conversations" in cli("conversations").err
    assert "deleted" in cli("conversations", "--deleted").out
