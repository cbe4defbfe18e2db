"""Lists fork families by when their newest message was said, from the index that `said.py` keeps.

A listing keeps the order that held when it began, so a conversation that is written to between two pages is neither
skipped nor repeated.
"""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from convlog.conversations import cursors, queries, said, times
from convlog.conversations.branches import Branches, Family
from convlog.conversations.queries import EARLIEST, LATEST, FamilyTime, Place
from convlog.domain.values import from_micros
from convlog.repository.tenant import Tenant

_LARGEST_PAGE = 800
_END: Place = (EARLIEST, 0)


class ConversationInfo(msgspec.Struct, frozen=True):
    """A fork family. If all of it is deleted, `id` and `current` are opaque ids."""

    id: str  # its first branch that is not deleted
    user: str | None
    title: str | None  # the first branch's, or else the current one's
    current: str  # the id of the branch to show
    archived: bool  # whether the current branch is
    deleted: bool
    created: datetime  # if it was imported, in its source
    updated: datetime  # when its newest message was said, in any branch; with none, `created`
    cursor: str  # pass it as `after` to go on from here


def newest(
    tenant: Tenant, user: str | None, owner: int | None, deleted: bool, cursor: tuple[int, ...] | None, size: int
) -> Iterator[ConversationInfo]:
    """The families of a tenant, or of the user whose stream is `owner`. A cursor is a position, a time and a root."""
    end = said.catch_up(tenant)
    began, before = (cursor[0], (cursor[1], cursor[2])) if cursor else (end, (LATEST, LATEST))
    moved, earlier = set[int](), dict[int, FamilyTime]()  # those that changed since `began`, and their times then
    while before > _END:
        page = queries.families(tenant, owner, began, deleted, before, size)
        last = page[-1] if len(page) == size else _END
        changed = queries.changed_families(tenant, owner, began) - moved
        moved, earlier = moved | changed, earlier | times.of_families(tenant, changed, began)
        places = {root: each.time for root, each in earlier.items() if last <= (each.time, root) < before}
        places |= {root: time for time, root in page}
        families = Branches(tenant, user).families(places)
        for time, root in sorted(((places[root], root) for root in families), reverse=True):
            yield _described(families[root], began, (time, root))
        before, size = last, min(size * 2, _LARGEST_PAGE)


def _described(family: Family, began: int, place: Place) -> ConversationInfo:
    root, left, current, _ = family
    titles = (branch.info.title for branch in (*left[:1], current, *left[1:], root))
    return ConversationInfo(
        id=(left[0] if left else root).handle,
        user=root.info.user,
        title=next(filter(None, titles), None),
        current=current.handle,
        archived=current.info.archived,
        deleted=not left,
        created=root.info.created,
        updated=from_micros(place[0]),
        cursor=cursors.of(began, *place),
    )
