import io
import os
import pty
import subprocess
from pathlib import Path

import pytest
from cli_support import COMMAND, on_both_stores, said

import convlog
from lib.intruder import contents
from support.samples import texts

REMOVALS = [
    "erase --user alice",
    "erase --all --tenant default",
    "expire --inactive-for 0d",
    "redact 4111 --user alice",
]


@pytest.fixture(autouse=True)
def chat(log):
    chat = log.session("chat", user="alice")
    chat.append(said("card 4111"))
    return chat


@pytest.fixture
def pipe_in(monkeypatch):
    return lambda data: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))


def answering(url, arguments, *answers):
    """Run on a terminal, and type each answer once its prompt has shown. Gives the exit code and the screen."""
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen([*COMMAND, *arguments, "--url", url], **streams) as process, open(ours, "r+b", 0) as terminal:
        os.close(theirs)
        screen = b""
        for prompt, answer in answers:
            while prompt.encode() not in screen:
                screen += terminal.read(4096)
            terminal.write(f"{answer}\n".encode())
        with pytest.raises(OSError, match="Input/output"):  # how Linux says that the other end is closed
            while True:
                screen += terminal.read(4096)
    return process.returncode, screen.decode()


@pytest.mark.parametrize("command", REMOVALS)
@on_both_stores
def test_a_removal_shows_its_plan_and_needs_yes_without_a_terminal(cli, log, url, pipe_in, command):
    before = contents(url)
    pipe_in(b"y\n")
    refused, planned = cli(*command.split()), cli(*command.split(), "--dry-run")
    assert (refused.code, refused.out, planned.code, contents(url)) == (2, "", 0, before)
    assert planned.out.startswith("Would") and "'chat'" in planned.out
    assert planned.out in refused.err and "pass --yes" in refused.err
    done = cli(*command.split(), "--yes", "--json", "--actor", "dpo", "--reason", "request 17")
    assert (done.code, done.json["dry_run"], list(done.json["sessions"])) == (0, False, ["chat"])
    assert "card 4111" not in texts(log.session("chat"))
    assert {(a["actor"], a["reason"]) for a in cli("actions", "--json").json} == {("dpo", "request 17")}


def test_on_a_terminal_it_asks_and_the_text_is_typed_unseen(url, chat):
    for answer, code, left in [("", 2, "card 4111"), ("Y", 0, "card [redacted]")]:
        result = answering(url, ["redact", "--user", "alice"], ("Text to redact:", "4111"), ("[y/N]", answer))
        assert (result[0], texts(chat)) == (code, [left])
        assert "Would mask" in result[1] and "4111" not in result[1]


def test_the_text_can_come_from_a_file_saved_on_windows(cli, chat, pipe_in):
    pipe_in(b"\xff\xfe4\0")
    assert cli("redact", "--session", "chat", "--yes").code == 2
    pipe_in(b"\xef\xbb\xbf4111\r\n")
    assert (cli("redact", "--session", "chat", "--yes").code, texts(chat)) == (0, ["card [redacted]"])


def test_a_mistake_erases_nothing(cli, url):
    before = contents(url)
    mistakes = {
        2: ["erase", "erase --all", "erase --user alice --session chat", "erase --user alice --receipt no/file"],
        3: ["erase --user alise", "erase --all --tenant other", "redact 4111 --user alise"],
    }
    mistakes[2] += [f"expire --inactive-for {span}" for span in ("0", "0m", "-1d", "1.5d", "9" * 30 + "y")]
    for code, commands in mistakes.items():
        assert {command: cli(*command.split(), "--yes").code for command in commands} == dict.fromkeys(commands, code)
    assert [cli("expire", "--inactive-for", span, "--yes").code for span in ("180D", "2 weeks", "1h")] == [0, 0, 0]
    assert contents(url) == before


def test_holds_are_listed_safely_and_give_exit_code_4(cli, log):
    log.session("other").append(said("hello"))
    assert cli("hold", "--user", "alice", "--reason", "case\x1b[2J 9").out == "Placed a hold on user 'alice'.\n"
    assert r"case\x1b[2J 9" in cli("holds").out and cli("holds", "--json").json[0]["user"] == "alice"
    assert cli("erase", "--user", "alice", "--yes")[:2] == cli("redact", "4111", "--user", "alice")[:2] == (4, "")
    expired = cli("expire", "--inactive-for", "0d", "--yes", "--json", "--receipt", "receipts")
    assert (expired.code, expired.json["sessions"], expired.json["held"]) == (4, ["other"], ["chat"])
    assert Path("receipts").read_text() == expired.json["receipt"] != ""
    assert (cli("release", "--user", "alice").code, cli("holds", "--json").json) == (0, [])
    assert [line.split()[2] for line in cli("actions").out.splitlines()[1:]] == ["hold", "expire", "release"]


def test_receipts_are_added_to_a_file_and_applied_to_a_restored_backup(cli, log, tmp_path):
    log.session("other").append(said("hello"))
    log.close()
    Path("backup.db").write_bytes((tmp_path / "log.db").read_bytes())
    for session in ("chat", "other"):
        cli("erase", "--session", session, "--yes", "--receipt", "added")
    Path("printed").write_text(cli("receipt").out, "utf-8-sig", newline="\r\n")
    for files in (["added"], ["printed", "printed"]):
        result = cli("reapply", *files, "--dry-run", "--json", "--url", "sqlite:///backup.db")
        assert sorted(result.json["sessions"]) == ["chat", "other"]
    Path("empty").touch()
    for wrong in ("backup.db", "empty"):
        assert cli("reapply", wrong, "--yes", "--url", "sqlite:///backup.db").code == 2
    assert cli("reapply", "printed", "--yes", "--url", "sqlite:///backup.db").code == 0
    assert cli("sessions", "--json", "--url", "sqlite:///backup.db").json == []


@on_both_stores
def test_a_key_is_added_from_the_environment_and_rotated_from_standard_input(cli, monkeypatch, pipe_in):
    first, second = convlog.generate_key(), convlog.generate_key()
    pipe_in(f"{second}\r\n".encode())
    monkeypatch.setenv("CONVLOG_NEW_KEY", first)
    assert [cli("change-key").code, cli("change-key", "--yes").code, cli("verify").code] == [2, 0, 5]
    monkeypatch.delenv("CONVLOG_NEW_KEY")
    monkeypatch.setenv("CONVLOG_KEY", first)
    assert [cli("change-key", "--yes").code, cli("verify").code] == [0, 5]
    monkeypatch.setenv("CONVLOG_KEY", second)
    assert cli("verify", "--json").json["keyed"] is True
