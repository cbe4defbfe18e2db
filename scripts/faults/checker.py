"""Holds a store to what its workers were told. What should be there comes from their journals alone."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import convlog
from faults.conductor import Aftermath
from faults.journal import Operation
from faults.tables import Said, swapped
from lib.intruder import dump, intrude, sqlite_path

_TOKEN = re.compile(rb"<writer-[\d.]+>|\[user-\d+\]")


class Problem(NamedTuple):
    kind: str  # lost, doubled, reordered, torn, invented, fork, unerased, view, verify or error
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


class Erasures:
    """Says, by the clock alone, what an erasure did to a write."""

    def __init__(self, operations: list[Operation]) -> None:
        self._by_user = {each.user: each for each in operations if each.kind == "erase"}

    def took(self, write: Operation) -> bool:
        erasure = self._by_user.get(write.user)
        return erasure is not None and erasure.outcome == "acknowledged" and write.settled < erasure.began

    def raced(self, write: Operation) -> bool:
        """Then it may be there or not."""
        erasure = self._by_user.get(write.user)
        return erasure is not None and not self.took(write) and write.began < erasure.settled

    def spared(self, write: Operation) -> bool:
        return not self.took(write) and not self.raced(write)


class _Checker:
    def __init__(self, aftermath: Aftermath, log: convlog.Log) -> None:
        self.url, self.log, self.operations = aftermath.url, log, aftermath.operations
        self.erasures, self.writes = Erasures(self.operations), [each for each in self.operations if each.session]
        self.sessions = {info.id: info for info in log.sessions()}
        self.events = {id: list(log.session(id).events()) for id in self.sessions}
        self.own = [event for id, events in self.events.items() for event in events if event.session == id]
        self.places: dict[str, list[Place]] = defaultdict(list)
        for event in self.own:
            if (text := _text(event)) is not None:
                self.places[text].append(Place(event.session, event.version))

    def problems(self) -> Iterator[Problem]:
        for operation in self.operations:
            yield from self._errors(operation)
        for write in self.writes:
            yield from self._fork(write) if write.kind == "fork" else self._write(write)
        for text in self.places.keys() - {text for write in self.writes for text in write.texts}:
            yield Problem("invented", f"nobody wrote {text[:40]!r}, at {self.places[text]}")
        yield from self._order()
        yield from self._residue()
        yield from self._folds()
        yield from self._tables()

    def _errors(self, operation: Operation) -> Iterator[Problem]:
        """A write may be refused only because its session is erased, or a fork because its parent has not started."""
        excused = self.erasures.raced(operation) or (operation.kind == "fork" and not self._started(operation))
        if operation.outcome == "failed" or (operation.outcome == "refused" and not excused):
            yield Problem("error", f"{operation.id}: {operation.error}")

    def _started(self, fork: Operation) -> bool:
        return any(
            each.session == fork.parent and each.outcome == "acknowledged" and each.settled < fork.began
            for each in (self.writes if fork.outcome == "refused" else ())
            if self.erasures.spared(each)
        )

    def _write(self, write: Operation) -> Iterator[Problem]:
        places = [place for text in write.texts for place in self.places.get(text, ())]
        about = f"{write.id} ({write.outcome}, {write.session!r} version {write.version}) is at {places}"
        if not places:
            if write.outcome == "acknowledged" and self.erasures.spared(write):
                yield Problem("lost", about)
        elif self.erasures.took(write):
            yield Problem("unerased", about)
        elif write.outcome == "refused" and not write.keyed:  # with a key, an earlier try may have landed
            yield Problem("invented", about)
        elif any(len(self.places.get(text, ())) > 1 for text in write.texts):
            yield Problem("doubled", about)
        elif places != [Place(write.session, places[0].version + step) for step in range(len(write.texts))]:
            yield Problem("torn", about)
        elif write.outcome == "acknowledged" and places[-1].version != write.version:
            yield Problem("reordered", about)

    def _fork(self, fork: Operation) -> Iterator[Problem]:
        info = self.sessions.get(fork.session)
        if info is None or info.parent is None:  # after an erasure, a plain session may have taken its id
            if fork.outcome == "acknowledged" and self.erasures.spared(fork):
                yield Problem("lost", f"fork {fork.session!r} is not there")
        elif self.erasures.took(fork):
            yield Problem("unerased", f"fork {fork.session!r} is still there")
        elif fork.outcome == "acknowledged":
            inherited = [event for event in self.events[fork.session] if event.session != fork.session]
            if inherited != [event for event in self.events.get(fork.parent, ()) if event.version <= fork.version]:
                yield Problem("fork", f"{fork.session!r} does not start as {fork.parent!r} at {fork.version}")

    def _order(self) -> Iterator[Problem]:
        """A write that was acknowledged before another began comes before it."""
        firsts = {write.texts[0]: write for write in self.writes if write.texts}
        latest: dict[str, float] = defaultdict(lambda: -math.inf)
        for event in self.own:
            if write := firsts.get(_text(event) or ""):
                if write.settled < latest[event.session]:
                    yield Problem("reordered", f"{write.id} comes after a write that began when it was over")
                latest[event.session] = max(latest[event.session], write.began)

    def _residue(self) -> Iterator[Problem]:
        """A user's name must be gone too, unless a write may have come after the erasure."""
        taken = [write for write in self.writes if self.erasures.took(write)]
        names = {write.user for write in taken} - {each.user for each in self.writes if not self.erasures.took(each)}
        gone = names | {text.split()[0] for write in taken for text in write.texts}
        for token in gone & {token.decode() for token in _TOKEN.findall(dump(self.url))}:
            yield Problem("unerased", f"{token} is in a dump of the database")

    def _folds(self) -> Iterator[Problem]:
        for id, events in self.events.items():
            messages = [event.message for event in events if event.kind == "message-appended"]
            if self.log.session(id).window(last=20) != messages[-20:]:
                yield Problem("view", f"the window of {id!r} is not its last messages")
        memories: dict[str, dict[str, Any]] = {write.user: {} for write in self.writes}
        for fact in sorted((e for e in self.own if e.kind == "profile-updated"), key=lambda fact: fact.revision):
            memories[self.sessions[fact.session].user][fact.name] = fact.value
        for user, memory in memories.items():
            if self.log.memory(user) != memory:
                yield Problem("view", f"the memory of {user} is not the last value of each fact")
        for name in ("window", "memory"):
            yield from self._rebuilt(name)

    def _tables(self) -> Iterator[Problem]:
        said = Counter((e.session, e.version, _text(e)) for e in self.own if e.kind == "message-appended")
        for name in ("said", "swapped"):
            self.log.catch_up(name)
            yield from self._rebuilt(name)
            table = f"view_{name}" if sqlite_path(self.url) else f"convlog_views.{name}"
            with intrude(self.url, triggers=True) as reader:
                rows = Counter(reader.sql(f"SELECT session, version, text FROM {table}"))
            for session, version, _ in (rows - said) + (said - rows):
                yield Problem("view", f"table {name} differs from the messages at {session!r} version {version}")

    def _rebuilt(self, name: str) -> Iterator[Problem]:
        for difference in self.log.rebuild(name, check=True).differences:
            yield Problem("view", f"{name} differs from a rebuild: {difference}")


def _text(event: Any) -> str | None:
    if event.kind == "message-appended":
        return str(event.message["content"])
    return event.value if event.kind == "profile-updated" else None
