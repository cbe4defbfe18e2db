"""What a detector finds reaches the database by no route, and the log works as it did."""

import json
from datetime import timedelta

import pytest
from residue import recoverable, traces

import convlog
from convlog import commands, events
from convlog.assistant import Assistant
from convlog.formats import import_files
from lib.model import Raw, Reply
from support.messages import assistant, user

ALL = ["card", "iban", "email", "phone", "secret"]
CARD, OTHER_CARD, NUMBER = "4111 1111 1111 1111", "5555 5555 5555 4444", 4012888888881881
IBAN, OTHER_IBAN, EMAIL, MASK = "DE89370400440532013000", "GB82WEST12345698765432", "zoe@example.com", "[redacted]"
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@pytest.fixture
def log(open_log):
    return open_log(mask=ALL)


def leaks(url):
    found = recoverable(url)
    assert MASK.encode() in found
    return [text for text in (CARD, OTHER_CARD, str(NUMBER), IBAN, EMAIL, " 1111") if traces(found, text)]


def texts(chat):
    return [convlog.read_message(message).text for message in chat.messages()]


def ask(client, *messages, **options):
    return client.chat.completions.create(model="m", messages=messages, **options)


def test_no_kind_of_write_stores_a_secret(log, url, chat, tmp_path):
    signed = {"meta": {"note": CARD, EMAIL: [NUMBER]}}
    first = chat.append(user(CARD), assistant(EMAIL), idempotency_key="k", **signed)
    chat.feedback(first, score=1, comment=CARD, **signed)
    chat.replace(first, assistant(f"to {IBAN}"), **signed)
    chat.reduce(first - 1, f"Gave {CARD}", read_at=chat.version)
    chat.write(commands.label(title=CARD), commands.emit("shop.paid", {"card": NUMBER}))
    chat.remember({"card": NUMBER, f"friend:{EMAIL}": IBAN})
    log.remember("alice", {"iban": IBAN}, **signed)
    approval = chat.request_approval("pay", {"to": IBAN}, reason=CARD)
    chat.approve(approval.id, actor="carol", comment=CARD)
    started = chat.start_tool("pay", {"to": IBAN}, approval=approval.id)
    chat.finish_tool(started, {"card": NUMBER}, error=f"No {CARD}")
    for _ in range(20):  # so that snapshots fall due
        chat.label(title=EMAIL)
        log.remember("alice", {"card": CARD})
    chat.fork(**signed).delete(**signed)
    (guest := log.session()).remember({"card": CARD})
    guest.assign("bob", **signed)
    log.hold(user="alice", reason=CARD)
    log.release(user="alice", reason=EMAIL)
    log.redact("Gave", user="alice", reason=CARD)
    log.erase(user="bob", reason=IBAN)
    log.expire(timedelta(days=9), reason=IBAN)
    source = {"id": "old", "user": "dan", "title": CARD, "note": IBAN, "messages": [user(CARD), assistant(EMAIL)]}
    (path := tmp_path / "old.jsonl").write_text(json.dumps(source))
    import_files(log, path)
    version = log.session("old").version
    import_files(log, path)
    log.rebuild("search")
    log.rebuild("audit")

    assert leaks(url) == []
    assert (texts(log.session("old")), log.session("old").version) == ([MASK, MASK], version)
    assert log.verify().ok and log.scan().findings == []


@on_sqlite
def test_a_kind_of_event_that_masking_has_never_heard_of_is_masked(chat, monkeypatch):
    import msgspec

    from convlog.sealing import kinds

    class Noted(events.Event, kw_only=True):
        kind = "noted"
        remark: str

    monkeypatch.setitem(kinds._DECODERS, ("noted", 1), msgspec.json.Decoder(Noted))
    chat.write(commands.Add([Noted(remark=CARD)]))
    assert list(chat.events())[-1].remark == MASK


@on_sqlite
def test_ids_are_never_masked(log):
    chat, call = log.session(str(NUMBER), user=EMAIL), {"type": "function", "function": {"name": "f", "arguments": ""}}
    message = {"role": "assistant", "tool_calls": [call | {"id": str(NUMBER)}]}
    assert chat.append(message, actor=EMAIL, idempotency_key=EMAIL) == chat.append(message, idempotency_key=EMAIL)
    assert (chat.claim(EMAIL), chat.claim(EMAIL)) == (True, False)
    chat.emit("shop.paid", {"ref": IBAN}, key=IBAN, protocol=["ref"])
    chat.request_approval("pay", id=IBAN)
    assert chat.approve(IBAN, actor=EMAIL).decided_by == EMAIL
    assert (chat.messages(), chat.user, chat.latest("shop.paid", IBAN).data) == ([message], EMAIL, {"ref": IBAN})
    assert log.authenticate(log.create_token(EMAIL, "read")) and log.tokens()[0].name == EMAIL
    assert log.verify().ok


