"""Filters by time, role and phrase, whichever way the candidates are found."""

from datetime import UTC, datetime, timedelta

import pytest
from search_support import say, texts

import convlog
from convlog_projections.meaning import Meaning
from support.staging import queries

MARCH, DAY = datetime(2025, 3, 1, tzinfo=UTC), timedelta(days=1)
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def by_length(passages):
    return [[1, len(passage) / 10] for passage in passages]


def check_filters(log, using):
    """The wanted messages are long, so sixty others rank above them."""
    chat, pad = log.session("a", user="alice"), " and so on" * 5
    chat.append(say("refund of old" + pad), time=MARCH)
    chat.append({"role": "assistant", "content": "refund from us" + pad}, time=MARCH + DAY)
    chat.append(say("a Full\n refund" + pad))
    chat.append(say(*["refund", "refund full"] * 30))
    cases = [
        ({"until": MARCH + DAY}, [1]),
        ({"since": MARCH + DAY, "until": MARCH + 2 * DAY}, [2]),
        ({"role": "assistant"}, [2]),
        ({"role": ["tool", "user"], "until": MARCH + 9 * DAY}, [1]),
        ({"phrase": "full refund"}, [3]),
        ({"phrase": "full refund", "role": "assistant"}, []),
    ]
    for _ in range(2):
        for user in (None, "alice"):
            for filters, versions in cases:
                hits = log.search("refund", user=user, using=using, limit=1, **filters)
                assert ([hit.version for hit in hits], hits.more) == (versions, False), filters
            assert [hit.version for hit in log.search(phrase="FULL refund", user=user, using=using)] == [3]
        log.catch_up(using)


def test_a_filter_finds_words_that_rank_far_below_the_limit(log):
    check_filters(log, "search")


@on_sqlite
def test_a_filter_finds_meanings_that_rank_far_below_the_limit(open_log):
    check_filters(open_log(projections=[Meaning(convlog.Embedding(by_length, "length", 2))]), "meaning")


@on_sqlite
def test_a_phrase_is_whole_words_in_order_with_their_endings_and_punctuation(log):
    cases = [
        ("late parcel", "My LATE\n  Parcél.", ["parcel late", "late parcels", "plate parcel", "late, parcel"]),
        ("bob's order #12", "Bob’s order #12!", ["bob order #12", "bob's order #123", "bob's order 12"]),
        ("申请退款", "我想申请退款了", ["退款申请", "申请 请退 退款"]),
        ("ha ha", "aha ha ha", ["aha ha"]),
        ("iphone", "买ｉＰｈｏｎｅ了", ["iphones"]),
        ("to be or not", "To be or not to be", ["not to be"]),
    ]
    log.session().append(say(*(text for _, right, wrong in cases for text in (right, *wrong))))
    for phrase, right, _ in cases:
        assert texts(log.search(phrase=phrase)) == [right]


@on_sqlite
def test_a_question_falls_back_to_some_words_when_the_filter_refuses_every_whole_match(log):
    log.session().append(*say("red wool socks"), {"role": "assistant", "content": "wool it is"})
    assert texts(log.search("red wool socks", role="assistant")) == ["wool it is"]


@on_sqlite
def test_a_filter_loads_no_session_for_the_messages_that_it_refuses(log):
    for _ in range(60):
        log.session().append(say("walnut"))
    log.catch_up("search")
    with queries(log) as made:
        assert log.search("walnut", role="tool") == []
    assert len(made) < 30


@on_sqlite
@pytest.mark.parametrize(
    "bad",
    [{"since": datetime(2025, 1, 1)}, {"until": "2025"}, {"role": []}, {"role": 3}, {"phrase": " "}, {"phrase": "?!"}],
)
def test_a_filter_that_makes_no_sense_is_refused(log, bad):
    log.session().append(say("what?!"))
    with pytest.raises(convlog.InvalidInputError):
        log.search(**bad)
