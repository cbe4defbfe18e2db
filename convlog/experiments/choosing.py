"""Chooses an experiment's calls. A call can be chosen if it was a turn of a conversation, and was answered whole."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from convlog.domain.events import MessageAppended, ModelAnswered, ModelCalled
from convlog.errors import NotFoundError
from convlog.experiments.plans import Place
from convlog.recording import apis
from convlog.repository import sessions
from convlog.repository.heads import Head
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import Row, open_alone
from convlog.sealing.streams import USER, Stream
from convlog.stores.records import Span

Messages = Mapping[str, set[int]]  # versions, by their session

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
    names = choice.sessions if choice.sessions is not None or not choice.messages else list(choice.messages[0])
    found = _of_tenant(tenant, choice) if names is None else _of_sessions(tenant, names, choice)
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
        stored = tenant.store.scan(tenant.id, [Span(row.id, row.base + 1, row.tip.version) for row in rows])
        wanted = (row for row in stored if row.micros >= choice.since)
        for called in _answered(wanted, {row.id: tenant.open(row) for row in rows}):
            yield int(called.stream, 16), called
        before = (rows[-1].tip.updated, rows[-1].id)


def _of_sessions(tenant: Tenant, names: list[str], choice: Choice) -> Iterator[tuple[int, ModelCalled]]:
    for name in names:
        if (head := sessions.current(tenant, name)) is None and choice.sessions is not None:
            raise NotFoundError(f"there is no session {name!r} in tenant {tenant.name!r}")
        if head is None or choice.user not in (None, head.state.user):
            continue
        stored = tenant.store.scan(tenant.id, head.history.spans(0, head.state.version))
        calls = sorted(_answered(stored, head.history.streams), key=lambda called: called.version)
        wanted = {called.version for called in calls}
        for messages in choice.messages:
            wanted &= {_call_of(head, version, calls) for version in messages.get(name, ())}
        yield from ((head.stream.id, called) for called in calls if called.version in wanted)


def _answered(rows: Iterable[Row], streams: Mapping[int, Stream]) -> Iterator[ModelCalled]:
    waiting: dict[tuple[int, int], ModelCalled] = {}
    for row in rows:
        event = open_alone(row, streams) if row.kind in _KINDS else None
        if isinstance(event, ModelCalled) and not (event.trial or event.purpose):
            waiting[row.stream, row.version] = event
        elif isinstance(event, ModelAnswered) and (called := waiting.pop((row.stream, event.call), None)):
            api = apis.named(called.api)
            if 200 <= event.status < 300 and not (event.error or event.interrupted or api.opaque) and api.adds_messages:
                yield called


def _call_of(head: Head, version: int, calls: list[ModelCalled]) -> int:
    """The call that produced a reply, or that answered any other message. 0 if there is none."""
    event = head.history.event(version)
    if isinstance(event, MessageAppended | ModelAnswered) and event.call:
        return event.call
    if isinstance(event, MessageAppended) and event.reading.role != "assistant":
        return next((called.version for called in calls if called.version > version), 0)
    return max((called.version for called in calls if called.version <= version), default=0)
