"""Edits to what removals and holds leave in the store, made without the key."""

import pytest

import convlog
from lib.intruder import contents, intrude, stream_of
from support.samples import say, texts


@pytest.fixture
def key():
    return convlog.generate_key()


@pytest.fixture
def stream(log):
    chat = log.session("chat", user="alice")
    chat.append(say("card 4111, pin 77"), say("thanks, 4111"))
    chat.remember({"city": "Oslo"})
    return stream_of(chat)


def body(url, stream, version):
    [row] = [row for row in contents(url)["events"] if (row["stream"], row["version"]) == (stream, version)]
    return row["body"]


def put(url, stream, version, **changes):
    with intrude(url) as intruder:
        intruder.update("events", {"stream": stream, "version": version}, **changes)


def damaged(log):
    return {(problem.session, problem.version) for problem in log.verify().problems}


@pytest.mark.parametrize(
    "forge", [lambda body: b"\x02", lambda body: b"\x02" + body[1:], lambda body: b"\x01" + body[1:]]
)
def test_an_event_cannot_be_passed_off_as_removed(open_log, url, stream, forge):
    put(url, stream, 1, body=forge(body(url, stream, 1)))
    with pytest.raises(convlog.TamperedError, match="'chat', version 1"):
        open_log().session("chat").messages()
    assert damaged(open_log()) == {("chat", 1)}


def test_a_session_cannot_be_passed_off_as_erased(log, open_log, url, stream):
    with intrude(url) as intruder:
        intruder.sql("DELETE FROM names WHERE stream = ?", stream)
        intruder.update("streams", {"stream": stream}, type="erased", owner=0)
    with pytest.raises(convlog.TamperedError):
        open_log().memory("alice")
    assert not log.verify().ok


def test_a_stand_in_cannot_be_moved(log, url, stream):
    log.redact("4111", user="alice")
    put(url, stream, 1, body=body(url, stream, 2))
    with pytest.raises(convlog.TamperedError, match="'chat', version 1"):
        log.session("chat").messages()


@pytest.mark.parametrize("redactions_kept", [0, 1])
def test_verify_sees_a_body_put_back_from_before_a_redaction(log, url, stream, redactions_kept):
    bodies = []
    for text in ("4111", "77"):
        bodies.append(body(url, stream, 1))
        log.redact(text, user="alice")
    put(url, stream, 1, body=bodies[redactions_kept])
    assert damaged(log) == {("chat", 1)}


@pytest.mark.parametrize(
    "change", [{"micros": 1}, {"replaces": 1}, {"kind": "labelled"}, {"digest": bytes(32)}], ids=str
)
def test_an_erased_events_header_is_still_authenticated(log, url, stream, change):
    log.erase(session="chat")
    put(url, stream, 3, **change)
    assert (None, 3) in damaged(log)


def test_a_damaged_event_is_erased_too_and_still_reported(log, url, stream):
    put(url, stream, 1, micros=1)
    log.erase(user="alice")
    assert (body(url, stream, 1), damaged(log)) == (b"\x02", {(None, 1)})


def test_a_session_filed_under_another_user_is_not_erased_with_them(log, url, stream):
    log.session("his", user="bob").append(say("hello"))
    log.session("damaged", user="bob").append(say("hello"))
    put(url, stream_of(log.session("damaged")), 0, micros=1)
    with intrude(url) as intruder:
        [(bob,)] = intruder.sql("SELECT owner FROM streams WHERE stream = ?", stream_of(log.session("his")))
        intruder.update("streams", {"stream": stream}, owner=bob)
    with pytest.raises(convlog.TamperedError, match="filed under another user"):
        log.erase(user="bob")


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM events WHERE kind = 'administered' AND version = 1",
        "DELETE FROM events WHERE kind = 'administered' AND version = 2",
        "UPDATE events SET kind = 'labelled' WHERE kind = 'administered' AND version = 1",
        "UPDATE events SET body = digest WHERE kind = 'administered' AND version = 1",
        "UPDATE streams SET version = 0 WHERE type = 'admin'",
        "UPDATE streams SET type = 'erased' WHERE type = 'admin'",
    ],
)
def test_an_edit_to_the_record_lifts_no_hold(log, url, stream, edit):
    log.hold(user="alice")
    log.hold(session="chat")
    with intrude(url) as intruder:
        intruder.sql(edit)
    with pytest.raises((convlog.TamperedError, convlog.HeldError)):
        log.erase(user="alice")
    assert (len(texts(log.session("chat"))), log.verify().ok) == (2, False)


ROLLBACKS = {
    "name": ["DELETE FROM names WHERE stream IN (SELECT stream FROM streams WHERE type = 'session')"],
    "mark": ["DELETE FROM marks"],
    "holds": ["DELETE FROM names WHERE stream IN (SELECT stream FROM streams WHERE type = 'admin')"],
    "fact": [
        "DELETE FROM events WHERE revision = 2",
        "UPDATE streams SET revision = 1, revision_link = (SELECT link FROM events WHERE revision = 1) "
        "WHERE type = 'user'",
    ],
}


@pytest.mark.parametrize("what", ROLLBACKS)
def test_verify_sees_the_rollbacks_that_reads_cannot(log, open_log, url, stream, what):
    log.session("chat").claim("refund")
    log.session("chat").remember({"city": "Bergen"})
    log.hold(user="alice")
    with intrude(url) as intruder:
        for statement in ROLLBACKS[what]:
            intruder.sql(statement)
    reader = open_log()
    assert not reader.verify().ok
    assert {
        "name": lambda: not reader.session("chat").exists,
        "mark": lambda: reader.session("chat").claim("refund"),
        "holds": lambda: reader.holds() == [],
        "fact": lambda: reader.memory("alice") == {"city": "Oslo"},
    }[what]()


@pytest.mark.parametrize("edit", ["DELETE FROM marks", "UPDATE marks SET name = 7"])
def test_verify_misses_no_mark_whose_event_was_erased_or_masked(log, url, stream, edit):
    chat = log.session("chat")
    chat.append(say("card 4111"), idempotency_key="key")
    chat.claim("claim 4111")
    chat.request_approval("refund", id="for 4111")
    chat.approve("for 4111", actor="carol")
    fork = chat.fork(id="fork")
    fork.start_tool("refund", approval="for 4111")
    fork.start_tool("needs no approval")
    fork.claim("won in the fork")
    fork.claim("masked first, 77")
    log.redact("77", user="alice")
    log.erase(session="fork")
    log.redact("4111", user="alice")
    with intrude(url) as intruder:
        marks = intruder.rows("marks")
        assert len(marks) == 7 and log.verify().ok
        for mark in marks:
            intruder.sql(f"{edit} WHERE name = ?", mark["name"])
            assert {problem.session for problem in log.verify().problems} == {"chat"}
            intruder.sql("DELETE FROM marks WHERE name = 7")
            intruder.insert("marks", mark)
    log.erase(user="alice")
    assert log.verify().ok


def test_verify_sees_an_erased_session_that_was_filed_under_another_family(log, url):
    log.session("gone").append({"role": "user", "content": "hello"})
    log.erase(session="gone")
    with intrude(url) as intruder:
        intruder.sql("UPDATE streams SET root = root + 1 WHERE type = 'erased'")
    [problem] = log.verify().problems
    assert "filed under another family" in problem.cause
