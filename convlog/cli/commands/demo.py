"""A tour on a temporary store. Each step shows the library call that it makes, and what came back."""

import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

import convlog
from convlog.cli import views
from convlog.cli.options import Settings, command
from convlog.cli.output import counted, out, print_json

_TALK = [
    ("system", "You take orders for a bakery."),
    ("user", "A birthday cake for Friday, please. I can't eat nuts."),
    ("assistant", "Lemon or chocolate? Both are made without nuts."),
    ("user", "Lemon, for eight people."),
    ("assistant", "One lemon cake for eight, ready on Friday at noon."),
]


class Step(msgspec.Struct):
    title: str
    code: str
    lines: list[tuple[str, str]]  # a label and its text


@command
def demo(settings: Settings) -> None:
    with tempfile.TemporaryDirectory(prefix="convlog-demo-") as folder:
        path = Path(folder, "demo.db")
        with convlog.open(f"sqlite:///{path}", key=convlog.generate_key()) as log:
            steps = [*_tour(log), _tamper(log, path)]
    if settings.json:
        print_json(steps)
        return
    for number, step in enumerate(steps, 1):
        out.line((f"{number}. {step.title}", "bold"))
        out.line("   ", (step.code, "dim"), hang=3)
        for label, text in step.lines:
            out.line("   ", views.role(label), " " * (11 - len(label)), text, hang=14)
        out.line()
    out.line("That store was temporary. Next: ", ("convlog import chats.jsonl", "bold"), ", or convlog --help")


def _tour(log: convlog.Log) -> Iterator[Step]:
    chat = log.session("cake", user="alice")
    chat.append([{"role": role, "content": text} for role, text in _TALK])
    lines = [
        (role, f"v{entry.version}  {text}") for entry in chat.transcript() for role, text in _said([entry.message])
    ]
    yield Step("Every message is an event, with a version", "chat.append(...)", lines)

    chat.remember({"allergy": "nuts"}, about=2)
    lines = [
        (fact.name, f"{fact.value}, from message v{fact.about} of session {fact.session!r}")
        for fact in log.facts("alice").values()
    ]
    code = 'chat.remember({"allergy": "nuts"}, about=2); log.facts("alice")'
    yield Step("A fact outlives its session, and knows its source", code, lines)

    chat.reduce(through=4, summary="Nut-free lemon cake for eight.")
    lines = [*_said(chat.window()), ("log", f"still holds all {len(chat.messages())} messages")]
    code = 'chat.reduce(through=4, summary="..."); chat.window()'
    yield Step("A summary shortens what the model is sent", code, lines)

    past = chat.at(2)
    lines = [
        *_said(past.window()),
        ("memory", f"{views.compact(past.memory())}, and now {views.compact(chat.memory())}"),
    ]
    yield Step("The past can be read as it was", "chat.at(2).window(); chat.at(2).memory()", lines)

    other = chat.fork(at=3, id="what-if")
    other.append({"role": "user", "content": "Chocolate, for twelve."})
    lines = [(each.id, each.messages()[3]["content"]) for each in (chat, other)]
    code = 'chat.fork(at=3, id="what-if").append(...)'
    yield Step("A fork answers v3 another way, and copies nothing", code, lines)

    def values() -> dict[str, Any]:
        return {"memory": log.memory("alice"), "window": [chat.window(), other.window()]}

    before = values()
    rebuilt = [log.rebuild(name) for name in before]
    after = values()
    lines = [
        (name, f"{'the same' if after[name] == before[name] else 'DIFFERENT'}, from {counted(done.events, 'event')}")
        for name, done in zip(before, rebuilt, strict=True)
    ]
    yield Step("Views are dropped and rebuilt from the events", 'log.rebuild("memory"); log.rebuild("window")', lines)


def _tamper(log: convlog.Log, path: Path) -> Step:
    lines = _verdict("before", log.verify())
    with closing(sqlite3.connect(path, isolation_level=None)) as intruder:
        intruder.execute("DROP TRIGGER no_update")
        intruder.execute(
            "UPDATE events SET body = (SELECT body FROM events ORDER BY position DESC LIMIT 1) "
            "WHERE kind = 'message-appended' AND version = 4"
        )
        changed = counted(intruder.total_changes, "row")
    lines.append(("intruder", f"drops a trigger and edits {changed}: chocolate in place of lemon"))
    lines += _verdict("after", log.verify())
    return Step("An edited row is caught", "log.verify()", lines)


def _said(messages: Iterable[dict[str, Any]]) -> list[tuple[str, str]]:
    return [(reading.role, " ".join(reading.text.split())) for reading in map(convlog.read_message, messages)]


def _verdict(label: str, report: convlog.Verification) -> list[tuple[str, str]]:
    if report.ok:
        return [(label, f"{counted(report.events, 'event')}, all intact")]
    first = report.problems[0]
    place = f"session {first.session!r}, version {first.version}"
    return [(label, f"{counted(len(report.problems), 'problem')} at {place}:"), ("", first.cause)]
