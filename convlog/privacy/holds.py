"""Legal holds, and the record of everything administrative."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from convlog.domain.events import Administered
from convlog.errors import NotFoundError
from convlog.privacy import targets
from convlog.repository import admin
from convlog.repository.handles import TenantRef
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER

_PAGE = 200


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
    sessions: list[str] = []  # these two name what a batch of views covered, in place of `session` and `user`
    users: list[str] = []


def set_hold(ref: TenantRef, type: str, name: str, request: Administered) -> Action:
    """Hold or release, as the request says. A second hold replaces the first."""
    tenant, _ = targets.require(ref, type, name)
    with admin.locked(tenant):
        _, row = targets.require(ref, type, name)  # an erasure may have come first
        if request.action == "release" and row.id not in admin.holds(tenant):
            raise NotFoundError(f"{type} {name!r} is not under a hold")
        admin.record(tenant, event := replace(request, targets=[row.id]))
    return next(as_actions(tenant, [event]))


def standing(tenant: Tenant) -> list[Action]:
    """A receipt can hold a user or a session that is newer than a restored backup. Such a hold is not listed."""
    held = admin.holds(tenant)
    return list(as_actions(tenant, admin.at(tenant, (held[row.id] for row in targets.Scope(tenant).rows(held)))))


def as_actions(tenant: Tenant, events: Iterable[Administered]) -> Iterator[Action]:
    """An entry about a single user or session names them, and so does a batch of views."""
    for page in pages(events, _PAGE):
        streams = tenant.streams({id for event in page for id in _shown(event)})
        for event in page:
            about = [streams[id] for id in _shown(event) if id in streams]
            users = sorted(stream.name for stream in about if stream.type == USER)
            sessions = sorted(stream.handle for stream in about if stream.session)
            action = Action(event.action, None, None, event.actor, event.reason, event.time, event.data, event.version)
            if len(event.targets) == 1:
                yield replace(action, user=next(iter(users), None), session=next(iter(sessions), None))
            else:
                yield replace(action, users=users, sessions=sessions)


def _shown(event: Administered) -> list[int]:
    return event.targets if len(event.targets) == 1 or event.action == "view" else []
