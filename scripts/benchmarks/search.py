"""Search by words in 1,000,000 messages against 100,000, and by meaning in 100,000. A user has 1,000 in 20 sessions."""

import itertools
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import convlog
from benchmarks.harness import Figure, Place, interleave, ratio
from convlog_projections.meaning import Meaning
from convlog_projections.search import Search
from lib.cluster import Cluster, vector_bin_folder

_SESSIONS_A_USER, _MESSAGES_EACH, _WORDS_EACH = 20, 50, 20
_MESSAGES_A_USER, _DIMENSIONS = _SESSIONS_A_USER * _MESSAGES_EACH, 384
_WORDS = [f"w{rank}" for rank in range(1, 50_001)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, 50_001)))


class Plain(Search):
    """The same table with its words readable, which shows what hashing them costs."""

    name, concealed = "plain", False


def fill(log: convlog.Log, users: int) -> None:
    """Users take turns, so that one's rows are spread through the table."""
    chance = random.Random(users)
    bag = chance.choices(_WORDS, cum_weights=_ZIPF, k=1_000_000)
    for _, user in itertools.product(range(_SESSIONS_A_USER), range(users)):
        starts = [chance.randrange(len(bag) - _WORDS_EACH) for _ in range(_MESSAGES_EACH)]
        said = [{"role": "user", "content": " ".join(bag[start : start + _WORDS_EACH])} for start in starts]
        log.session(user=f"user {user}").append(said)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def with_vectors(place: Place, model: convlog.Embedding) -> Iterator[convlog.Log]:
    """An empty store that can be searched by meaning. On Postgres that takes a server with pgvector."""
    with (
        Cluster(vector_bin_folder()) if place.cluster else nullcontext() as cluster,
        convlog.open(cluster.new_database() if cluster else place.new_url(), projections=[Meaning(model)]) as log,
    ):
        yield log


def run(place: Place) -> Iterator[Figure]:
    yield from _by_words(place, place.scaled(100))
    yield from _by_meaning(place, place.scaled(100))


def _by_meaning(place: Place, users: int) -> Iterator[Figure]:
    """The vectors are random, so no model's time is counted. An exact search costs the same whatever they are."""
    chance, messages = random.Random(0), users * _MESSAGES_A_USER
    vectors = [[chance.gauss() for _ in range(_DIMENSIONS)] for _ in range(1000)]
    model = convlog.Embedding(lambda texts: chance.choices(vectors, k=len(texts)), "random", _DIMENSIONS)
    with with_vectors(place, model) as log:
        fill(log, users)
        rate = messages / seconds(lambda: log.catch_up("meaning"))
        yield Figure(f"Storing {messages:,} vectors of {_DIMENSIONS} dimensions", rate, "/s")
        search = partial(log.search, "anything", using="meaning", limit=10)
        cases = {"One user's": lambda n: partial(search, user=f"user {n % users}"), "A tenant's": lambda _: search}
        for whose, median in interleave(5, cases).items():
            yield Figure(f"{whose} search by meaning, at {messages:,} messages", median * 1e3, "ms", at_most=150)


def _hashed_against_plain(log: convlog.Log, size: str) -> Iterator[Figure]:
    hashed, plain = (seconds(partial(log.catch_up, table)) for table in ("search", "plain"))
    yield ratio(f"Indexing {size} messages by hashes, against plain words", hashed, plain, None)
    for whose, user in {"One user's": "user 0", "A tenant's": None}.items():
        search = partial(log.search, "w20", user=user, limit=10)
        medians = interleave(
            9, {table: lambda _, s=search, t=table: partial(s, using=t) for table in ("search", "plain")}
        )
        yield ratio(f"{whose} search by hashes, against plain words", medians["search"], medians["plain"], 1.25)
    refusing = seconds(lambda: log.search("w20", role="tool"))
    yield Figure(
        f"A tenant's search whose filter refuses every match of a common word, at {size}", refusing * 1e3, "ms"
    )


def _by_words(place: Place, users: int) -> Iterator[Figure]:
    few, many = (f"{count * _MESSAGES_A_USER:,}" for count in (users, 10 * users))
    with convlog.open(place.new_url(), projections=[Plain]) as small, convlog.open(place.new_url()) as large:
        fill(small, users)
        fill(large, 10 * users)

        def of_a_user(log: convlog.Log, count: int, number: int) -> Callable[[], object]:
            return partial(log.search, f"w{20 + number % 10}", user=f"user {number % count}", limit=10)

        def compared() -> tuple[float, float]:
            cases = {"large": partial(of_a_user, large, 10 * users), "small": partial(of_a_user, small, users)}
            medians = interleave(place.spared(60), cases)
            return medians["large"], medians["small"]

        yield ratio(f"One user's search with no index, at {many} messages against {few}", *compared(), None)
        yield Figure(f"A tenant's search with no index, at {few}", seconds(lambda: small.search("w5000")), "s")
        yield from _hashed_against_plain(small, few)
        rate = 10 * users * _MESSAGES_A_USER / seconds(lambda: large.catch_up("search"))
        yield Figure(f"Indexing {many} messages", rate, "/s")
        yield ratio(f"One user's indexed search, at {many} messages against {few}", *compared(), 2)
        for name, text in {"a rare word": "w5000", "a common word": "w20", "a question": "w90 w900 w9000 x"}.items():
            median = interleave(5, {name: lambda _, text=text: partial(large.search, text, limit=10)})[name]
            yield Figure(f"A tenant's indexed search for {name}, at {many}", median * 1e3, "ms")
