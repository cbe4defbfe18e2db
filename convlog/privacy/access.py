"""Who may reach a tenant over HTTP, and who has looked at what."""

import copy
from datetime import UTC, datetime, timedelta
from typing import Self, cast

from msgspec.structs import replace

from convlog.domain import values
from convlog.errors import InvalidInputError, NotFoundError
from convlog.privacy import targets, tokens
from convlog.privacy.limits import UserView
from convlog.privacy.tokens import ROLES, Role, Token
from convlog.repository import admin
from convlog.repository.handles import LogMethods, TenantRef


class Access(LogMethods):
    def for_user(self, user: str) -> Self:
        """A view that reaches only one user. Others' sessions look missing, and the rest raises `ForbiddenError`."""
        view, user = copy.copy(self), values.name(user, "user")
        view._ref = TenantRef(self._database, self._ref.name, user)
        return cast(Self, UserView(view, user))

    def create_token(
        self,
        name: str,
        role: Role = "read",
        *,
        user: str | None = None,
        expires: datetime | timedelta | None = None,
        actor: str | None = None,
    ) -> str:
        """A new secret for this tenant, which cannot be shown again. Its name is the actor on what it writes.

        With `user`, it reaches only that user, and ends when they are erased. `expires` is an instant, or from now.
        """
        if role not in ROLES:
            raise InvalidInputError(f"role must be read, write, review or admin, not {values.shown(role)}")
        data = {"name": values.name(name, "a token's name"), "role": role}
        if user is not None:
            tokens.check_limits(name, role, values.name(user, "user"))
        until = None if expires is None else _future(expires)
        data |= {} if until is None else {"expires": values.from_micros(until).isoformat(timespec="seconds")}
        request = targets.request(admin.CREATE_TOKEN, actor, None, data)
        return tokens.create(self._ref.ensure(), request, user, until)

    def revoke_token(self, name: str, *, actor: str | None = None, reason: str | None = None) -> None:
        """From now on every process refuses it."""
        request = targets.request(admin.REVOKE_TOKEN, actor, reason, {"name": values.name(name, "a token's name")})
        if (tenant := self._ref.find()) is None or not tokens.revoke(tenant, request):
            raise NotFoundError(f"there is no token {name!r} in tenant {self._ref.name!r}")

    def tokens(self) -> list[Token]:
        """This tenant's tokens that still work, oldest first."""
        tenant = self._ref.find()
        return tokens.standing(tenant) if tenant else []

    def authenticate(self, secret: str) -> Token | None:
        """The token that a secret stands for, in any of the store's tenants. None if it is unknown or has ended."""
        name = tokens.tenant_in(secret)
        tenant = TenantRef(self._database, name).find() if name else None
        return tokens.check(tenant, secret) if tenant else None

    def note_view(
        self, page: str, *, user: str | None = None, session: str | None = None, actor: str | None = None
    ) -> None:
        """Put on the administrative record that someone was shown a user, a session or, with neither, the tenant.

        The record holds no name of theirs, and neither should `page`.
        """
        request = targets.request("view", actor, None, {"page": values.name(page, "page")})
        if user is not None or session is not None:
            tenant, row = targets.require(self._ref, *targets.named(user, session))
            admin.record(tenant, replace(request, targets=[row.id]))
        elif found := self._ref.find():
            admin.record(found, request)


def _future(expires: datetime | timedelta) -> int:
    now = datetime.now(UTC)
    try:
        moment = now + expires if isinstance(expires, timedelta) else expires
        micros = values.to_micros(moment, "expires")
        if values.from_micros(micros) > now:
            return micros
    except OverflowError:
        pass
    raise InvalidInputError("expires must be in the future, and before the year 10000")
