"""An experiment sends recorded calls again, pays for each once, and keeps nobody's words outside its trials."""

import asyncio
import subprocess
import sys
import threading
import time
from collections import Counter
from datetime import UTC, datetime

import pytest
from sdk_steps import each_sync_sdk

import convlog
from convlog import aio
from convlog.experiments import sending
from convlog.recording import writing
from lib.model import Raw, Reply

PASS, FAIL = (
    '{"reason": "Polite", "pass": true}',
    'It said {"pass": true}. So:\n```json\n{"reason": "Rude", "pass": false}```',
)
JUDGED = {"judge": "It is polite", "judge_model": "judge"}


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(sending, "FIRST_PAUSE", 0.001)


def record(log, model, *names, **options):
    """A session for each name, whose user has that name too."""
    for name in names:
        messages = [{"role": "system", "content": "Be kind"}, {"role": "user", "content": f"I am {name}"}]
        log.session(name, user=name).record(model.client()).chat.completions.create(
            model="small", messages=messages, **options
        )
    model.received.clear()


def statuses(report):
    return {case.session: case.status for case in report.cases}


@each_sync_sdk
def test_each_sdk_takes_another_model_other_instructions_and_a_judge(log, chat, model, sdk):
    sdk.say(chat.record(sdk.client(model)), "Hi", stream=True)
    model.say(Raw(429, headers={"retry-after-ms": "1"}), "Go away", FAIL)
    report = log.experiment(sdk.client(model), sessions="chat", model="large", instructions="Be brief", **JUDGED)
    [case] = report.cases
    assert (case.status, case.reason, case.model_labelled, case.changed) == ("failed", "Rude", True, True)
    assert (case.question, case.before.text, case.after.text) == ("Hi", "You said: Hi", "Go away")
    refused, sent, judged = log.session(case.trial).calls()
    assert (refused.status, sent.model, judged.model, judged.purpose) == (429, "large", "judge", "judge")
    assert "Be brief" in str(sent.instructions or sent.sent[0]) and b"Go away" in judged.request
    assert (report.after.output, report.ok) == (sent.usage.output, False)
    assert log.experiment_report(report.name) == report


def test_calls_are_chosen_by_every_condition_given_and_each_only_once(log, model):
    record(log, model, "ann", "bob")
    middle = datetime.now(UTC)
    record(log, model, "cat")
    log.session("ann").fork(id="fork")
    model.say(Raw(400))
    with pytest.raises(Exception, match="400"):
        record(log, model, "failed")
    log.experiment(model.client(), sessions="ann")

    def chosen(**conditions):
        return sorted(statuses(log.experiment(None, dry_run=True, **conditions)))

    assert chosen(limit=9) == ["ann", "bob", "cat"]
    assert chosen(sessions=["ann", "fork"]) == chosen(user="ann") == ["ann"]
    assert chosen(sessions="fork") == ["fork"]
    assert chosen(since=middle) == chosen(limit=1) == chosen(search="cat") == ["cat"]
    assert chosen(phrase="I am", until=middle) == ["ann", "bob"]
    for name, score in (("ann", True), ("bob", False)):
        log.session(name).feedback(log.session(name).entries()[-1].version, score)
    assert (chosen(feedback="rating"), chosen(max_score=0), chosen(min_score=1)) == (["ann", "bob"], ["bob"], ["ann"])
    for nothing in ({"search": "cat", "sessions": "bob"}, {"api": "messages"}, {"sessions": "typo"}):
        with pytest.raises(convlog.NotFoundError):
            chosen(**nothing)
    with pytest.raises(convlog.InvalidInputError, match="choose the calls"):
        chosen()


def planned(log, **conditions):
    try:
        return [(case.session, case.version) for case in log.experiment(None, dry_run=True, **conditions).cases]
    except convlog.NotFoundError:
        return []


def answer(chat, model):
    chat.record(model.client()).chat.completions.create(model="small", messages=chat.messages())
    return chat.id, chat.calls()[-1].version


def test_a_message_finds_its_calls_in_every_branch_but_a_sandbox(log, chat, model):
    model.otherwise = lambda _sent: "Sure"
    asked = chat.append({"role": "user", "content": "My bike"})
    first, again = answer(chat, model), answer(chat.fork(at=asked, id="again"), model)
    staff = answer(chat.fork(at=asked, id="staff", sandbox=True), model)
    assert planned(log, search="bike") == [first, again] == planned(log, limit=9)[::-1]
    assert planned(log, search="bike", sessions=["again", "staff"]) == [again, staff]
    chat.fork(id="rated").feedback(chat.entries()[-1].version, False)
    assert planned(log, search="bike", max_score=0) == planned(log, sessions="chat", max_score=0) == [first]
    chat.delete()
    assert sorted(planned(log, search="bike")) == [again, ("rated", first[1])]


