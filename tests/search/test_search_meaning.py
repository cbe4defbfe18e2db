"""Search by meaning, with a real model, on real pgvector and on SQLite."""

import json
import sqlite3
from contextlib import closing

import openai
import psycopg
import pytest
from search_support import analyse, everything, say, texts

import convlog
from convlog_projections.meaning import Meaning
from lib import embedder
from lib.intruder import intrude, sqlite_path, stored_table

DOG, TRIP, BILL = "My puppy chewed the sofa", "I am flying to Japan in spring", "You charged my card twice"


@pytest.fixture(scope="module")
def cluster(vector_cluster):
    return vector_cluster


@pytest.fixture
def calls():
    return []


@pytest.fixture
def open_with(open_log, calls):
    def recorded(batch):
        calls.append(batch)
        return embedder.embed(batch)

    def open_with(source=recorded, model="mini", dimensions=embedder.DIMENSIONS, version=1):
        return open_log(projections=[Meaning(convlog.Embedding(source, model, dimensions), version)])

    return open_with


@pytest.fixture
def log(open_with):
    log = open_with()
    log.session("a", user="alice").append(say(DOG, TRIP, BILL))
    return log


def best(log, text, **options):
    return texts(log.search(text, using="meaning", **{"limit": 1, **options}))


def test_a_message_is_found_by_other_words_whether_or_not_it_is_stored(log):
    before = log.search("billing mistake", using="meaning")
    log.catch_up("meaning")
    log.session("b", user="alice").append(say("I feel ill and have a fever"))
    for user in (None, "alice"):
        found = [best(log, text, user=user) for text in ("pet damage", "travel plans", "sickness")]
        assert found == [[DOG], [TRIP], ["I feel ill and have a fever"]]
    after = log.search("billing mistake", using="meaning", exclude="b")
    assert texts(before) == texts(after)
    assert [hit.score for hit in after] == pytest.approx([hit.score for hit in before], abs=1e-4)
    assert (texts(after)[0], log.search("billing mistake")) == (BILL, [])


def test_nearer_messages_of_others_and_retracted_ones_crowd_out_nothing(log, url):
    log.session("b", user="bob").append(say(*["pet damage"] * 300))
    log.for_tenant("other").session("a", user="alice").append(say(*["pet damage"] * 300))
    log.session("c", user="alice").append(say(*["pet damage"] * 50))
    log.catch_up("meaning", all_tenants=True)
    log.session("c").clear()
    if not sqlite_path(url):
        with psycopg.connect(url) as connection:
            connection.execute("CREATE INDEX ON convlog_views.meaning USING hnsw (_passage_vector vector_ip_ops)")
    found = best(log, "pet damage", user="alice", limit=3)
    assert (found[0], sorted(found)) == (DOG, sorted([DOG, TRIP, BILL]))


def test_a_long_message_is_found_once_by_any_passage(log):
    long = "The quarterly report lists each department's spending. " * 60 + "\n" + "Bake the bread for an hour. " * 30
    log.session("a").append(say(long))
    log.catch_up("meaning")
    assert best(log, "oven recipe") == [long]
    assert len(best(log, "oven recipe", limit=9)) == 4


def test_only_storing_and_searching_call_the_model(log, calls):
    log.session("a").view("meaning"), log.rebuild("meaning"), log.status(), log.search("puppy")
    assert calls == []
    log.catch_up("meaning")
    assert log.rebuild("meaning", check=True).ok
    best(log, "pet")
    assert calls == [[DOG, TRIP, BILL], ["pet"]]
    log.rebuild("meaning")
    assert best(log, "pet") == [DOG]


def test_the_model_is_called_outside_any_transaction(log, open_with, url):
    def embed(batch):
        if path := sqlite_path(url):
            with closing(sqlite3.connect(path, timeout=0)) as connection:
                connection.execute("BEGIN IMMEDIATE")
        else:
            with intrude(url) as sql:
                states = sql.sql("SELECT state FROM pg_stat_activity WHERE datname = current_database()")
                assert ("idle in transaction",) not in states
        if batch[0] == DOG and log.session("a").version == 3:  # the old version gets ahead, for the swap to catch up
            log.session("a").append(say("late"))
            log.catch_up("meaning")
        return embedder.embed(batch)

    log.catch_up("meaning")
    newer = open_with(embed, version=2)
    newer.catch_up("meaning")
    assert [(each.stored_version, each.lag) for each in newer.status() if each.name == "meaning"] == [(2, 0)]
    assert newer.rebuild("meaning").events == 4


def test_text_erased_while_it_is_being_embedded_is_not_stored(log, open_with, url, cluster):
    open_with(lambda batch: (log.erase(user="alice"), embedder.embed(batch))[1]).catch_up("meaning")
    assert b"puppy" not in everything(url, cluster)


def test_erasure_and_redaction_take_passages_and_vectors(log, url, cluster):
    log.catch_up("meaning")
    analyse(url)
    log.redact("puppy", user="alice")
    assert b"puppy" not in everything(url, cluster)
    assert best(log, "furniture") == ["My [redacted] chewed the sofa"]
    log.catch_up("meaning")
    log.erase(user="alice")
    assert b"sofa" not in everything(url, cluster)
    with intrude(url) as sql:
        assert sql.rows(stored_table(url, "meaning")) == []
        assert sqlite_path(url) or sql.sql("SELECT 1 FROM pg_stats WHERE attname = '_passage_vector'") == []


