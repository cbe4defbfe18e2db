"""Tokens, so that an application's back end can give each of its users a limited one."""

from datetime import datetime
from typing import Annotated

import msgspec
from litestar.params import JSONBody

import convlog
from convlog.server.api.shapes import Name, RequestBody, get, post
from convlog.server.gate import Caller


class Grant(RequestBody):
    name: Name
    role: convlog.Role = "read"
    user: Name | None = None
    expires: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class Granted(msgspec.Struct):
    token: str


class Revocation(RequestBody):
    name: Name
    reason: str | None = None


class Revoked(msgspec.Struct):
    revoked: str


class Tokens(msgspec.Struct):
    tokens: list[convlog.Token]


@get("/tokens", "admin")
def tokens(caller: Caller) -> Tokens:
    """The tokens that work, oldest first."""
    return Tokens(caller.log.tokens())


@post("/grant", "admin", status=201)
def grant(caller: Caller, data: JSONBody[Grant]) -> Granted:
    """Make a token, which is shown only now.

    It expires no later than the token that makes it. A retry is a conflict: revoke the name, and grant it again.
    """
    expires = min(filter(None, (data.expires, caller.token.expires)), default=None)
    return Granted(caller.log.create_token(data.name, data.role, user=data.user, expires=expires, actor=caller.name))


@post("/revoke", "admin")
def revoke(caller: Caller, data: JSONBody[Revocation]) -> Revoked:
    """End a token at once."""
    caller.log.revoke_token(data.name, actor=caller.name, reason=data.reason)
    return Revoked(data.name)


ROUTES = [tokens, grant, revoke]
