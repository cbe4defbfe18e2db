"""What a recorded call is said to have cost."""

import decimal
import json
import subprocess
import sys
from decimal import Decimal

import pytest

import convlog
from views.spending import OPENAI, answered, completion

ANTHROPIC = "https://api.anthropic.com/v1/messages"
LOCAL = "http://localhost:11434/v1/chat/completions"
SONNET = "claude-sonnet-4-5-20250929"
CACHING = {
    "input_tokens": 100,
    "cache_read_input_tokens": 2000,
    "cache_creation_input_tokens": 400,
    "output_tokens": 10,
}


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


def message(model=SONNET, **usage):
    return {"role": "assistant", "model": model, "content": [{"type": "text", "text": "Hi"}], "usage": CACHING | usage}


GEMINI = {
    "modelVersion": "gemini-2.5-flash",
    "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 10, "thoughtsTokenCount": 90},
}
CONVERSE = {
    "usage": {"inputTokens": 100, "cacheReadInputTokens": 2000, "cacheWriteInputTokens": 400, "outputTokens": 10}
}
RESPONSE = {"model": "gpt-4o-2024-08-06", "output": [], "usage": {"input_tokens": 1000, "output_tokens": 100}}
BYOK = {"cost": 0.0001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.002}}
HOURLY = {"cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 400}}
COMPACTED = {"iterations": [{"type": "compaction", "input_tokens": 1000, "output_tokens": 100}]}


@pytest.mark.parametrize(
    ("to", "response", "cost"),
    [
        (OPENAI, completion(), "0.0035"),
        (OPENAI, completion(prompt_tokens_details={"cached_tokens": 800}), "0.0025"),
        (OPENAI, completion() | {"service_tier": "priority"}, "0.00595"),
        (OPENAI, completion("ft:gpt-4o-2024-08-06:acme:alice:1"), "0.00525"),
        ("/v1/responses", RESPONSE, "0.0035"),
        ("http://gateway.internal/v1/chat/completions", completion(), "0.0035"),
        (ANTHROPIC, message(), "0.00255"),
        (ANTHROPIC, message(**HOURLY), "0.00345"),
        (ANTHROPIC, message(**COMPACTED), "0.00705"),
        ("/v1beta/models/gemini-2.5-flash:generateContent", GEMINI, "0.00055"),
        (f"/model/global.anthropic.{SONNET}-v1:0/converse", CONVERSE, "0.00255"),
        (f"/model/us.anthropic.{SONNET}-v1:0/converse", CONVERSE, "0.002805"),
        ("/model/us.anthropic.claude-3-7-sonnet-20250219-v1:0/converse", CONVERSE, "0.00255"),
        (f"/model/global.anthropic.{SONNET}-v1:0/invoke", message(), "0.00255"),
        ("https://openrouter.ai/api/v1/chat/completions", completion("openai/gpt-4o", cost=0.000669), "0.000669"),
        ("https://openrouter.ai/api/v1/chat/completions", completion("x/y:free", cost=0), "0"),
        ("https://openrouter.ai/api/v1/chat/completions", completion("x/y", **BYOK), "0.0021"),
    ],
)
def test_a_call_has_the_providers_figure_or_the_list_price(chat, to, response, cost):
    with decimal.localcontext(prec=2):
        assert answered(chat, response, to).cost == Decimal(cost)


@pytest.mark.parametrize(
    ("to", "response"),
    [
        (LOCAL, completion("gpt-oss-20b")),
        (LOCAL, completion("deepseek-r1")),
        (LOCAL, completion("claude-sonnet-4-5-distilled-7b")),
        (LOCAL, completion("gpt-4o") | {"system_fingerprint": "fp_ollama"}),
        (ANTHROPIC, message("claude-sonnet-4-55")),
        (OPENAI, completion("gpt-99")),
        (OPENAI, completion() | {"service_tier": "unheard-of"}),
        (OPENAI, completion() | {"usage": None}),
        (OPENAI, completion(prompt_tokens_details={"cached_tokens": 5000})),
        (OPENAI, completion("x", cost=-1)),
        (OPENAI, completion("x", cost=1e300)),
        ("https://generativelanguage.googleapis.com/models/gemma-3:generateContent", GEMINI | {"modelVersion": ""}),
    ],
)
def test_a_local_or_unknown_model_or_a_senseless_count_has_no_cost(chat, to, response):
    call = answered(chat, response, to)
    assert call.answered and call.cost is None


def test_a_stream_that_broke_off_has_no_cost(chat):
    recorder = convlog.CallRecorder(chat, ANTHROPIC, b'{"stream": true, "messages": []}')
    recorder.begin()
    recorder.respond(200, "text/event-stream")
    recorder.feed(f"data: {json.dumps({'type': 'message_start', 'message': message()})}\n\n".encode())
    recorder.finish(closed=True)
    assert chat.call().usage.input and chat.call().cost is None


def test_own_prices_come_first_and_a_stored_cost_outlasts_them(open_log):
    prices = {
        "claude-*": {"input": 1, "output": "10", "cached": 0.1, "cache_write": 2},
        "llama*": {"input": 0, "output": 0},
        "gpt-4o-2024-08-06": None,
    }
    chat = open_log(prices=prices).for_tenant("acme").session("chat")
    answered(chat, message(), ANTHROPIC)
    answered(chat, completion("llama3", cost=5), LOCAL)
    answered(chat, completion())
    calls = open_log(tenant="acme").session("chat").calls()
    assert [call.cost for call in calls] == [Decimal("0.0012"), 0, None]


@pytest.mark.parametrize(
    ("name", "text"), [("p.toml", "mine = {input = 1, output = 2}"), ("p.json", '{"mine": {"input": 1, "output": 2}}')]
)
def test_the_environment_names_a_file_of_prices(open_log, tmp_path, monkeypatch, name, text):
    (tmp_path / name).write_text(text)
    monkeypatch.setenv("CONVLOG_PRICES", str(tmp_path / name))
    assert answered(open_log().session(), completion("mine"), LOCAL).cost == Decimal("0.0012")


@pytest.mark.parametrize(
    "prices",
    [
        [],
        "absent.json",
        {"m": {"input": 1}},
        {"m": {"input": -1, "output": 1}},
        {"m": {"input": 1, "output": 1, "x": 1}},
    ],
)
def test_wrong_prices_are_refused_when_the_log_is_opened(open_log, prices):
    with pytest.raises(convlog.InvalidInputError, match="price"):
        open_log(prices=prices)


def test_the_price_list_is_loaded_only_for_a_call_that_it_can_price_and_uses_no_network(url):
    program = f"""
import sys, convlog
from views.spending import answered, completion
def refuse(event, arguments):
    assert not event.startswith(("socket.connect", "socket.getaddr")), event
sys.addaudithook(refuse)
chat = convlog.open({url!r}).session()
answered(chat, completion("llama3"), {LOCAL!r})
assert "genai_prices" not in sys.modules
assert answered(chat, completion()).cost
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=__file__.rpartition("views")[0])
