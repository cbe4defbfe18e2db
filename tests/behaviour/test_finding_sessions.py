from datetime import UTC, datetime, timedelta

import pytest

import convlog
from support.messages import numbered, user

NOON, HOUR = datetime(2025, 3, 1, 12, tzinfo=UTC), timedelta(hours=1)
ODD_IDS = ["a", "A", "a ", " ", "a\0", "a\0b", "../a/b", "a%", "_", "'; --", "会话", "é", "e\u0301", "1", "🤖" * 256]


def ids(infos):
    return [info.id for info in infos]


def test_entries_page_back_over_retractions_and_other_events(chat):
    for number in range(12):
        chat.append(user(str(number)), user("undone"))
        chat.label(title=str(number))
        chat.undo()
    pages = [chat.entries(limit=5)]
    while pages[-1]:
        pages.append(chat.entries(before=pages[-1][0].version, limit=5))
    assert [len(page) for page in pages] == [5, 5, 2, 0]
    assert [entry.message for page in reversed(pages) for entry in page] == numbered(12, 0)
    assert chat.entries(limit=0) == chat.entries(before=0) == []


def test_paging_goes_on_from_a_message_that_was_retracted_meanwhile(chat):
    chat.append(numbered(6))
    before = chat.entries(limit=2)[0].version
    for _ in range(3):
        chat.undo()
    chat.append(user("new"))
    assert [entry.message for entry in chat.entries(before=before)] == numbered(3)


def test_sessions_are_listed_by_newest_activity_with_their_labels(log):
    first, second = log.session("first", user="alice"), log.session("second")
    first.label(title="Refund", archived=True)
    second.label(title="Gone")
    second.label(title="")
    first.fork(id="fork")
    first.append(user())
    assert [(i.id, i.user, i.version, i.title, i.archived, i.parent) for i in log.sessions()] == [
        ("first", "alice", 2, "Refund", True, None),
        ("fork", "alice", 2, None, False, "first"),
        ("second", None, 2, None, False, None),
    ]
    assert first.info().updated == first.entries()[-1].time
    assert (ids(log.sessions(user="alice")), ids(log.sessions(user="nobody"))) == (["first", "fork"], [])


def test_since_includes_its_instant_and_until_does_not(log, clock):
    for hour in range(3):
        clock.now = NOON + hour * HOUR
        log.session(str(hour), user="alice").append(user())
    middle = log.session("1").info().updated
    for whose in (None, "alice"):
        assert ids(log.sessions(user=whose, since=middle)) == ["2", "1"]
        assert ids(log.sessions(user=whose, until=middle)) == ["0"]


def test_a_long_list_is_lazy_and_has_each_session_once_though_their_times_tie(log, open_log, clock, metered):
    clock.now = NOON
    for writer in (log, open_log(), open_log()):
        for _ in range(60):
            writer.session(user="alice").append(user())
    for whose in (None, "alice"):
        listed = list(log.sessions(user=whose))
        times = [info.updated for info in listed]
        assert len(set(times)) < len(listed) == len(set(ids(listed))) == 180
        assert times == sorted(times, reverse=True)
    with metered(log) as cost:
        next(log.sessions())
    assert cost.rows < 180


def test_ids_of_sessions_users_and_tenants_are_any_text_matched_exactly(log, open_log, tenant):
    def places(log, id):
        return log.session(id, user=id), log.for_tenant((tenant + id)[:256]).session("chat", user="alice")

    for id in ODD_IDS:
        for chat in places(log, id):
            chat.append(user(id), idempotency_key=id)
            chat.remember({id: 1})
    cold = open_log()
    assert ids(cold.sessions()) == ODD_IDS[::-1]
    for id in ODD_IDS:
        assert ids(cold.sessions(user=id)) == [id]
        assert [(chat.messages(), chat.memory()) for chat in places(cold, id)] == [([user(id)], {id: 1})] * 2


def test_tenants_never_meet(chat, log, tenant):
    chat.append(user("ours"), idempotency_key="request")
    chat.remember({"name": "Alice"})
    chat.claim("approval")
    other = log.for_tenant(tenant.upper() + "!")
    assert (other.session("chat").exists, other.memory("alice"), list(other.sessions())) == (False, {}, [])

    theirs = other.session("chat", user="bob")
    assert theirs.append(user("theirs"), idempotency_key="request") == 1
    assert theirs.claim("approval")
    other.forget("alice", "name")
    assert (other.rebuild("window").events, other.verify().sessions) == (3, 1)
    other.close()
    assert (chat.messages(), log.memory("alice")) == ([user("ours")], {"name": "Alice"})


def test_a_session_cannot_be_opened_under_another_users_name(chat, log, open_log):
    chat.append(user())
    chat.fork(id="fork")
    log.session("anonymous").append(user())
    for reader in (log, open_log()):
        for id in ("chat", "fork", "anonymous"):
            with pytest.raises(convlog.InvalidInputError, match=id) as refusal:
                reader.session(id, user="bob")
            assert "alice" not in str(refusal.value)


def test_a_handle_opened_before_another_user_started_the_session_is_shut_out(chat, log):
    early = log.session("chat", user="bob")
    chat.append(user())
    for use in (early.messages, early.window, early.memory, early.fork, early.clear, lambda: early.append(user())):
        with pytest.raises(convlog.InvalidInputError, match="another user"):
            use()
    assert chat.version == 1
