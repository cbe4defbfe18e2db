"""Checks each request's token and role, and runs the request on a worker thread."""

import asyncio
import base64
import hashlib
import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from cryptography.fernet import Fernet, InvalidToken
from litestar import Request
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException

import convlog
from convlog import Role, Token
from convlog.server.problems import DamagedEntry
from convlog.waiting import Workers

T = TypeVar("T")
AnyRequest = Request[Any, Any, Any]

SIGNED_IN_FOR = 12 * 3600  # seconds
_MAX_SEEN = 10_000  # tokens
_FLUSH_SECONDS = 2  # for noting the last reads when the server stops
_THREADS, _SLOW_THREADS = 7, 3  # together, a log's default pool of connections


def run_token() -> str:
    """Make an admin's secret for this run. It is stored nowhere, so it ends with the process."""
    return secrets.token_urlsafe(32)


def is_api(request: AnyRequest) -> bool:
    return request.scope["path"].split("/")[1:2] in (["v1"], ["metrics"])


@dataclass
class Caller:
    token: Token
    log: convlog.Log  # of the token's tenant, and limited to its user if it has one
    request: AnyRequest
    noted: bool = False  # whether the route has said what it shows

    @property
    def name(self) -> str:
        return self.token.name

    @property
    def signs(self) -> bool:
        """Whether this server has a key to sign evidence with."""
        return Gate.of(self.request).signing_key is not None

    def may(self, role: Role) -> bool:
        return self.token.may(role)

    def saw(self, page: str = "conversation", *, session: str | None = None, user: str | None = None) -> bool:
        """Put a read on the administrative record, before anything is sent. An application's reads go in batches."""
        batch = self.token.role == "write" and is_api(self.request)
        query = self.request.scope["query_string"]
        self.noted = True
        return Gate.of(self.request).views.note(self.token, page, session=session, user=user, query=query, batch=batch)

    def met(self, error: Exception) -> None:
        """If an error is of a tampered row, put that on the record, so that no process still shows a good verdict."""
        if isinstance(error, convlog.TamperedError):
            with suppress(convlog.Error):  # the record may be what is damaged; the first error is the one to report
                Gate.of(self.request).log.for_tenant(self.token.tenant).note_damage(error, actor=self.name)

    def started(self, id: str) -> convlog.Session:
        """Open a session, or raise if it has not started. Reading it as empty would hide a mistyped id."""
        chat = self.log.session(id)
        if not chat.exists:
            raise convlog.NotFoundError(f"there is no session {id!r} in tenant {self.log.tenant!r}")
        return chat


class Gate:
    def __init__(
        self, log: convlog.Log, run_token: str | None, secret: str, cookie: str, signing_key: str | bytes | None
    ) -> None:
        self.log, self.cookie, self._signing_key = log, cookie, signing_key
        self.views = convlog.ViewRecorder(log)
        self._seal = Fernet(base64.urlsafe_b64encode(_hash(f"cookie {secret}")))
        self._for_this_run = {}
        if run_token:
            self._for_this_run[_hash(run_token)] = Token("local", "admin", log.tenant, datetime.now(UTC))
        self._seen: dict[bytes, Token] = {}
        self._quick = Workers(_THREADS, "convlog")
        self._slow = Workers(_SLOW_THREADS, "convlog-slow")

    @staticmethod
    def of(request: AnyRequest) -> "Gate":
        gate: Gate = request.app.state.gate
        return gate

    @property
    def signing_key(self) -> str | bytes | None:
        return (os.environ.get("CONVLOG_SIGNING_KEY") or None) if self._signing_key is None else self._signing_key

    def close(self) -> None:
        """Drop the work that has not begun. Waiting for the rest could block the event loop for ever."""
        for threads in (self._quick, self._slow):
            threads.shutdown(wait=False, cancel_futures=True)
        flushing = threading.Thread(target=self.views.flush, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)

    async def hop(self, work: Callable[[], T], slow: bool = False) -> T:
        """Run work on a thread. `slow` work, which reads a whole tenant, has its own threads so as to delay no turn."""
        return await asyncio.get_running_loop().run_in_executor(self._slow if slow else self._quick, work)

    async def admit(self, request: AnyRequest, role: Role, *, limited: bool, rechecked: bool) -> None:
        """Refuse a bad token, a wrong role or, unless the route is for `limited` ones, a token that has a user.

        This comes before the body is read. If the route checks the token again, one seen before needs no thread.
        """
        secret = self._secret(request)
        token = self._seen.get(_hash(secret)) if rechecked else None
        if token is None or token.expired:
            token = await self.hop(lambda: self.check(secret))
        request.scope["auth"] = token
        if not token.may(role):
            raise PermissionDeniedException(f"this needs the role {role}, and the token has {token.role}")
        if token.user is not None and not limited:
            raise PermissionDeniedException("this reaches the whole tenant, and the token is limited to one user")

    def caller(self, request: AnyRequest) -> Caller:
        """Check the token in the store, each time, so that a revocation holds at once. Call this on a thread."""
        request.scope["auth"] = None
        token = request.scope["auth"] = self.check(self._secret(request))
        log = self.log.for_tenant(token.tenant)
        return Caller(token, log if token.user is None else log.for_user(token.user), request)

    def check(self, secret: str) -> Token:
        hashed = _hash(secret)
        try:
            token = self._for_this_run.get(hashed) or self.log.authenticate(secret)
        except convlog.TamperedError as error:
            raise DamagedEntry.of(error) from None
        if token is None:
            self._seen.pop(hashed, None)
            raise NotAuthorizedException("the token is unknown, has expired or was revoked")
        if len(self._seen) >= _MAX_SEEN:
            self._seen.clear()
        self._seen[hashed] = token
        return token

    def sealed(self, secret: str) -> str:
        """Encrypt a token for the cookie, since browsers send a cookie to every port of a host."""
        return self._seal.encrypt(secret.encode()).decode()

    def _secret(self, request: AnyRequest) -> str:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return secret.strip()
        if is_api(request):  # it has no CSRF check, so it takes no cookie
            raise NotAuthorizedException("send `Authorization: Bearer TOKEN`; `convlog grant NAME` makes a token")
        with suppress(InvalidToken, ValueError):
            return self._seal.decrypt(request.cookies.get(self.cookie, ""), SIGNED_IN_FOR).decode()
        raise NotAuthorizedException("sign in to go on")


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
