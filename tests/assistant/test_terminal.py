import io
import json

import pytest
from people import found

from lib.model import Raw
from support.messages import user
from support.samples import texts


@pytest.fixture
def cli(url, model, bare_cli, monkeypatch):
    for name, value in (model.environment | {"CONVLOG_URL": url, "CONVLOG_MODEL": "m", "LOGNAME": "alice"}).items():
        monkeypatch.setenv(name, value)

    def run(command, *lines):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{line}\r\n" for line in lines)))
        return bare_cli(*command.split())

    return run


def test_a_chat_resumes_its_own_newest_session_and_never_an_applications(cli, log, chat, model):
    assert cli("chat --no-memory", "\ufeffOne", "")[:2] == (0, "You said: One\n")
    chat.append(user("In the shop"))
    assert "Resuming" in cli("chat --no-memory", "Two")[2]
    assert [message["content"] for message in model.received[-1].json["messages"]] == ["One", "You said: One", "Two"]
    assert "Starting" in cli("chat --no-memory --new", "Three")[2]
    assert ([info.user for info in log.sessions()], texts(chat)) == (["alice"] * 3, ["In the shop"])


def test_undo_fork_and_retry_act_on_the_log(cli, log, model):
    model.say("1", "2", "3", "three")
    assert cli("chat a --no-memory", "One", "Two", "/undo", "/fork b", "Three", "/retry", "/quit", "Four")[0] == 0
    assert (texts(log.session("a")), texts(log.session("b"))) == (["One", "1"], ["One", "1", "Three", "three"])


def test_memory_is_shown_with_its_source_and_can_be_forgotten(cli, log, model):
    model.say("Hello", found("I'm Alice", name="Alice"))
    code, out, err = cli("chat a", "I'm Alice", "/memory", "/undo")
    assert (code, 'name = "Alice"' in out, "name is no longer remembered" in err) == (0, True, True)
    log.remember("alice", {"name": "Alice"})
    assert (cli("chat --new", "/forget name")[0], log.memory("alice")) == (0, {})


def test_a_chat_goes_on_after_an_error_and_the_models_text_cannot_act_on_the_terminal(cli, model):
    model.say(Raw(400), "a\x1b]0;title\x07\r\nb")
    code, out, err = cli("chat --no-memory", "/udno", "Hi", "/retry")
    assert (code, out, err.count("error: "), len(model.received)) == (1, "a\\x1b]0;title\\x07\nb\n", 2, 2)


def test_a_chat_prints_a_line_of_json_for_each_turn(cli):
    out = cli("chat a --no-memory --json", "One", "Two")[1]
    assert [json.loads(line)["text"] for line in out.splitlines()] == ["You said: One", "You said: Two"]


def test_approvals_are_listed_and_decided_once_from_the_command_line(cli, chat):
    for id in ("r1", "r2"):
        chat.request_approval("refund", {"note": "\x9b2J"}, id=id)
    assert 'refund {"note":"\\x9b2J"}' in cli("approvals")[1]
    assert (cli("approve chat r1")[0], cli("deny chat r2 --actor carol --comment No")[0]) == (0, 0)
    assert (cli("deny chat r1")[0], cli("approve chat r3")[0], cli("approvals --json")[1]) == (4, 3, "[]\n")
    listed = json.loads(cli("approvals chat --json")[1])
    assert [(each["status"], each["decided_by"]) for each in listed] == [("approved", "alice"), ("denied", "carol")]
