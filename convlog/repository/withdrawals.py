"""Finds the facts that rest on messages which a user takes back, by a retraction or by going to another branch."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

from convlog.domain import withdrawal
from convlog.domain.events import Erased, Event, FactWithdrawn, MessageAppended, ProfileUpdated, Retracted
from convlog.repository import users
from convlog.repository.changes import Change
from convlog.repository.history import History
from convlog.repository.users import PendingFacts
from convlog.sealing.streams import Stream

# Whether a fact counts, from its message's version, or from None if the session's history lacks that message.
# An answer of None leaves the fact as it is.
_Verdict = Callable[[int | None], bool | None]


def for_retraction(change: Change, keep: int) -> list[FactWithdrawn]:
    """The events that go with a retraction of every message after `keep`."""
    taken, state = {place for place in change.transcript(back_to=keep + 1).places if place > keep}, change.state
    if taken and state.shares_facts:
        return _of_user(change, keep, lambda place: False if place in taken else None)
    if not taken or all(versions[-1] <= keep for versions in state.facts.values()):
        return []
    pending = map(change.event, range(change.head.version + 1, state.version + 1))
    own = withdrawal.not_withdrawn(chain(users.own_facts(change.head, every=True), _facts(pending)))
    supported = (fact for fact in own if fact.about and fact.about > keep and not fact.forgotten)
    return withdrawal.in_session(own, {f.version for f in supported if _place(change.event(f.about or 0)) in taken})


def for_switch(change: Change) -> list[FactWithdrawn]:
    """The events that leave, of the facts learned in a family, those whose message this branch has not taken back."""
    head = change.head
    if not head.state.shares_facts:
        return []
    retractions = head.history.retractions(1, head.state.retracted) if head.state.retracted else []

    def counts(place: int | None) -> bool | None:
        if place is None:
            return False
        for event in retractions:
            if isinstance(event, Retracted) and event.keep < place < event.version:
                return False if event.withdraws else None
        return True

    return _of_user(change, 0, counts)


def withdrawn_names(change: Change, names: Collection[str]) -> dict[str, list[int]]:
    """For each of these facts, the revisions that a switch could restore, and that forgetting it has to name."""
    if not (names and change.facts and (user := change.facts.user) and change.facts.revision):
        return {}
    stored = users.read(change.head.history.tenant, user.stream, 1, user.tip.revision)
    sources = withdrawal.Sources(chain(stored, _facts(change.events)))
    return {name: sources.once_withdrawn(name) for name in names}


def _of_user(change: Change, since: int, verdict: _Verdict) -> list[FactWithdrawn]:
    """Judge the facts learned after a version. Older ones are read only if something may change."""
    head = change.head
    if change.facts is None and change.stored:  # not from the cache: the store checks only a write that has facts
        user = users.of_session(head)
        change.facts = PendingFacts(user.profile, user)
    if change.facts is None or change.facts.user is None:
        return []
    change.facts.follow(change.events)
    tenant, user = head.history.tenant, change.facts.user
    first = user.tip.revision
    if first and change.stored:
        first = users.revision_at(tenant, user, head.recent.event(min(since, head.version)).micros)
    recent = [*users.read(tenant, user.stream, first + 1, user.tip.revision), *_facts(change.events)]
    verdicts = ((fact.revision, verdict(place)) for fact, place in _supported(change, _facts(recent)))
    counts = {revision: found for revision, found in verdicts if found is not None}
    if not counts or (all(counts.values()) and not any(map(_is_withdrawal, recent))):
        return []
    sources = withdrawal.Sources(chain(users.read(tenant, user.stream, 1, first), recent))
    return sources.changes(counts, change.facts.revision)


def _supported(change: Change, facts: Iterable[ProfileUpdated]) -> Iterator[tuple[ProfileUpdated, int | None]]:
    """The facts that rest on a message of the session's family, each with its version if the session has it too."""
    ours, by_stream = change.head.history, dict[int, list[tuple[ProfileUpdated, int]]]()
    for fact in facts:
        if not fact.about or fact.forgotten:
            continue
        if fact.stream:
            by_stream.setdefault(int(fact.stream, 16), []).append((fact, fact.about))
        elif place := _place(change.event(fact.about)):  # this same write sets the fact
            yield fact, place
    tenant, opened = ours.tenant, dict[int, Stream](ours.streams)
    others = by_stream.keys() - opened.keys()
    for row in tenant.store.directory.rows(tenant.id, others) if others else ():
        if row.root == ours.stream.root and row.is_session:
            tenant.with_ancestors(row, opened)
    for id in by_stream.keys() & opened.keys():
        theirs, abouts = History(tenant, opened[id]), sorted({about for _, about in by_stream[id]})
        places = {event.version: _place(event) for event in theirs.read([(about, about) for about in abouts])}
        for fact, about in by_stream[id]:
            if place := places[about]:
                yield fact, place if theirs.holder(place).id == ours.holder(place).id else None


def _is_withdrawal(event: Event) -> bool:
    return isinstance(event, FactWithdrawn) or (isinstance(event, Erased) and bool(event.withdrawal))


def _place(event: Event | None) -> int:
    return event.place if isinstance(event, MessageAppended) else 0


def _facts(events: Iterable[Event | None]) -> Iterator[ProfileUpdated]:
    return (event for event in events if isinstance(event, ProfileUpdated))
