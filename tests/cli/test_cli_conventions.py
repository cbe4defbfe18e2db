"""What holds for every command: settings, exit codes and safe output."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import COMMAND, on_both_stores, on_terminal, said

import convlog
from lib.cluster import free_port
from support.workers import heed_ctrl_c

NEED_A_STORE = "sessions|export|export -o out|show x|fork x|tree x|diff x y|memory x|audit x|verify|rebuild --all"
HOSTILE = "[red]:smile:\x1b]0;title\x07\x9b2J\u202e\r"


@pytest.mark.parametrize("command", NEED_A_STORE.split("|"))
def test_a_command_that_needs_a_store_creates_none(bare_cli, command):
    result = bare_cli(*command.split())
    assert (result.code, result.out, list(Path().iterdir())) == (3, "", [])
    assert "Using ./convlog.db" in result.err


def test_an_import_with_no_good_record_creates_no_store(bare_cli):
    Path("bad.jsonl").write_text('{"messages": [{"content": "no role"}]}\n')
    assert bare_cli("import", "bad.jsonl").code == 1
    assert bare_cli("import", "bad.jsonl", "missing.jsonl").code == 2
    assert [path.name for path in Path().iterdir()] == ["bad.jsonl"]


def test_options_work_on_either_side_of_the_command_and_beat_the_environment(bare_cli, log, url, monkeypatch):
    log.for_tenant("acme").session("theirs").append(said("hi"))
    options = ["--url", url, "--tenant", "acme", "--json"]
    monkeypatch.setenv("CONVLOG_URL", "sqlite:///other.db")
    monkeypatch.setenv("CONVLOG_TENANT", "other")
    assert bare_cli(*options, "sessions").json[0]["id"] == bare_cli("sessions", *options).json[0]["id"] == "theirs"
    assert bare_cli("--url", url, "sessions", "--json").json == []
    monkeypatch.setenv("CONVLOG_TENANT", "acme")
    assert bare_cli("--url", url, "show", "theirs").code == 0


def test_an_empty_url_does_not_fall_back(bare_cli, monkeypatch):
    monkeypatch.setenv("CONVLOG_URL", "")
    assert (bare_cli("migrate").code, list(Path().iterdir())) == (2, [])


@on_both_stores
def test_each_kind_of_failure_has_its_exit_code(cli, log, monkeypatch):
    log.session("cake").append(said("one"))
    expected = {
        2: ["", "nonsense", "show", "show cake --at 03/04/2025", "show cake --tokens 1", "rebuild", "diff cake"],
        3: ["show x", "show cake --at 9", "fork x", "tree x", "audit x", "diff cake x", "export x", "rebuild x"],
        4: ["fork cake --id cake"],
    }
    for code, commands in expected.items():
        for command in commands:
            result = cli(*command.split())
            assert (command, result.code, result.out, bool(result.err)) == (command, code, "", True)
    monkeypatch.setenv("CONVLOG_KEY", convlog.generate_key())
    assert cli("sessions").code == 5


def test_a_password_is_never_printed(bare_cli, cluster):
    wrong = cluster.url().replace(cluster.password, "hunter2")
    down = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db"
    attempts = [(6, "verify", "--url", wrong), (6, "verify", "--url", down), (2, "verify", down), (2, "import", down)]
    for code, *arguments in attempts:
        result = bare_cli(*arguments)
        assert result.code == code and "hunter2" not in result.out + result.err


@pytest.fixture
def hostile(bare_cli, sqlite_url, monkeypatch):
    monkeypatch.setenv("CONVLOG_URL", sqlite_url)
    with convlog.open() as log:
        chat = log.session(HOSTILE, user=HOSTILE)
        chat.append({"role": HOSTILE, "content": f"{HOSTILE}\nv9 user"}, actor=HOSTILE)
        chat.label(title=HOSTILE)
        chat.remember({HOSTILE: HOSTILE})


@pytest.mark.parametrize("command", ["show", "audit", "tree", "memory", "sessions --user", "verify", "import"])
def test_stored_text_is_shown_escaped(hostile, bare_cli, command):
    result = bare_cli(*command.split(), HOSTILE)
    shown = result.out + result.err
    assert r"[red]:smile:\x1b]0;title\x07\x9b2J\u202e\r" in shown
    assert shown.replace("\n", "").isprintable() and "\nv9" not in shown


def test_json_is_exact_and_safe_to_show(hostile, bare_cli):
    result = bare_cli("sessions", "--json")
    assert result.json[0]["title"] == HOSTILE and result.out.strip().isprintable()


@pytest.mark.parametrize("command", ["show", "export"])
def test_a_terminal_gets_no_markup_or_controls_from_stored_text(hostile, command):
    shown = re.sub(r"\x1b\[[\d;]*m|\r\n", "", on_terminal(command, HOSTILE))
    assert "[red]:smile:" in shown and shown.isprintable()


def test_long_lines_are_whole_in_a_pipe_and_fit_a_terminal(bare_cli, sqlite_url, monkeypatch):
    monkeypatch.setenv("CONVLOG_URL", sqlite_url)
    id, text = "x" * 200, "word " * 100 + "end"
    with convlog.open() as log:
        log.session(id).append(said(text))
        log.session("short").append(said(text))
    assert id in bare_cli("sessions").out and text in bare_cli("show", id).out and text in bare_cli("audit", id).out
    lines = re.sub(r"\x1b\[[\d;]*m", "", on_terminal("show", "short")).splitlines()
    assert max(map(len, lines)) <= 80 and " ".join(lines).count("word") == 100


def test_a_table_too_wide_for_a_terminal_breaks_between_cells(sqlite_url):
    with convlog.open(sqlite_url) as log:
        log.session("x" * 36, user="u" * 30).label(title="Refund")
    lines = re.sub(r"\x1b\[[\d;]*m", "", on_terminal("sessions", "--url", sqlite_url)).splitlines()
    assert lines[-2].split() == ["x" * 36, "u" * 30, "1"]
    assert re.fullmatch(r'    [\d-]{10} [\d:]{5}  "Refund"', lines[-1])


def test_progress_shows_only_on_a_terminal(hostile, bare_cli):
    assert "Verifying" in on_terminal("verify")
    assert bare_cli("verify").err == ""


def test_a_closed_pipe_ends_quietly(sqlite_url):
    with convlog.open(sqlite_url) as log:
        log.session("long").append(said(*["word " * 1000] * 200))
    for command in ("show long", "export", "diff long --at 199"):
        arguments = [*COMMAND, *command.split(), "--url", sqlite_url]
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "wb") as closed:
            done = subprocess.run(arguments, stdout=closed, stderr=subprocess.PIPE)
        assert (done.stderr, done.returncode) == (b"", 141)


def test_an_import_stopped_by_ctrl_c_says_so_and_resumes(url):
    arguments = [*COMMAND, "import", "-", "--json", "--url", url]
    first, second = (json.dumps({"messages": said(text)}).encode() + b"\n" for text in ("one", "two"))

    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
        process.stdin.write(first + b"bad\n")
        process.stdin.flush()
        assert b"standard input, line 2" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"Interrupted.\n", 130)
    report = json.loads(subprocess.run(arguments, input=first + second, capture_output=True, check=True).stdout)
    assert (report["unchanged"], report["added"]) == (1, 1)


@pytest.mark.parametrize(("command", "modules"), [("--help", []), ("show x", ["reading"])])
def test_a_command_loads_no_driver_or_other_command(sqlite_url, command, modules):
    with convlog.open(sqlite_url) as log:
        log.session("x").append(said("hi"))
    script = "import atexit, sys, convlog.cli; atexit.register(lambda: print(*sys.modules)); convlog.cli.main()"
    arguments = [sys.executable, "-c", script, "--url", sqlite_url, *command.split()]
    loaded = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
    assert [name.rpartition(".")[2] for name in loaded if name.startswith("convlog.cli.commands.")] == modules
    assert not {"asyncio", "openai", "psycopg", "rich", "convlog.formats"} & set(loaded)


def test_every_command_that_is_listed_has_its_help(bare_cli):
    for name in re.findall(r"^  ([a-z][a-z-]+)  ", listing := bare_cli("--help").out, re.MULTILINE):
        result = bare_cli(name, "--help")
        assert result.code == 0 and result.out.split("\n")[2].strip() in listing and "--json" in result.out
    assert name == "change-key"


def test_without_a_login_name_it_asks_for_one(bare_cli, monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.getuid", lambda: 2**31 - 7)
    result = bare_cli("approve", "chat", "r1")
    assert result.code == 2 and "no login name" in result.err
