"""Makes a route of a plain function whose first argument is the `Caller`."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any, Literal, get_type_hints
from urllib.parse import unquote_to_bytes

from litestar import Request
from litestar.exceptions import ClientException, PermissionDeniedException
from litestar.handlers import HTTPRouteHandler
from litestar.params import HeaderParameter, QueryParameter
from litestar.types import ASGIApp, Receive, Scope, Send

from convlog import Role, TamperedError, UnavailableError
from convlog.server.gate import AnyRequest, Caller, Gate, is_api

ARRIVED = "convlog_arrived"  # in a request's state: when its route took it


def route(
    method: Literal["GET", "POST"],
    path: str,
    role: Role,
    *,
    limited: bool = False,
    noted: bool = True,
    slow: bool = False,
    status: int = 200,
    **options: Any,
) -> Callable[[Callable[..., Any]], HTTPRouteHandler]:
    """Make a route. Its function runs on a worker thread, in one job with the check of the caller's token.

    A token that is limited to one user is refused, unless the route is `limited`: then `caller.log` reaches only that
    user. A read goes on the administrative record, as one of its argument `session`, or `user`, or else of the tenant.
    A route that knows better calls `caller.saw`, and one that shows nobody's data sets `noted` to False.
    """
    is_read = noted and (method == "GET" or role == "read")

    def decorate(work: Callable[..., Any]) -> HTTPRouteHandler:
        hints = get_type_hints(work, include_extras=True)
        query, headers = _taken(hints, QueryParameter), _taken(hints, HeaderParameter)

        def run(caller: Caller, given: dict[str, Any]) -> Any:
            try:
                answer = work(caller, **given)
            except TamperedError as error:
                caller.met(error)
                raise
            if is_read and not caller.noted:
                session = given.get("session")
                caller.saw(
                    "conversation" if session else work.__name__, session=session, user=given.get("user") or None
                )
            return answer

        async def handler(request: AnyRequest, **given: Any) -> Any:
            if is_api(request):
                _refuse_what_would_be_ignored(request, query, headers)
            gate = Gate.of(request)
            return await gate.hop(lambda: run(gate.caller(request), given), slow)

        signature = inspect.signature(work)
        caller, *others = signature.parameters.values()
        parameters = [caller.replace(name="request", annotation=Request), *others]
        handler.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        handler.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": signature.return_annotation}
        handler.__name__, handler.__qualname__ = work.__name__, work.__qualname__
        summary, _, more = (inspect.getdoc(work) or "").partition("\n\n")
        needs = f"Needs the role `{role}`{'' if limited else ', and a token that is not limited to a user'}."
        return HTTPRouteHandler(
            path,
            http_method=method,
            status_code=status,
            operation_id=work.__name__,
            summary=summary.rstrip("."),
            description=f"{' '.join(more.split())} {needs}".lstrip(),
            opt={"role": role, "limited": limited, "rechecked": True, "body": get_type_hints(work).get("data")},
            **options,
        )(handler)

    return decorate


def _taken(hints: dict[str, Any], kind: type[QueryParameter | HeaderParameter]) -> list[str]:
    marks = ((name, mark) for name, hint in hints.items() for mark in getattr(hint, "__metadata__", ()))
    return [mark.name or name for name, mark in marks if isinstance(mark, kind)]


def _refuse_what_would_be_ignored(request: AnyRequest, query: list[str], headers: list[str]) -> None:
    """Refuse a query parameter or an `Idempotency-Key` that the route does not take.

    If they were ignored, `erase?dry_run=true` would erase, and a client would trust a key that nothing checks.
    """
    for name in request.query_params:
        if name not in query:
            takes = f"only {', '.join(query)}" if query else "nothing"
            raise ClientException(f"the query has {name!r:.40}, but this takes {takes} there; nothing was written")
        if len(request.query_params.getall(name)) > 1:
            raise ClientException(f"the query has {name} more than once; nothing was written")
    if request.method == "POST" and "Idempotency-Key" in request.headers and "Idempotency-Key" not in headers:
        raise ClientException(
            "only an append takes Idempotency-Key; the API's description says how to retry this; nothing was written"
        )


def closed(app: ASGIApp) -> ASGIApp:
    """Middleware that checks each caller. A route that names no role is for admins; an open route must say so."""

    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        request: AnyRequest = Request(scope)
        declared = scope["route_handler"].opt
        if role := declared.get("role", "admin"):
            limited, rechecked = (declared.get(name, False) for name in ("limited", "rechecked"))
            await Gate.of(request).admit(request, role, limited=limited, rechecked=rechecked)
        is_form = request.method == "POST" and not is_api(request)
        if is_form and request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise PermissionDeniedException("this form came from another site")  # one on another port can plant cookies
        try:  # the framework would put U+FFFD in an id, and so name another session
            unquote_to_bytes(scope["query_string"].decode("ascii")).decode()
        except UnicodeError:
            raise ClientException("the query must be percent-encoded UTF-8") from None
        await app(scope, receive, send)

    return check


def cut_off(app: ASGIApp) -> ASGIApp:
    """Middleware. A request that a stopping server cancels gets a 503, which tells its client to send it again."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"][ARRIVED] = time.monotonic()
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            raise UnavailableError("the server stopped before this request was done; send it again") from None

    return answer
