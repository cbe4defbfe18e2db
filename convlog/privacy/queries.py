"""The queries of erasure, redaction and retention. Those that write belong in a transaction of the store's owner."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from convlog.conversations.queries import drop_family_times
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import Row
from convlog.stores.records import as_json


class Taken(NamedTuple):
    """A row of `marks`: the name that is taken in a scope, and the event that took it."""

    scope: int
    name: int
    stream: int
    version: int


def count_facts(tenant: Tenant, streams: Iterable[int]) -> int:
    """How many events of these streams set or forgot a fact."""
    return int(tenant.store.query("count_facts", tenant=tenant.id, ids=as_json(list(streams)))[0][0])


def inactive_users(tenant: Tenant, until: int, after: int, limit: int) -> list[int]:
    """Users with no event since a time, of their own or in a session, in the order of their ids."""
    rows = tenant.store.query("inactive_users", tenant=tenant.id, until=until, after=after, limit=limit)
    return [id for (id,) in rows]


def advance_epoch(tenant: Tenant) -> None:
    """Wait for rows that are being stored from the tenant's events, and void those that were read and not stored."""
    tenant.store.query("advance_epoch", tenant=tenant.id)


def void_states(tenant: Tenant, streams: Iterable[int]) -> None:
    """Drop these streams' snapshots, and make every process drop what it has cached of them."""
    ids = as_json(list(streams))
    tenant.store.query("advance_epochs", tenant=tenant.id, ids=ids)
    tenant.store.query("drop_all_snapshots", tenant=tenant.id, ids=ids)


def destroy_keys(tenant: Tenant, streams: Iterable[int]) -> None:
    """Delete these streams' names, keys, reservations and times, and file the streams as erased."""
    ids = as_json(streams := list(streams))
    tenant.store.query("drop_names", tenant=tenant.id, ids=ids)
    tenant.store.query("drop_marks", tenant=tenant.id, ids=ids)
    tenant.store.query("drop_said", tenant=tenant.id, ids=ids)
    drop_family_times(tenant, streams)
    tenant.store.query("mark_erased", tenant=tenant.id, ids=ids)


def rename_reservation(tenant: Tenant, scope: int, old: int, new: int) -> list[Taken]:
    return [Taken(*row) for row in tenant.store.query("rename_mark", tenant=tenant.id, scope=scope, old=old, new=new)]


def reservations(tenant: Tenant) -> Iterator[list[Taken]]:
    """All of a tenant's, a page at a time."""
    scope = name = -(2**63)
    while page := [Taken(*row) for row in tenant.store.query("marks_after", tenant=tenant.id, scope=scope, name=name)]:
        yield page
        scope, name = page[-1].scope, page[-1].name


def count_reservations(tenant: Tenant) -> int:
    return int(tenant.store.query("count_marks", tenant=tenant.id)[0][0])


def deletion(tenant: Tenant, stream: int) -> Row | None:
    """A session's `deleted` event, which is its last or close to it."""
    return next((Row(*row) for row in tenant.store.query("deletion", tenant=tenant.id, stream=stream)), None)
