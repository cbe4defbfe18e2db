"""The queries of conversations, and of the index of when things were said."""

from collections.abc import Iterable
from typing import NamedTuple

from convlog.repository.tenant import Tenant
from convlog.sealing.streams import DELETED
from convlog.stores.records import as_json

EARLIEST, LATEST = -(2**63), 2**63 - 1

Place = tuple[int, int]  # in a list by time: a time, and a stream's id to settle a tie
Days = dict[tuple[int, int], tuple[int, int]]  # by stream and day, the first and last time that something was said


class Activity(NamedTuple):
    """A branch's last write."""

    time: int
    stream: int
    root: int
    deleted: bool = False


class Fork(NamedTuple):
    stream: int
    parent: int
    base: int
    rewrites: bool  # it has retracted, replaced or removed a message


def active(
    tenant: Tenant, owner: int | None, since: int, before: Place, skip: Iterable[int], limit: int
) -> list[Activity]:
    """Sessions, or one user's, newest first. The families whose roots are in `skip` are left out."""
    page = {"since": since, "time": before[0], "stream": before[1], "ids": as_json([*skip]), "limit": limit}
    if owner is None:
        return [Activity(*row) for row in tenant.store.query("active", tenant=tenant.id, **page)]
    return [Activity(*row) for row in tenant.store.query("active_of_user", tenant=tenant.id, owner=owner, **page)]


def deleted(tenant: Tenant, owner: int | None) -> list[Activity]:
    rows = tenant.store.query("deleted_branches", tenant=tenant.id, first=owner or 0, last=owner or LATEST)
    return [Activity(time, stream, root, True) for time, stream, root in rows]


def branches_since(tenant: Tenant, roots: Iterable[int], since: int) -> list[Activity]:
    rows = tenant.store.query("branches_since", tenant=tenant.id, ids=as_json([*roots]), since=since)
    return [Activity(time, stream, root, type == DELETED) for time, stream, root, type in rows]


def times_at(tenant: Tenant, streams: Iterable[int], micros: int) -> dict[int, int | None]:
    """When each had last been written to at an instant. None for one that began later."""
    return dict(tenant.store.query("times_at", tenant=tenant.id, ids=as_json([*streams]), micros=micros))


def last_switches(tenant: Tenant, roots: Iterable[int], *, any: bool = False) -> list[tuple[int, int]]:
    """Each root with the number of its family's newest switch: to a branch that is not gone, or to `any`."""
    rows = tenant.store.query("last_switches", tenant=tenant.id, ids=as_json([*roots]), any=any)
    return [(root, number) for root, number in rows if number]


def switched_to(tenant: Tenant, root: int) -> list[int]:
    """The branches of a family that were ever switched to, the latest first."""
    return [id for (id,) in tenant.store.query("switched_to", tenant=tenant.id, root=root)]


def forks_from(tenant: Tenant, root: int, base: int) -> list[Fork]:
    """A family's forks that inherit a version."""
    return [Fork(*row) for row in tenant.store.query("forks_from", tenant=tenant.id, root=root, base=base)]


def users_after(tenant: Tenant, after: int, limit: int) -> list[int]:
    return [id for (id,) in tenant.store.query("users_after", tenant=tenant.id, after=after, limit=limit)]


def said_end(tenant: Tenant) -> int:
    """The position up to which the index of when things were said is filled in."""
    return next((position for (position,) in tenant.store.query("said_end", tenant=tenant.id)), 0)


def put_said(tenant: Tenant, position: int, days: Days) -> None:
    """Widen the stored days by these, which reach up to a position. Doing it twice changes nothing."""
    with tenant.store.transaction():
        tenant.store.query("put_said_end", tenant=tenant.id, position=position)
        tenant.store.query("put_said", tenant=tenant.id, days=as_json([(*key, *span) for key, span in days.items()]))


def said_before(tenant: Tenant, owner: int | None, since: int, until: int, before: Place, limit: int) -> list[Place]:
    """Sessions, or one user's, each at the end of its last day that overlaps a period, newest first."""
    page = {"since": since, "until": until, "time": before[0], "stream": before[1], "limit": limit}
    if owner is None:
        return tenant.store.query("said_before", tenant=tenant.id, **page)
    return tenant.store.query("said_by_user", tenant=tenant.id, owner=owner, **page)


def said_rows(tenant: Tenant, first: int, last: int) -> tuple[Days, dict[int, int]]:
    """The stored days of the streams with these ids, and the last version of each that they should cover."""
    rows = tenant.store.query("said_rows", tenant=tenant.id, first=first, last=last)
    days = {(stream, day): (earliest, latest) for stream, day, earliest, latest in rows if day is not None}
    return days, {stream: version for stream, day, _, version in rows if day is None and version is not None}
