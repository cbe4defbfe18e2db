"""Approvals under verify, evidence and subject access."""

import io
import zipfile

import pytest

import convlog
from convlog.assistant import ToolRun
from lib.intruder import intrude

CARD = "4111111111111111"


@pytest.fixture
def spender(chat):
    chat.request_approval("refund", {"card": CARD}, id="r1", reason="over twenty")
    chat.approve("r1", actor="carol", comment="saw the receipt")
    fork = chat.fork(id="fork")
    with ToolRun(fork, "refund", {"card": CARD}, approval="r1") as run:
        run.result = "money returned"
    return fork


def test_the_proof_holds_after_spending_redacting_and_erasing_the_fork_that_spent(log, chat, spender):
    keys = convlog.generate_signing_key()
    for step in (lambda: None, lambda: log.redact(CARD, user="alice"), lambda: log.erase(session="fork")):
        step()
        log.export_evidence(file := io.BytesIO(), user="alice", signing_key=keys.private)
        file.seek(0)
        assert convlog.verify_evidence(file, keys.public).ok
        assert (log.verify().ok, chat.approval("r1").status) == (True, "spent")


def test_verify_reports_a_freed_approval_though_its_arguments_were_redacted(url, log, spender):
    started = spender.version - 1
    log.redact(CARD, user="alice")
    with intrude(url) as intruder:
        intruder.sql(f"DELETE FROM marks WHERE version = {started}")
    assert [problem.session for problem in log.verify().problems] == ["fork"]


def test_subject_access_shows_the_request_the_decision_and_the_run(log, spender):
    log.export(file := io.BytesIO(), user="alice")
    with zipfile.ZipFile(file) as archive:
        for ending in (".html", (".json", ".jsonl")):
            text = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(ending)).decode()
            assert all(words in text for words in (CARD, "over twenty", "carol", "saw the receipt", "money returned"))
