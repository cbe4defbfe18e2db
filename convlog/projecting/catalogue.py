"""Says how each projection stands, and adds up and drops stored tables."""

from collections.abc import Sequence
from datetime import date

from msgspec.structs import replace

from convlog.errors import Error, InvalidInputError, NotFoundError
from convlog.projecting import queries
from convlog.projecting.plugins import OWN_PACKAGE, Plugins
from convlog.projecting.projection import Fold, Table
from convlog.projecting.reports import Status
from convlog.projecting.stored import obstructed
from convlog.projecting.versions import Version, Versions, layout_of
from convlog.repository.database import Database
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import ADMIN
from convlog.stores.tables import FOREVER, Cursor


def statuses(database: Database, plugins: Plugins, tenant: Tenant | None) -> list[Status]:
    stored = queries.layout_names(database.store)
    found = [_in_code(plugins, name) for name in sorted({*plugins.names(), *stored})]
    found = [Status(each.name, None, None) if _is_anothers(database, plugins, each) else each for each in found]
    return [_in_store(tenant, status) if tenant and status.name in stored else status for status in found]


def daily(database: Database, tenant: Tenant | None, name: str, column: str, since: date) -> dict[date, int | None]:
    versions = Versions(database.store, name)
    live = versions.live()
    if not (tenant and live and versions.cursor(live.number, tenant.id) and versions.exists(live)):
        raise NotFoundError(f"table {name!r} is not stored; `convlog follow {name}` stores it")
    if live.layout.columns.get("day") != "date" or live.layout.columns.get(column) != "integer":
        raise InvalidInputError(f"table {name!r} needs a date column 'day' and an int column {column!r}")
    return queries.daily_sums(database.store, name, tenant.id, column, since)


def drop(database: Database, tenants: Sequence[Tenant], name: str, number: int | None) -> bool:
    """Remove these tenants' rows from one version or all, and each table that then holds no tenant.

    False if none was stored.
    """
    store, versions, ids = database.store, Versions(database.store, name), {tenant.id for tenant in tenants}
    found = False
    for each in list(versions.all()) if number is None else [number]:
        with store.transaction():  # for each version, since Citus lets no role delete rows beside the owner's DROP
            queries.lock_layouts(store)
            if (version := versions.all().get(each)) is None:
                continue
            having = versions.cursors(version.number).keys()
            found = found or bool(having & ids) or not having
            if having <= ids or not versions.exists(version):
                store.tables.drop(version.table)
                versions.forget(version)
                continue
            for tenant in having & ids:
                queries.delete_rows(store, version.table, tenant, -1, FOREVER)
                versions.entry(version.number).drop_cursor(tenant)
    store.tables.sweep()
    return found


def _in_code(plugins: Plugins, name: str) -> Status:
    if name not in plugins.names():
        return Status(name, None, None)
    try:
        plugin = plugins.get(name)
    except Error as error:
        return Status(name, None, None, error=str(error))
    return Status(name, "fold" if isinstance(plugin, Fold) else "table", plugin.version)


def _is_anothers(database: Database, plugins: Plugins, status: Status) -> bool:
    """Whether the table that is stored under a built-in one's name was made by other code, and not by an older one."""
    if status.shape != "table" or not type(table := plugins.get(status.name)).__module__.startswith(OWN_PACKAGE):
        return False
    live = Versions(database.store, status.name).live()
    return (
        isinstance(table, Table)
        and live is not None
        and live.number >= table.version
        and live.layout != layout_of(table)
    )


def _in_store(tenant: Tenant, status: Status) -> Status:
    versions = Versions(tenant.store, status.name)
    for version in versions.all().values():
        if cursor := versions.cursor(version.number, tenant.id):
            if not versions.exists(version):
                return replace(status, error=f"its table was dropped; `convlog follow {status.name}` stores it again")
            error = _failure(tenant, cursor) or _obstacle(tenant, version) or status.error
            status = replace(status, lag=_lag(tenant, cursor), error=error)
            if version.live:
                table = tenant.store.tables.qualified(status.name)
                status = replace(status, table=table, stored_version=version.number)
            else:
                status = replace(status, building=version.number)
    return status


def _lag(tenant: Tenant, cursor: Cursor) -> int:
    found = tenant.find(ADMIN, "", "")
    admin = found[0].id if found else 0  # no projection is given its events, so they are not lag
    return queries.count_after(tenant.store, tenant.id, cursor.position, but=admin)


def _failure(tenant: Tenant, cursor: Cursor) -> str | None:
    if cursor.failure is None:
        return None
    if place := queries.event_at(tenant.store, tenant.id, cursor.failed_position or 0):
        id, version = place
        stream = tenant.streams([id]).get(id)
        if stream and stream.session:
            return f"{cursor.failure} at session {stream.session!r}, version {version}"
    return f"{cursor.failure} at position {cursor.failed_position}"


def _obstacle(tenant: Tenant, version: Version) -> str | None:
    name = version.layout.name
    found = None if version.live else queries.Catalogued(tenant.store, name, version.number).obstacle()
    return obstructed(name, version.number, found) if found else None
