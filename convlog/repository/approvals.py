"""Finds approvals. Each step of one reserves a name in its fork family, so it happens once and needs no scan."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from convlog.domain import tools
from convlog.domain.events import ApprovalDecided, ApprovalRequested, Erased, Event, ToolStarted
from convlog.domain.tools import Approval, ApprovalRecord
from convlog.errors import NotFoundError, TamperedError
from convlog.repository import listing, reservations
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import open_alone
from convlog.sealing.streams import SESSION, Stream
from convlog.stores.records import Span, StreamRow

T = TypeVar("T")

_STEPS = (ApprovalRequested.kind, ApprovalDecided.kind, ToolStarted.kind)
_PAGE = 200


class _Step(NamedTuple):
    stream: int
    event: Event
    deleted: bool  # whether that stream is


def find(head: Head, id: str) -> ApprovalRecord | None:
    return _find(head, [id]).get(id) if head.state.version >= 0 else None


def require(head: Head, id: str) -> tuple[Approval, int]:
    """An approval of this fork family, and the stream that asked for it."""
    found = find(head, id)
    if found is None or found.approval is None:
        raise NotFoundError(f"session {head.stream.name!r} has no approval {id!r}")
    return found.approval, found.stream


def of_family(head: Head) -> list[Approval]:
    tenant = head.history.tenant

    def ids() -> list[str]:
        rows = tenant.store.directory.family(tenant.id, head.stream.root)
        return [event.id for event in _events(tenant, rows) if isinstance(event, ApprovalRequested)]

    return _oldest_first([found.approval for found in _find(head, _steadily(ids)).values() if found.approval])


def waiting(tenant: Tenant) -> list[Approval]:
    """An index names the sessions that have more requests than decisions, and only those are opened."""

    def read() -> Iterator[Approval]:
        ids = tenant.store.directory.undecided(tenant.id)
        for first in range(0, len(ids), _PAGE):
            rows = tenant.store.directory.rows(tenant.id, ids[first : first + _PAGE])
            askers = {f"{row.id:016x}": (info, row) for info, row in listing.as_stored(tenant, rows)}
            events = _events(tenant, rows)
            decided = {(event.stream, event.about) for event in events if isinstance(event, ApprovalDecided)}
            for event in events:
                if isinstance(event, ApprovalRequested) and (event.stream, event.version) not in decided:
                    info, row = askers[event.stream]
                    if holder := _heir(tenant, row, event.version) if row.is_gone else info:
                        yield replace(Approval.of(replace(event, session=holder.id), info.user), sandbox=holder.sandbox)

    return _oldest_first(_steadily(lambda: list(read())))


def _heir(tenant: Tenant, deleted: StreamRow, version: int) -> listing.SessionInfo | None:
    """The fork that was last written to, of those that are left and inherit a deleted session's event."""
    family, opened = tenant.store.directory.family(tenant.id, deleted.root), dict[int, Stream]()
    for row in sorted((row for row in family if row.type == SESSION), key=lambda row: -row.tip.updated):
        if History(tenant, tenant.with_ancestors(row, opened)).holder(version).id == deleted.id:
            return next(listing.describe(tenant, [row]), None)
    return None


def _find(head: Head, ids: Collection[str]) -> dict[str, ApprovalRecord]:
    """Those of these ids that were asked for in this family. Only its heirs have a deleted session's approvals."""
    steps, found = _steadily(lambda: _steps(head, ids)), dict[str, ApprovalRecord]()
    for id in ids:
        asked, decided, spent = (steps.get((kind, id)) for kind in _STEPS)
        lost = asked and asked.deleted and head.history.holder(asked.event.version).id != asked.stream
        if asked and not lost and isinstance(asked.event, ApprovalRequested):
            request = replace(asked.event, session=head.stream.name) if asked.deleted else asked.event
            decision = decided.event if decided and isinstance(decided.event, ApprovalDecided) else None
            approval = Approval.of(request, head.state.user, decision, spent=spent is not None)
            approval = replace(approval, sandbox=_in_sandbox(head, head.stream.id if asked.deleted else asked.stream))
            found[id] = ApprovalRecord(approval, asked.stream, bool(asked.event.masked), asked.event.original)
        elif asked:
            found[id] = ApprovalRecord(None, asked.stream)
    return found


def _in_sandbox(head: Head, stream: int) -> bool:
    """Whether a member of this family is a sandbox. Only a fork other than this session costs a read."""
    if stream == head.stream.id:
        return head.state.sandbox is not None
    tenant = head.history.tenant
    rows = [] if stream == head.stream.root else tenant.store.directory.rows(tenant.id, [stream])
    return any(info.sandbox for info, _ in listing.as_stored(tenant, rows)) if rows else False


def _steps(head: Head, ids: Collection[str]) -> dict[tuple[str, str], _Step]:
    """Those that were taken, by their kind and their approval's id."""
    tenant, root = head.history.tenant, head.stream.root
    names = {reservations.in_family(head.stream, kind, id).name: (kind, id) for id in ids for kind in _STEPS}
    taken = tenant.store.reservations(tenant.id, [(root, name) for name in names]) if names else {}
    if not taken:  # a key change renames every mark
        if not (names and (newer := head.stream.renewed())):
            return {}
        [row] = tenant.store.directory.rows(tenant.id, [newer.id])
        return _steps(replace(head, history=History(tenant, tenant.with_ancestors(row))), ids)
    streams = tenant.streams({stream for stream, _ in taken.values()})
    spans = [Span(stream, version, version) for stream, version in sorted(set(taken.values())) if stream in streams]
    rows = tenant.store.scan(tenant.id, spans)
    events = {(row.stream, row.version): open_alone(row, streams) for row in rows}
    steps = {}
    for (_, name), (stream, version) in taken.items():
        event = events.get((stream, version))
        if not event or streams[stream].root != root or not (type(event) is Erased or tools.step(event) == names[name]):
            raise head.stream.tampered(f"the record of approval {names[name][1]!r} was changed")
        steps[names[name]] = _Step(stream, event, streams[stream].deleted)
    return steps


def _events(tenant: Tenant, rows: list[StreamRow]) -> list[Event]:
    """The requests and decisions that these sessions wrote."""
    streams = {row.id: tenant.open(row) for row in rows if row.is_session}
    return [open_alone(row, streams) for row in tenant.store.approvals(tenant.id, streams)]


def _steadily(read: Callable[[], T]) -> T:
    with suppress(TamperedError):  # an erasure may have come between the keys and the rows
        return read()
    return read()


def _oldest_first(approvals: list[Approval]) -> list[Approval]:
    return sorted(approvals, key=lambda approval: approval.time)
