"""Endpoints differ in what they do with `dimensions`: some shorten their vectors, some ignore it, some refuse it."""

import openai
import pytest
from search_support import say, texts

import convlog
from convlog_projections.meaning import Meaning
from lib import embedder

NATIVE = 8


def letters(batch):
    return [[float(text.count(letter)) for letter in "abcdefgh"] for text in batch]


def embedding(address, dimensions):
    return convlog.Embedding(openai.OpenAI(base_url=address, api_key="none", max_retries=0), "letters", dimensions)


def asked(requests):
    return [request.get("dimensions") for request in requests]


@pytest.fixture(scope="module")
def cluster(vector_cluster):
    return vector_cluster


@pytest.mark.parametrize("from_environment", [False, True])
def test_a_model_can_be_asked_for_fewer_dimensions_than_its_default(open_log, monkeypatch, from_environment):
    with embedder.endpoint(letters) as (address, requests):
        for name, value in {"URL": address, "MODEL": "letters", "DIMENSIONS": "3"}.items():
            monkeypatch.setenv(f"CONVLOG_EMBEDDING_{name}", value)
        log = open_log(projections=[] if from_environment else [Meaning(embedding(address, 3))])
        log.session("a").append(say("aaa", "bbb", "ccc"))
        log.catch_up("meaning")
        assert texts(log.search("b", using="meaning", limit=1)) == ["bbb"]
    assert set(asked(requests)) == {3}


@pytest.mark.parametrize("status", [400, 422, 500])
def test_an_endpoint_that_refuses_the_field_is_sent_it_only_once(status):
    with embedder.endpoint(letters, refusing_dimensions=status) as (address, requests):
        model = embedding(address, NATIVE)
        assert [list(model.vectors([text])[0]).index(1.0) for text in "abc"] == [0, 1, 2]
    assert asked(requests) == [NATIVE, None, None, None]


def test_an_endpoint_that_cannot_shorten_its_vectors_is_an_error_that_gives_its_reason():
    with (
        embedder.endpoint(letters, refusing_dimensions=400) as (address, _),
        pytest.raises(convlog.ProjectionError, match=r"gives 8 dimensions, and refused to give 3.*unknown field"),
    ):
        embedding(address, 3).vectors(["a"])


def test_one_refusal_for_another_cause_does_not_end_the_asking():
    refusals = [[]]
    with embedder.endpoint(lambda batch: refusals.pop() if refusals else letters(batch)) as (address, _):
        model = embedding(address, 3)
        with pytest.raises(convlog.Error):
            model.vectors(["a"])
        assert list(model.vectors(["a"])[0]) == [1, 0, 0]
