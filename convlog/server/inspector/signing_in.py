"""Trades a token for a cookie. A sign-in link has its secret after the `#`, which a browser never sends."""

import re

import litestar
import msgspec
from litestar.params import URLEncodedBody
from litestar.response import Redirect

from convlog.server.gate import SIGNED_IN_FOR, AnyRequest, Caller, Gate
from convlog.server.inspector.rendering import Html, post, sign_in_page

_OWN_PATH = re.compile(r"/(?!sign-)(\w[\w~./-]*)?([?#][!-~]*)?", re.ASCII)


class SignIn(msgspec.Struct):
    token: str = ""
    next: str = ""


@litestar.get("/sign-in", opt={"role": None})
async def form(request: AnyRequest) -> Html:
    return sign_in_page(request)


@litestar.post("/sign-in", status_code=303, opt={"role": None, "exclude_from_csrf": True})
async def sign_in(request: AnyRequest, data: URLEncodedBody[SignIn]) -> Redirect:
    """It takes no CSRF token, since the browser's may be from an earlier run. It starts a new one instead."""
    gate, secret = Gate.of(request), data.token.strip()
    await gate.hop(lambda: gate.check(secret))
    response = Redirect(data.next if _OWN_PATH.fullmatch(data.next) else "/", status_code=303)
    secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        gate.cookie, gate.sealed(secret), SIGNED_IN_FOR, secure=secure, httponly=True, samesite="strict"
    )
    response.delete_cookie(f"{gate.cookie}_csrf")
    return response


@post("/sign-out", "read", limited=True, noted=False, status=303)
def sign_out(caller: Caller) -> Redirect:
    response = Redirect("/sign-in", status_code=303)
    response.delete_cookie(Gate.of(caller.request).cookie)
    return response


ROUTES = [form, sign_in, sign_out]
