"""Chooses an experiment's calls. A call can be chosen if it was a turn of a conversation, and was answered whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from convlog.domain.events import Event, MessageAppended, ModelAnswered, ModelCalled
from convlog.errors import NotFoundError
from convlog.experiments.plans import Place
from convlog.recording import apis
from convlog.repository import sessions, trials
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import Row, open_alone
from convlog.sealing.streams import SESSION, USER, Stream
from convlog.stores.records import Span

Messages = Mapping[str, set[int]]  # versions, by their session
_Written = Mapping[int, set[int]]  # versions, by the stream that wrote them, which is the same in every branch

_PAGE = 200
_KINDS = (ModelCalled.kind, ModelAnswered.kind)


class Choice(NamedTuple):
    """A call must meet every condition that is given."""

    sessions: list[str] | None
    user: str | None
    since: int
    until: int
    api: str | None
    messages: list[Messages]  # each is what one search or one kind of feedback found


def choose(tenant: Tenant, choice: Choice) -> Iterator[tuple[Place, str]]:
    """Each call with its API: in the order of the sessions that were named or found, or else the latest ones first."""
    whole_tenant = choice.sessions is None and not choice.messages
    found = _of_tenant(tenant, choice) if whole_tenant else _of_sessions(tenant, choice)
    for holder, called in found:
        if choice.since <= called.micros < choice.until and choice.api in (None, called.api):
            yield Place(int(called.stream, 16), called.version, holder), called.api


def _of_tenant(tenant: Tenant, choice: Choice) -> Iterator[tuple[int, ModelCalled]]:
    """A session that was last written to before `since` has no later call, so it is never read."""
    user = None if choice.user is None else tenant.find(USER, choice.user, "")
    if choice.user is not None and user is None:
        return
    before, owner = (2**63 - 1, 0), user[0].id if user else None
    while rows := tenant.store.directory.newest(tenant.id, owner, choice.since, before, _PAGE):
        own = trials.outside_sandboxes(tenant, rows)
        streams = {row.id: tenant.open(row) for row in own}
        spans = [Span(row.id, row.base + 1, row.tip.version) for row in own]
        stored = tenant.store.scan(tenant.id, spans) if spans else ()
        for called in _answered(_opened((row for row in stored if row.micros >= choice.since), streams, _KINDS)):
            yield int(called.stream, 16), called
        before = (rows[-1].tip.updated, rows[-1].id)


def _of_sessions(tenant: Tenant, choice: Choice) -> Iterator[tuple[int, ModelCalled]]:
    conditions = [_written(tenant, messages) for messages in choice.messages]
    kinds = (*_KINDS, MessageAppended.kind) if conditions else _KINDS
    for name in _with_branches(tenant, choice.messages[0]) if choice.sessions is None else choice.sessions:
        if (head := sessions.current(tenant, name)) is None and choice.sessions is not None:
            raise NotFoundError(f"there is no session {name!r} in tenant {tenant.name!r}")
        if head is None or choice.user not in (None, head.state.user):
            continue
        stored = tenant.store.scan(tenant.id, head.history.spans(0, head.state.version))
        events = sorted(_opened(stored, head.history.streams, kinds), key=lambda event: event.version)
        links = list(_links(events))
        wanted = [
            {call for event, call in links if event.version in written.get(int(event.stream, 16), ())}
            for written in conditions
        ]
        for called in sorted(_answered(events), key=lambda called: called.version):
            if all(called.version in calls for calls in wanted):
                yield head.stream.id, called


def _written(tenant: Tenant, messages: Messages) -> _Written:
    found = defaultdict[int, set[int]](set)
    for name, versions in messages.items():
        if head := sessions.current(tenant, name):
            for version in versions:
                found[head.history.holder(version).id].add(version)
    return found


def _with_branches(tenant: Tenant, names: Iterable[str]) -> Iterator[str]:
    """Each session, and then the other branches of its family, since they may have answered its messages again."""
    seen, roots = set[str](), set[int]()
    for name in names:
        branches = [name]
        if (head := sessions.current(tenant, name)) and head.stream.root not in roots:
            roots.add(head.stream.root)
            family = tenant.store.directory.family(tenant.id, head.stream.root)
            others = [row for row in family if row.type == SESSION and row.id != head.stream.id]
            branches += [tenant.open(row).name for row in trials.outside_sandboxes(tenant, others)]
        yield from (branch for branch in branches if branch not in seen)
        seen.update(branches)


def _opened(rows: Iterable[Row], streams: Mapping[int, Stream], kinds: tuple[str, ...]) -> Iterator[Event]:
    return (open_alone(row, streams) for row in rows if row.kind in kinds)


def _answered(events: Iterable[Event]) -> Iterator[ModelCalled]:
    waiting: dict[tuple[str, int], ModelCalled] = {}
    for event in events:
        if isinstance(event, ModelCalled) and not (event.trial or event.purpose):
            waiting[event.stream, event.version] = event
        elif isinstance(event, ModelAnswered) and (called := waiting.pop((event.stream, event.call), None)):
            api = apis.named(called.api)
            if 200 <= event.status < 300 and not (event.error or event.interrupted or api.opaque) and api.adds_messages:
                yield called


def _links(events: Iterable[Event]) -> Iterator[tuple[Event, int]]:
    """Pairs of an event and a call's version: a call with itself, its reply, and the messages that it answered.

    An application may append a call's reply itself. After a call that wrote its own, such a reply is a person's.
    """
    asked, replied = list[Event](), False  # the messages since the last reply before them, and whether one followed
    silent = 0  # the last call, unless it wrote a reply
    for event in events:
        if isinstance(event, ModelCalled) and not event.purpose:
            silent = event.version
            yield from ((each, silent) for each in (event, *asked))
        elif isinstance(event, MessageAppended) and (event.call or event.reading.role == "assistant"):
            silent = 0 if event.call else silent
            if call := event.call or silent:
                yield from ((each, call) for each in (event, *asked))
            asked, replied = asked if call else [], True
        elif isinstance(event, MessageAppended):
            if replied:
                asked, replied = [], False
            asked.append(event)