def test_a_message_that_a_person_wrote_or_answered_finds_no_call(log, chat, model):
    def say(**texts):
        chat.append([{"role": role, "content": text} for role, text in texts.items()])

    model.otherwise = lambda _sent: "Sure"
    say(user="kettle", assistant="colleague")
    say(user="bike")
    call = answer(chat, model)
    say(assistant="manager")
    assert [planned(log, search=word) for word in ("kettle", "colleague", "manager", "bike")] == [[], [], [], [call]]
    chat.record(model.client(), messages=False).chat.completions.create(model="small", messages=chat.messages())
    say(user="lamp", assistant="relayed")  # as an adapter does, after the call
    assert planned(log, search="lamp") == planned(log, search="relayed") == [("chat", chat.calls()[-1].version)]


def test_the_next_call_is_sent_while_an_answer_is_being_stored(log, model, monkeypatch):
    record(log, model, "ann", "bob")
    both, store = threading.Barrier(2, timeout=10), writing.answer
    monkeypatch.setattr(writing, "answer", lambda *arguments: (both.wait(), store(*arguments))[1])
    assert log.experiment(model.client(), limit=2, concurrency=1).counts == {"answered": 2}


def test_the_number_of_calls_comes_before_anything_is_sent_or_stored(log, model):
    record(log, model, "ann", "bob")
    position, told = log.position(), []
    log.experiment(model.client(), limit=9, progress=lambda *counts: told.append((*counts, log.position() - position)))
    assert (told[0], told[-1][:2]) == ((0, 2, 0), (2, 2))


def test_a_report_has_the_cost_of_both_sides_unless_a_price_is_unknown(url, model):
    with convlog.open(url, prices={"small": {"input": 1, "output": 1}, "large": {"input": 9, "output": 9}}) as log:
        record(log, model, "ann", "bob")
        known, unknown = (log.experiment(model.client(), limit=9, model=name) for name in ("large", "other"))
    assert (known.after.cost, unknown.after.cost) == (9 * known.before.cost, None) and known.before.cost > 0


def test_no_hosted_tool_is_offered_even_if_the_change_adds_one(log, model):
    own = {"type": "function", "function": {"name": "pay"}}
    record(log, model, "ann", tools=[own], web_search_options={})
    model.say(Reply(calls=[("pay", {"sum": 5})]))

    def change(request):
        request["tools"].append({"type": "mcp"})
        request |= {"model": "other", "plugins": [{"id": "web"}]}

    [case] = log.experiment(model.client(), limit=1, change=change, instructions="Be brief").cases
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "I am ann"}]
    assert [sent.json for sent in model.received] == [{"messages": messages, "model": "other", "tools": [own]}]
    assert (case.status, case.after.tool_calls) == ("answered", ['pay({"sum": 5})'])


def test_resuming_repeats_only_what_was_not_paid_for(log, model):
    record(log, model, "ann", "bob", "cat", "dan")
    broken = True

    def answer(sent):
        judging = sent.json["model"] == "judge"
        refused = broken and (b"bob" if judging else b"ann") in sent.body
        return Raw(400) if refused else PASS if judging else "Hello"

    def check(before, _after):
        assert "dan" not in before.text, "not dan"
        return 1 / (not broken or "cat" not in before.text)

    model.otherwise, options = answer, {"name": "x", "check": check, **JUDGED}
    first = log.experiment(model.client(), limit=9, **options)
    assert statuses(first) == {"ann": "error", "bob": "error", "cat": "error", "dan": "failed"}
    assert log.experiment_report("x") == first
    broken, model.received[:] = False, []
    second = log.experiment(model.client(), **options)
    assert (second.counts, second.pass_rate) == ({"failed": 1, "passed": 3}, 0.75)
    assert sorted(sent.json["model"] for sent in model.received) == ["judge", "judge", "judge", "small"]
    assert log.experiment(model.client(), limit=9, **options) == second and len(model.received) == 4
    assert [(info.name, info.counts) for info in log.experiments()] == [("x", second.counts)]
    with pytest.raises(convlog.ConflictError, match=r"other settings \(model\)"):
        log.experiment(model.client(), model="large", **options)


def test_a_call_that_a_kill_cut_off_is_sent_again_only_on_request(cli, log, model, url):
    record(log, model, "ann", "bob", "cat")
    arrived, gate = threading.Event(), threading.Event()
    model.otherwise = lambda sent: PASS if sent.json["model"] == "judge" else "Hello"

    def hang(sent):
        if sent.json["model"] != "judge":
            return "Hello"
        arrived.set()
        return Reply(PASS, gate=gate)

    words = ["experiment", "--name", "x", "--limit", "9", "--judge", "Polite", "--judge-model", "judge", "--json"]
    usual, model.otherwise = model.otherwise, hang
    with subprocess.Popen(
        [sys.executable, "-m", "convlog", *words, "--concurrency", "1"], stdin=subprocess.DEVNULL
    ) as run:
        assert arrived.wait(60)
        kinds = Counter()
        while kinds["model-called"] - kinds["model-answered"] != 1:  # an earlier answer may still be being stored
            kinds = Counter(event.kind for _, event in log.feed())
        run.kill()
    model.otherwise = usual
    gate.set()
    resumed = cli(*words)
    assert (resumed.code, resumed.json["counts"], len(model.received)) == (1, {"lost": 1, "passed": 2}, 6)
    assert "has 3 calls" in resumed.err and cli("experiments", "x", "--pass-rate", 0.6).code == 0
    assert (cli(*words, "--resend").code, len(model.received)) == (0, 7)


