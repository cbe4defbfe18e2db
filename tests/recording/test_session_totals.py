"""A session's spend, and the calls of a fork that was made at a recorded reply."""

from decimal import Decimal

import pytest

import convlog
from support.messages import user
from support.recorded import answer
from support.staging import rows_read


@pytest.mark.parametrize("items", [1, 3])
def test_a_fork_at_a_recorded_reply_has_its_answer_and_tokens(chat, items):
    chat.append(user())
    call = answer(chat, "Hello", thoughts=2)
    fork = chat.fork(at=call + items)
    fork.append(user("Its own"), user("versions"))
    for past in (chat.at(call + items), fork, fork.fork()):
        for found in (past.call(), past.call(call + 1), *past.calls()):
            assert (found.text, found.usage.total, found.request) == ("Hello", 20, chat.call().request)
        assert (past.outcome(call).usage.total, past.usage().total, past.usage().cost) == (20, 20, Decimal("0.25"))


def test_a_fork_before_the_reply_has_no_answer(chat):
    chat.append(user())
    fork = chat.fork(at=(call := answer(chat, "Hello")))
    assert (fork.call().answered, fork.outcome(call), fork.usage().calls) == (None, None, 0)
    with pytest.raises(convlog.NotFoundError, match="no recorded call at version 1"):
        fork.outcome(1)


def test_the_total_covers_every_call_without_reading_them_again(log, chat):
    for number in range(40):
        chat.append(user(f"Question {number}"))
        answer(chat, f"Answer {number}", tokens=number % 4)
    total = chat.usage()
    assert (total.calls, total.unreported, total.total, total.cost) == (40, 10, 120, Decimal("7.5"))
    assert [total] == log.usage([])
    assert rows_read(log, chat.usage) < 32
    assert log.verify().ok


def test_a_fixture_of_a_fork_at_a_reply_has_the_response(log, chat):
    chat.append(user())
    fork = chat.fork(at=answer(chat, "Hello") + 1)
    assert "total_tokens" in str(log.fixture(fork.id))
