"""Tokens that a provider did not report are unknown, wherever they are shown."""

import io
import json

import pytest
from dialogue import ask

import convlog
from convlog.domain.events import ModelAnswered, ModelCalled, Usage
from lib.model import Raw

ZERO = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def reporting(usage, said=""):
    return Raw(200, {"choices": [{"message": {"role": "assistant", "content": said}}], "usage": usage})


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("reported", "read"),
    [
        (None, Usage()),
        (ZERO, Usage()),  # a reply takes tokens, so these were not counted
        (ZERO | {"prompt_tokens": 7, "cached_tokens": 0}, Usage(7, 0, 7, cached=0)),
        ({"prompt_tokens": 7}, Usage(input=7)),
        ({"prompt_tokens": 7, "completion_tokens": 2, "num_cached_tokens": 6}, Usage(7, 2, 9, cached=6)),
        ({"prompt_cache_hit_tokens": 4, "prompt_tokens_details": {"cached_tokens": 0}}, Usage(cached=4)),
    ],
)
def test_each_count_is_what_the_provider_reported_or_none(chat, client, model, open_log, reported, read):
    model.say(reporting(reported, "ok"))
    ask(client, "Hi")
    assert chat.call().usage == list(open_log().session("chat").events())[-1].usage == read


def test_totals_say_how_many_calls_they_leave_out(chat, client, model):
    def totals():
        return [(row["calls"], row["unreported"], row["total"], row["cached"]) for row in chat.view("usage")]

    list(ask(client, "one", stream=True))
    assert totals() == [(1, 1, None, None)]
    model.say(reporting(ZERO), reporting({"total_tokens": 9}))
    ask(client, "two")
    assert totals() == [(2, 1, 0, None)]
    ask(client, "three")
    assert totals() == [(3, 1, 9, None)]
    details = [row["detail"] for row in chat.view("audit") if row["action"] == "model-answered"]
    assert details == ["tokens not reported", "0 tokens", "9 tokens"]


def test_replay_tells_unknown_from_zero(cli, client, model):
    model.say(reporting(None), reporting(ZERO))
    ask(client, "one"), ask(client, "two")
    shown = cli("replay", "chat")[1]
    assert shown.index("tokens not reported") < shown.index(" 0 tokens")
    assert [call["usage"]["total"] for call in json.loads(cli("replay", "chat", "--json")[1])] == [None, 0]


@pytest.mark.parametrize(("reported", "read"), [(None, Usage()), (ZERO, Usage(0, 0, 0))])
def test_an_outcome_stored_without_its_zeros_takes_them_from_the_response(chat, reported, read):
    call = chat.write(convlog.commands.Add([ModelCalled(api="chat/completions", texts=("{}",), parts=((0, 0),))]))
    body = json.dumps(reporting(reported).body)
    chat.write(convlog.commands.Add([ModelAnswered(call=call, status=200, texts=(body,), parts=((0, 0),))]))
    assert chat.call().usage == read


def test_a_day_with_no_reported_tokens_has_no_sum_and_evidence_says_unknown(log, client, model):
    model.say(reporting(None), reporting(ZERO))
    for total in (None, 0):
        ask(client, "Hi")
        log.catch_up("usage")
        assert list(log.daily("usage", "total").values()) == [total]
    log.export_evidence(page := io.BytesIO(), session="chat", signing_key=convlog.generate_signing_key("a.b/c").private)
    assert page.getvalue().count(b"<dt>usage</dt><dd>unknown</dd>") == 1
