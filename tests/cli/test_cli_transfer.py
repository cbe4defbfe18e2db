import json
import re
from pathlib import Path

from cli_support import on_terminal, said

import convlog


def write(name="a.jsonl", **fields):
    Path(name).write_text(json.dumps({"messages": said("=one\x1b[2J", "two"), **fields}))
    return name


def test_a_dry_run_and_a_refused_first_record_create_no_store(bare_cli):
    assert bare_cli("import", write(), "--dry-run").out == "Would import 1 conversation (2 messages).\n"
    assert bare_cli("import", write(id="x" * 300)).code == 1
    assert bare_cli("import", write(), "--format", "claude").code == 1
    assert [path.name for path in Path().iterdir()] == ["a.jsonl"]


def test_import_says_what_it_left_out(cli, log):
    cli("import", write(id="x"))
    log.erase(session="x")
    Path("b.json").write_text('[{"uuid": "y", "chat_messages": []}]')
    expected = "Imported 0 conversations (0 messages). Left out 1 erased session. Left out 1 empty conversation.\n"
    assert cli("import", "a.jsonl", "b.json")[:2] == (0, expected)


def test_a_fine_tuning_export_says_what_it_left_out(cli):
    cli("import", write(id="x"))
    cli("fork", "x", "--sandbox")
    result = cli("export", "--format", "fine-tuning")
    assert (len(result.out.splitlines()), result.err) == (1, "Left out sandbox forks: 1.\n")


def test_export_takes_its_format_from_the_files_name(cli):
    cli("import", write(title="Cake"))
    assert cli("export", "-o", "out.MD").code == 0 and Path("out.MD").read_text().startswith("# Cake\n")
    assert "(4 rows)" in cli("export", "--table", "audit", "-o", "out.csv").err
    assert "\"'=one" in Path("out.csv").read_text()
    assert cli("export", "-o", "other.csv").code == 2 and not Path("other.csv").exists()


def test_a_terminal_gets_a_progress_bar_and_no_controls_from_an_export(bare_cli, sqlite_url):
    assert "Importing a.jsonl" in on_terminal("import", write(), "--url", sqlite_url)
    for options in (["--format", "markdown"], ["--table", "audit"]):
        shown = on_terminal("export", "--url", sqlite_url, *options)
        assert re.search(r"=one\\u001b\[2J", shown) and "\x1b" not in shown


def test_copy_moves_a_tenant_under_the_targets_key_and_only_once(bare_cli, sqlite_url, postgres_url, monkeypatch):
    assert bare_cli("copy", sqlite_url, postgres_url).code == 3
    bare_cli("import", write(id="x"), "--url", sqlite_url, "--tenant", "acme")
    assert bare_cli("copy", sqlite_url, postgres_url).code == 3
    monkeypatch.setenv("CONVLOG_TARGET_KEY", key := convlog.generate_key())
    assert bare_cli("copy", sqlite_url, postgres_url, "--tenant", "acme").out.endswith("'acme', under a key.\n")
    assert bare_cli("copy", sqlite_url, postgres_url, "--tenant", "acme").code == 4
    with convlog.open(postgres_url, tenant="acme", key=key) as log:
        assert log.session("x").version == 2


def test_exporting_a_user_to_a_zip_file_means_everything(cli, log):
    cli("import", write(user="alice"))
    assert cli("export", "--user", "alice", "-o", "alice.ZIP").code == 0
    assert Path("alice.ZIP").read_bytes().startswith(b"PK")
    assert [action.data["format"] for action in log.actions()] == ["everything"]
    assert cli("export", "--user", "alice", "--format", "markdown", "-o", "b.zip").code == 2
