"""Copies a tenant's rows, as they are, into another store. Only the record of the tenant's key is sealed anew."""

from collections.abc import Callable
from typing import Any

import msgspec

from convlog.errors import ConflictError, InvalidInputError, UnavailableError
from convlog.privacy import scanning
from convlog.progress import Counter
from convlog.repository.database import Database, tenant_record
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import DELETED, SESSION
from convlog.stores.contract import PAGE_ROWS, Disconnected

TABLES = ("streams", "names", "marks", "snapshots", "events")


class Copied(msgspec.Struct):
    keyed: bool  # whether the copy is sealed with a key
    sessions: int = 0
    events: int = 0


def check(name: str, target: Database) -> None:
    if not target.store.is_owner():
        raise UnavailableError("the target's database role can only read and append; connect as the store's owner")
    if target.tenant(name, create=False):
        raise _taken(name)


def check_masked(tenant: Tenant) -> None:
    """Sealed events cannot be masked on the way, so a log with detectors copies only a tenant that passes them."""
    if tenant.database.screen is None:
        return
    report = scanning.Scan(dry_run=True)
    scanning.Scanner(tenant, scanning.finder(tenant.database, None), report, Counter(None)).scan(None)
    if names := sorted({finding.detector for finding in report.findings}):
        raise InvalidInputError(
            f"tenant {tenant.name!r} holds what this log masks ({', '.join(names)}), so nothing was copied; "
            "run `convlog scan --redact` first, or copy it as it is without `mask` and CONVLOG_MASK"
        )


def copy(tenant: Tenant, target: Database, progress: Callable[[int], object]) -> Copied:
    """Events get new positions in the same order, and no reader sees the tenant until all of it is there."""
    ring, holder = tenant.renew(), target.renew()
    record = tenant_record(holder, tenant.name, tenant.id, ring, tenant.database.keeps_name(tenant.id))
    report, sent = Copied(target.keyed), False
    try:
        with tenant.store.frozen() as read, target.store.transaction():
            if not target.store.tenants.adopt(record):
                raise _taken(tenant.name)
            target.store.repair_positions()
            for table in TABLES:
                columns, rows = read(f"copy_{table}", tenant.id)
                for page in pages(rows, PAGE_ROWS, _weight):
                    target.store.load(table, columns, page)
                    if table == "events":
                        report.events += len(page)
                        progress(len(page))
                    elif table == "streams":
                        report.sessions += sum(row[columns.index("type")] in (SESSION, DELETED) for row in page)
            if tenant.renew().id != ring.id or target.renew() is not holder:
                raise ConflictError("a key was changed during the copy, so nothing was copied; run it again")
            sent = True
    except Disconnected as error:  # the commit's reply may be what was lost
        if not (sent and target.tenant(tenant.name, create=False)):
            raise UnavailableError(f"{error}; nothing was copied, so run it again") from None
    return report


def _taken(name: str) -> ConflictError:
    return ConflictError(f"the target already has tenant {name!r}, so nothing was copied; name a store that lacks it")


def _weight(row: Any) -> int:
    """A row's last column is its only large one."""
    return len(row[-1]) if isinstance(row[-1], bytes) else 0
