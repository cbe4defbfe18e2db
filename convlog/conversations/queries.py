"""The queries of conversations, and of the index of when things were said."""

from collections.abc import Iterable
from typing import NamedTuple

from convlog.repository.tenant import Tenant
from convlog.stores.records import as_json

EARLIEST, LATEST = -(2**63), 2**63 - 1

Place = tuple[int, int]  # in a list by time: a time, and a stream's id to settle a tie
Days = dict[tuple[int, int], tuple[int, int]]  # by stream and day, the first and last time that something was said


class FamilyTime(NamedTuple):
    """When a family's newest message was said or, if it is not `spoken` in, when it began. The greater is the newer."""

    spoken: bool
    time: int


class FamilyRow(NamedTuple):
    owner: int
    position: int  # how far the index had come when the time last changed
    time: FamilyTime


class Fork(NamedTuple):
    stream: int
    parent: int
    base: int


class Rewrite(NamedTuple):
    root: int
    stream: int
    position: int  # 0 if it is from the table, and not from the events


def families(tenant: Tenant, owner: int | None, began: int, deleted: bool, before: Place, limit: int) -> list[Place]:
    """Families, or one user's, newest first. Those whose time changed after the position `began` are left out."""
    page = {"began": began, "deleted": deleted, "time": before[0], "root": before[1], "limit": limit}
    if owner is None:
        return tenant.store.query("families", tenant=tenant.id, **page)
    return tenant.store.query("families_of_user", tenant=tenant.id, owner=owner, **page)


def changed_families(tenant: Tenant, owner: int | None, position: int) -> set[int]:
    rows = tenant.store.query("changed_families", tenant=tenant.id, owner=owner or 0, position=position)
    return {root for (root,) in rows}


def family_rows(tenant: Tenant, first: int, last: int) -> dict[int, FamilyRow]:
    rows = tenant.store.query("family_time_rows", tenant=tenant.id, first=first, last=last)
    return {root: FamilyRow(owner, position, FamilyTime(*time)) for root, owner, position, *time in rows}


def drop_family_times(tenant: Tenant, streams: Iterable[int]) -> None:
    """Drop the times of the families that these streams belong to."""
    tenant.store.query("drop_family_times", tenant=tenant.id, ids=as_json([*streams]))


def last_sayings(tenant: Tenant, streams: Iterable[int], position: int) -> dict[int, int]:
    """The version of each one's last message up to a position or, in a root that has none, of its start."""
    rows = tenant.store.query("last_sayings", tenant=tenant.id, ids=as_json([*streams]), position=position)
    return {stream: version for stream, version in rows if version is not None}


def written_after(tenant: Tenant, streams: Iterable[int], position: int) -> set[int]:
    rows = tenant.store.query("written_after", tenant=tenant.id, ids=as_json([*streams]), position=position)
    return {stream for (stream,) in rows}


def last_switches(tenant: Tenant, roots: Iterable[int], *, any: bool = False) -> list[tuple[int, int]]:
    """Each root with the number of its family's newest switch: to a branch that is not gone, or to `any`."""
    rows = tenant.store.query("last_switches", tenant=tenant.id, ids=as_json([*roots]), any=any)
    return [(root, number) for root, number in rows if number]


def switched_to(tenant: Tenant, root: int) -> list[int]:
    """The branches of a family that were ever switched to, the latest first."""
    return [id for (id,) in tenant.store.query("switched_to", tenant=tenant.id, root=root)]


def forks_between(tenant: Tenant, root: int, first: int, until: int) -> list[Fork]:
    """A family's forks whose last inherited version is from `first`, and before `until`."""
    return [
        Fork(*row) for row in tenant.store.query("forks_between", tenant=tenant.id, root=root, first=first, until=until)
    ]


def rewriters(tenant: Tenant, root: int, limit: int) -> list[Rewrite]:
    """A family's rows of the table, and the first `limit` rewrites of any family that the table lacks."""
    return [Rewrite(*row) for row in tenant.store.query("rewriters", tenant=tenant.id, root=root, limit=limit)]


def put_rewriters(tenant: Tenant, rewrites: list[Rewrite]) -> None:
    with tenant.store.transaction():  # sorted, so that two readers cannot deadlock
        tenant.store.query("put_rewriters", tenant=tenant.id, rows=as_json(sorted(rewrites)))


def rewriters_are_wrong(tenant: Tenant) -> bool:
    return bool(tenant.store.query("rewriters_are_wrong", tenant=tenant.id))


def users_after(tenant: Tenant, after: int, limit: int) -> list[int]:
    return [id for (id,) in tenant.store.query("users_after", tenant=tenant.id, after=after, limit=limit)]


def said_end(tenant: Tenant) -> int:
    """The position up to which the index of when things were said is filled in."""
    return next((position for (position,) in tenant.store.query("said_end", tenant=tenant.id)), 0)


def put_said(
    tenant: Tenant, after: int, position: int, days: Days, times: dict[int, FamilyTime], afresh: Iterable[int]
) -> int:
    """Add what was said after one position and up to another, unless another reader has. Returns the new end.

    The old times of the families in `afresh` are dropped first.
    """
    store = tenant.store
    with store.transaction():
        store.query("put_said_end", tenant=tenant.id, position=0)  # which locks it
        if (end := said_end(tenant)) != after:
            return end
        store.query("put_said_end", tenant=tenant.id, position=position)
        store.query("put_said", tenant=tenant.id, days=as_json([(*key, *span) for key, span in days.items()]))
        drop_family_times(tenant, afresh)
        listed = as_json([(root, *time) for root, time in times.items()])
        store.query("put_family_times", tenant=tenant.id, position=position, times=listed)
    return position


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
