"""The programs in docs/examples, with the real framework and a model on loopback."""

import gc
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import convlog
from lib import embedder
from lib.model import Reply

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture(autouse=True)
def _settings(url, model, tmp_path, monkeypatch, _no_settings_from_the_environment):
    monkeypatch.setenv("CONVLOG_URL", url)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def here(capsys, monkeypatch):
    """Runs an example in this process, which has already imported the framework."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name))
        gc.collect()  # or else its client would be closed on a later test's event loop
        return capsys.readouterr().out.splitlines()

    return run


def start(name, *arguments, cwd=None):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output(process):
    out, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return out.splitlines()


def told(request):
    return [convlog.read_message(item).text for item in request.json["input"]]


def test_two_instances_resume_a_chat_whose_process_has_exited(model, log, tmp_path):
    model.say("Noted", "One", "Two")
    assert output(start("resume.py", "My order is 1138")) == ["Noted"]
    (tmp_path / "elsewhere").mkdir()
    both = [start("resume.py", "From the file"), start("resume.py", "From the id", cwd="elsewhere")]
    assert sorted(map(output, both)) == [["One"], ["Two"]]
    assert all({"My order is 1138", "Noted"} <= set(told(request)) for request in model.received[1:])
    assert "1138" not in (tmp_path / "session.json").read_text()
    assert [message["role"] for message in log.session("support-42").messages()] == ["user", "assistant"] * 3


def test_a_name_and_an_age_are_asked_for_and_then_known_to_that_user_alone(model, here):
    def facts(**claims):
        return json.dumps({"facts": {name: {"value": v, "quote": quote} for name, (v, quote) in claims.items()}})

    name, age = facts(name=("Alice", "My name is Alice")), facts(age=(34, "I am 34 years old"))
    model.say("Your name?", facts(), "Your age?", name, "Thanks", age, "Alice, 34", facts(), "Your name?", facts())
    lines = here("remember.py")
    assert (lines[-3], lines[-1]) == ("alice {'name': 'Alice', 'age': 34}", "bob {}")
    first, _, named, known, stranger = (
        request.json.get("instructions") or told(request)[0] for request in model.received[::2]
    )
    assert ("name" in first, "age" in first, "Alice" in first) == (True, True, False)
    assert ("Alice" in named, "34" in named, "Alice" in known, "34" in known) == (True, False, True, True)
    assert stranger == first


def test_a_tool_waits_for_approval_across_a_restart(model, here):
    model.say(Reply(calls=[("refund", {"order": 1138})]), "Done")
    asked = 'approval-requested shop refund {"order":1138}'
    assert output(start("approve.py", "ask")) == [asked]
    assert here("approve.py", "approve", "carol") == [
        "Done",
        asked,
        "approval-decided carol refund approved",
        "tool-finished - refund Order 1138 was refunded.",
    ]
    assert [item["type"] for item in model.received[1].json["input"]][1:] == ["function_call", "function_call_output"]


def test_an_inner_agents_conversation_is_linked_and_erased_with_the_user(model, here, log):
    model.say(Reply(calls=[("mechanic", {"task": "Brakes squeal"})]), "Wet pads", "The pads are wet")
    expected = ["user: dana", "called by: desk-1", "said: ['Brakes squeal', 'Wet pads']", "erased: 2 sessions"]
    assert here("delegate.py") == expected
    assert list(log.sessions()) == []


def test_an_agent_served_over_mcp_logs_its_conversations(model, log):
    model.say("A wide one", "A dry one")
    assert output(start("mcp_client.py")) == [
        "A wide one",
        "A dry one",
        "logged: ['Which oil for a chain?', 'A dry one']",
        "logged: ['Which tyre for gravel?', 'A wide one']",
    ]
    assert [log.session(info.id).call().request for info in log.sessions()] == [r.body for r in model.received[::-1]]


def test_a_users_own_earlier_messages_are_recalled_by_meaning(model, here, sqlite_url, monkeypatch):
    model.otherwise = lambda request: "Noted"
    with embedder.endpoint() as (endpoint, _):
        settings = {"URL": endpoint, "MODEL": embedder.MODEL, "DIMENSIONS": str(embedder.DIMENSIONS)}
        for name, value in settings.items():
            monkeypatch.setenv(f"CONVLOG_EMBEDDING_{name}", value)
        monkeypatch.setenv("CONVLOG_URL", sqlite_url)
        here("recall.py")
    recalled, _question = told(model.received[-1])
    assert recalled.splitlines()[1] == 'user: "My puppy chewed the saddle"'
    assert "tyre" not in recalled
    with convlog.open() as log:
        assert len(log.session(next(log.sessions()).id).messages()) == 2


def test_the_frameworks_spans_and_ours_are_in_one_trace():
    spans = [line.split(maxsplit=2) for line in output(start("trace_spans.py"))]
    assert len({trace for trace, _, _ in spans}) == 1
    assert {scope for _, scope, _ in spans} == {"shop", "agent_framework", "convlog"}


def test_an_agent_refuses_to_run_on_a_message_whose_role_was_changed(model, here):
    [line] = here("tamper.py")
    assert line.startswith("refused: session 'support-42', version ")
    assert len(model.received) == 1


def test_an_agent_continues_both_branches_of_a_fork(model, here):
    assert here("branch.py") == [
        "['I need a bicycle', 'For the city', 'Which one, then?']",
        "['I need a bicycle', 'For the mountains', 'Which one, then?']",
    ]
    assert told(model.received[-1])[::2] == ["I need a bicycle", "For the mountains", "Which one, then?"]
