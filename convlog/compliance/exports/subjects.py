"""Chooses what an export is about, fixes where each part of it ends, and records the export."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from convlog.compliance import targets
from convlog.domain.events import Administered
from convlog.errors import ConflictError, ErasedError, NotFoundError, TamperedError
from convlog.repository import admin, listing
from convlog.repository.handles import TenantRef
from convlog.repository.listing import SessionInfo
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER
from convlog.stores.records import StreamRow

_PAGE = 200


class Subject(msgspec.Struct):
    """A user and their sessions, oldest first, or one session."""

    tenant: Tenant
    name: str
    user: StreamRow | None
    sessions: list[tuple[SessionInfo, StreamRow]]

    @property
    def rows(self) -> list[StreamRow]:
        return ([self.user] if self.user else []) + [row for _, row in self.sessions]

    @contextmanager
    def recorded(self, request: Administered) -> Iterator[None]:
        """The record comes first, since an export that breaks off has still let data out."""
        admin.record(self.tenant, replace(request, targets=[self.rows[0].id]))
        try:
            yield
        except (TamperedError, ErasedError):
            self._check_steady()
            raise
        self._check_steady()

    def _check_steady(self) -> None:
        if any(targets.overtaken(self.tenant, rows) for rows in pages(self.rows, _PAGE)):
            raise ConflictError(
                f"an erasure or redaction reached {self.name!r} during the export; discard it, and export again"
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
        rows = {tenant.open(found).name: found for found in scope.rows(ids)}
        infos = listing.describe(tenant, [*rows.values()], name if subject.user else None)
        subject.sessions += [(info, rows[info.id]) for info in infos]
    if not subject.rows:
        raise ErasedError(f"session {name!r} was erased")
    subject.sessions.sort(key=lambda session: session[0].created)
    return subject
