"""Chooses what an export is about, fixes where each part of it ends, and records the export."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import msgspec
from msgspec.structs import replace

from convlog.domain.events import Administered
from convlog.errors import ConflictError, ErasedError, NotFoundError, TamperedError
from convlog.privacy import targets
from convlog.proof.exports.noting import ExportNote
from convlog.recording import reading
from convlog.recording.bodies import Read
from convlog.repository import listing
from convlog.repository.handles import TenantRef
from convlog.repository.history import History
from convlog.repository.listing import SessionInfo
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER, Stream
from convlog.stores.records import StreamRow

_PAGE = 200


class Subject(msgspec.Struct):
    """One session, or a user and their sessions: oldest first, but never a fork before its parent.

    A deleted session goes by its opaque id, also as a parent, since its own id may be another session's by now.
    """

    tenant: Tenant
    name: str
    user: StreamRow | None
    sessions: list[tuple[SessionInfo, StreamRow]]
    opened: dict[int, Stream] = {}  # the sessions that have forks, by id

    @property
    def rows(self) -> list[StreamRow]:
        return ([self.user] if self.user else []) + [row for _, row in self.sessions]

    def history(self, row: StreamRow) -> History:
        """A session's events, with those that it inherited."""
        parent = self.opened.get(row.parent)
        return History(self.tenant, self.tenant.open(row, parent) if parent else self.tenant.with_ancestors(row))

    def own_history(self, row: StreamRow) -> History:
        """Only the events that a session wrote. Unlike `history`, this costs the same at any depth."""
        return History(self.tenant, self.tenant.open(row))

    def reader(self, row: StreamRow, last: int) -> Callable[[], Read]:
        """Makes readers of a session's events up to `last`. Most sessions need none, so the work is put off."""
        history = cache(lambda: self.history(row))
        return lambda: reading.Reader(history(), last)

    def noted(self, request: Administered) -> ExportNote:
        return ExportNote(self.tenant, replace(request, targets=[self.rows[0].id]))

    @contextmanager
    def steady(self) -> Iterator[None]:
        """Refuse what was written if a removal or a deletion reached the subject meanwhile."""
        try:
            yield
        except (TamperedError, ErasedError):
            self._check_steady()
            raise
        self._check_steady()

    def _check_steady(self) -> None:
        if any(targets.overtaken(self.tenant, rows) for rows in pages(self.rows, _PAGE)):
            raise ConflictError(
                f"a removal or a deletion reached {self.name!r} during the export; discard it, and export again"
            ) from None


def tenant_of(ref: TenantRef) -> Tenant:
    if (tenant := ref.find()) is None:
        raise NotFoundError(f"there is no tenant {ref.name!r} in this store")
    return tenant


def select(ref: TenantRef, type: str, name: str) -> Subject:
    """Which user a session is filed under is not sealed, so its own events must agree before it is exported."""
    tenant, row = targets.require(ref, type, name)
    scope = targets.Scope(tenant)
    subject = Subject(tenant, name, row if type == USER else None, [])
    for ids in pages(scope.sessions_of(row.id) if subject.user else [row.id], _PAGE):
        subject.sessions += listing.as_stored(tenant, scope.rows(ids), name if subject.user else None)
    if not subject.rows:
        raise ErasedError(f"session {name!r} was erased")
    subject.sessions = _parents_first(sorted(subject.sessions, key=lambda session: session[0].created))
    parents = {row.parent for row in subject.rows}
    for row in subject.rows:
        if row.id in parents:  # in this order, opening a session never reads its ancestors again
            tenant.with_ancestors(row, subject.opened)
    subject.sessions = [(_with_handles(subject, info, row), row) for info, row in subject.sessions]
    return subject


def _with_handles(subject: Subject, info: SessionInfo, row: StreamRow) -> SessionInfo:
    if row.parent and (parent := subject.opened.get(row.parent) or subject.history(row).stream.parent):
        info = replace(info, parent=parent.handle)
    return replace(info, id=subject.tenant.open(row).handle) if row.is_gone else info


def _parents_first(sessions: list[tuple[SessionInfo, StreamRow]]) -> list[tuple[SessionInfo, StreamRow]]:
    """Move each parent before its forks. Times cannot be trusted for that: an import brings its own."""
    waiting, ordered = {row.id: (info, row) for info, row in sessions}, list[tuple[SessionInfo, StreamRow]]()
    for _, row in sessions:
        line, id = [], row.id
        while id in waiting:
            line.append(waiting.pop(id))
            id = line[-1][1].parent
        ordered += reversed(line)
    return ordered
