"""Stores tool runs and approvals.

Each step of an approval takes a mark in its fork family, so that it happens once and is found without a scan.
A mark only points: the event that it points to is authenticated, and must be that very step.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from convlog.domain import tools
from convlog.domain.events import ApprovalDecided, ApprovalRequested, Erased, Event, ToolFinished, ToolStarted
from convlog.domain.tools import Approval
from convlog.errors import ConflictError, InvalidInputError, NotFoundError, TamperedError
from convlog.repository import listing, writes
from convlog.repository.handles import SessionRef
from convlog.repository.sessions import Head
from convlog.repository.tenant import Tenant
from convlog.repository.writes import Change
from convlog.sealing.chain import open_alone
from convlog.sealing.streams import SESSION, Stream
from convlog.stores.contract import as_json
from convlog.stores.records import Mark, Span, StreamRow

T = TypeVar("T")

_STEPS = (ApprovalRequested.kind, ApprovalDecided.kind, ToolStarted.kind)
_PAGE = 200


class _Found(NamedTuple):
    approval: Approval
    stream: int
    masked: bool


class _Step(NamedTuple):
    stream: int
    event: Event


def request(ref: SessionRef, draft: ApprovalRequested) -> Approval:
    def decide(head: Head, _fresh: bool) -> Change:
        known = _find(head, [draft.id]) if head.state.version >= 0 else {}
        if draft.id not in known:
            return _taking(head, replace(draft))
        if (found := known[draft.id]) is None:
            raise ConflictError(f"session {ref.name!r}: approval {draft.id!r} was erased with a fork; use a new id")
        tools.check_same(found.approval, draft.tool, draft.arguments)
        return Change()

    writes.write(ref, decide)
    return get(ref, draft.id)


def settle(ref: SessionRef, draft: ApprovalDecided) -> Approval:
    """The decision is written beside the request, so that they are listed and erased together."""

    def decide(head: Head, _fresh: bool) -> Change:
        approval = _one(head, draft.id).approval
        tools.check_undecided(approval)
        return _taking(head, replace(draft, about=approval.version, tool=approval.tool))

    found = _one(ref.require(), draft.id)
    holder = SessionRef(ref.tenant, found.approval.session, None)
    holder.stream = found.stream
    writes.write(holder, decide)
    return get(ref, draft.id)


def start(ref: SessionRef, draft: ToolStarted) -> int:
    def decide(head: Head, _fresh: bool) -> Change:
        if draft.approval is None:
            return Change([replace(draft)])
        found = _one(head, draft.approval)
        tools.check_spendable(found.approval, draft, found.masked)
        return _taking(head, replace(draft, approver=found.approval.decided_by))

    return writes.write(ref, decide)


def finish(ref: SessionRef, draft: ToolFinished) -> int:
    def decide(head: Head, _fresh: bool) -> Change:
        started = head.history.event(draft.about) if draft.about <= head.state.version else None
        if not isinstance(started, ToolStarted):
            raise InvalidInputError(f"session {ref.name!r}: no tool was started at version {draft.about}")
        return Change([replace(draft, tool=started.tool, call_id=started.call_id)])

    ref.require()
    return writes.write(ref, decide)


def get(ref: SessionRef, id: str) -> Approval:
    return _one(ref.require(), id).approval


def of_family(head: Head) -> list[Approval]:
    tenant = head.history.tenant

    def ids() -> list[str]:
        rows = tenant.store.streams("family", tenant=tenant.id, root=head.stream.root)
        return [event.id for event in _events(tenant, rows) if isinstance(event, ApprovalRequested)]

    return _oldest_first([found.approval for found in _find(head, _steadily(ids)).values() if found])


def waiting(tenant: Tenant) -> list[Approval]:
    """An index names the sessions that have more requests than decisions, and only those are opened."""

    def read() -> Iterator[Approval]:
        ids = [id for (id,) in tenant.store.query("undecided", tenant=tenant.id)]
        for first in range(0, len(ids), _PAGE):
            rows = tenant.store.streams("streams", tenant=tenant.id, ids=as_json(ids[first : first + _PAGE]))
            users = {info.id: info.user for info in listing.describe(tenant, rows)}
            events = _events(tenant, rows)
            decided = {(event.session, event.about) for event in events if isinstance(event, ApprovalDecided)}
            for event in events:
                if isinstance(event, ApprovalRequested) and (event.session, event.version) not in decided:
                    yield Approval.of(event, users[str(event.session)])

    return _oldest_first(_steadily(lambda: list(read())))


def mark(stream: Stream, step: tuple[str, str], version: int) -> Mark:
    *_, root = stream.lineage()
    return Mark(root.id, root.mark(*step), version)


def _taking(head: Head, event: Event) -> Change:
    step = tools.step(event)
    assert step
    return Change([event], mark=mark(head.stream, step, max(head.state.version, 0) + 1))


def _one(head: Head, id: str) -> _Found:
    found = _find(head, [id]).get(id) if head.state.version >= 0 else None
    if found is None:
        raise NotFoundError(f"session {head.stream.name!r} has no approval {id!r}")
    return found


def _find(head: Head, ids: Collection[str]) -> dict[str, _Found | None]:
    """Each that was asked for in this family. One that was erased with a fork is None."""
    steps, found = _steadily(lambda: _steps(head, ids)), dict[str, _Found | None]()
    for id in ids:
        asked, decided, spent = (steps.get((kind, id)) for kind in _STEPS)
        if asked and isinstance(asked.event, ApprovalRequested):
            decision = decided.event if decided and isinstance(decided.event, ApprovalDecided) else None
            approval = Approval.of(asked.event, head.state.user, decision, spent=spent is not None)
            found[id] = _Found(approval, asked.stream, masked=bool(asked.event.masked))
        elif asked:
            found[id] = None
    return found


def _steps(head: Head, ids: Collection[str]) -> dict[tuple[str, str], _Step]:
    """Those that were taken, by their kind and their approval's id."""
    tenant, root = head.history.tenant, head.stream.root
    names = {mark(head.stream, (kind, id), 0).name: (kind, id) for id in ids for kind in _STEPS}
    taken = tenant.store.marks(tenant.id, [(root, name) for name in names]) if names else {}
    if not taken:
        return {}
    streams = tenant.streams({stream for stream, _ in taken.values()})
    spans = [Span(stream, version, version) for stream, version in sorted(set(taken.values())) if stream in streams]
    rows = tenant.store.scan(tenant.id, spans)
    events = {(row.stream, row.version): open_alone(row, streams) for row in rows}
    steps = {}
    for (_, name), (stream, version) in taken.items():
        event = events.get((stream, version))
        if not event or streams[stream].root != root or not (type(event) is Erased or tools.step(event) == names[name]):
            raise head.stream.tampered(f"the record of approval {names[name][1]!r} was changed")
        steps[names[name]] = _Step(stream, event)
    return steps


def _events(tenant: Tenant, rows: list[StreamRow]) -> list[Event]:
    """The requests and decisions that these sessions wrote."""
    streams = {row.id: tenant.open(row) for row in rows if row.type == SESSION}
    return [
        open_alone(row, streams) for row in tenant.store.rows("approvals", tenant=tenant.id, ids=as_json([*streams]))
    ]


def _steadily(read: Callable[[], T]) -> T:
    with suppress(TamperedError):  # an erasure may have come between the keys and the rows
        return read()
    return read()


def _oldest_first(approvals: list[Approval]) -> list[Approval]:
    return sorted(approvals, key=lambda approval: approval.time)
