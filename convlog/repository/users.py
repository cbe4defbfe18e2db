"""Loads what is known about a user. Their facts lie in many sessions, numbered by one gapless revision."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from convlog.domain import facts, session, withdrawal
from convlog.domain.events import Erased, Event, FactReturned, FactWithdrawn, ProfileUpdated
from convlog.domain.facts import Profile
from convlog.errors import TamperedError
from convlog.repository.folding import USER_FACTS, FoldRunner, Point, ReadSaver
from convlog.repository.heads import Head
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import ERASED, open_alone
from convlog.sealing.streams import USER, Stream
from convlog.stores.records import Snapshot, Span, Tip

_PAGE = 256


class User(msgspec.Struct, frozen=True):
    stream: Stream
    tip: Tip
    profile: Profile
    micros: int  # when their newest fact was written


class PendingFacts:
    """The facts that a session sees in the middle of a write, with the changes that its earlier commands made."""

    def __init__(self, profile: Profile, user: User | None = None) -> None:
        self.profile, self.revision = dict(profile), user.tip.revision if user else 0
        self.user, self._seen = user, 0

    def follow(self, events: Sequence[Event]) -> None:
        """`events` are all that the write has decided so far."""
        for event in events[self._seen :]:
            if isinstance(event, ProfileUpdated):
                facts.evolve(self.profile, event)
                self.revision = event.revision or self.revision
        self._seen = len(events)


def cached(tenant: Tenant, name: str) -> User | None:
    user: User | None = tenant.cache.get((tenant.id, USER, name))
    return user


def remember(tenant: Tenant, user: User) -> User:
    size = sum(
        [len(fact.value) + len(fact.replaced.value if fact.replaced else b"") + 500 for fact in user.profile.values()]
    )
    tenant.cache.put((tenant.id, USER, user.stream.name), user, 4000 + size)
    return user


def current(tenant: Tenant, name: str, head: Head | None = None) -> User | None:
    """`head` is one of the user's sessions. If it was read with the end of their facts, that saves a round trip."""
    runner, user = USER_FACTS, cached(tenant, name)
    if user is not None:
        tip = head.user_tip if head and head.owner == user.stream.id else None
        tip = tip or tenant.store.tip(tenant.id, user.stream.id)
        if tip == user.tip:
            return user
        if tip and tip.epoch == user.tip.epoch and 0 <= tip.revision - user.tip.revision <= _PAGE:
            with suppress(TamperedError):  # the store may have been rolled back; a fresh load tells
                start = Point(user.tip.revision, user.tip.revision_link, dict(user.profile))
                return remember(tenant, _load(tenant, user.stream, tip, start, save=False))
        tenant.cache.drop((tenant.id, USER, name))
    found = tenant.find(USER, name, runner.label)
    if found is None:
        return None
    stream, row, snapshot = found
    return remember(tenant, _load(tenant, stream, row.tip, runner.start(stream, snapshot), save=True))


def fold(tenant: Tenant, user: User, runner: FoldRunner, revision: int) -> Any:
    """Any user fold's state at a revision. The caller may change it."""
    if runner is USER_FACTS and revision == user.tip.revision:
        return dict(user.profile)
    snapshot: Snapshot | None = tenant.store.snapshot(tenant.id, [Span(user.stream.id, 0, revision)], runner.label)
    return _advance(tenant, user.stream, runner, runner.start(user.stream, snapshot), revision, save=True)[0].state


def fold_named(tenant: Tenant | None, name: str | None, runner: FoldRunner, micros: int | None) -> Any:
    """The same for a user who may not exist, now or at an instant."""
    if tenant is None or name is None or (user := current(tenant, name)) is None:
        return runner.initial()
    return fold(tenant, user, runner, revision_at(tenant, user, micros))


def fold_for(head: Head, runner: FoldRunner, micros: int | None) -> Any:
    """A user fold as a session sees it, now or at an instant: its user's facts, then those that stay in it."""
    tenant, state = head.history.tenant, head.state
    value = runner.initial()
    if state.user is not None:
        user = of_session(head)
        revision = revision_at(tenant, user, micros) if state.sandbox is None else state.sandbox
        value = fold(tenant, user, runner, revision)
    for event in own_facts(head, every=runner is not USER_FACTS):
        value = runner.apply(value, event)
    return value


