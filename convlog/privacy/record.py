"""Reads the administrative record as actions, and finds some among them."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from convlog.domain.events import Administered
from convlog.privacy import targets
from convlog.repository import admin
from convlog.repository.overview import EXPORT_FAILED, VERIFY
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import SESSION, USER

_PAGE = 200
_READS = ("view", "export", EXPORT_FAILED)  # which cover the whole tenant if they name nobody


class Action(msgspec.Struct, frozen=True):
    """Something that was done to the log. Whoever has since been erased is no longer named."""

    action: str
    user: str | None
    session: str | None
    actor: str | None
    reason: str | None
    time: datetime
    data: Any
    number: int  # its place in the record
    sessions: list[str] = []  # these two name what a view or an export of several covered, in place of the two above
    users: list[str] = []
    targets: int = 0  # how many users and sessions it was about, erased ones too
    failed: bool = False  # an export that broke off, though some of it may have left

    @property
    def scope(self) -> str:
        """What it was done to, in words."""
        if self.user is not None or self.session is not None:
            return f"user {self.user!r}" if self.session is None else f"session {self.session!r}"
        if self.action not in (*_READS, VERIFY):
            totals = self.data if isinstance(self.data, dict) else {}
            return _counts({noun: totals.get(f"{noun}s", 0) for noun in ("user", "session")})
        erased = self.targets - len(self.users) - len(self.sessions)
        parts = [_counts({"user": len(self.users), "session": len(self.sessions)}), erased and f"{erased:,} erased"]
        return ", ".join(str(part) for part in parts if part) or "the whole tenant"


def as_actions(tenant: Tenant, events: Iterable[Administered]) -> Iterator[Action]:
    """An entry about a single user or session names them, and so does a view or an export of several."""
    failed = cache(lambda: set(admin.overview(tenant).failed_exports))
    for page in pages(events, _PAGE):
        streams = tenant.streams({id for event in page for id in _shown(event)})
        for event in page:
            about = [streams[id] for id in _shown(event) if id in streams]
            users = sorted(stream.name for stream in about if stream.type == USER)
            sessions = sorted(stream.handle for stream in about if stream.session)
            action = Action(event.action, None, None, event.actor, event.reason, event.time, event.data, event.version)
            broke_off = event.action == "export" and event.version in failed()
            action = replace(action, targets=len(event.targets), failed=broke_off)
            if len(event.targets) == 1:
                yield replace(action, user=next(iter(users), None), session=next(iter(sessions), None))
            else:
                yield replace(action, users=users, sessions=sessions)


def newest(tenant: Tenant, before: int | None, after: int, size: int) -> Iterator[Administered]:
    """The entries between two numbers, newest first. The first read takes `size` of them, and later ones take more."""
    while page := admin.page(tenant, before, size):
        yield from (event for event in page if event.version > after)
        before, size = page[-1].version, _PAGE
        if before <= after + 1:
            return


def concerning(tenant: Tenant, user: str | None, session: str | None) -> Callable[[Administered], bool]:
    """Tests whether an entry is about a session, and about a user or any of that user's sessions."""
    wanted = []
    if session is not None:
        row = targets.find(tenant, SESSION, session)
        wanted.append({row.id} if row else set())
    if user is not None:
        row = targets.find(tenant, USER, user)
        wanted.append({row.id, *targets.Scope(tenant).sessions_of(row.id)} if row else set())
    return lambda event: not any(ids.isdisjoint(event.targets) for ids in wanted)


def _shown(event: Administered) -> list[int]:
    return event.targets if len(event.targets) == 1 or event.action in _READS else []


def _counts(totals: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {noun}{'' if count == 1 else 's'}" for noun, count in totals.items() if count)
