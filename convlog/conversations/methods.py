"""The methods of `Log` that list sessions, conversations and users."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Literal

import msgspec

from convlog.conversations import cursors, queries, said
from convlog.conversations.listing import ConversationInfo, newest
from convlog.conversations.queries import EARLIEST, LATEST
from convlog.domain import values
from convlog.errors import InvalidInputError
from convlog.repository import listing
from convlog.repository.handles import LogMethods
from convlog.repository.listing import SessionInfo
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER

_PAGE = 50


class UserInfo(msgspec.Struct, frozen=True):
    id: str
    cursor: str  # pass it as `after` to go on from here


class Listings(LogMethods):
    def sessions(
        self,
        *,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        oldest_first: bool = False,
        by: Literal["written", "said"] = "written",
        after: str | None = None,
        trials: bool = False,
    ) -> Iterator[SessionInfo]:
        """Sessions, lazily, newest activity first or else in the order stored. `trials` adds reruns and experiments.

        Their last write is from `since`, and before `until`. With `by="said"` they have a message that was said in
        that time, which for an imported one is its source's, and a row's `cursor` as `after` goes on from that row.
        """
        user, trials = values.optional_name(user, "user"), values.flag(trials, "trials")
        first = EARLIEST if since is None else values.to_micros(since, "since")
        last = LATEST if until is None else values.to_micros(until, "until")
        listed = listing.oldest if values.flag(oldest_first, "oldest_first") else listing.newest
        if by not in ("written", "said"):
            raise InvalidInputError('by must be "written" or "said"')
        if oldest_first if by == "said" else after is not None:
            raise InvalidInputError('after goes only with by="said", and oldest_first only without it')
        cursor, found = cursors.read(after, 2), iter(list[SessionInfo]())
        if by == "written" and (tenant := self._ref.find()):
            found = listed(tenant, user, first, last)
        elif by == "said" and first < last and (scope := self._scope(user)):
            found = said.newest(scope[0], user, scope[1], first, last, cursor)
        return (info for info in found if trials or not info.trial)

    def conversations(
        self,
        *,
        user: str | None = None,
        archived: bool = False,
        deleted: bool = False,
        after: str | None = None,
        limit: int | None = None,
    ) -> Iterator[ConversationInfo]:
        """One row for each fork family, lazily, newest first by its last message in any branch that is no sandbox.

        An imported message counts from its source's time. Feedback, labels, switches and redactions move no row.
        `archived` and `deleted` add those that are. For the next page, pass the last row's `cursor` as `after`.
        """
        user, limit = values.optional_name(user, "user"), values.optional_whole(limit, "limit")
        archived, deleted = values.flag(archived, "archived"), values.flag(deleted, "deleted")
        cursor = cursors.read(after, 3)
        if (scope := self._scope(user)) is None:
            return iter(())
        rows = newest(scope[0], user, scope[1], deleted, cursor, min(limit or _PAGE, 10 * _PAGE))
        return islice((row for row in rows if (archived or not row.archived) and (deleted or not row.deleted)), limit)

    def users(self, *, after: str | None = None) -> Iterator[UserInfo]:
        """Every user, also one who has only facts, lazily, in an order that never changes."""
        cursor, tenant = cursors.read(after, 1), self._ref.find()
        return _users(tenant, cursor[0] if cursor else 0) if tenant else iter(())

    def _scope(self, user: str | None) -> tuple[Tenant, int | None] | None:
        """The tenant, and the user's stream if one is named. None if either does not exist."""
        if (tenant := self._ref.find()) is None or user is None:
            return (tenant, None) if tenant else None
        found = tenant.find(USER, user, "")
        return (tenant, found[0].id) if found else None


def _users(tenant: Tenant, after: int) -> Iterator[UserInfo]:
    while ids := queries.users_after(tenant, after, 4 * _PAGE):
        users = tenant.streams(ids)
        yield from (UserInfo(users[id].name, cursors.of(id)) for id in ids if users[id].type == USER)
        after = ids[-1]
