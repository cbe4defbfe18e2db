"""The stored tables of search hold no word and no name, and an older table that does is replaced without a trace."""

import random

import pytest
from search_support import analyse, everything, say, texts

import convlog
from convlog_projections.meaning import Meaning
from convlog_projections.search import Search
from lib.intruder import intrude, stored_table
from support.staging import rows_read

WORD, CHINESE, SESSION, USER, TENANT = "qzxjwvk", "龘靐", "session-jkq", "user-xqz", "tenant-vzq"
MODEL = convlog.Embedding(lambda texts: [[1, len(text)] for text in texts], "length", 2)
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


class PlainSearch(Search):
    """The table as format 1 stored it."""

    version, concealed = 1, False


class PlainMeaning(Meaning):
    concealed = False


@pytest.fixture(scope="module")
def cluster(vector_cluster):
    return vector_cluster


def readable(url, cluster):
    analyse(url)
    stored = everything(url, cluster)
    return {text for text in (WORD, CHINESE, SESSION, USER, TENANT) if text.encode() in stored}


def fill(log):
    log.session(SESSION, user=USER).append(say(*(f"{WORD} {CHINESE} {'and more ' * n}{n}" for n in range(150))))


def hashes(url):
    with intrude(url) as sql:
        return [words.split() for (words,) in sql.sql("SELECT words FROM view_search ORDER BY _id")]


def test_the_tables_hold_no_word_and_no_name(open_log, url, cluster):
    log = open_log(tenant=TENANT, projections=[Meaning(MODEL)])
    fill(log)
    for name in ("search", "meaning"):
        log.catch_up(name)
        assert len(log.search(WORD, using=name, limit=999)) == 150
        assert log.rebuild(name, check=True).ok
    assert readable(url, cluster) == set()


@pytest.mark.parametrize("name", ["search", "meaning"])
def test_a_plain_table_serves_until_a_rebuild_has_left_nothing_of_it(open_log, url, cluster, name):
    old = open_log(tenant=TENANT, projections=[PlainSearch, PlainMeaning(MODEL)])
    fill(old)
    old.catch_up(name)
    assert readable(url, cluster) == {WORD, CHINESE, SESSION, TENANT}
    log = open_log(tenant=TENANT, projections=[Meaning(MODEL)])

    def check(_done=0):
        for user in (None, USER):
            assert log.search(WORD, using=name, user=user, limit=3) == expected
        assert rows_read(log, lambda: log.search(WORD, using=name, limit=3)) < 100  # the log has 150

    expected = old.search(WORD, using=name, limit=3)
    check()
    assert not log.rebuild(name, check=True).ok
    log.rebuild(name, progress=check)
    check()
    assert readable(url, cluster) == set()
    assert log.rebuild(name, check=True).ok
    assert old.search(WORD, using=name, limit=3) == expected


def test_hashing_changes_no_result_and_no_score(open_log):
    class Plain(PlainSearch):
        name = "plain"

    chance, log = random.Random(0), open_log(projections=[Plain])
    words = [f"w{number}" for number in range(25)] + ["refunds", "refunding", "申请退款", "退", "the", "Café"]
    for user in ("alice", "bob"):
        log.session(user=user).append(say(*(" ".join(chance.choices(words, k=1 + n % 9)) for n in range(60))))
    asked = [(" ".join(chance.choices(words, k=1 + n % 5)), chance.choice([None, "bob"])) for n in range(20)]

    def results(using):
        return [log.search(text, user=user, using=using, limit=5) for text, user in asked]

    from_the_log = results("search")
    log.catch_up("search"), log.catch_up("plain")
    assert results("search") == results("plain") == from_the_log
    assert sum(map(bool, from_the_log)) > 15


@on_sqlite
def test_hashes_hide_the_order_of_words_and_differ_between_tenants(log, url):
    log.session().append(say("one two three four", "four three two one"))
    log.for_tenant("other").session().append(say("one two three four"))
    log.catch_up("search"), log.for_tenant("other").catch_up("search")
    first, reordered, others = hashes(url)
    assert first == reordered and len({*first, *others}) == 8


@on_sqlite
def test_a_check_names_the_session_of_a_row_that_was_changed(log, url):
    log.session("a").append(say("one", "two"))
    log.catch_up("search")
    with intrude(url) as sql:
        sql.sql("UPDATE view_search SET words = ' ' WHERE version = 2")
    [difference] = log.rebuild("search", check=True).differences
    assert (difference.session, difference.version, texts(log.search("one"))) == ("a", 2, ["one"])


def test_after_a_key_change_later_terms_have_a_new_secret_and_all_rank_as_before(open_log, url):
    keys = [convlog.generate_key() for _ in range(3)]
    log = open_log(key=keys[0])
    for key in [*keys[1:], None]:
        log.session("a", user="alice").append(say("red socks", "red wool hat"))
        log.catch_up("search")
        if key:
            log.change_key(key)
    with intrude(url) as sql:
        stored = sql.sql(f"SELECT words FROM {stored_table(url, 'search')}")
    assert len({term for (words,) in stored for term in words.split()}) == 3 * 4

    def results():
        return [log.search(text, user=user) for text in ("red", "red socks or hat") for user in (None, "alice")]

    indexed = results()
    assert [len(hits) for hits in indexed] == [6] * 4 and log.rebuild("search", check=True).ok
    log.drop_table("search")
    assert results() == indexed


@on_sqlite
def test_a_process_that_opened_before_a_key_change_indexes_and_finds_later_terms(open_log):
    keys = [convlog.generate_key() for _ in range(2)]
    changer = open_log(key=keys[0])
    changer.session("a").append(say("walnut before"))
    follower, searcher = open_log(key=keys), open_log(key=keys)
    follower.catch_up("search"), searcher.search("walnut")
    changer.change_key(keys[1])
    changer.session("b").append(say("walnut after"))
    follower.catch_up("search")
    assert texts(searcher.search("walnut")) == ["walnut after", "walnut before"]
    assert changer.rebuild("search", check=True).ok