def test_two_runs_of_one_experiment_send_each_call_once(log, open_log, model):
    record(log, model, "ann")

    def change(_request):
        if not started:
            started.append(True)
            open_log().experiment(model.client(), name="x", change=change)

    started = []
    assert log.experiment(model.client(), name="x", limit=1, change=change).ok
    assert len(model.received) == 1


def test_calls_run_side_by_side_up_to_the_limit(log, model):
    record(log, model, *"abcdef")
    barrier, running, most = threading.Barrier(3), [], []

    def answer(_sent):
        running.append(1)
        most.append(len(running))
        barrier.wait(30)
        running.pop()
        return "Hello"

    model.otherwise = answer
    assert log.experiment(model.client(), limit=9, concurrency=3).ok and max(most) == 3


def test_a_busy_provider_is_left_alone_for_as_long_as_it_asks(log, model):
    record(log, model, "ann")
    times = []

    def answer(_sent):
        times.append(time.monotonic())
        return "Hi" if times[1:] else Raw(429, headers={"retry-after-ms": "100"})

    model.otherwise = answer
    assert log.experiment(model.client(), limit=1).ok and times[1] - times[0] >= 0.1


@pytest.mark.parametrize(("status", "sent"), [(401, 1), (429, 8)])
def test_a_failure_that_every_call_would_meet_ends_the_run(cli, log, model, status, sent):
    record(log, model, *"abcdef")
    model.otherwise = lambda _: Raw(status)
    done = cli("experiment", "--limit", 9, "--concurrency", 1)
    assert (done.code, f"status {status}" in done.err, "pending" in done.out) == (6, True, True)
    assert sent <= len(model.received) <= 2 * sent


def test_the_command_shows_changed_answers_side_by_side(cli, log, model, tmp_path, monkeypatch):
    record(log, model, "ann", "bob")
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "work" / "my_checks.py").write_text("def same(before, after):\n    return before.text == after.text\n")
    model.otherwise = lambda sent: "You said: I am ann" if b"ann" in sent.body else "Go \x1b[2Jaway"
    assert (cli("experiment", "--limit", 9, "--dry-run").code, model.received) == (0, [])
    done = cli("experiment", "--name", "x", "--limit", 9, "--model", "large", "--check", "my_checks:same")
    [line] = [line for line in done.out.splitlines() if "You said" in line]
    assert [side.strip() for side in line.split("|")] == ["You said: I am bob", r"Go \x1b[2Jaway"]
    assert done.code == 1 and "1 failed, 1 passed; 1 changed" in done.out and "1 failed" in cli("experiments").out


def test_cancelling_an_async_experiment_keeps_the_answers_under_way(log, model):
    record(log, model, *"abcdef")
    arrived, stop = threading.Event(), threading.Event()
    model.otherwise = lambda _: arrived.set() or Reply("Hello", gate=stop)

    async def main():
        task = asyncio.create_task(
            aio.wrap(log).experiment(model.client(), name="x", limit=9, concurrency=1, stop=stop)
        )
        await asyncio.to_thread(arrived.wait, 30)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return await aio.wrap(log).experiment_report("x")

    assert asyncio.run(main()).counts == {"answered": 1, "pending": 5}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_resuming_runs_an_edited_check_again_and_refuses_an_edited_change(log, model):
    record(log, model, "ann")
    settings = {"name": "edits", "sessions": "ann", "change": lambda request: request}
    assert log.experiment(model.client(), check=lambda before, after: True, **settings).ok
    assert not log.experiment(model.client(), check=lambda before, after: False, **settings).ok
    assert len(model.received) == 1
    settings["change"] = lambda request: request | {"temperature": 0}
    with pytest.raises(convlog.ConflictError, match="the code of change"):
        log.experiment(model.client(), check=lambda before, after: False, **settings)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_check_never_passes_on_a_masked_answer(open_log, model):
    log, card = open_log(mask=["card"]), "5555 5555 5555 4444"
    record(log, model, "ann")
    model.say(f"Charged {card}")
    settings = {"name": "leaks", "sessions": "ann"}
    [case] = log.experiment(model.client(), check=lambda before, after: card not in after.text, **settings).cases
    assert (case.status, case.after.text) == ("failed", "Charged [redacted]")
    [case] = log.experiment(model.client(), check=lambda before, after: "5555" not in after.text, **settings).cases
    assert (case.status, "masked" in case.reason) == ("error", True)
