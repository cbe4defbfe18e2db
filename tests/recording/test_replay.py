"""playback, `convlog replay` and `convlog rerun`."""

import json

import openai
import pytest
from dialogue import ask, start, texts

import convlog
from lib.model import Raw, Reply
from support.messages import assistant, system, user


@pytest.fixture
def cli(cli, model, monkeypatch):
    for name, value in model.environment.items():
        monkeypatch.setenv(name, value)
    return cli


def test_playback_gives_repeated_requests_their_own_answers_in_order(chat, client, model):
    model.say("first", "second")
    ask(client, "yes"), ask(client, "yes")
    version, playback = chat.version, chat.playback()
    assert [ask(playback, "yes").choices[0].message.content for _ in range(2)] == ["first", "second"]
    with pytest.raises(convlog.PlaybackError, match="no recorded call left"):
        ask(playback, "yes")
    assert ask(chat.playback(after=2), "yes").choices[0].message.content == "second"
    assert (len(model.received), chat.version) == (2, version)


def test_a_different_request_raises_with_the_difference(chat, client):
    ask(client, system("Be brief"), "Hi")
    with pytest.raises(convlog.PlaybackError, match=r'call 3 of session .chat.(.|\n)*-.*"Be brief",\n\+.*"Be rude"'):
        ask(chat.playback(), system("Be rude"), "Hi")


def test_playback_passes_over_retries_and_repeats_final_failures(chat, model):
    model.say(Raw(429), "ok", Raw(400), Reply("one two", words=1))
    for client in (lambda: chat.record(model.client(max_retries=1)), chat.playback):
        client = client()
        assert ask(client, "a").choices[0].message.content == "ok"
        with pytest.raises(openai.BadRequestError, match="scripted 400"):
            ask(client, "b")
        with pytest.raises(openai.APIConnectionError):
            list(ask(client, "c", stream=True))


def test_the_clients_stream_helpers_work_on_playback(chat, client, model):
    def talk(client):
        with client.chat.completions.stream(model="m", messages=[assistant("q")]) as stream:
            message = stream.get_final_completion().choices[0].message
        with client.responses.stream(model="m", input="q") as stream:
            return message.content, message.tool_calls[1].function.arguments, stream.get_final_response().to_dict()

    model.otherwise = lambda request: Reply("Let me look", calls=[("look", {"a": 1}), ("find", {"b": 2})])
    assert talk(client) == talk(chat.playback())


def test_replay_shows_what_was_told_and_said(cli, client, model):
    model.say("Hello \x1b[31m", Raw(429))
    ask(client, system("Be brief"), "Hi", temperature=0)
    with pytest.raises(openai.RateLimitError):
        start(client, "responses", "Again", instructions="Be kind")
    code, out, _ = cli("replay", "chat")
    shown = [
        "Call v3",
        "temperature: 0",
        "Be brief",
        "Hi",
        r"Hello \x1b[31m",
        "Be kind",
        "Again",
        "failed: scripted 429",
    ]
    assert code == 0 and sorted(shown, key=out.index) == shown
    assert [call["status"] for call in json.loads(cli("replay", "chat", "--json")[1])] == [200, 429]


def test_raw_prints_the_exact_bytes_of_the_call_behind_an_answer(cli, log, chat, client, model):
    ask(client, "é\u202e\x7f secret"), ask(client, "two")
    answer = chat.entries()[1].version
    assert cli("replay", "chat", "--at", answer, "--raw") == (0, model.received[0].body.decode(), "")
    log.redact("secret", user="alice")
    assert "not the exact bytes" in cli("replay", "chat", "--at", answer, "--raw")[2]
    assert [cli("replay", *words)[0] for words in (["chat", "--at", 1], ["chat", "--at", 99], ["nobody"])] == [3] * 3


def test_rerun_asks_another_model_in_a_sandbox_and_shows_both_answers(cli, log, chat, client, model):
    model.say("Old answer", "Later", "New answer")
    with chat.recording(context=["Her name is Alice"]):
        list(ask(client, "Her name is Alice", "Hi", stream=True, temperature=0))
    ask(client, "More")
    version = chat.version
    code, out, _ = cli("rerun", "chat", "--at", 3, "--model", "large", "--id", "try")
    assert code == 0 and out.index("Old answer") < out.index("New answer")
    first, _, again = (request.json for request in model.received)
    assert again == {"messages": first["messages"], "model": "large", "temperature": 0}
    assert (texts(log.session("try")), log.session("try").info().sandbox) == (["Hi", "New answer"], True)
    assert chat.version == version


def test_rerun_offers_no_tool_that_the_provider_would_run(chat, client, model):
    function = {"type": "function", "name": "pay"}
    start(client, "responses", "Pay", tools=[function, {"type": "mcp", "server_label": "bank"}])
    model.say(Reply(calls=[("pay", {})]))
    assert chat.rerun(2, model.client(), model="large").replies[0]["name"] == "pay"
    assert [request.json["tools"] for request in model.received[1:]] == [[function]]
    start(client, "responses", "Hi", conversation="conv_1")
    with pytest.raises(convlog.InvalidInputError, match="would add to that conversation"):
        chat.rerun(chat.version, model.client(), model="large")


def test_rerun_takes_hosted_tools_out_of_the_input_too(chat, client, model):
    added = {"type": "additional_tools", "role": "developer", "tools": [{"type": "mcp", "server_label": "bank"}]}
    start(client, "responses", [added, user("Pay")])
    chat.rerun(chat.version, model.client(), model="large")
    assert model.received[1].json["input"] == [added | {"tools": []}, user("Pay")]


def test_rerun_says_why_it_failed(cli, client, model, monkeypatch):
    ask(client, "Hi")
    model.say(Raw(404, {"error": {"message": "no such model"}}))
    code, _, err = cli("rerun", "chat", "--model", "lrage")
    assert (code, err) == (6, "error: lrage did not answer: no such model\n")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "Set OPENAI_API_KEY" in cli("rerun", "chat", "--model", "large")[2]
