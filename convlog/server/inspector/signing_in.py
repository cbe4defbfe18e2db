"""Trades a token for a cookie. A sign-in link has its secret after the `#`, which a browser never sends."""

import re

import litestar
import msgspec
from litestar.params import URLEncodedBody
from litestar.response import Redirect

from convlog.server.gate import SIGNED_IN_FOR, AnyRequest, Caller, Gate
from convlog.server.inspector.failing import ASKED_FOR
from convlog.server.inspector.rendering import Html, _page, post

_OWN_PATH = re.compile(r"/(?!sign-)(\w[\w~./-]*)?([?#][!-~]*)?", re.ASCII)


class SignIn(msgspec.Struct):
    token: str = ""
    next: str = ""


@litestar.get("/sign-in", opt={"role": None})
async def form(request: AnyRequest) -> Html:
    return _page("sign_in", request, {"refused": False, "next": ""})


@litestar.post("/sign-in", status_code=303, opt={"role": None, "exclude_from_csrf": True})
async def sign_in(request: AnyRequest, data: URLEncodedBody[SignIn]) -> Redirect:
    """It takes no CSRF token, since the browser's may be from an earlier run. It starts a new one instead.

    The cookie is `lax`, so that a link in a ticket opens its page. No form from another site is sent with it.
    """
    gate, secret = Gate.of(request), data.token.strip()
    destination = request.scope["state"][ASKED_FOR] = data.next if _OWN_PATH.fullmatch(data.next) else "/"
    await gate.hop(lambda: gate.check(secret))
    response = Redirect(destination, status_code=303)
    response.set_cookie(gate.cookie, gate.sealed(secret), SIGNED_IN_FOR, httponly=True, samesite="lax")
    response.delete_cookie(f"{gate.cookie}_csrf")
    return response


@post("/sign-out", "read", limited=True, noted=False, status=303)
def sign_out(caller: Caller) -> Redirect:
    response = Redirect("/sign-in", status_code=303)
    response.delete_cookie(Gate.of(caller.request).cookie)
    return response


ROUTES = [form, sign_in, sign_out]
