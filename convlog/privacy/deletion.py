"""Deletes a session for the application. Its events and its key stay, for its forks and for holds, until it is erased.

The `deleted` event is the truth. The directory files the stream as deleted in the same transaction, which frees its
name, and `verify` checks that the two agree.
"""

from collections.abc import Iterator
from contextlib import suppress

from convlog.conversations import switching
from convlog.domain.events import Deleted
from convlog.domain.session import check_unchanged
from convlog.domain.state import State
from convlog.errors import Error
from convlog.privacy import queries, targets
from convlog.projecting import queries as catalogue
from convlog.projecting.plugins import Plugins
from convlog.projecting.versions import Versions
from convlog.repository import admin, families, heads, trials
from convlog.repository.handles import SessionRef
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import open_alone
from convlog.sealing.streams import SESSION
from convlog.stores.records import StreamRow

NOT_ON_RECORD = "it is filed as deleted, but its deletion is not on record"


def delete(
    ref: SessionRef, draft: Deleted, unchanged_since: int | None, plugins: Plugins, family: bool = False
) -> str | None:
    """Returns the session's opaque id, or None if it has not started."""
    head = ref.current()
    if head is None and (known := ref.tenant.find()) and known.store.confirm(known.id):
        head = ref.current()  # a failover could have lost an earlier try's deletion
    if head is None:
        check_unchanged(State(id=ref.name), unchanged_since)
        return None
    tenant = head.history.tenant

    def work(row: StreamRow) -> bool:
        if row.type == SESSION:
            check_unchanged(State(id=ref.name, version=row.tip.version), unchanged_since)
            if not family:
                switching.hand_over(tenant, [row], draft.actor)
            carry_out(tenant, row, draft.unsaved(), plugins)
        for other in _going_too(tenant, row, family):
            carry_out(tenant, other, draft.unsaved(), plugins)
        return row.type == SESSION

    families.with_root_locked(ref, head, work)
    heads.forget(tenant, ref.name)
    return head.id


def _going_too(tenant: Tenant, row: StreamRow, family: bool) -> list[StreamRow]:
    """Lock and return a session's trials, which no listing would show, or its whole `family`. Its root is locked."""
    rows = tenant.store.directory.family(tenant.id, row.root)
    if not family:
        rows = targets.trials_of([row.id], rows, trials.among(tenant, rows))
    if not (ids := [other.id for other in rows if other.type == SESSION]):
        return []
    tenant.store.lock(tenant.id, ids)
    return [other for other in tenant.store.directory.rows(tenant.id, ids) if other.type == SESSION]


def carry_out(tenant: Tenant, row: StreamRow, event: Deleted, plugins: Plugins) -> None:
    """Delete a session that this transaction has locked, after its user."""
    admin.append(tenant, tenant.open(row), row, event)
    tenant.store.file_as_deleted(tenant.id, row)
    tenant.store.tables.purge(tenant.id, [row.id], spared=set(_keeping_tables(tenant, plugins)))


def confirm(tenant: Tenant, row: StreamRow) -> None:
    """How a stream is filed is not sealed, so its own events must agree before it is treated as deleted for good."""
    stream, stored = tenant.open(row), queries.deletion(tenant, row.id)
    if stored is None:
        raise stream.tampered(NOT_ON_RECORD)
    open_alone(stored, {row.id: stream})


def _keeping_tables(tenant: Tenant, plugins: Plugins) -> Iterator[str]:
    """The stored tables that keep a deleted session's rows, as far as this process can tell.

    If it lacks the code of such a table, the follower stores the rows again when it reaches the deletion.
    """
    for name in catalogue.layout_names(tenant.store):
        keeps = False
        with suppress(Error):
            keeps = getattr(plugins.get(name), "keeps_deleted", False)
        versions = Versions(tenant.store, name).all().values()
        yield from (version.table for version in versions if keeps or version.layout.searchable)
