"""Finds the recorded calls that quoted facts which are about to be erased.

A prompt can word a fact in any way, so this looks for its value in the requests sent since it was learned.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from convlog.compliance.targets import Scope, readable_events
from convlog.domain import bodies
from convlog.domain.events import Event, MessageAppended, ModelAnswered, ModelCalled, ProfileUpdated, Recorded
from convlog.domain.masking import MASK, Masker
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.stores.records import StreamRow

_TELLING, _ENOUGH = 4, 80  # characters of a value: a shorter one counts only beside its name, and more add nothing
_SENT = {MessageAppended.kind, ModelCalled.kind, ModelAnswered.kind}  # what a request can be made of

Found = dict[int, int]  # for each text or piece that holds a fact, by its index, when the oldest such was learned


def find(tenant: Tenant, rows: list[StreamRow]) -> list[tuple[str, int]]:
    """The session and version of each such call, in the sessions of these sessions' users that are not among them."""
    scope, erased, calls = Scope(tenant), {row.id for row in rows}, []
    for owner in {row.owner for row in rows} - erased - {0}:
        learned = readable_events(tenant, [row for row in rows if row.owner == owner], {ProfileUpdated.kind})
        search = _Search([fact for _, fact in learned if isinstance(fact, ProfileUpdated) and fact.revision])
        others = scope.rows(set(scope.sessions_of(owner)) - erased) if search.wanted else []
        for stream, event in readable_events(tenant, others, _SENT):
            if search.quotes(History(tenant, stream), event):
                calls.append((stream.name, event.version))
    return sorted(calls)


class _Search:
    """Reads each text once, and follows the references between requests without putting any together."""

    def __init__(self, facts: list[ProfileUpdated]) -> None:
        oldest: dict[tuple[str, ...], int] = {}
        for fact in sorted(facts, key=lambda fact: fact.micros):
            for words in () if fact.forgotten else _words(fact.name, fact.value):
                oldest.setdefault(words, fact.micros)
        self.wanted = [([Masker(word) for word in words], micros) for words, micros in oldest.items()]
        self._texts: dict[tuple[int, int], Found] = {}
        self._pieces: dict[tuple[int, int], Found] = {}

    def quotes(self, history: History, event: Event) -> bool:
        """Give it a session's events in order, after those of its ancestors."""
        place = (history.stream.id, event.version)
        if found := {index: micros for index, text in enumerate(_texts(event)) if (micros := self._oldest_in(text))}:
            self._texts[place] = found
        if not isinstance(event, Recorded):
            return False
        pieces, size = Found(), 0
        for part in event.parts:
            version, first, *run_end = (part, 0) if isinstance(part, int) else part
            source = (history.holder(version).id, version) if version else place
            stop = run_end[0] if run_end else first + 1
            held = (self._pieces if run_end else self._texts).get(source, {})
            pieces |= {size + index - first: micros for index, micros in held.items() if first <= index < stop}
            size += stop - first
        if pieces:
            self._pieces[place] = pieces
        return isinstance(event, ModelCalled) and any(micros < event.micros for micros in pieces.values())

    def _oldest_in(self, text: str) -> int:
        return min((micros for words, micros in self.wanted if all(word.finds(text) for word in words)), default=0)


def _texts(event: Event) -> list[str]:
    if isinstance(event, Recorded):
        return [bodies.text(event, index).decode(errors="replace") for index in range(len(event.texts))]
    return [bytes(event.raw).decode()] if isinstance(event, MessageAppended) else []


def _words(name: str, value: Any) -> Iterator[tuple[str, ...]]:
    """The sets of words that give a fact away when they stand together."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _words(name, item)
    elif value is None or isinstance(value, bool):
        yield (name,)
    elif (text := value if isinstance(value, str) else msgspec.json.encode(value).decode()) not in ("", MASK):
        yield (text[:_ENOUGH],) if len(text.encode()) >= _TELLING else (name, text)
