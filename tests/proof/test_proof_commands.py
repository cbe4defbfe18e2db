import json
import stat
import zipfile
from pathlib import Path

import pytest
from proof_support import KEYS, fill

from lib.intruder import intrude
from support.samples import use_everything


def test_from_a_new_key_to_checked_evidence(cli, log, monkeypatch):
    for name in ("CONVLOG_SIGNING_KEY", "CONVLOG_PUBLIC_KEY"):
        monkeypatch.delenv(name)
    use_everything(log)
    public = cli("signing-key", "key", "--name", "example.com/x").out.strip()
    assert stat.S_IMODE(Path("key").stat().st_mode) == 0o600
    assert cli("signing-key", "key", "--json").json == {"public_key": public, "created": False}
    Path("public").write_text(public + "\r\n")
    assert cli("checkpoint", "--signing-key", "key", "-o", "held").code == 0
    assert cli("checkpoint", "--signing-key", "key").out == Path("held").read_text("utf-8")
    report = cli("verify", "--checkpoint", "held", "--public-key", public, "--json").json
    assert report["ok"] and report["checkpoint"] == report["events"]
    options = ["--evidence", "--signing-key", "key", "--previous", "held", "--from", 3, "--to", 5, "--json"]
    assert cli("export", "chat", *options, "-o", "e.html").json["events"] == 4
    monkeypatch.setenv("CONVLOG_URL", "sqlite:///nowhere.db")
    checked = ["verify-evidence", "e.html", "--public-key", "public", "--checkpoint", "held"]
    assert "versions 3 to 5, of 0 to 43, up to 5 in your checkpoint" in cli(*checked, "--transcript", "t.html").out
    assert cli(*checked, "--json").json["sessions"][0]["whole"] is False
    Path("e.html").write_bytes(Path("e.html").read_bytes().replace(b"message 2", b"message 7"))
    result = cli(*checked, "--transcript", "t.html")
    assert (result.code, result.out) == (1, "Refused: it was changed after it was signed.\n")
    assert "message 2" in Path("t.html").read_text("utf-8")


def test_the_checkpoint_in_the_output_file_must_be_extended_and_is_kept_if_not(cli, log, url):
    fill(log, 5)
    cli("checkpoint", "-o", "held")
    held = Path("held").read_bytes()
    with intrude(url) as intruder:
        intruder.sql("DELETE FROM tiles")
        intruder.sql("DELETE FROM events WHERE version > 3")
    assert (cli("checkpoint", "-o", "held").code, Path("held").read_bytes()) == (7, held)
    assert "a checkpoint covers 6 events, and the tenant has 4" in cli("verify", "--checkpoint", "held").out


def test_a_key_is_never_overwritten_or_printed(cli, log):
    fill(log, 1)
    Path("key").write_text(KEYS.private)
    for command in (
        "checkpoint --signing-key key -o key",
        "export filler --evidence --signing-key key -o key",
        f"checkpoint --signing-key {KEYS.private}",
        "verify-evidence key --public-key key",
    ):
        result = cli(*command.split())
        assert result.code == 2 and KEYS.private[-20:] not in result.out + result.err
    assert Path("key").read_text() == KEYS.private


@pytest.mark.parametrize(
    "command",
    [
        "verify --tenant typo",
        "checkpoint --tenant typo",
        "export --tenant typo -o good",
        "export --user typo -o good",
        "export --user typo --everything -o good",
        "export typo --evidence -o good",
    ],
)
def test_a_name_that_is_not_there_is_an_error_and_replaces_no_file(cli, log, command):
    fill(log, 1)
    Path("good").write_text("kept")
    result = cli(*command.split())
    assert (result.code, result.out, Path("good").read_text()) == (3, "", "kept")


def test_a_users_transcripts_stay_json_lines_and_point_to_the_full_export(cli, log):
    use_everything(log)
    result = cli("export", "--user", "alice", "--actor", "analyst")
    assert [json.loads(line)["id"] for line in result.out.splitlines()] == ["chat", "fork", "sandbox"]
    assert "--everything" in result.err
    for wrong in ("--user alice -o a.html", "--user alice --everything", "chat --from 1", "chat fork --evidence -o x"):
        assert cli("export", *wrong.split()).code == 2
    assert cli("export", "--user", "alice", "--everything", "-o", "a.zip", "--json").json["sessions"] == 3
    assert zipfile.ZipFile("a.zip").namelist() == ["record.html", "record.json"]
    recorded = [(action.user, action.actor, action.data["format"]) for action in log.actions()]
    assert recorded == [("alice", "analyst", "jsonl"), ("alice", None, "everything")]
