"""Recording one call from its bytes."""

import json

import pytest

import convlog

QUESTION = {"role": "user", "content": "Where is my order?"}
REPLY = {"role": "assistant", "content": "On its way."}
REQUEST = json.dumps({"model": "m", "messages": [QUESTION]}).encode()
PATH = "/v1/chat/completions"


@pytest.fixture
def chat(tmp_path):
    with convlog.open(f"sqlite:///{tmp_path}/log.db") as log:
        yield log.session("s", user="alice")


def test_a_call_is_stored_with_its_options_its_attempt_and_the_callers_latency(chat):
    recorder = convlog.CallRecorder(
        chat, PATH, REQUEST, {"X-Stainless-Retry-Count": "2"}, purpose="answer", actor="bot"
    )
    version = recorder.begin()
    assert chat.call(version).request == REQUEST
    assert not recorder.respond(200)
    recorder.feed(json.dumps({"choices": [{"message": REPLY}]}).encode())
    recorder.finish(latency=1.5)
    call = chat.call(version)
    assert (call.latency, call.retry, call.purpose, call.actor, call.replies) == (1.5, 2, "answer", "bot", [REPLY])


def test_a_stream_is_due_at_its_last_event(chat):
    recorder = convlog.CallRecorder(chat, PATH, REQUEST)
    recorder.begin()
    assert recorder.respond(200, "text/event-stream")
    recorder.feed(b"data: %s\n\n" % json.dumps({"choices": [{"delta": REPLY, "finish_reason": "stop"}]}).encode())
    assert not recorder.due
    recorder.feed(b"data: [DONE]\n\n")
    assert recorder.due
    recorder.finish()
    assert chat.messages() == [QUESTION, REPLY]


def test_keys_from_the_headers_and_the_query_are_masked_in_an_error(chat):
    recorder = convlog.CallRecorder(
        chat, f"{PATH}?key=in-the-query", REQUEST, [("Authorization", "Bearer in-a-header")]
    )
    recorder.begin()
    recorder.respond(401)
    recorder.feed(b'{"error": {"message": "neither in-the-query nor in-a-header is valid"}}')
    recorder.finish()
    [call] = chat.calls()
    assert "is valid" in call.error
    assert "in-" not in call.error + json.dumps(call.response)


def test_a_call_to_an_unknown_path_is_stored_as_bytes(chat):
    assert convlog.CallRecorder.is_model_call(f"https://example.com{PATH}?a=b")
    assert not convlog.CallRecorder.is_model_call("/v1/files")
    recorder = convlog.CallRecorder(chat, "/v1/files", b"any bytes")
    recorder.begin()
    recorder.respond(200, "text/plain")
    recorder.feed(b"any answer")
    recorder.finish()
    [call] = chat.calls()
    assert (call.request, call.response, chat.messages()) == (b"any bytes", "any answer", [])


def test_steps_out_of_order_and_a_bad_latency_are_refused(chat):
    recorder = convlog.CallRecorder(chat, PATH, REQUEST)
    with pytest.raises(convlog.InvalidInputError, match="begin"):
        recorder.respond(200)
    recorder.begin()
    with pytest.raises(convlog.InvalidInputError, match="respond"):
        recorder.feed(b"{}")
    with pytest.raises(convlog.InvalidInputError, match="latency"):
        recorder.finish(latency=-1)
    assert chat.calls()[0].answered is None


def overlapping(chat, *turns):
    """Begin a call for each (messages, reply), and only then answer them."""
    bodies = [json.dumps({"model": "m", "messages": messages}).encode() for messages, _ in turns]
    recorders = [convlog.CallRecorder(chat, PATH, body) for body in bodies]
    versions = [recorder.begin() for recorder in recorders]
    for recorder, (_, reply) in zip(recorders, turns, strict=True):
        recorder.respond(200)
        recorder.feed(json.dumps({"choices": [{"message": reply}]}).encode())
        recorder.finish()
    assert [chat.call(version).response["choices"][0]["message"] for version in versions] == [r for _, r in turns]
    return chat.messages()


def test_a_retry_that_overlaps_its_first_attempt_does_not_repeat_the_reply(chat):
    assert overlapping(chat, ([QUESTION], REPLY), ([QUESTION], REPLY)) == [QUESTION, REPLY]


def test_overlapping_calls_keep_replies_that_differ(chat):
    other = {"role": "assistant", "content": "It left today."}
    assert overlapping(chat, ([QUESTION], REPLY), ([QUESTION], other)) == [QUESTION, REPLY, other]


def test_overlapping_calls_keep_the_same_reply_to_different_questions(chat):
    other = {"role": "user", "content": "And my refund?"}
    assert overlapping(chat, ([QUESTION], REPLY), ([other], REPLY)) == [QUESTION, other, REPLY, REPLY]
