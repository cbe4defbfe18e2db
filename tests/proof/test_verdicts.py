"""What the administrative record keeps of verifications, of damage and of exports that fail."""

import io

import pytest

import convlog
from convlog import formats
from lib.intruder import intrude, stream_of
from support.messages import user


def damage(url, chat, version):
    with intrude(url) as intruder:
        intruder.sql(
            "UPDATE events SET body = ? WHERE stream = ? AND version = ?", b"\1" * 60, stream_of(chat), version
        )


def test_a_verdict_is_kept_only_when_asked_and_says_what_came_after_it(log):
    (chat := log.session("s", user="alice")).append(user("Hi"))
    assert log.verify().ok and log.verdict() is None
    report = log.verify(record=True, actor="dana")
    chat.append(user("One"), user("Two"))
    found = log.verdict()
    assert (found.state, found.actor, found.events, found.later) == ("verified", "dana", report.events, 2)
    log.redact("Two", user="alice")
    assert log.verdict().state == "outdated"
    assert log.verify(record=True).ok and log.verdict().state == "verified"


def test_damage_that_is_met_while_a_verification_runs_outlasts_it(log):
    log.session("s").append(user("Hi"))
    met = convlog.TamperedError("the event is missing", "s", 1)
    assert log.verify(record=True, progress=lambda _: log.note_damage(met)).ok
    assert (log.verdict().state, [(row.session, row.version) for row in log.verdict().failed]) == (
        "damaged",
        [("s", 1)],
    )
    assert log.verify(record=True).ok and log.verdict().state == "verified"


def test_a_failed_row_is_noted_once_and_names_nobody_after_an_erasure(log):
    log.session("private", user="o'brien").append(user("Hi"))
    for _ in range(2):
        log.note_damage(convlog.TamperedError("the record of approval 'o\\'brien' was changed", "private"))
        log.note_damage(convlog.TamperedError("""the event's link is wrong (user "o'brien")""", None, 0))
    assert [(row.session, row.user) for row in log.verdict().failed] == [("private", None), (None, "o'brien")]
    log.erase(user="o'brien")
    assert [row.cause for row in log.verdict().failed] == [
        "the record of approval … was changed",
        "the event's link is wrong",
    ]
    assert "brien" not in repr(log.verdict()) and "private" not in repr(log.verdict())


def test_the_next_tenant_of_a_name_has_no_verdict_spend_or_entry_of_the_last(log, model):
    chat = log.session("s", user="alice")
    chat.record(model.client()).responses.create(model="small", input="Hi")
    log.create_token("old")
    log.verify(record=True)
    log.erase(tenant=log.tenant)
    log.create_token("new")
    assert (log.verdict(), log.usage()) == (None, [])
    assert [each.data["name"] for each in log.recent_actions(erased_tenants=False)] == ["new"]
    assert log.recent_actions() == list(log.actions())[::-1]


@pytest.mark.parametrize("kind", ["archive", "evidence", "jsonl"])
def test_an_export_that_breaks_off_is_marked_as_failed(sqlite_url, kind):
    key = convlog.generate_signing_key().private
    export = {
        "archive": lambda log: log.export(io.BytesIO(), session="s"),
        "evidence": lambda log: log.export_evidence(io.BytesIO(), session="s", signing_key=key),
        "jsonl": lambda log: formats.export_file(log, io.BytesIO(), ids=["s"]),
    }[kind]
    with convlog.open(sqlite_url) as log:
        (chat := log.session("s")).append([user("Hi")] * 40)
        export(log)
        damage(sqlite_url, chat, 2)
    with convlog.open(sqlite_url) as log:
        with pytest.raises(convlog.TamperedError):
            export(log)
        assert [(each.action, each.failed, each.session) for each in log.actions()] == [
            ("export", False, "s"),
            ("export", True, "s"),
            ("export-failed", False, "s"),
        ]
        assert log.recent_actions(before=3, limit=1)[0].failed


def test_an_export_of_a_few_sessions_or_of_an_erased_one_does_not_read_as_the_whole_tenant(log):
    for id in "abc":
        log.session(id).append(user("Hi"))
    for sessions in ([], ["a", "b"], ["a", "c"], ["c"]):
        log.note_export("csv", sessions=sessions)
    log.erase(session="c")
    scopes = [each.scope for each in log.actions() if each.action == "export"]
    assert scopes == ["the whole tenant", "2 sessions", "1 session, 1 erased", "1 erased"]
