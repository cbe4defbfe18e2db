"""Describes sessions without reading their messages."""

from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec.structs import replace

from convlog.domain import session
from convlog.domain.events import Forked, Started
from convlog.domain.values import from_micros
from convlog.repository.heads import Head
from convlog.repository.tenant import Tenant
from convlog.sealing import chain
from convlog.sealing.streams import DELETED, ERASED, SESSION, USER
from convlog.stores.records import Span, StreamRow, as_json

_FIRST_PAGE, _LARGEST_PAGE = 50, 800


class SessionInfo(msgspec.Struct, frozen=True):
    id: str
    user: str | None
    version: int
    title: str | None
    archived: bool
    created: datetime  # if it was imported, in its source
    updated: datetime  # when it was last written to here
    parent: str | None  # its nearest ancestor that is not deleted
    forked_at: int | None  # the last of the parent's versions that it inherits
    sandbox: bool
    imported: datetime | None = None  # when it was stored, if `created` is its source's time
    trial: bool = False  # a rerun or an experiment made it
    said: datetime | None = None  # in a list by when sessions were said, its newest message on the days asked for
    cursor: str | None = None  # and what to pass as `after`, to go on from here


def newest(tenant: Tenant, user: str | None, since: int, until: int) -> Iterator[SessionInfo]:
    owner = None
    if user is not None:
        found = tenant.find(USER, user, "")
        if found is None:
            return
        owner = found[0].id
    after, limit = 0, _FIRST_PAGE
    while rows := tenant.store.directory.newest(tenant.id, owner, since, (until, after), limit):
        yield from describe(tenant, rows, user)
        if len(rows) < limit:
            return
        until, after, limit = rows[-1].tip.updated, rows[-1].id, min(limit * 2, _LARGEST_PAGE)


def oldest(tenant: Tenant, user: str | None, since: int, until: int) -> Iterator[SessionInfo]:
    """In the order in which they were stored. No write changes that, so none is missed beside a writer."""
    for ids in _started(tenant) if user is None else _started_by(tenant, user):
        found = {row.id: row for row in tenant.store.directory.rows(tenant.id, ids)}
        rows = [found[id] for id in ids if id in found and found[id].type == SESSION]
        yield from describe(tenant, [row for row in rows if since <= row.tip.updated < until], user)


def _started(tenant: Tenant) -> Iterator[list[int]]:
    last = tenant.store.ends([tenant.id])[tenant.id].position
    after, kinds = 0, as_json([Started.kind, Forked.kind])
    while after < last:
        page, after = tenant.store.feed(tenant.id, after, last, kinds, _LARGEST_PAGE)
        yield [row.stream for _, row in page]


def _started_by(tenant: Tenant, user: str) -> Iterator[list[int]]:
    found = tenant.find(USER, user, "")
    ids = tenant.store.directory.started_by(tenant.id, found[0].id) if found else []
    return (ids[first : first + _LARGEST_PAGE] for first in range(0, len(ids), _LARGEST_PAGE))


def of_session(head: Head) -> SessionInfo:
    tenant = head.history.tenant
    for info in describe(tenant, tenant.store.directory.rows(tenant.id, [head.stream.id])):
        return info
    raise tenant.vanished(head.stream.name, head.stream.id)


def of_family(head: Head) -> list[SessionInfo]:
    tenant = head.history.tenant
    rows = tenant.store.directory.family(tenant.id, head.stream.root)
    return sorted(describe(tenant, rows), key=lambda info: (info.parent is not None, info.imported or info.created))


def describe(tenant: Tenant, rows: list[StreamRow], user: str | None = None) -> Iterator[SessionInfo]:
    """The sessions as the application sees them, which is without those that are deleted."""
    return (info for info, _ in with_rows(tenant, rows, user))


def with_rows(tenant: Tenant, rows: list[StreamRow], user: str | None) -> Iterator[tuple[SessionInfo, StreamRow]]:
    known = {row.id: row for row in rows}
    rows = [row for row in rows if not row.is_gone]
    if parents := {row.parent for row in rows if row.parent} - known.keys():
        known |= {row.id: row for row in tenant.store.directory.rows(tenant.id, parents)}
    for info, row in as_stored(tenant, rows, user):
        yield _past_deleted(tenant, info, row, known), row


def _past_deleted(tenant: Tenant, info: SessionInfo, row: StreamRow, known: dict[int, StreamRow]) -> SessionInfo:
    """A fork of a deleted session is shown as a fork of the nearest ancestor that is left, if there is one."""
    parent, base, seen = known.get(row.parent), row.base, set[int]()
    while parent and parent.type == DELETED and parent.id not in seen:
        seen.add(parent.id)
        base = min(base, parent.base)
        if parent.parent and parent.parent not in known:
            known |= {each.id: each for each in tenant.store.directory.ancestors(tenant.id, parent.parent)}
        parent = known.get(parent.parent)
    if not seen:
        return info
    if parent is None or parent.is_gone:
        return replace(info, parent=None, forked_at=None)
    return replace(info, parent=tenant.open(parent).name, forked_at=base)


def as_stored(
    tenant: Tenant, rows: list[StreamRow], user: str | None = None
) -> Iterator[tuple[SessionInfo, StreamRow]]:
    """The sessions as their own events describe them, deleted or not."""
    rows = [row for row in rows if row.type != ERASED]
    streams = {row.id: tenant.open(row) for row in rows}
    states, created = dict.fromkeys(streams, session.State()), dict[int, tuple[int, int | None]]()
    spans = [Span(row.id, row.base + 1, row.tip.version) for row in rows]
    landmarks = tenant.store.landmarks(tenant.id, spans, retractions=False)
    gone = set(filter(tenant.is_erased, {row.stream for row in landmarks if row.body[:1] == chain.ERASED}))
    rows = [row for row in rows if row.id not in gone]
    for landmark in (row for row in landmarks if row.stream not in gone):
        id, event = landmark.stream, chain.open_alone(landmark, streams)
        states[id] = session.evolve(states[id], event)
        if event.version == streams[id].base + 1:
            created[id] = (event.micros, event.source_micros if isinstance(event, Started | Forked) else None)
    for row in rows:
        stream, state = streams[row.id], states[row.id]
        if row.id not in created:
            raise stream.tampered("the event is missing", row.base + 1)
        if user not in (None, state.user):
            raise stream.tampered("it is filed under another user")
        stored, began = created[row.id]
        info = SessionInfo(
            id=stream.name,
            user=state.user,
            version=row.tip.version,
            title=state.title,
            archived=state.archived,
            created=from_micros(stored if began is None else began),
            updated=from_micros(row.tip.updated),
            parent=state.parent,
            forked_at=row.base if row.parent else None,
            sandbox=state.sandbox is not None,
            imported=None if began is None else from_micros(stored),
            trial=state.trial,
        )
        yield info, row
