"""The nearest vectors on SQLite are exactly those of a comparison with each, with NumPy and without."""

import random
import tracemalloc

import pytest
from search_support import say

import convlog
from convlog_projections.meaning import Meaning
from lib.intruder import intrude

pytestmark = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def crowded(texts):
    """Many vectors are equal, some are zero, and others differ by less than a 32-bit sum can tell."""
    for text in texts:
        chance = random.Random(text)
        spread, size = chance.choice([0, 1e-7, 1e-4, 1e-2, 1]), chance.choice([1] * 9 + [0])
        yield [1] * 24 if text == "query" else [size * (1 + axis % 3 + spread * chance.gauss()) for axis in range(24)]


@pytest.mark.parametrize(("numpy", "sketched"), [(True, 24), (True, 0), (False, 24)])
def test_stored_vectors_rank_as_a_comparison_with_each_does(open_log, monkeypatch, numpy, sketched):
    monkeypatch.setattr("convlog.stores.sqlite.sketches.MAX_DIMENSIONS", sketched)
    monkeypatch.setattr("convlog.stores.sqlite.vectors._has_numpy", lambda: numpy)
    monkeypatch.setattr("convlog.stores.sqlite.vectors._MAX_PAGE_ROWS", 17)
    log = open_log(projections=[Meaning(convlog.Embedding(crowded, "crowded", 24))])
    for user in ("alice", "bob"):  # the longer messages have several passages, so pages end within a message
        said = ["".join(f"{user} {n} {part}".ljust(1000, ".") for part in range(1 + n % 5)) for n in range(80)]
        log.session(user=user).append(say(*said))

    def results():
        cases = [(user, limit) for user in (None, "bob") for limit in (1, 3, 10, 200)]
        return [log.search("query", using="meaning", user=user, limit=limit) for user, limit in cases]

    compared_with_each = results()
    log.catch_up("meaning")
    assert results() == compared_with_each


def test_a_search_holds_only_a_page_of_vectors(open_log, monkeypatch):
    monkeypatch.setattr("convlog.stores.sqlite.vectors._PAGE_BYTES", 2**14)
    model = convlog.Embedding(lambda texts: [[len(text)] + [1] * 255 for text in texts], "wide", 256)
    log = open_log(projections=[Meaning(model)])
    log.session().append(say(*("x" * (1 + number % 50) for number in range(1000))))
    log.catch_up("meaning")
    log.search("x", using="meaning", limit=1)
    tracemalloc.start()
    try:
        log.search("x", using="meaning", limit=1)
        assert tracemalloc.get_traced_memory()[1] < 1000 * 256 * 4 / 4
    finally:
        tracemalloc.stop()


def test_a_vector_of_the_wrong_size_is_an_error(open_log, url):
    log = open_log(projections=[Meaning(convlog.Embedding(crowded, "crowded", 24))])
    log.session().append(say("one", "two"))
    log.catch_up("meaning")
    with intrude(url) as sql:
        sql.sql("UPDATE view_meaning SET _passage_vector = x'00' WHERE version = 1")
    with pytest.raises(convlog.UnavailableError, match="rebuild"):
        log.search("query", using="meaning")


def test_a_tenants_search_reads_only_the_vectors_whose_sketches_are_near(open_log, url):
    model = convlog.Embedding(lambda texts: [[1, int(text)] for text in texts], "line", 2)
    log = open_log(projections=[Meaning(model)])
    log.session().append(say("0", *map(str, range(1, 50))))
    log.catch_up("meaning")
    with intrude(url) as sql:
        sql.sql("UPDATE view_meaning SET _passage_vector = x'00' WHERE version > 20")
    assert [hit.version for hit in log.search("0", using="meaning", limit=1)] == [1]
