import pytest

import convlog
from support.messages import assistant, numbered, user
from support.workers import in_threads


def race(count, work):
    return in_threads(count, lambda index, together: (together(), work(index))[1])


def test_a_session_starts_with_its_first_write_and_not_before(chat, log):
    assert (chat.messages(), chat.window(), chat.entries(), list(chat.events()), chat.view("audit")) == ([],) * 5
    assert (chat.undo(), chat.clear(), chat.forget("name"), chat.version) == (0, 0, 0, 0)
    assert (chat.exists, list(log.sessions())) == (False, [])
    assert chat.append(user(), expect=0) == 1
    assert chat.exists


def test_every_write_returns_the_new_version_and_keeps_its_actor_and_meta(log):
    chat, by = log.session(), {"actor": "bot", "meta": {"trace": 7}}
    versions = [
        chat.append(user(), assistant(), **by),
        chat.assign("alice", **by),
        chat.remember({"a": 1}, **by),
        chat.forget("a", **by),
        chat.reduce(1, "Hi.", **by),
        chat.label(archived=True, **by),
        chat.emit("shop.feedback", **by),
        chat.undo(**by),
        chat.clear(**by),
    ]
    assert versions == list(range(2, 11))
    assert [(event.actor, event.meta) for event in chat.events(after=0)] == [("bot", {"trace": 7})] * 10


def test_saying_yes_three_times_is_three_turns(chat):
    for _ in range(3):
        chat.append(user("yes"), assistant("Noted."))
    assert chat.messages() == [user("yes"), assistant("Noted.")] * 3


def test_a_repeated_key_returns_the_original_version_whatever_happened_since(chat, open_log):
    first = chat.append(user(), assistant(), expect=0, idempotency_key="request")
    version = chat.clear()
    for retry in (chat, open_log().session("chat")):
        assert retry.append(user(), assistant(), expect=0, idempotency_key="request") == first
    assert (chat.version, chat.messages()) == (version, [])


def test_the_same_key_with_other_content_is_a_conflict(chat):
    chat.append(numbered(2), idempotency_key="request")
    for other in (numbered(1), numbered(3), numbered(2, 5)):
        with pytest.raises(convlog.ConflictError, match="'request'"):
            chat.append(other, idempotency_key="request")
    assert chat.messages() == numbered(2)


def test_a_key_belongs_to_one_session(chat, log):
    chat.append(user(), idempotency_key="request")
    for other in (log.session(), chat.fork()):
        other.append(assistant(), idempotency_key="request")
        assert other.messages()[-1] == assistant()


def test_racing_retries_of_one_key_store_one_copy(chat):
    assert race(6, lambda _: chat.append(numbered(2), idempotency_key="request")) == [2] * 6
    assert chat.messages() == numbered(2)


def test_what_leaves_the_transcript_alone_does_not_trip_expect(chat, open_log):
    read, other = chat.append(user()), open_log().session("chat")
    other.emit("shop.feedback", {"up": True}, about=read)
    other.label(title="Refund")
    other.remember({"name": "Alice"})
    other.claim("approval")
    other.reduce(read, "A greeting.")
    other.fork().append(user())
    assert chat.append(assistant(), expect=read) == 7


@pytest.mark.parametrize("change", ["undo", "clear"])
def test_a_retraction_trips_expect(chat, open_log, change):
    read = chat.append(numbered(2))
    version = getattr(open_log().session("chat"), change)()
    for write in (lambda expect: chat.append(user(), expect=expect), chat.undo, chat.clear):
        with pytest.raises(convlog.ConflictError):
            write(expect=read)
    assert chat.version == version


def test_expect_is_judged_by_the_store_and_not_by_a_stale_cache(chat, open_log):
    chat.append(user())
    version = open_log().session("chat").append(assistant())
    assert chat.append(user(), expect=version) == 3
    with pytest.raises(convlog.ConflictError):
        chat.append(user(), expect=99)


def test_threads_sharing_a_handle_all_land_each_batch_in_one_piece(chat, log):
    def write(index):
        batches = [numbered(3, 100 * index + 3 * turn) for turn in range(8)]
        landed = [(chat.append(batch), batch, chat.window(6)) for batch in batches]
        assert all(int(window[-1]["content"]) % 100 % 3 == 2 for *_, window in landed)
        return landed

    landed = [each for thread in race(6, write) for each in thread]
    messages = chat.messages()
    assert len(messages) == 6 * 8 * 3
    assert all(messages[version - 3 : version] == batch for version, batch, _ in landed)
    assert chat.window() == messages
    assert log.verify().ok


def test_threads_in_a_users_many_sessions_lose_no_fact(log):
    def learn(index):
        chat = log.session(user="alice")
        return [chat.remember({f"{index}.{turn}": turn}) for turn in range(5)]

    assert race(6, learn) == [[1, 2, 3, 4, 5]] * 6
    assert len(log.memory("alice")) == 30
    assert log.verify().ok


def test_an_approval_is_claimed_once_across_a_session_and_all_its_forks(chat, log, open_log):
    chat.append(user())
    earlier = chat.fork()
    assert earlier.fork().claim("approval") is True
    for again in (chat, earlier, chat.fork(at=0), chat.fork(sandbox=True), open_log().session("chat")):
        version = again.version
        assert (again.claim("approval"), again.version) == (False, version)
    assert chat.claim("Approval")
    assert log.session().claim("approval")


def test_one_of_many_racing_forks_wins_a_claim(chat):
    chat.append(user())
    family = [chat, chat, *(chat.fork() for _ in range(4))]
    assert sorted(race(6, lambda index: family[index].claim("approval"))) == [False] * 5 + [True]


def test_forks_and_facts_that_race_an_assignment_all_end_up_with_the_user(log):
    chat = log.session()
    chat.append(user())
    race(5, lambda index: chat.fork().remember({str(index): index}) if index else chat.assign("alice"))
    assert [info.user for info in chat.family()] == ["alice"] * 5
    assert log.memory("alice") == {"1": 1, "2": 2, "3": 3, "4": 4}
    assert log.verify().ok
