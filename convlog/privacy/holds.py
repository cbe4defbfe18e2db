"""Legal holds."""

from msgspec.structs import replace

from convlog.domain.events import Administered
from convlog.errors import NotFoundError
from convlog.privacy import targets
from convlog.privacy.record import Action, as_actions
from convlog.repository import admin
from convlog.repository.handles import TenantRef
from convlog.repository.tenant import Tenant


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