def of_session(head: Head) -> User:
    assert head.state.user is not None
    user = current(head.history.tenant, head.state.user, head)
    if user is None or user.stream.id != head.owner:
        if head.history.tenant.is_erased(head.stream.id):
            raise head.history.tenant.vanished(head.stream.name, head.stream.id)
        raise head.stream.tampered("the record of its user is gone or was changed")
    return user


def own_facts(head: Head, every: bool = False) -> list[ProfileUpdated]:
    """The fact events that stay in a session: the last two for each name, or every one that is not withdrawn."""
    versions = sorted(chain.from_iterable(head.state.facts.values()))
    own, state = list[ProfileUpdated](), session.State()
    for event in head.history.read([(0, head.version)] if every and versions else [(v, v) for v in versions]):
        if isinstance(event, ProfileUpdated):
            own += [] if event.revision else [event]
        elif (state := session.evolve(state, event)).shares_facts:
            own.clear()  # what was learned anonymously has become the user's
    return withdrawal.not_withdrawn(own)


def changes_after(head: Head, version: int, until: int | None) -> list[ProfileUpdated]:
    """The changes to the facts that a session sees, from the time of one of its events to an instant or to now."""
    if not head.state.shares_facts:
        return [fact for fact in own_facts(head, every=True) if fact.version > version]
    tenant, user = head.history.tenant, of_session(head)
    since = revision_at(tenant, user, head.history.event(version).micros)
    events = read(tenant, user.stream, since + 1, revision_at(tenant, user, until))
    return [event for event in events if isinstance(event, ProfileUpdated)]


def revision_at(tenant: Tenant, user: User, micros: int | None) -> int:
    if micros is None or micros >= user.micros:
        return user.tip.revision
    revision = tenant.store.revision_at(tenant.id, user.stream.id, micros)
    times = [event.micros for event in read(tenant, user.stream, max(revision, 1), revision + 1)]
    if times[-1] <= micros or (revision and times[0] > micros):
        raise user.stream.tampered(f"the time of fact {revision} was changed")
    return revision


def read(tenant: Tenant, user: Stream, first: int, last: int, *, deleted: bool = False) -> Iterator[Event]:
    """A user's fact events by revision. Those of deleted sessions count as erased, unless `deleted` asks for them.

    An erased event that changed or forgot a fact comes as the forgetting of that fact, so a corrected value never
    returns. One that only repeated a value changes nothing, so the value stays while an older source of it does.
    A withdrawal, erased or not, comes with the value that it returned, for as long as a source of that is left.
    """
    for start in range(first, last + 1, _PAGE):
        page = dict(enumerate(_page(tenant, user, start, min(last, start + _PAGE - 1), deleted), start))
        for revision, event in page.items():
            if isinstance(event, FactReturned):
                event = event.resolved(_source(tenant, user, event.replaces, page, deleted))
            elif isinstance(event, Erased) and (effect := _effect(tenant, user, event, page, deleted)):
                effect.revision = revision if isinstance(effect, FactWithdrawn) else 0
                event = replace(effect, version=event.version, micros=event.micros, link=event.link)
            yield event


def _effect(
    tenant: Tenant, user: Stream, erased: Erased, page: dict[int, Event], deleted: bool
) -> ProfileUpdated | None:
    """What an erased event still does to a fact that other sessions have a value for."""
    if erased.repeated:
        return None
    source, returned = _source(tenant, user, erased.replaces, page, deleted), erased.withdrawal == FactReturned.schema
    if source and returned:
        return withdrawal.returning(source)
    if source and erased.withdrawal:
        return FactWithdrawn(name=source.name, forgotten=True, replaces=erased.replaces)
    if returned:  # the value that it returned is gone, and had corrected any before it
        source = _source(tenant, user, erased.replaces, page, deleted, any_value=True)
    return source and ProfileUpdated(name=source.name, forgotten=True, replaces=erased.replaces)


def repeats(tenant: Tenant, user: Stream, last: int) -> set[int]:
    """The revisions that set a fact to the value which it already had. Erasure asks, so damage only ends the list."""
    held, found = dict[str, bytes | None](), set[int]()
    with suppress(TamperedError):
        for revision, event in enumerate(read(tenant, user, 1, last), 1):
            if isinstance(event, Erased) and event.repeated:
                found.add(revision)
            elif isinstance(event, ProfileUpdated):
                value = _value(event)
                if value is not None and value == held.get(event.name) and not isinstance(event, FactWithdrawn):
                    found.add(revision)
                held[event.name] = value
    return found


