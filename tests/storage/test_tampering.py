"""Each way of editing a session is an error on reading it, and a finding of `verify`."""

import pytest

import convlog
from convlog.sealing.keys import Key
from lib.intruder import intrude, stream_of
from support.samples import say, texts

KEY = convlog.generate_key()
AT = "WHERE stream = ? AND version = ?"


@pytest.fixture
def streams(log):
    """Three sessions that say the same, each with a snapshot."""
    for name in ("chat", "other", "bystander"):
        log.session(name, user="alice").append([say(f"message {number}") for number in range(1, 21)])
    return stream_of(log.session("chat")), stream_of(log.session("other"))


@pytest.fixture
def intruder(url, log):
    with intrude(url) as intruder:
        yield intruder


def places(report):
    return {(problem.session, problem.version) for problem in report.problems}


def change_a_role(intruder, chat, other):
    """The cipher is a stream cipher, so whoever knows the text can turn "user" into "tool" without the key."""
    [(body,)] = intruder.sql(f"SELECT body FROM events {AT}", chat, 18)
    offset = 1 + len(Key(bytes(32)).seal(b"", b"")) - 16 + 17 + len('{"message":{"role":"')
    role = bytes(a ^ b ^ c for a, b, c in zip(body[offset:], b"user", b"tool", strict=False))
    intruder.sql(f"UPDATE events SET body = ? {AT}", body[:offset] + role + body[offset + 4 :], chat, 18)
    return 18


def swap_two_rows(intruder, chat, other):
    for old, new in ((18, 99), (19, 18), (99, 19)):
        intruder.sql(f"UPDATE events SET version = ? {AT}", new, chat, old)
    return 18


def copy_a_row_from_another_session(intruder, chat, other):
    columns = "micros, digest, link, body"
    intruder.sql(f"UPDATE events SET ({columns}) = (SELECT {columns} FROM events {AT}) {AT}", other, 18, chat, 18)
    return 18


def delete_a_row_from_the_middle(intruder, chat, other):
    intruder.sql(f"DELETE FROM events {AT}", chat, 18)
    return 18


def delete_the_last_row(intruder, chat, other):
    intruder.sql(f"DELETE FROM events {AT}", chat, 20)
    return 20


def edit_a_snapshot(intruder, chat, other):
    [(version, sealed)] = intruder.sql("SELECT version, sealed FROM snapshots WHERE stream = ?", other)
    intruder.sql(f"UPDATE snapshots SET sealed = ? {AT}", sealed, chat, version)
    return version


def point_the_name_at_another_session(intruder, chat, other):
    for old, new in ((chat, 1), (other, chat), (1, other)):
        intruder.sql("UPDATE names SET stream = ? WHERE stream = ?", new, old)


def swap_the_hashes_of_two_names(intruder, chat, other):
    hashes = dict(intruder.sql("SELECT stream, name FROM names"))
    for stream, name in ((chat, b"aside"), (other, hashes[chat]), (chat, hashes[other])):
        intruder.sql("UPDATE names SET name = ? WHERE stream = ?", name, stream)


EDITS = [change_a_role, swap_two_rows, copy_a_row_from_another_session, delete_a_row_from_the_middle]
EDITS += [delete_the_last_row, edit_a_snapshot, point_the_name_at_another_session, swap_the_hashes_of_two_names]


