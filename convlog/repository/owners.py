"""Finds or starts the stream of a user, which a new session is filed under."""

from convlog.domain.events import Started
from convlog.errors import ConflictError
from convlog.repository import batches, users
from convlog.repository.tenant import Tenant
from convlog.repository.users import User
from convlog.sealing.streams import USER
from convlog.stores.records import StreamRow

_TRIES = 12


def note(tenant: Tenant, name: str, row: StreamRow | None) -> int:
    """Remember what a look-up of a user found, and return their stream's id, or 0 if they have none."""
    id = tenant.open(row).id if row else 0
    tenant.cache.put((tenant.id, "owner", name), id, 300)
    return id


def guess(tenant: Tenant, name: str) -> int:
    """As `ensure`, but it trusts what was last seen. The store refuses a session whose user was erased since."""
    id: int | None = tenant.cache.get((tenant.id, "owner", name))
    return id or (id is not None and _start(tenant, name)) or ensure(tenant, name)


def ensure(tenant: Tenant, name: str) -> int:
    """The id of a user's stream, which is started here if they are new."""
    for _ in range(_TRIES):
        if id := note(tenant, name, tenant.row_named(USER, name)) or _start(tenant, name):
            return id
    raise _refused(name)


def user(tenant: Tenant, name: str) -> User:
    """A user with their facts, who is started here if they are new."""
    for _ in range(_TRIES):
        if found := users.current(tenant, name):
            return found
        _start(tenant, name)
    raise _refused(name)


def _refused(name: str) -> ConflictError:
    return ConflictError(f"the store refused to start user {name!r}; run `convlog verify`")


def _start(tenant: Tenant, name: str) -> int:
    id = batches.start(tenant, USER, Started(id=name, user=name))
    if id:
        tenant.cache.put((tenant.id, "owner", name), id, 300)
    return id
