import pytest
from residue import recoverable, traces

import convlog
from support.samples import say, texts
from support.staging import every_interleaving


def test_it_covers_the_user_of_the_session_and_nobody_else(log):
    for id, user in [("one", "alice"), ("two", "alice"), ("his", "bob")]:
        log.session(id, user=user).append(say("hello"), say("card 4111"))
    report = log.redact("4111", session="one")
    assert (report.events, report.sessions) == (2, {"one": [2], "two": [2]})
    assert [texts(log.session(id))[1] for id in ("one", "two", "his")] == ["card [redacted]"] * 2 + ["card 4111"]


def test_in_an_anonymous_session_it_covers_the_fork_family(log):
    for id in ("chat", "other"):
        log.session(id).append(say("card 4111"))
    log.session("chat").fork(id="fork").append(say("4111 again"))
    log.redact("4111", session="fork")
    assert [texts(log.session(id)) for id in ("fork", "other")] == [
        ["card [redacted]", "[redacted] again"],
        ["card 4111"],
    ]


def test_warm_caches_elsewhere_drop_the_text_even_in_forks_that_only_inherit_it(log, open_log):
    chat = log.session("chat", user="alice")
    chat.append(say("card 4111"))
    chat.remember({"card": "4111"})
    fork, past = chat.fork().fork(), chat.at(1)
    assert fork.window() == past.window() == [say("card 4111")] and log.memory("alice") == {"card": "4111"}
    open_log().redact("4111", user="alice")
    fork.append(say("more"), expect=4)
    log.remember("alice", {"city": "Oslo"})
    assert (fork.window()[0], chat.window(), past.window()) == (say("card [redacted]"), *[[say("card [redacted]")]] * 2)
    assert log.memory("alice") == {"card": "[redacted]", "city": "Oslo"}


def test_an_event_can_be_redacted_again_and_then_erased(log):
    log.session("chat", user="alice").append(say("a red card, 4111"))
    assert [log.redact(text, user="alice").events for text in ("4111", "red", "red")] == [1, 1, 0]
    assert (texts(log.session("chat")), log.verify().ok) == (["a [redacted] card, [redacted]"], True)
    log.erase(user="alice")
    assert log.verify().ok


def test_a_retry_of_a_write_that_was_masked_since_stores_no_second_copy(log):
    chat = log.session("chat", user="alice")
    chat.append(say("card 4111"), idempotency_key="request")
    log.redact("4111", user="alice")
    assert (chat.append(say("card 4111"), idempotency_key="request"), texts(chat)) == (1, ["card [redacted]"])


def test_a_user_who_is_not_there_is_an_error(log):
    with pytest.raises(convlog.NotFoundError, match="no user 'alice'"):
        log.redact("4111", user="alice")


def approve(chat, id):
    chat.request_approval("refund", id=id)
    chat.approve(id, actor="carol")


def test_approvals_whose_ids_hold_the_text_get_new_ones_and_keep_their_status(log, url):
    chat = log.session("chat", user="alice")
    for id in ("for Zebulon", "for Quixwell", "Zebulon again", "other"):
        approve(chat, id)
    chat.start_tool("refund", approval="for Zebulon")
    chat.fork(id="fork").start_tool("refund", approval="for Quixwell")
    log.erase(session="fork")
    for text in ("Zebulon", "Quixwell"):
        log.redact(text, user="alice")
        assert not traces(recoverable(url), text) and log.verify().problems == []
    approvals = chat.approvals()
    assert [approval.status for approval in approvals] == ["spent", "spent", "approved", "approved"]
    assert len({approval.id for approval in approvals}) == 4 and approvals[-1].id == "other"
    chat.start_tool("refund", approval=approvals[2].id)
    for spent in approvals[:3]:
        with pytest.raises(convlog.ApprovalError, match="already spent"):
            chat.start_tool("refund", approval=spent.id)


def test_an_approval_that_gets_a_new_id_while_it_is_being_spent_is_spent_once(log, open_log):
    def prepare(log):
        log.session("chat").append(say("hello"))
        approve(log.session("chat").fork(id="asker"), "for Zebulon")
        return lambda: log.session("chat").start_tool("refund", approval="for Zebulon")

    def redact(log):
        log.redact("Zebulon", session="chat")

    for mine, _, outcome in every_interleaving(log, open_log(), prepare, redact):
        [approval] = mine.session("chat").approvals()
        assert isinstance(outcome, int | convlog.NotFoundError) and mine.verify().ok
        assert approval.status == ("spent" if isinstance(outcome, int) else "approved")
