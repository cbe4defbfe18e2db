"""Builds the application: its routes, the token check, and the framework's own checks."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from litestar import Litestar, Response, get
from litestar.config.allowed_hosts import AllowedHostsConfig
from litestar.config.csrf import CSRFConfig
from litestar.datastructures import Headers, State
from litestar.exceptions import HTTPException, NotFoundException
from litestar.params import FromPath
from litestar.types import Message, Scope

import convlog
from convlog.server import api, inspector, metrics, problems
from convlog.server.bodies import StrictRequest
from convlog.server.gate import AnyRequest, Gate, is_api
from convlog.server.routing import closed, cut_off

_POLICY = (
    b"default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),  # or an erased conversation would stay in browsers and proxies
]
_MEDIA_TYPES = {".svg": "image/svg+xml", ".css": "text/css", ".js": "text/javascript"}
_STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir() if file.suffix in _MEDIA_TYPES}


def create_app(
    log: convlog.Log,
    *,
    hosts: Sequence[str],
    run_token: str | None = None,
    secret: str | None = None,
    signing_key: str | bytes | None = None,
) -> Litestar:
    """An ASGI application for every tenant of a log's store.

    `hosts` are the values of `Host` that it answers to. `run_token` is an admin's secret for this log's tenant.
    `secret` seals the inspector's cookies; processes behind one address must share it.
    `signing_key` signs evidence, and defaults to `CONVLOG_SIGNING_KEY`.
    """
    if not hosts or isinstance(hosts, str):
        raise convlog.InvalidInputError('hosts must list the names that lead here, like ["localhost:8700"]')
    if secret is not None and len(secret) < 32:
        raise convlog.InvalidInputError("the cookie secret needs 32 characters or more; `convlog keygen` makes one")
    cookie, secret = _cookie_name(hosts[0], secret), secret or secrets.token_urlsafe(32)
    gate = Gate(log, run_token, secret, cookie, signing_key)
    if gate.signing_key is not None:
        convlog.public_key_of(gate.signing_key)  # a broken key is refused now, and not at an auditor's first download
    return Litestar(
        [api.router(), inspector.router(), metrics.metrics, _static],
        state=State({"gate": gate, "meters": metrics.Meters()}),
        middleware=[cut_off, closed],
        allowed_hosts=AllowedHostsConfig(list(hosts), exclude_opt_key="any_host", www_redirect=False),
        csrf_config=CSRFConfig(secret, cookie_name=f"{cookie}_csrf", cookie_httponly=True, cookie_samesite="lax"),
        request_class=StrictRequest,
        request_max_body_size=2**16,
        exception_handlers={Exception: _failed},
        before_send=[_harden, _measure],
        on_shutdown=[lambda: gate.close()],
        openapi_config=api.OPENAPI,
        logging_config=None,
    )


def _cookie_name(host: str, secret: str | None) -> str:
    """A browser shares cookies among a host's ports, so each server has its own name, unless several share a secret."""
    if secret is None:
        return "convlog" + "".join(filter(str.isdigit, host.rpartition(":")[2]))
    return "convlog_" + hashlib.sha256(f"cookie name {secret}".encode()).hexdigest()[:8]


@get("/static/{name:str}", opt={"role": None}, include_in_schema=False, sync_to_thread=True)
def _static(name: FromPath[str]) -> Response[bytes]:
    """Serve a listed file. No other name reaches the file system, since this route needs no token."""
    if name not in _STATIC:
        raise NotFoundException
    return Response(_STATIC[name].read_bytes(), media_type=_MEDIA_TYPES[_STATIC[name].suffix])


def _failed(request: AnyRequest, error: Exception) -> Response[Any]:
    problem = problems.describe(error, request.scope.get("auth"))
    request.app.state.meters.measure(request.scope, "errors", 1, problem.code)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if problem.status == 401:
        headers["www-authenticate"] = "Bearer"
    if is_api(request):
        return Response(problem, status_code=problem.status, media_type=problems.MEDIA_TYPE, headers=headers)
    return inspector.failure(request, problem, headers)


async def _harden(message: Message, scope: Scope) -> None:
    if message["type"] == "http.response.start":
        is_tls = "https" in (scope["scheme"], Headers.from_scope(scope).get("x-forwarded-proto"))
        own = message.get("headers", ())
        marked = ((name, value + b"; Secure" * (is_tls and name == b"set-cookie")) for name, value in own)
        message["headers"] = [*marked, *_HEADERS]


async def _measure(message: Message, scope: Scope) -> None:
    if message["type"] == "http.response.start":
        scope["litestar_app"].state.meters.answered(scope, message["status"])
