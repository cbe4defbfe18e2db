"""A marker reaches every place that can hold text. After an erasure or a redaction it is in none."""

import json
import re

import pytest
from residue import analyse, recoverable, traces

import convlog
from lib.intruder import contents, dump
from lib.model import Model, Reply
from support.samples import read_everything, say, use_everything

MARKERS = {
    "words": "Zebulon Quixwell",
    "chinese": "张三丰的病历",
    "number": "4111111111111111",
    "quoted": 'q"z\\v\nw/😀x',
}
USER, SESSION, FORK = "user-ygritte", "session-xanadu", "fork-wombat"


class Words(convlog.Table):
    """A third party's table, which knows nothing of erasure."""

    name, kinds = "words", {"message-appended"}
    columns, indexes = {"text": str, "message": dict}, ["text"]

    def rows(self, event):
        yield {"text": event.reading.text[:200], "message": event.message}


class Everything(convlog.Fold):
    name, kinds = "everything", {"message-appended"}

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state[-3:], event.message]


# every table named here is stored before the removal, and followed and rebuilt after it
STORED = ["words", "audit", "search"]


def spread(log, marker):
    value = int(marker) if marker.isdigit() else marker
    arguments = json.dumps({"who": value, "nested": json.dumps({"again": value})})
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": arguments}}
    chat = log.session(SESSION, user=USER)
    chat.append({"role": "system", "content": f"You talk to {marker}."}, actor=marker, meta={marker: [value]})
    chat.append([say(f"{marker} says {number % 3}") for number in range(40)], idempotency_key=marker)
    chat.append({"role": "assistant", "content": None, "tool_calls": [call]})
    chat.append({"role": "tool", "tool_call_id": "c1", "content": "long enough to be compressed " * 40 + marker})
    chat.remember({"secret": value, f"about {marker}": True, **{f"fact {number}": marker for number in range(16)}})
    log.remember(USER, {"outside": {"deep": [value]}})
    chat.reduce(through=20, summary=f"All about {marker}.")
    chat.label(title=f"Re: {marker}")
    chat.emit("shop.note", value)
    chat.claim(marker)
    chat.append(say(f"{marker}, which is taken back"))
    chat.undo()
    chat.fork(at=30, id=FORK).append(say(f"and in a fork, {marker}"))
    chat.fork(id=f"{FORK}-sandbox", sandbox=True).remember({"kept here": value})
    with Model() as model:
        client = log.session(f"{SESSION}-recorded", user=USER).record(model.client())
        for stream in (False, True):
            model.say(Reply(f"You said {marker}"))
            asked = {"messages": chat.window(last=6), "extra_body": {"who": value}, "stream": stream}
            list(client.chat.completions.create(model="m", **asked))
    chat.view("everything")
    for name in STORED:
        log.catch_up(name)


@pytest.fixture
def key():
    return convlog.generate_key()


@pytest.fixture(params=MARKERS)
def marker(request):
    return MARKERS[request.param]


@pytest.fixture
def log(open_log, url, key, marker):
    log = open_log(projections=[Words, Everything])
    use_everything(log)
    spread(log, marker)
    analyse(url)
    assert traces(recoverable(url, key), marker)
    return log


def assert_gone(log, url, key, texts):
    """At once, and also when the views have been derived again."""
    for derive_again in (False, True):
        if derive_again:
            for name in STORED:
                log.catch_up(name)
                assert log.rebuild(name, check=True).ok
            for name in log.projections:
                log.rebuild(name)
            analyse(url)
        found = recoverable(url, key)
        assert {text: traces(found, text) for text in texts} == {text: set() for text in texts}
        assert traces(found, "another way")
    assert log.verify().problems == []


def others(log):
    return {name: seen for name, seen in read_everything(log).items() if not name.startswith((SESSION, FORK))}


@pytest.mark.parametrize("marker", [MARKERS["words"]])  # erasure does not look at what it erases
def test_an_erased_users_words_and_names_are_nowhere(log, open_log, url, key, marker):
    before = others(log)
    log.hold(user=USER)
    log.release(user=USER)
    log.erase(user=USER, actor="dpo", reason="request 17")
    assert_gone(log, url, key, [marker, USER, SESSION, FORK])
    assert read_everything(log) == read_everything(open_log()) == before


def test_redacted_text_is_nowhere_and_the_chat_goes_on(log, open_log, url, key, marker):
    before, chat = others(log), log.session(SESSION)
    roles = [message["role"] for message in chat.window()]
    log.redact(marker, user=USER, reason=f"remove {marker}")
    assert_gone(log, url, key, [marker])
    assert others(log) == before
    assert [message["role"] for message in chat.window()] == roles
    assert (chat.title, chat.memory()["secret"]) == ("Re: [redacted]", "[redacted]")
    arguments = json.loads(chat.messages()[-2]["tool_calls"][0]["function"]["arguments"])
    assert (arguments["who"], json.loads(arguments["nested"])) == ("[redacted]", {"again": "[redacted]"})
    assert chat.claim(marker) is False
    chat.append(say("and on"))
    assert open_log().session(SESSION).window(last=1)[-1] == say("and on")


@pytest.mark.parametrize("marker", ["Zebulon"])
def test_a_dry_run_changes_nothing_and_reports_what_then_happens(log, url, marker):
    for act in (lambda **how: log.redact(marker, user=USER, **how), lambda **how: log.erase(user=USER, **how)):
        before = contents(url)
        planned = act(dry_run=True)
        assert contents(url) == before
        done = act()
        assert (planned.sessions, planned.events) == (done.sessions, done.events) and done.events > 60


def test_no_copy_is_left_where_sqlite_moved_a_row_between_pages(sqlite_url):
    texts = [f"text-{number * 7919 % 10007:05}-" + "x" * (number * 37 % 190) for number in range(6000)]
    with convlog.open(sqlite_url, projections=[Words]) as log:
        for start in range(0, len(texts), 100):
            log.session(user=f"user {start // 100 % 2}").append([say(text) for text in texts[start : start + 100]])
        log.catch_up("words")
        log.erase(user="user 0")
        left = set(re.findall(rb"text-\d{5}-", dump(sqlite_url)))
    assert left == {text[:11].encode() for index, text in enumerate(texts) if index // 100 % 2}
