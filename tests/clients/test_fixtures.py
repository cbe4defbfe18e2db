"""A fixture answers a test's calls with no store, key or network, and holds none of the texts that were masked."""

import asyncio
import base64
import json
import os

import pytest
from sdk_steps import KEY, each_sync_sdk, streamed_or_not

import convlog
from convlog import testing
from lib.model import Raw, Reply

NAME = 'Zoë "Z" Berg'


@pytest.fixture
def saved(log, tmp_path):
    def save(**options):
        (path := tmp_path / "incident.json").write_text(log.fixture("chat", **options), encoding="utf-8")
        return path

    return save


def ask(client, content, **options):
    return client.chat.completions.create(model="small", messages=[{"role": "user", "content": content}], **options)


@each_sync_sdk
@streamed_or_not
def test_a_masked_fixture_plays_answers_and_failures_for_each_sdk(chat, model, saved, monkeypatch, sdk, stream):
    model.say(f"Hello {NAME} again", Raw(429, headers={"x-amzn-errortype": "ThrottlingException"}))
    recording = chat.record(sdk.client(model))
    sdk.say(recording, f"I am {NAME}.", stream)
    with pytest.raises(Exception) as first:
        sdk.say(recording, "More", stream)
    path = saved(mask=NAME)
    assert not any(text in path.read_text() for text in ("Berg", "Zo", KEY, "alice"))

    for name in [name for name in os.environ if name.startswith(("AWS_", "GEMINI_", "ANTHROPIC_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    player = testing.playback(path)
    with pytest.raises(convlog.PlaybackError, match=r"(?s)incident.json.*call 1 of 2.*\+.*You are Ann"):
        sdk.say(player, "You are Ann.", stream)
    assert sdk.say(player, "I am Ann.", stream) == "Hello [redacted] again"
    with pytest.raises(Exception) as again:
        sdk.say(player, "More", stream)
    assert (type(again.value).__name__, len(model.received)) == (type(first.value).__name__, 2)
    with pytest.raises(convlog.PlaybackError, match="no call left"):
        sdk.say(player, "More", stream)


def history(name, number):
    file = base64.b64encode(f"Invoice for {name}, unpaid".encode()).decode()
    parts = [{"type": "text", "text": f"I am {name[:3]}"}, {"type": "text", "text": f"{name[3:]}!"}]
    call = {"name": "find", "arguments": json.dumps({name: 1, "card": number})}
    return [
        {
            "role": "user",
            "content": [*parts, {"type": "file", "file": {"file_data": f"data:text/plain;base64,{file}"}}],
        },
        {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "c", "content": "found"},
    ]


def test_a_text_is_masked_and_matched_in_every_spelling(chat, model, saved):
    model.say(Reply(calls=[("mail", {"to": NAME})]))
    chat.record(model.client()).chat.completions.create(model="small", messages=history(NAME, 41112222))
    path = saved(mask=[NAME, "41112222"])
    assert not any(text in path.read_text() for text in ("Berg", "Zo", "41112222"))
    file = json.loads(path.read_text())["calls"][0]["request"]["messages"][0]["content"][2]["file"]["file_data"]
    assert base64.b64decode(file.partition(",")[2]) == b"Invoice for [redacted], unpaid"

    def play(messages, **options):
        answer = testing.playback(path, **options).chat.completions.create(model="small", messages=messages)
        return json.loads(answer.choices[0].message.tool_calls[0].function.arguments)

    stand_ins = ["Ann Other", "99998888"]
    assert play(history(NAME, 41112222)) == play(history("Ann Other", 7)) == {"to": "[redacted]"}
    assert play(history("Ann Other", 99998888), mask=stand_ins) == {"to": "[redacted]"}
    with pytest.raises(convlog.PlaybackError):
        play(history("Bob Other", 99998888), mask=stand_ins)


def test_a_text_is_masked_across_the_events_of_a_stream_of_unknown_form(chat, saved):
    recorder = convlog.CallRecorder(chat, "/v1/completions", b'{"prompt": "Who?", "api_key": "sk-0123456789abcdef"}')
    recorder.begin()
    recorder.respond(200, "text/event-stream")
    recorder.feed(b'data: {"text": "It is Kari Nor"}\n\ndata: {"text": "dmann."}\n\n')
    recorder.finish()
    text = saved(mask="Kari Nordmann").read_text()
    assert "It is [redacted]" in text and not any(left in text for left in ("Kari", "dmann", "sk-0123"))


def test_a_mismatch_shows_only_what_differs_from_the_nearest_call(chat, model, saved):
    client = chat.record(model.client())
    ask(client, "Hello")
    ask(client, "I am Kari", temperature=0)
    with pytest.raises(convlog.PlaybackError, match="call 2 of 2") as mismatch:
        ask(testing.playback(saved(mask="Kari")), "I am Ann", temperature=1)
    changes = [line for line in str(mismatch.value).splitlines() if line[:2] in ("- ", "+ ")]
    assert changes == ['- "temperature": 0', '+ "temperature": 1']


def test_retried_attempts_are_left_out_and_an_async_client_plays_the_rest(chat, model, saved):
    model.say(Raw(500, headers={"retry-after-ms": "1"}), "Fine")
    chat.record(model.client(max_retries=1)).responses.create(model="small", input="Hi")
    player = testing.playback(saved(), asynchronous=True)
    assert asyncio.run(player.responses.create(model="small", input="Hi")).output_text == "Fine"


def test_the_command_writes_the_same_file_each_time_and_notes_the_export(cli, log, chat, model, caplog, tmp_path):
    ask(chat.record(model.client()), "I am Kari from Oslo", user="Kari", metadata={"town": "Oslo"})
    (tmp_path / "masks").write_bytes("\ufeffOslo\r\n\r\nBergen\r\n".encode())
    done = cli("fixture", "chat", "--mask", "Kari", "--mask-file", tmp_path / "masks", "-o", tmp_path / "f", "--json")
    assert done.json["calls"] == 1 and "text 3 to mask is in nothing" in caplog.text
    assert (tmp_path / "f").read_text() == log.fixture("chat", mask=["Kari", "Oslo"])
    assert not any(text in (tmp_path / "f").read_text() for text in ("Kari", "Oslo"))
    assert "Kari" in chat.call().request.decode() and {action.action for action in log.actions()} == {"export"}
    assert [cli("fixture", *words).code for words in (["nobody"], ["chat", "--after", 9], ["chat", "--mask", ""])] == [
        3,
        3,
        2,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1"),
        ("[]", "no `convlog_fixture`"),
        ('{"convlog_fixture": 2}', "upgrade"),
        ('{"convlog_fixture": 1, "calls": [], "calls": []}', "twice"),
        ('{"convlog_fixture": 1, "calls": [{"api": "a", "status": 200, "respons": 1}]}', "respons"),
        ('{"convlog_fixture": 1, "calls": [{"api": "a", "status": 200, "request": {}, "request_text": ""}]}', "form"),
    ],
)
def test_a_damaged_fixture_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(convlog.InvalidInputError, match=f"bad.json.*{cause}"):
        testing.playback(tmp_path / "bad.json")


def test_a_request_that_was_played_already_is_told_so(chat, model, saved):
    for content in ("One", "Two"):
        ask(chat.record(model.client()), content)
    ask(player := testing.playback(saved()), "One")
    with pytest.raises(convlog.PlaybackError, match=r"call 1 of .*played already"):
        ask(player, "One")


def test_a_users_id_in_a_request_is_pointed_out_until_it_is_masked(chat, model, saved, caplog):
    ask(chat.record(model.client()), "Hi", user="alice")
    assert "alice" not in saved(mask="alice").read_text() and not caplog.text
    assert "alice" in saved().read_text() and "user's id" in caplog.text