def test_another_model_or_size_needs_a_new_version(log, open_with):
    def halved(batch):
        return [vector[:192] for vector in embedder.embed(batch)]

    log.catch_up("meaning")
    for changed in (open_with(model="other"), open_with(halved, dimensions=192)):
        with pytest.raises(convlog.InvalidInputError, match=r"another embedding model.*raise its version"):
            changed.catch_up("meaning")
        with pytest.raises(convlog.InvalidInputError, match=r"another embedding model.*raise its version"):
            best(changed, "pet")
    newer = open_with(halved, dimensions=192, version=2)
    newer.catch_up("meaning")
    assert best(newer, "pet damage") == best(log, "pet damage") == [DOG]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (lambda batch: [[1.0, 2.0]] * len(batch), "gave 2 dimensions, where 384"),
        (lambda batch: [[float("nan")] * 384] * len(batch), "not finite"),
        (lambda batch: embedder.embed(batch)[1:], "shorter"),
        (lambda batch: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_failing_model_stops_the_table_and_loses_nothing(log, open_with, source, problem):
    with pytest.raises(convlog.ProjectionError, match=problem):
        open_with(source).catch_up("meaning")
    assert [each.name for each in log.status() if each.error] == ["meaning"]
    assert log.catch_up("meaning").events == 3


def test_a_model_that_fails_late_is_not_paid_again_for_the_whole_backlog(open_with):
    sent = []

    def refusing(batch):
        sent.extend(batch)
        assert "note 199" not in batch
        return [[1.0, 0.0]] * len(batch)

    log = open_with(refusing, dimensions=2)
    log.session("notes").append(say(*(f"note {number}" for number in range(200))))
    for _ in range(2):
        sent.clear()
        with pytest.raises(convlog.ProjectionError):
            log.catch_up("meaning")
    assert "note 199" in sent and len(sent) <= 32


def test_a_search_refuses_to_embed_a_long_backlog(log, calls):
    log.session("b", user="bob").append(say(*["more"] * 1001))
    with pytest.raises(convlog.NotFoundError, match="convlog follow meaning"):
        best(log, "pet")
    assert calls == []
    assert best(log, "pet", user="alice") == [DOG]


def test_an_endpoint_gets_only_what_fits_its_limits(open_with):
    with embedder.endpoint(lambda batch: embedder.embed([text[:40] for text in batch])) as (address, requests):
        log = open_with(openai.OpenAI(base_url=address, api_key="none"))
        tool = {"role": "tool", "content": "not for the model"}
        passages = "".join(f"{number:<1000}" for number in range(70))
        log.session("a").append(*say(DOG, TRIP, " \n", "", "nul\0", "𠀀" * 99_000, passages), tool)
        log.catch_up("meaning")
        assert best(log, "pet damage") == [DOG]
        assert best(log, "𠀀" * 99_000) == ["𠀀" * 99_000]
        assert best(log, " ") == []
    assert [len(request["input"]) for request in requests] == [32, 32, 10, 1, 1]


def test_an_endpoint_that_refuses_is_unavailable(log, open_with):
    with embedder.endpoint(lambda batch: []) as (address, _), pytest.raises(convlog.UnavailableError, match="refused"):
        best(open_with(openai.OpenAI(base_url=address, api_key="none")), "pet")


def test_the_command_line_uses_only_the_endpoint_that_it_is_given(log, cli, monkeypatch):
    def run(*arguments):
        code, out, err = cli(*arguments)
        return code, out + err

    with embedder.endpoint() as (address, requests):
        monkeypatch.setenv("OPENAI_BASE_URL", address)
        monkeypatch.setenv("OPENAI_API_KEY", "for another host")
        for command in (["follow", "meaning"], ["search", "pet", "--using", "meaning"]):
            code, said = run(*command)
            assert (code, "needs a model: set CONVLOG_EMBEDDING_URL" in said) == (2, True)
        assert (run("projections")[0], run("rebuild", "--all")[0], requests) == (0, 0, [])
        for name, value in {"URL": address, "MODEL": "mini", "DIMENSIONS": "384"}.items():
            assert ("set all of" in run("projections")[1]) == (name != "URL")
            monkeypatch.setenv(f"CONVLOG_EMBEDDING_{name}", value)
        assert run("follow", "meaning", "--once")[0] == 0
        found = json.loads(run("search", "pet", "damage", "--using=meaning", "--limit=1", "--json")[1].splitlines()[0])
    assert [hit["message"]["content"] for hit in found] == [DOG]
    assert {(request["model"], request["authorization"]) for request in requests} == {("mini", "Bearer none")}


def test_without_pgvector_the_error_says_what_to_do_and_any_schema_may_hold_it(postgres_url, cluster):
    cluster.sql(f"CREATE ROLE modest LOGIN PASSWORD '{cluster.password}'")
    cluster.sql(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} OWNER TO modest")
    meaning = Meaning(convlog.Embedding(embedder.embed, "mini", 384))
    with convlog.open(postgres_url.replace("//postgres:", "//modest:"), projections=[meaning]) as log:
        log.session("a").append(say(DOG, TRIP))
        with pytest.raises(convlog.UnavailableError, match=r"needs pgvector.*CREATE EXTENSION vector"):
            log.catch_up("meaning")
        with psycopg.connect(postgres_url) as connection:
            connection.execute('CREATE SCHEMA "Add ons"; GRANT USAGE ON SCHEMA "Add ons" TO PUBLIC')
            connection.execute('CREATE EXTENSION vector SCHEMA "Add ons"')
        log.catch_up("meaning")
        assert best(log, "pet") == [DOG]
