"""Lists fork families by their newest write, from the same index that lists sessions.

A family stands where its newest branch does. A listing keeps the order that held when it began, so a conversation that
is written to between two pages is neither skipped nor repeated.
"""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from convlog.conversations import cursors, queries
from convlog.conversations.branches import Branches, Family
from convlog.conversations.queries import EARLIEST, LATEST, Activity, Place
from convlog.domain.values import from_micros
from convlog.repository.tenant import Tenant

_LARGEST_PAGE = 800


class ConversationInfo(msgspec.Struct, frozen=True):
    """A fork family. If all of it is deleted, `id` and `current` are opaque ids."""

    id: str  # its first branch that is not deleted
    user: str | None
    title: str | None  # the first branch's, or else the current one's
    current: str  # the id of the branch to show
    archived: bool  # whether the current branch is
    deleted: bool
    created: datetime  # if it was imported, in its source
    updated: datetime  # the last write to any of its branches
    cursor: str  # pass it as `after` to go on from here


class Listing:
    """The families of a tenant, or of the user whose stream is `owner`, newest first."""

    def __init__(
        self, tenant: Tenant, user: str | None, owner: int | None, deleted: bool, cursor: tuple[int, ...] | None
    ) -> None:
        self._tenant, self._user, self._owner, self._with_deleted = tenant, user, owner, deleted
        self._began = cursor[0] if cursor else LATEST  # the newest write that the order takes in
        self._resumed: Place | None = (cursor[1], cursor[2]) if cursor else None
        self._listed: set[int] = set()  # roots
        self._crowded: set[int] = set()  # those of them that came up again, and that the store is asked to pass over
        self._times: dict[int, int | None] = {}  # of the branches that were written to since, their time at `_began`

    def rows(self, size: int) -> Iterator[ConversationInfo]:
        before: Place | None = self._resumed or (LATEST, LATEST)
        while before:
            page, before = self._page(before, size)
            branches = Branches(self._tenant, self._user)
            newest = self._newest(page, branches)
            families = branches.families([each.root for each in newest])
            yield from (self._described(families[each.root], each) for each in newest if each.root in families)
            size = min(size * 2, _LARGEST_PAGE) if len(newest) == len(page) else max(size, 50)

    def _page(self, before: Place, size: int) -> tuple[list[Activity], Place | None]:
        """Some branches, newest first, and where the next page begins."""
        tenant, owner = self._tenant, self._owner
        page = queries.active(tenant, owner, EARLIEST, before, self._crowded, size)
        end = page[-1][:2] if len(page) == size else None
        others = queries.deleted(tenant, owner) if self._with_deleted else []
        if self._began == LATEST:
            self._began = max((each.time for each in (*page, *others)), default=0)
        else:
            others += queries.active(tenant, owner, self._began + 1, (LATEST, LATEST), (), 2**31 - 1)
        page += [each for each in self._as_they_were(others) if (end or (EARLIEST, 0)) <= each[:2] < before]
        return sorted(page, reverse=True), end

    def _as_they_were(self, branches: list[Activity]) -> list[Activity]:
        if moved := {each.stream for each in branches if each.time > self._began} - self._times.keys():
            self._times |= queries.times_at(self._tenant, moved, self._began)
        times = ((each, self._times.get(each.stream, each.time)) for each in branches)
        return [each._replace(time=time) for each, time in times if time is not None]

    def _newest(self, page: list[Activity], branches: Branches) -> list[Activity]:
        """The newest branch of each family that has not been listed yet."""
        if self._resumed and (roots := {each.root for each in page} - self._listed):
            later = queries.branches_since(self._tenant, roots, self._resumed[0])
            later = [each for each in later if self._with_deleted or not each.deleted or each.time > self._began]
            self._firsts([each for each in self._as_they_were(later) if each[:2] >= self._resumed], branches)
        newest = self._firsts(page, branches)
        self._crowded = {each.root for each in page if each.stream != each.root} & self._listed
        return newest

    def _firsts(self, page: list[Activity], branches: Branches) -> list[Activity]:
        """Note each new family as listed, and return its first branch here that is not set aside."""
        branches.read({each.root: each.stream for each in page[::-1] if each.root not in self._listed}.values())
        firsts = []
        for each in page:
            if each.root in self._listed:
                continue
            if each.stream not in branches.known:
                branches.read(other.stream for other in page if other.root not in self._listed)
            if (branch := branches.known[each.stream]) and not branch.aside:
                self._listed.add(each.root)
                firsts.append(each)
        return firsts

    def _described(self, family: Family, newest: Activity) -> ConversationInfo:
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
            updated=from_micros(newest.time),
            cursor=cursors.of(self._began, newest.time, newest.stream),
        )
