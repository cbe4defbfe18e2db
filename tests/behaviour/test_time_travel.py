from datetime import UTC, datetime, timedelta, timezone

import pytest

import convlog
from support.messages import numbered, system, user

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
HOUR, TICK = timedelta(hours=1), timedelta(microseconds=1)
TOKYO, NEW_YORK = timezone(9 * HOUR), timezone(-5 * HOUR)


def test_an_instant_and_its_cut_off_are_the_same_in_every_zone(chat):
    chat.append(user("early"), time=NOON.astimezone(TOKYO))
    chat.append(user("late"), time=(NOON + HOUR).astimezone(TOKYO))
    assert [entry.time.isoformat() for entry in chat.entries()] == [NOON.isoformat(), (NOON + HOUR).isoformat()]
    for zone in (TOKYO, UTC, NEW_YORK):
        cut_offs = [NOON - TICK, NOON, NOON + HOUR - TICK, NOON + HOUR]
        assert [len(chat.at(instant.astimezone(zone)).messages()) for instant in cut_offs] == [0, 1, 1, 2]


def test_an_instant_reaches_every_event_up_to_and_including_it(chat):
    for message in numbered(5):
        chat.append(message)
    chat.undo()
    fork = chat.fork(at=4)
    fork.append(user())
    for session in (chat, fork):
        for event in session.events(after=0):
            assert session.at(event.time).version == event.version
            assert session.at(event.time - TICK).version == event.version - 1


def test_append_order_holds_while_the_clock_stands_still_then_steps_back(open_log, clock):
    writers = [open_log().session("chat"), open_log().session("chat")]
    for index, message in enumerate(numbered(8)):
        clock.now = NOON if index < 4 else NOON - index * HOUR
        writers[index % 2].append(message)
    times = [entry.time for entry in writers[0].entries()]
    assert writers[0].messages() == numbered(8)
    assert times == sorted(set(times))
    assert [writers[1].at(time).version for time in times] == list(range(1, 9))


def test_the_later_fact_wins_though_its_writers_clock_is_behind(log, open_log, clock):
    clock.now = NOON
    log.session("one", user="alice").remember({"city": "Oslo"})
    clock.now = NOON - HOUR
    late = open_log().session("two", user="alice")
    version = late.remember({"city": "Bergen"})
    assert log.memory("alice") == late.at(version).memory() == {"city": "Bergen"}
    assert log.session("one").at(1).memory() == {"city": "Oslo"}


def test_the_past_does_not_move_when_the_session_does(chat):
    chat.append(system(), user())
    chat.label(title="First")
    pasts = [chat.at(3), chat.at(datetime.now(UTC) + HOUR)]
    chat.clear()
    chat.label(title="Second")
    for past in pasts:
        assert past.messages() == past.window() == past.view("window") == [system(), user()]
        assert (past.version, past.title, past.user, len(list(past.events()))) == (3, "First", "alice", 4)


def test_the_very_start_has_the_user_and_what_was_known_of_them(chat, log):
    log.remember("alice", {"name": "Alice"})
    chat.append(user())
    chat.remember({"name": "Al"})
    start = chat.at(0)
    assert (start.user, start.messages(), start.window(), start.entries()) == ("alice", [], [], [])
    assert start.memory() == {"name": "Alice"}
    assert [event.kind for event in start.events()] == ["started"]


def test_the_past_cannot_be_written_to(chat):
    chat.append(user())
    writes = {"append", "undo", "clear", "reduce", "remember", "forget", "label", "emit", "claim", "assign"}
    assert writes <= set(dir(chat))
    assert not writes & set(dir(chat.at(1)))


def test_a_version_that_has_not_happened_is_not_found(chat):
    chat.append(numbered(3))
    with pytest.raises(convlog.NotFoundError, match=r"'chat'.* 999.* 3"):
        chat.at(999)
    with pytest.raises(convlog.NotFoundError):
        chat.at(1).at(2)


def test_the_past_cannot_see_later_facts_by_asking_for_a_later_instant(chat):
    chat.remember({"city": "Oslo"})
    chat.remember({"city": "Bergen"})
    assert chat.at(1).at(datetime.now(UTC) + HOUR).memory() == {"city": "Oslo"}


def test_memory_at_a_version_is_what_all_sessions_had_learned_by_then(chat, log, open_log):
    other = log.session("other", user="alice")
    chat.append(user())
    other.remember({"city": "Oslo"})
    chat.append(user())
    log.remember("alice", {"city": "Bergen", "pet": "cat"})
    chat.append(user())
    other.forget("pet")
    expected = [{}, {"city": "Oslo"}, {"city": "Bergen", "pet": "cat"}]
    for reader in (chat, open_log().session("chat")):
        assert [reader.at(version).memory() for version in (1, 2, 3)] == expected
        assert reader.memory() == {"city": "Bergen"}


def test_memory_at_an_instant_has_the_facts_learned_since_the_sessions_last_event(chat, log, clock):
    clock.now = NOON
    chat.append(user())
    clock.now = NOON + 2 * HOUR
    log.remember("alice", {"city": "Oslo"})
    for session in (chat, log.session("unstarted", user="alice")):
        assert session.at(NOON + HOUR).memory() == {}
        assert session.at(NOON + 3 * HOUR).memory() == {"city": "Oslo"}


def test_one_writers_facts_and_messages_keep_their_order_while_the_clock_stands_still(chat, log, clock):
    clock.now = datetime(2025, 3, 1, tzinfo=UTC)
    before = chat.append(numbered(10))
    facts = dict.fromkeys("abcdefghijklmnopqrstuvwxyz", True)
    log.remember("alice", facts)
    after = chat.append(user())
    assert chat.at(before).memory() == {}
    assert chat.at(after).memory() == facts


def test_a_later_backdated_message_does_not_change_the_past(chat):
    chat.append(user("first"))
    then = chat.entries()[0].time
    chat.clear()
    chat.append(user("second"), time=datetime(2020, 1, 1, tzinfo=UTC))
    assert chat.at(then).messages() == [user("first")]
