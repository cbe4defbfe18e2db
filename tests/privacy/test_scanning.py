"""`scan` reports the secrets that are already stored, and can redact them."""

import pytest
from residue import recoverable, traces

import convlog
from convlog import Finding
from support.messages import assistant, user

SPELLINGS = ["4111 1111 1111 1111", "4111-1111-1111-1111", "4111111111111111", "４111１111１111１111"]
MASK = "[redacted]"


@pytest.fixture
def stored(log, chat):
    chat.append(user("Order 4111111111111112"), *(assistant(f"Use {each}.") for each in SPELLINGS))
    chat.start_tool("pay", {"card": int(SPELLINGS[2])})
    log.remember("alice", {"card": SPELLINGS[0], "email": "ann@example.com"})
    parts = [{"type": "text", "text": text} for text in ("5555 5555 ", "5555 4444")]
    log.session("guest").append(user(parts))


def test_a_scan_says_where_secrets_are_and_changes_nothing(log, chat, stored):
    log.hold(user="alice", reason=SPELLINGS[0])
    report = log.scan(["card"])
    assert sorted(report.findings, key=repr) == [
        Finding("card", "chat", "alice", [2, 3, 4, 5, 6]),
        Finding("card", "guest", None, [1]),
        Finding("card", None, "alice", [1]),
        Finding("card", None, None, [1]),
    ]
    assert (report.scanned, report.receipt, chat.version) == (log.verify().events, "", 6)
    assert [found.session for found in log.scan(session="guest").findings] == ["guest"]
    assert {found.detector for found in log.scan(user="alice").findings} == {"card", "email"}


def test_redacting_masks_every_spelling_and_respects_holds(log, url, chat, stored):
    log.hold(session="guest")
    with pytest.raises(convlog.HeldError) as refusal:
        log.scan(["card"], redact=True, actor="dpo")
    assert refusal.value.report.held == ["guest"] and refusal.value.report.receipt.count("\n") == 4
    assert [each["content"] for each in chat.messages()] == ["Order 4111111111111112", *[f"Use {MASK}."] * 4]
    assert [found.session for found in log.scan(["card"]).findings] == ["guest"]
    log.release(session="guest")
    assert log.scan(["card"], redact=True).redacted == 1
    found = recoverable(url)
    assert [text for text in (*SPELLINGS, "5555 4444") if traces(found, text)] == []
    assert log.memory("alice")["email"] == "ann@example.com" and log.verify().ok


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_the_command_prints_no_secret_and_asks_before_it_redacts(cli, stored, tmp_path):
    shown, listed = cli("scan", "--detect", "card,email"), cli("scan", "--detect", "email", "--json")
    assert (shown.code, "card in session 'chat': 5 events" in shown.out) == (0, True)
    assert listed.json["findings"] == [{"detector": "email", "session": None, "user": "alice", "versions": [2]}]
    assert "4111" not in shown.out + shown.err and "ann@" not in shown.out + listed.out
    assert (cli("scan", "--redact").code, cli("scan", "--detect", "cards").code) == (2, 2)
    assert cli("scan", "--redact", "--yes", "--receipt", tmp_path / "receipts").code == 0
    assert (tmp_path / "receipts").read_text().count("\n") == cli("receipt").out.count("\n") == 6
    assert "found nothing" in cli("scan").out


def test_a_log_with_detectors_copies_only_what_they_pass(open_log, stored, tmp_path):
    log, target = open_log(mask=["card"]), f"sqlite:///{tmp_path / 'copy.db'}"
    with pytest.raises(convlog.InvalidInputError, match=r"\(card\), so nothing was copied"):
        log.copy_to(target)
    log.scan(redact=True)
    assert log.copy_to(target, reason=SPELLINGS[0]).sessions == 2
    with convlog.open(target) as copy:
        assert copy.scan(["card"]).findings == [] and copy.verify().ok
