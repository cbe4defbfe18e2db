import base64

import pytest

import convlog
from lib.intruder import contents, dump, intrude, shows
from support.samples import say, texts

KEY = convlog.generate_key()


@pytest.mark.parametrize(
    ("written", "opened", "cause"),
    [(KEY, convlog.generate_key(), "not this store's"), (KEY, None, "CONVLOG_KEY"), (None, KEY, "without one")],
    ids=["wrong", "missing", "unwanted"],
)
def test_a_key_that_does_not_fit_is_refused_and_nothing_is_lost(url, open_log, written, opened, cause):
    open_log(key=written).session("chat").append(say("hello"))
    before = contents(url)
    with pytest.raises(convlog.WrongKeyError, match=cause):
        open_log(key=opened).session("chat").undo()
    assert contents(url) == before


def test_a_store_that_was_only_migrated_or_read_takes_a_key_and_then_refuses_who_has_none(url, open_log):
    convlog.migrate(url)
    early = open_log().session("chat")
    assert early.messages() == []
    open_log(key=KEY).session("chat").append(say("hello"))
    for call in (early.messages, lambda: early.append(say("in the clear"))):
        with pytest.raises(convlog.WrongKeyError):
            call()
    assert texts(open_log(key=KEY).session("chat")) == ["hello"]


def test_a_store_whose_secret_is_gone_does_not_get_a_new_one(url, open_log):
    open_log(key=KEY).session("chat").append(say("hello"))
    with intrude(url) as intruder:
        intruder.sql("DELETE FROM store")
        for key in (KEY, None):
            with pytest.raises(convlog.TamperedError, match="secret"):
                open_log(key=key)
        assert intruder.rows("store") == []


def test_every_usual_spelling_of_a_key_opens_the_store(sqlite_url, monkeypatch):
    raw = bytes(range(224, 256))
    safe = base64.urlsafe_b64encode(raw).decode()
    spellings = [raw, raw.hex(), raw.hex().upper(), safe, safe.rstrip("="), f" {safe}\r\n", base64.b64encode(raw)]
    monkeypatch.setenv("CONVLOG_KEY", safe)
    for version, key in enumerate([*spellings, f"{raw.hex()}\n".encode(), None], 1):
        with convlog.open(sqlite_url, key=key) as log:
            assert log.session("chat").append(say("hello")) == version


@pytest.mark.parametrize(
    "key",
    ["", b"", "hunter2", KEY[:-4], "ü" * 43, 7, "a pass phrase that has forty three letters in it, okay?="],
    ids=["empty", "no bytes", "a word", "cut short", "not ASCII", "a number", "a phrase"],
)
def test_what_is_not_a_key_is_refused_before_anything_is_made(sqlite_url, tmp_path, key):
    with pytest.raises(convlog.InvalidInputError, match="convlog keygen"):
        convlog.open(sqlite_url, key=key)
    assert list(tmp_path.iterdir()) == []


def test_with_a_key_nothing_that_was_typed_is_in_the_database(url, open_log):
    typed = []

    def secret(what):
        typed.append(f"secret-{what}")
        return typed[-1]

    log = open_log(key=KEY, tenant=secret("tenant"))
    chat, signed = log.session(secret("id"), user=secret("user")), {"actor": secret("actor")}
    chat.append([say(secret("text"))] * 20, idempotency_key=secret("idempotency"), meta={secret("meta"): 1}, **signed)
    chat.remember({f"{secret('fact')} {number}": secret("value") for number in range(20)})
    chat.label(title=secret("title"))
    chat.reduce(through=3, summary=secret("summary"))
    chat.claim(secret("claim"))
    chat.emit("shop.in-the-clear", secret("data"))
    chat.fork(id=secret("fork"))
    log.session().assign(secret("assignee"))
    log.remember(secret("outsider"), {secret("outside fact"): 1})
    while_open = dump(url)
    log.close()
    for dumped in (while_open, dump(url)):
        assert shows(dumped, "shop.in-the-clear")
        assert [text for text in [*typed, KEY] if shows(dumped, text)] == []