@pytest.mark.parametrize("key", [None, KEY], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_named_on_read_and_by_verify(log, open_log, streams, intruder, edit):
    version = edit(intruder, *streams)
    fresh = open_log()
    for read in (fresh.session("chat").window, fresh.session("chat").messages, fresh.session("chat").fork):
        with pytest.raises(convlog.TamperedError, match="session 'chat'") as caught:
            read()
        assert (caught.value.session, caught.value.version) == ("chat", version)
    for report in (log.verify(), fresh.verify()):
        assert not report.ok
        assert ("chat", version) in places(report)
        assert "bystander" not in dict(places(report))
    assert len(texts(fresh.session("bystander"))) == 20


def test_verify_reports_every_damaged_session_across_pages(log, intruder):
    chats = [log.session(f"chat {number}") for number in range(210)]
    for chat in chats:
        chat.append(say("one"), say("two"))
    for chat in chats[::3]:
        intruder.sql(f"UPDATE events SET micros = 0 {AT}", stream_of(chat), 1)
    report = log.verify()
    assert places(report) == {(chat.id, 1) for chat in chats[::3]}
    assert (report.sessions, report.events) == (210, 630)


def test_an_edit_before_a_fork_point_stops_the_fork_too(log, open_log, streams, intruder):
    log.session("chat").fork(at=19, id="fork")
    change_a_role(intruder, *streams)
    with pytest.raises(convlog.TamperedError, match="session 'chat', version 18"):
        open_log().session("fork").window()


def test_a_deleted_retraction_does_not_bring_its_message_back(log, open_log, intruder):
    chat = log.session("chat")
    chat.append(say("kept"), say("taken back"))
    version = chat.undo()
    chat.append([say("later")] * 20)
    intruder.sql(f"DELETE FROM events {AT}", stream_of(chat), version)
    for reader in (chat, open_log().session("chat")):
        with pytest.raises(convlog.TamperedError, match=f"session 'chat', version {version}"):
            reader.messages()


def test_a_deleted_fact_does_not_revive_the_one_that_it_replaced(log, open_log, intruder):
    for name, city in (("first", "Oslo"), ("second", "Bergen")):
        log.session(name, user="alice").remember({"city": city})
    intruder.sql("DELETE FROM events WHERE revision = 2")
    with pytest.raises(convlog.TamperedError, match="alice"):
        open_log().memory("alice")
    assert ("second", 1) in places(log.verify())


def test_winding_a_user_back_revives_no_old_fact_and_verify_sees_it(log, open_log, intruder):
    for city in ("Oslo", "Bergen"):
        log.session("chat", user="alice").remember({"city": city})
    [(link,)] = intruder.sql("SELECT link FROM events WHERE revision = 1")
    intruder.sql("UPDATE streams SET revision = 1, revision_link = ? WHERE revision = 2", link)
    [problem] = log.verify().problems
    assert "alice" in str(problem)
    with pytest.raises(convlog.TamperedError, match="alice"):
        open_log().memory("alice")


def test_a_session_that_was_wound_back_is_not_overwritten(log, open_log, streams, intruder):
    [(link, micros)] = intruder.sql(f"SELECT link, micros FROM events {AT}", streams[0], 18)
    intruder.sql("UPDATE streams SET version = 18, link = ?, updated = ? WHERE stream = ?", link, micros, streams[0])
    with pytest.raises(convlog.TamperedError):
        open_log().session("chat").append(say("in their place"))
    assert places(log.verify()) == {("chat", 19)}


def test_a_session_said_to_be_vast_is_reported_without_walking_it(log, streams, intruder):
    intruder.sql("UPDATE streams SET version = ? WHERE stream = ?", 2**31 - 1, streams[0])
    assert places(log.verify()) == {("chat", 21)}


def test_a_handle_notices_that_its_session_was_deleted_whole(log, streams, intruder):
    chat = log.session("chat")
    assert chat.version == 20
    for table in ("events", "snapshots", "names", "streams"):
        intruder.sql(f"DELETE FROM {table} WHERE stream = ?", streams[0])
    for call in (chat.window, lambda: chat.append(say("anew"))):
        with pytest.raises(convlog.TamperedError, match="session 'chat'"):
            call()


@pytest.mark.parametrize("table", ["store", "tenants", "streams", "names", "events", "marks"])
def test_a_running_log_finds_an_emptied_table(log, intruder, table):
    log.session("chat").claim("approval")
    intruder.sql(f"DELETE FROM {table}")
    assert not log.verify().ok


@pytest.mark.parametrize(
    ("key", "claim"), [(None, "a forger could"), (KEY, "without the key")], ids=["unkeyed", "keyed"]
)
def test_verify_says_what_it_proved(log, claim):
    log.session("chat").append(say("hello"))
    assert claim in log.verify().proved
    assert "outside the database" in log.verify().proved


def test_events_whose_tenant_is_gone_are_reported_in_a_new_process(log, open_log, url):
    log.session("chat").append(say("hello"))
    log.for_tenant("other").session("chat").append(say("hello"))
    with intrude(url) as intruder:
        intruder.sql("DELETE FROM tenants WHERE tenant = ?", log._ref.find().id)
    [problem] = open_log().verify().problems
    assert "whose record is gone" in problem.cause


@pytest.mark.parametrize("version", [1, 2, 3, 999, -1], ids=["plain", "keyed", "claim", "beyond", "negative"])
def test_a_mark_that_no_event_took_is_reported(log, url, version):
    chat = log.session("chat")
    chat.append(say("plain"))
    chat.append(say("keyed"), idempotency_key="first")
    chat.claim("approval")
    with intrude(url) as intruder:
        intruder.insert("marks", intruder.rows("marks")[0] | {"name": 7, "stream": stream_of(chat), "version": version})
    assert [(problem.session, problem.version) for problem in log.verify().problems] == [("chat", version)]


def test_the_marks_of_masked_events_erased_forks_and_a_live_writer_are_not_reported(log, open_log):
    chat = log.session("chat", user="alice")
    chat.append(say("a secret"), idempotency_key="first")
    chat.claim("secret plan")
    chat.fork(id="fork").claim("approval")
    log.redact("secret", user="alice")
    log.erase(session="fork")
    writer = open_log().session("chat")
    assert log.verify(progress=lambda _: writer.claim("late")).problems == []