@on_sqlite
def test_facts_whose_names_are_masked_stay_apart_and_can_be_forgotten(open_log, log, chat):
    open_log().remember("alice", {"old:eve@example.com": 0})
    chat.remember({f"friend:{EMAIL}": 1, "friend:bob@example.com": 2, "phone": "4155552671"})
    log.remember("alice", {f"friend:{EMAIL}": 3})
    assert list(log.memory("alice").values()) == [0, 3, 2, MASK]
    log.forget("alice", f"friend:{EMAIL}", "old:eve@example.com")
    assert list(open_log().memory("alice").values()) == [2, MASK]


def test_an_approval_for_one_account_never_pays_another(open_log, chat):
    approval = chat.request_approval("pay", {"to": IBAN, "sum": 1}, id="a")
    assert json.loads(approval.arguments) == {"sum": 1, "to": MASK}
    assert chat.request_approval("pay", f'{{"sum": 1.0, "to": "{IBAN}"}}', id="a") == approval
    chat.approve("a", actor="carol")
    fork = open_log(mask=ALL).session(chat.fork().id)
    for arguments in ({"to": OTHER_IBAN, "sum": 1}, approval.arguments):
        for place in (fork, open_log().session("chat")):
            with pytest.raises(convlog.ApprovalError, match="other arguments") as refusal:
                place.start_tool("pay", arguments, approval="a")
            assert OTHER_IBAN not in f"{refusal.value} {refusal.value.approval}"
        with pytest.raises(convlog.ApprovalError):
            chat.request_approval("pay", arguments, id="a")
    fork.start_tool("pay", {"sum": 1, "to": IBAN}, approval="a")
    assert chat.approval("a").status == "spent"


@on_sqlite
def test_an_approval_of_masked_arguments_outlives_a_key_change(log, chat):
    chat.request_approval("pay", {"to": IBAN}, id="a")
    chat.approve("a", actor="carol")
    log.change_key(convlog.generate_key(), reason=CARD)
    chat.start_tool("pay", {"to": IBAN}, approval="a")
    assert [action.reason for action in log.actions()] == [MASK]


