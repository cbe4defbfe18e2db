"""Holds a store to what its workers were told. What should be there comes from their journals alone."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import convlog
from faults.applications import graph_on
from faults.conductor import Aftermath
from faults.journal import APPLICATION_USER, TURNS, WRITES, Operation, conversation, secret_of
from faults.removals import Removals
from faults.tables import Said, swapped
from lib.intruder import dump, intrude, sqlite_path

_TOKEN = re.compile(rb"<writer-[\d.]+>|\[(?:secret-of-)?user-\d+\]")
_MASK = "[redacted]"
_INHERITED = 20  # of a fork's events are compared with its parent's. The last one's link covers all before it


class Problem(NamedTuple):
    kind: str  # lost, doubled, reordered, torn, invented, fork, unerased, transcript, unrecorded, view, verify or error
    detail: str


class Place(NamedTuple):
    session: str
    version: int


def check(aftermath: Aftermath) -> list[Problem]:
    operations = aftermath.operations
    version = max([1, *(each.version for each in operations if each.projection == "swapped")])
    with convlog.open(aftermath.url, key=aftermath.key, projections=[Said, swapped(version)], create=False) as log:
        problems = [Problem("verify", str(problem)) for problem in log.verify().problems]
        try:
            problems += _Checker(aftermath, log).problems()
        except convlog.TamperedError as error:
            problems.append(Problem("verify", f"the check stopped at {error}"))
    return problems


class _Checker:
    def __init__(self, aftermath: Aftermath, log: convlog.Log) -> None:
        self.url, self.log, self.operations = aftermath.url, log, aftermath.operations
        self.removals, self.redactions = Removals(self.operations), Removals(self.operations, ("redact",))
        self.writes = [each for each in self.operations if each.kind in WRITES]
        self.writes_to: dict[str, list[Operation]] = defaultdict(list)
        for write in self.writes:
            self.writes_to[write.session].append(write)
        self.sessions = {info.id: info for info in log.sessions()}
        self.said = Counter[tuple[str, int, str]]()  # every message, as it is stored now
        self.own: list[tuple[Place, str]] = []  # the writers' texts, as they were written
        self.facts: list[Any] = []
        self.masked: set[str] = set()
        self.places: dict[str, list[Place]] = defaultdict(list)
        for info in self.sessions.values():
            self._read(info)

    def _read(self, info: convlog.SessionInfo) -> None:
        for event in self.log.session(info.id).events(after=info.forked_at):
            if event.session != info.id or (stored := _text(event)) is None:
                continue
            if event.kind == "profile-updated":
                self.facts.append(event)
            else:
                self.said[info.id, event.version, stored] += 1
            if info.user != APPLICATION_USER:
                text = stored.replace(_MASK, secret_of(info.user or ""))
                self.masked.update([text] if text != stored else [])
                self.places[text].append(place := Place(info.id, event.version))
                self.own.append((place, text))

    def problems(self) -> Iterator[Problem]:
        for operation in self.operations:
            yield from self._errors(operation)
        for write in self.writes:
            yield from self._fork(write) if write.kind == "fork" else self._write(write)
        for text in self.places.keys() - {text for write in self.writes for text in write.texts}:
            yield Problem("invented", f"nobody wrote {text[:40]!r}, at {self.places[text]}")
        yield from self._order()
        yield from self._conversations()
        yield from self._residue()
        yield from self._folds()
        yield from self._tables()

    def _errors(self, operation: Operation) -> Iterator[Problem]:
        """A write may be refused only because its session is erased, or a fork because its parent has not started."""
        excused = self.removals.raced(operation) or (operation.kind == "fork" and not self._started(operation))
        if operation.outcome == "failed" or (operation.outcome == "refused" and not excused):
            yield Problem("error", f"{operation.id}: {operation.error}")

    def _started(self, fork: Operation) -> bool:
        return any(
            each.outcome == "acknowledged" and each.settled < fork.began
            for each in (self.writes_to.get(fork.parent, ()) if fork.outcome == "refused" else ())
            if self.removals.spared(each)
        )

    def _write(self, write: Operation) -> Iterator[Problem]:
        places = [place for text in write.texts for place in self.places.get(text, ())]
        about = f"{write.id} ({write.outcome}, {write.session!r} version {write.version}) is at {places}"
        if not places:
            if write.outcome == "acknowledged" and self.removals.spared(write):
                yield Problem("lost", about)
        elif self.removals.took(write):
            yield Problem("unerased", about)
        elif write.outcome == "refused" and not write.keyed:  # with a key, an earlier try may have landed
            yield Problem("invented", about)
        elif any(len(self.places.get(text, ())) > 1 for text in write.texts):
            yield Problem("doubled", about)
        elif places != [Place(write.session, places[0].version + step) for step in range(len(write.texts))]:
            yield Problem("torn", about)
        elif write.outcome == "acknowledged" and places[-1].version != write.version:
            yield Problem("reordered", about)
        elif write.texts[-1] in self.masked:
            if self.redactions.spared(write):
                yield Problem("invented", f"{about}, and masked by no redaction")
        elif write.texts[-1].endswith(secret_of(write.user)) and self.redactions.took(write):
            yield Problem("unerased", f"{about}, and not masked")

    def _fork(self, fork: Operation) -> Iterator[Problem]:
        info = self.sessions.get(fork.session)
        chat = self.log.session(fork.session)
        last = range(max(0, fork.version - _INHERITED), fork.version + 1)
        # After an erasure, a plain session may have taken its id.
        if info is None or next(chat.events(among=[0])).session == fork.session:
            if fork.outcome == "acknowledged" and self.removals.spared(fork):
                yield Problem("lost", f"fork {fork.session!r} is not there")
        elif self.removals.took(fork):
            yield Problem("unerased", f"fork {fork.session!r} is still there")
        elif fork.outcome == "acknowledged" and not self.removals.reached_parent(fork):
            inherited = [event for event in chat.events(among=[*last, fork.version + 1]) if event.session != chat.id]
            if inherited != list(self.log.session(fork.parent).events(among=last)):
                yield Problem("fork", f"{fork.session!r} does not start as {fork.parent!r} at {fork.version}")

    def _order(self) -> Iterator[Problem]:
        """A write that was acknowledged before another began comes before it."""
        firsts = {write.texts[0]: write for write in self.writes if write.texts}
        latest: dict[str, float] = defaultdict(lambda: -math.inf)
        for (session, _), text in self.own:
            if write := firsts.get(text):
                if write.settled < latest[session]:
                    yield Problem("reordered", f"{write.id} comes after a write that began when it was over")
                latest[session] = max(latest[session], write.began)

    def _conversations(self) -> Iterator[Problem]:
        """An application's transcript has each turn once, and the model got no request that is not on record."""
        turns = sorted((each for each in self.operations if each.kind in TURNS), key=lambda each: each.version)
        received = Counter(each.texts[0] for each in self.operations if each.kind == "receive")
        graph, sent = graph_on(self.log), received.copy()
        for id, turn in {each.session: each for each in turns}.items():
            chat, expected = self.log.session(id), [message["content"] for message in conversation(turn.texts)]
            found = [message["content"] for message in chat.messages()]
            for _ in range(1, sent[expected[0]]):  # a first question that is sent again counts as asked again
                found = found[2:] if found[2:4] == found[:2] else found
            if found != expected:
                yield Problem("transcript", f"{id!r} has {found}, not {expected}")
            if turn.kind == "invoke":
                state = graph.get_state({"configurable": {"thread_id": id}}).values
                if [message.text for message in state.get("messages", ())] != expected:
                    yield Problem("transcript", f"the graph's state in {id!r} is not {expected}")
            received.subtract(call.sent[-1]["content"] for call in chat.calls() if call.exact)
        for question in +received:
            yield Problem("unrecorded", f"the model got {question!r} more often than is on record")

    def _residue(self) -> Iterator[Problem]:
        """A user's name, or their secret, must be gone too, unless a write may have come after its removal."""
        erasures, users = Removals(self.operations, ("erase",)), {write.user for write in self.writes}
        gone = {text.split()[0] for write in self.writes if erasures.took(write) for text in write.texts}
        gone |= users - {write.user for write in self.writes if not erasures.took(write)}
        gone |= set(map(secret_of, users - {write.user for write in self.writes if not self.redactions.took(write)}))
        for token in gone & {token.decode() for token in _TOKEN.findall(dump(self.url))}:
            yield Problem("unerased", f"{token} is in a dump of the database")

    def _folds(self) -> Iterator[Problem]:
        for id, info in self.sessions.items():
            chat = self.log.session(id)
            events = chat.events(after=info.version - 200 if info.version > 200 else None)
            messages = [event.message for event in events if event.kind == "message-appended"]
            if info.user != APPLICATION_USER and chat.window(last=20) != messages[-20:]:
                yield Problem("view", f"the window of {id!r} is not its last messages")
        memories: dict[str, dict[str, Any]] = {write.user: {} for write in self.writes}
        for fact in sorted(self.facts, key=lambda fact: fact.revision):
            memories[self.sessions[fact.session].user][fact.name] = fact.value
        deleted = {each.user for each in self.operations if each.kind == "delete"}
        for user, memory in memories.items():
            found = self.log.memory(user)
            if user in deleted:  # a value that a deleted session replaced does not come back
                memory = {name: value for name, value in memory.items() if name in found}
            if found != memory:
                yield Problem("view", f"the memory of {user} is not the last value of each fact")
        for name in ("window", "memory"):
            yield from self._rebuilt(name)

    def _tables(self) -> Iterator[Problem]:
        for name in ("said", "swapped"):
            self.log.catch_up(name)
            yield from self._rebuilt(name)
            table = f"view_{name}" if sqlite_path(self.url) else f"convlog_views.{name}"
            with intrude(self.url, triggers=True) as reader:
                rows = Counter(reader.sql(f"SELECT session, version, text FROM {table}"))
            for session, version, _ in (rows - self.said) + (self.said - rows):
                yield Problem("view", f"table {name} differs from the messages at {session!r} version {version}")

    def _rebuilt(self, name: str) -> Iterator[Problem]:
        for difference in self.log.rebuild(name, check=True).differences:
            yield Problem("view", f"{name} differs from a rebuild: {difference}")


def _text(event: Any) -> str | None:
    if event.kind == "message-appended":
        return str(event.reading.text)
    return event.value if event.kind == "profile-updated" else None
