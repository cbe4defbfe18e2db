"""Tokens for the server. Each is an event on its tenant's administrative stream, which holds only its hash."""

import base64
import hashlib
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, cast

import msgspec
from msgspec.structs import replace

from convlog.domain import values
from convlog.domain.events import Administered
from convlog.errors import ConflictError, InvalidInputError
from convlog.repository import admin, owners
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER

Role = Literal["read", "write", "review", "admin"]
ROLES: tuple[Role, ...] = ("read", "write", "review", "admin")

# The first release knows no limits. It refuses a secret with this ending, and the hash covers the ending too.
_LIMITED = ".limited"
_FORM = re.compile(rf"convlog_([\w-]{{2,1400}})\.[\w-]{{43}}(?:{re.escape(_LIMITED)})?", re.ASCII)


class Token(msgspec.Struct, frozen=True):
    """What a secret stands for."""

    name: str
    role: Role
    tenant: str
    created: datetime
    user: str | None = None  # the only user whom it reaches
    expires: datetime | None = None

    @property
    def expired(self) -> bool:
        """Whether its time is up, by this host's clock."""
        return self.expires is not None and self.expires <= datetime.now(UTC)

    def may(self, role: Role) -> bool:
        """Whether it may do what needs this role. `write` and `review` are apart, so no agent approves itself."""
        return role == "read" or self.role in (role, "admin")


def check_limits(name: str, role: Role, user: str) -> None:
    if role == "admin":
        raise InvalidInputError("an admin's token covers the whole tenant; to limit it to a user, give another role")
    if re.search(rf"(?<![^\W_]){re.escape(user.casefold())}(?![^\W_])", name.casefold()):
        raise InvalidInputError("a token's name stays on the record after its user is erased, so leave the user out")


def create(tenant: Tenant, request: Administered, user: str | None, expires: int | None) -> str:
    """The secret names its tenant, so that it is looked for in one place. The record has only the user's opaque id."""
    prefix = base64.urlsafe_b64encode(tenant.name.encode()).decode().rstrip("=")
    secret, name = f"convlog_{prefix}.{secrets.token_urlsafe(32)}", request.data["name"]
    secret += "" if user is None and expires is None else _LIMITED
    meta = {"sha256": _hash(secret)} | ({} if expires is None else {"expires": expires})
    owner = [] if user is None else [owners.ensure(tenant, user)]
    with admin.locked(tenant):
        if _hash_named(tenant, name):
            raise ConflictError(f"tenant {tenant.name!r} already has a token {name!r}; revoke it, or use another name")
        admin.record(tenant, replace(request, targets=owner, meta=meta))
    return secret


def revoke(tenant: Tenant, request: Administered) -> bool:
    """False if there is no such token."""
    with admin.locked(tenant):
        if hashed := _hash_named(tenant, request.data["name"]):
            admin.record(tenant, revocation(request, hashed, request.data["name"]))
    return hashed is not None


def revocation(request: Administered, hashed: str, name: str | None) -> Administered:
    """The entry that revokes a token. It has no name if the token is newer than a restored backup."""
    meta = (request.meta or {}) | {"sha256": hashed}
    return replace(request, action=admin.REVOKE_TOKEN, data=name and {"name": name}, meta=meta)


def standing(tenant: Tenant) -> list[Token]:
    return list(_working(tenant, admin.tokens(tenant)).values())


def tenant_in(secret: object) -> str | None:
    """None if it cannot be a token."""
    if isinstance(secret, str) and (form := _FORM.fullmatch(secret)):
        with suppress(ValueError):
            return base64.urlsafe_b64decode(form[1] + "==").decode()
    return None


def check(tenant: Tenant, secret: str) -> Token | None:
    grant = admin.tokens(tenant).get(hashed := _hash(secret))
    return _working(tenant, {hashed: grant}).get(hashed) if grant else None


def _hash_named(tenant: Tenant, name: str) -> str | None:
    named = {hashed: grant for hashed, grant in admin.tokens(tenant).items() if grant.name == name}
    return next(iter(_working(tenant, named)), None)


def _working(tenant: Tenant, grants: admin.Tokens) -> dict[str, Token]:
    """The tokens that have not expired, and whose user is not erased. A later user of that name is another stream."""
    ids = {grant.user for grant in grants.values() if grant.user}
    users = {id: stream.name for id, stream in (tenant.streams(ids) if ids else {}).items() if stream.type == USER}
    working = {}
    for hashed, (name, role, made, user, until) in grants.items():
        expires = None if until is None else values.from_micros(until)
        token = Token(name, cast(Role, role), tenant.name, values.from_micros(made), users.get(user), expires)
        if not token.expired and (not user or user in users):
            working[hashed] = token
    return working


def _hash(secret: str) -> str:
    """A secret has 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()
