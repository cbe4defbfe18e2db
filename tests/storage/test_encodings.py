"""A database that is not UTF8 takes no new store. A store that is already in one works with any text."""

import random

import pytest

import convlog
from lib.intruder import dump, intrude
from support.samples import say


class Notes(convlog.Table):
    name, kinds, columns = "notes", {"message-appended"}, {"text": str, "data": dict}
    indexes = ["text"]

    def rows(self, event):
        yield {"text": event.reading.text, "data": {event.reading.text: [event.reading.text]}}


@pytest.fixture(params=["LATIN1", "EUC_JP", "SQL_ASCII"])
def encoding(request):
    return request.param


@pytest.fixture
def empty_url(cluster, encoding):
    cluster.sql(f"CREATE DATABASE encoded ENCODING '{encoding}' TEMPLATE template0")
    yield cluster.url("encoded")
    cluster.drop_database(cluster.url("encoded"))


@pytest.fixture
def existing_url(cluster, postgres_url, empty_url):
    convlog.migrate(postgres_url)
    cluster.restore(empty_url, dump(postgres_url))
    return empty_url


def test_a_new_store_is_refused_with_the_cause_and_leaves_nothing(empty_url, encoding):
    for call in (convlog.open, convlog.migrate):
        with pytest.raises(convlog.UnavailableError, match=f"encoding is {encoding}.*needs UTF8"):
            call(empty_url)
    assert b"convlog" not in dump(empty_url)


def test_an_existing_store_catches_up_searches_and_checks_with_any_text(existing_url):
    fills_an_index = "".join(map(chr, random.Random(0).sample(range(0x3400, 0x4D00), 750)))
    texts = ["Un café 😀\0", "我想退款 Привет", "我想付款", fills_an_index]
    with convlog.open(existing_url, tenant="租户 🏢", projections=[Notes]) as log:
        log.session("会话 💬", user="Zoë 👩").append([say(text) for text in texts])
        for name in ("notes", "search", "audit"):
            assert log.catch_up(name).events >= len(texts)
            assert log.rebuild(name, check=True).ok
        for user in (None, "Zoë 👩"):
            for query, found in {"café": texts[:1], "退款": texts[1:2], "привет": texts[1:2], "9000": []}.items():
                assert [hit.message["content"] for hit in log.search(query, user=user)] == found
        assert log.erase(user="Zoë 👩").sessions == ["会话 💬"] and log.verify().ok


@pytest.mark.parametrize("encoding", ["LATIN1"])
def test_only_the_characters_that_the_encoding_lacks_are_escaped(existing_url):
    with convlog.open(existing_url, projections=[Notes]) as log:
        log.session("会").append(say("café 😀"))
        log.catch_up("notes")
    with intrude(existing_url) as dashboard:
        assert dashboard.sql("SELECT session, text FROM convlog_views.notes") == [("<U+4F1A>", "café <U+1F600>")]
