"""A rerun goes with the customer whose words it holds, but is not their activity."""

import io
import zipfile
from datetime import UTC, datetime

import pytest

import convlog


@pytest.fixture
def asked(chat, model):
    chat.record(model.client()).chat.completions.create(model="small", messages=[{"role": "user", "content": "Oslo"}])
    return chat


def rerun(chat, model, id="trial"):
    return chat.rerun(chat.call().version, model.client(), model="large", id=id)


def expire_before(log, moment, monkeypatch, **options):
    now = datetime.now(UTC)
    with monkeypatch.context() as patch:
        patch.setattr(log._database, "now", lambda _floor: int(now.timestamp() * 1e6))
        return log.expire(now - moment, **options)


def test_a_rerun_is_spend_under_no_user(log, asked, model):
    assert (rerun(asked, model).trial, asked.call().trial) == (True, False)
    spent = {row["model"]: row["user"] for row in log.session("trial").view("usage")}
    assert spent == {"large": None} and asked.view("usage")[0]["user"] == "alice"


def test_a_rerun_is_redacted_exported_held_and_erased_with_its_user(log, asked, model):
    rerun(asked, model)
    log.redact("Oslo", user="alice")
    assert log.session("trial").messages()[-1]["content"] == "You said: [redacted]"
    log.export(file := io.BytesIO(), user="alice")
    assert any(b'"large"' in zipfile.ZipFile(file).read(name) for name in zipfile.ZipFile(file).namelist())
    log.hold(user="alice")
    with pytest.raises(convlog.HeldError):
        log.erase(session="trial")
    log.release(user="alice")
    assert sorted(log.erase(user="alice").sessions) == ["chat", "trial"]


def test_a_rerun_keeps_neither_its_user_nor_itself_from_expiring(log, asked, model, monkeypatch):
    cutoff = datetime.now(UTC)
    rerun(asked, model)
    log.session("trial").fork(1, id="further")
    rerun(asked, model, "erased")
    log.erase(session="erased")
    for dry_run in (True, False):
        report = expire_before(log, cutoff, monkeypatch, dry_run=dry_run)
        assert (sorted(report.sessions), report.users) == (["chat", "further", "trial"], ["alice"])
    assert log.verify().ok


def test_a_rerun_stays_while_its_session_is_active_or_held(log, asked, model, monkeypatch):
    cutoff = datetime.now(UTC)
    rerun(asked, model)
    log.hold(session="chat")
    with pytest.raises(convlog.HeldError) as held:
        expire_before(log, cutoff, monkeypatch)
    assert (held.value.report.sessions, sorted(held.value.report.held)) == ([], ["chat", "trial"])
    log.release(session="chat")
    asked.append({"role": "user", "content": "I am back"})
    assert expire_before(log, cutoff, monkeypatch).sessions == []


def test_a_rerun_does_not_keep_a_deleted_session(log, asked, model):
    rerun(asked, model)
    trial = list(log.session("trial").events())[-1].stream
    deleted = asked.delete()
    assert sorted(log.expire(deleted=True).sessions) == sorted([deleted, trial])


def test_deleting_a_session_deletes_its_trials_and_no_others(log, asked, model):
    rerun(asked, model)
    log.session("trial").fork(id="deeper")
    rerun(asked.fork(id="branch"), model, id="kept")
    asked.delete()
    assert sorted(info.id for info in log.sessions(trials=True)) == ["branch", "kept"]
    assert not log.session("trial").exists and log.verify().ok
    assert sum(spend.calls for spend in log.usage()) == 3


def test_an_experiment_loses_what_is_redacted_erased_or_deleted(log, asked, model):
    for name in ("bob", "cat"):
        client = log.session(name, user=name).record(model.client())
        client.chat.completions.create(model="small", messages=[{"role": "user", "content": f"Oslo, says {name}"}])
    model.otherwise = lambda _sent: '{"reason": "Oslo", "pass": true}'
    options = {"name": "x", "judge": "It is polite", "judge_model": "judge"}
    assert log.experiment(model.client(), search="Oslo", **options).counts == {"passed": 3}
    assert [info.id for info in log.sessions()] == ["cat", "bob", "chat"]
    assert [info.trial for info in log.sessions(user="bob", trials=True)] == [True, False]
    log.redact("Oslo", user="alice")
    log.erase(user="bob")
    log.session("cat").delete()
    log.expire(deleted=True)
    report = log.experiment(model.client(), **options)
    assert (report.removed, [case.reason for case in report.cases], len(model.received)) == (2, ["[redacted]"], 9)
    stored = repr([report, *log.feed()])
    assert not any(word in stored for word in ("Oslo", "bob", "says cat")) and log.verify().ok


def test_an_experiment_needs_only_the_applications_role(app_url, model):
    with convlog.open(app_url) as log:
        client = log.session("chat").record(model.client())
        client.chat.completions.create(model="small", messages=[{"role": "user", "content": "Hi"}])
        assert log.experiment(model.client(), limit=1).ok and log.fixture("chat")