def _value(fact: ProfileUpdated) -> bytes | None:
    return None if fact.forgotten else msgspec.json.encode(fact.value, order="sorted")


def _source(
    tenant: Tenant, user: Stream, revision: int, page: dict[int, Event], deleted: bool, any_value: bool = False
) -> ProfileUpdated | None:
    """The fact at a revision, looking through erased repeats, or with `any_value` through all that is erased."""
    while revision:
        event = page.get(revision) or _page(tenant, user, revision, revision, deleted)[0]
        if isinstance(event, ProfileUpdated):
            return event
        revision = event.replaces if isinstance(event, Erased) and (event.repeated or any_value) else 0
    return None


def _page(tenant: Tenant, user: Stream, first: int, last: int, deleted: bool) -> list[Event]:
    """Unless `deleted` asks for them, each fact of a deleted session comes as its erasure would leave it."""
    events, of_deleted = _stored(tenant, user, first, last)
    stored = dict(enumerate(events, first))
    for fact in () if deleted else of_deleted:
        source = _source(tenant, user, fact.replaces, stored, deleted=True)
        repeated = source is not None and not fact.forgotten and _value(source) == _value(fact)
        schema = fact.schema if isinstance(fact, FactWithdrawn) else 0
        erased = Erased(replaces=fact.replaces, repeated=repeated, withdrawal=schema)
        events[fact.revision - first] = replace(erased, version=fact.version, micros=fact.micros, link=fact.link)
    return events


def _stored(tenant: Tenant, user: Stream, first: int, last: int) -> tuple[list[Event], list[ProfileUpdated]]:
    """Some fact events, and those of them that deleted sessions hold. Each is authenticated; none may be missing."""

    def attempt() -> tuple[list[Event], list[ProfileUpdated]]:
        rows = tenant.store.facts(tenant.id, user.id, first, last)
        others = {row.stream for row in rows if row.stream != user.id or row.body[:1] == ERASED}
        streams, found = {user.id: user, **(tenant.streams(others) if others else {})}, iter(rows)
        events = []
        for revision in range(first, last + 1):
            row = next(found, None)
            if row is None or row.revision != revision or row.stream not in streams:
                raise user.tampered(f"fact {revision} is missing")
            events.append(event := open_alone(row, streams))
            if isinstance(event, Erased) and row.schema > ProfileUpdated.schema:
                event.withdrawal = row.schema
            newest = user.last_revision(streams[row.stream].generation_at(row.version))
            if newest is not None and revision > newest:
                raise user.tampered(f"fact {revision} is sealed with a secret that was retired before it")
        deleted = {stream.label for stream in streams.values() if stream.deleted}
        return events, [event for event in events if isinstance(event, ProfileUpdated) and event.stream in deleted]

    with suppress(TamperedError):  # an erasure may have come between the rows and their keys
        return attempt()
    return attempt()


def _load(tenant: Tenant, stream: Stream, tip: Tip, start: Point, save: bool) -> User:
    point, micros = _advance(tenant, stream, USER_FACTS, start, tip.revision, save)
    if point.place != tip.revision or (point.link if point.place else b"") != tip.revision_link:
        raise stream.tampered("the facts do not end as the store recorded")
    return User(stream, tip, point.state, micros)


def _advance(
    tenant: Tenant, stream: Stream, runner: FoldRunner, start: Point, last: int, save: bool
) -> tuple[Point, int]:
    """Also gives the time of the last fact. The fact at `start` is read again, to see that it is the same."""
    micros = 0

    def since_start() -> Iterator[Event]:
        nonlocal micros
        for revision, event in enumerate(read(tenant, stream, max(start.place, 1), last), max(start.place, 1)):
            micros = event.micros
            if revision > start.place:
                yield event
            elif event.link != start.link:
                raise stream.tampered(f"a snapshot was made from another fact {revision}")

    saver = ReadSaver(tenant.store, tenant.id, runner)
    point = runner.advance(start, since_start(), saver.keeper(lambda _: stream) if save else None)
    saver.flush()
    return point, micros