@on_sqlite
@pytest.mark.parametrize("recorded", [False, True])
def test_an_idempotency_key_tells_apart_messages_that_have_the_same_mask(open_log, chat, model, recorded):
    if recorded:
        model.say("OK")
        ask(chat.record(model.client()), user(CARD))
    version = chat.append(user(CARD), assistant("OK"), idempotency_key="k")
    for again in (chat, open_log().session("chat")):
        assert again.append(user(CARD), assistant("OK"), idempotency_key="k") == version
        with pytest.raises(convlog.ConflictError, match="other messages"):
            again.append(user(OTHER_CARD), assistant("OK"), idempotency_key="k")
    assert texts(chat) == [MASK, "OK"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_history_that_is_resent_in_the_clear_is_stored_masked_and_once(open_log, url, model, stream):
    def call(log, *messages):
        tools = [{"type": "function", "function": {"name": "pay", "description": f"Ask {EMAIL}. " * 9}}]
        answer = ask(log.session("chat").record(model.client()), *messages, tools=tools, user=EMAIL, stream=stream)
        return list(answer)

    log, arguments = open_log(mask=ALL), {"card": NUMBER, "note": f"é\n{IBAN}"}
    model.say(f"So {CARD} it is", Reply(calls=[("pay", arguments)]), "Paid", Raw(400, {"error": {"message": CARD}}))
    history = [{"role": "system", "content": f"Write to {EMAIL}"}, user(f"Use {CARD}")]
    call(log, *history)
    call(log, *(history := [*history, assistant(f"So {CARD} it is"), user("Pay")]))
    pay = {"id": "call_2_0", "type": "function", "function": {"name": "pay", "arguments": json.dumps(arguments)}}
    history += [
        {"role": "assistant", "tool_calls": [pay]},
        {"role": "tool", "tool_call_id": "call_2_0", "content": IBAN},
    ]
    call(open_log(mask=ALL), *history)
    with pytest.raises(Exception, match=CARD):
        call(log, *history, assistant("Paid"), user("Again"))

    chat = log.session("chat")
    assert texts(chat) == [f"Write to {MASK}", f"Use {MASK}", f"So {MASK} it is", "Pay", "", MASK, "Paid", "Again"]
    assert json.loads(convlog.read_message(chat.messages()[4]).calls[0].arguments) == {
        "card": MASK,
        "note": f"é\n{MASK}",
    }
    assert model.received[2].json["messages"] == history
    assert [call.exact for call in chat.calls()] == [False] * 4
    assert [len(call.sent) for call in chat.calls()] == [2, 4, 6, 8]
    assert leaks(url) == [] and log.verify().ok


@on_sqlite
def test_a_history_from_before_the_masks_is_still_recognised(open_log, chat, model):
    model.say(f"So {CARD}", "Done")
    ask(open_log().session("chat", user="alice").record(model.client()), user(f"Use {CARD}"))
    ask(chat.record(model.client()), user(f"Use {CARD}"), assistant(f"So {CARD}"), user(f"And {OTHER_CARD}"))
    assert texts(chat) == [f"Use {CARD}", f"So {CARD}", f"And {MASK}", "Done"]


@on_sqlite
def test_a_resent_message_is_not_scanned_again(open_log, model):
    read = []
    chat = open_log(mask=["card", lambda text: read.append(text) or []]).session()
    history, client = [], chat.record(model.client())
    for number in range(4):
        history.append(user(f"Question {number}"))
        history.append(assistant(ask(client, *history).choices[0].message.content))
    assert [text for text in read if "Question" in text] == [message["content"] for message in history]
    assert [call.exact for call in chat.calls()] == [True] * 4


@on_sqlite
def test_a_gemini_reply_that_is_resent_a_chunk_at_a_time_is_masked(url, chat):
    from lib.providers import Providers

    with Providers() as providers:
        providers.say(f"So {CARD} it is", "Done")
        talk = (_client := chat.record(providers.gemini())).chats.create(model="m")
        list(talk.send_message_stream("Which card?"))
        talk.send_message("Thanks")
    assert len(providers.received[-1].json["contents"]) > 3
    assert leaks(url) == []
    assert texts(chat) == ["Which card?", f"So {MASK} it is", "Thanks", "Done"]


@on_sqlite
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_stream_that_is_stored_as_bytes_is_masked_across_its_events(url, chat, model):
    lines = "".join(
        f"data: {json.dumps({'choices': [{'text': word}]})}\n\n" for word in ("41", "11 1111 11", "11 1111")
    )
    model.say(Raw(200, lines + "data: [DONE]\n\n", {"content-type": "text/event-stream"}))
    list(chat.record(model.client()).completions.create(model="m", prompt=EMAIL, stream=True))
    assert chat.call().response.count(MASK) == 3 and leaks(url) == []


@on_sqlite
def test_signed_reasoning_that_was_masked_leaves_the_window(chat):
    thought = {"type": "thinking", "thinking": f"Use {CARD}", "signature": "abc"}
    chat.append(user("Pay"), assistant([thought, {"type": "text", "text": "Paid"}]))
    assert chat.window()[1]["content"] == [{"type": "text", "text": "Paid"}]


@on_sqlite
def test_a_detector_that_fails_stops_a_recorded_call_loudly(open_log, model):
    def detector(text):
        return [int(text)] if "boom" in text else []

    chat = open_log(mask=[detector]).session()
    client = chat.record(model.client(max_retries=2))
    with pytest.raises(convlog.DetectorError):
        ask(client, user("boom"))
    assert (model.received, chat.exists) == ([], False)
    for stream in (False, True):
        model.say("boom")
        with pytest.raises(convlog.DetectorError):
            list(ask(client, user("Hello"), stream=stream))
        assert (texts(chat), chat.call().response) == (["Hello"], None)
        assert "detector failed" in chat.call().error
    assert len(model.received) == 2


@on_sqlite
def test_the_assistants_model_gets_this_turns_original_and_later_the_mask(url, chat, model):
    helper = Assistant(model.client(), model="m")
    chat.append(user(f"I am {EMAIL}"))
    assert CARD in helper.turn(chat, f"Use {CARD}").text
    helper.turn(chat, "Thanks")
    assert model.received[0].json["messages"] == [user(f"I am {MASK}\n\nUse {CARD}")]
    assert CARD.encode() not in model.received[1].body
    assert [call.exact for call in chat.calls()] == [False, True]
    assert leaks(url) == []


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_an_experiment_sends_the_stored_request_and_stores_no_secret(open_log, url, model):
    log, card = open_log(mask=["card"]), "5555 5555 5555 4444"
    client = log.session("chat", user="alice").record(model.client())
    client.chat.completions.create(model="small", messages=[{"role": "user", "content": f"Use {card}"}])
    model.say(f"Charged {card}", f'{{"reason": "It quotes {card}", "pass": false}}')
    settings = {"name": "trial", "instructions": f"Ours is {card}", "judge": f"Hides {card}", "judge_model": "judge"}
    [case] = log.experiment(model.client(), sessions="chat", **settings).cases
    assert (case.status, case.question, case.after.text) == ("failed", "Use [redacted]", "Charged [redacted]")
    assert f"Ours is {card}".encode() in model.received[1].body and b"Use [redacted]" in model.received[1].body
    assert (log.experiment(model.client(), **settings).cases, len(model.received)) == ([case], 3)
    assert traces(recoverable(url), card) == set() and log.verify().ok
