"""The page for a request that failed, and the way back from it."""

from contextlib import suppress
from pathlib import PurePosixPath

from litestar.exceptions import HTTPException

from convlog.server.gate import AnyRequest
from convlog.server.inspector.rendering import Html, _page
from convlog.server.problems import Problem

ASKED_FOR = "convlog_asked_for"  # in the state of a request to sign in: the page that is to follow


def failure(request: AnyRequest, problem: Problem, headers: dict[str, str]) -> Html:
    path, nearest = request.scope["path"], _nearest_page(request)
    if problem.status == 401:
        values = {"refused": path == "/sign-in", "next": request.scope["state"].get(ASKED_FOR, nearest)}
        response = _page("sign_in", request, values, problem.status)
    else:
        back = nearest if request.method != "GET" or problem.status == 405 else None
        response = _page("problem", request, {"problem": problem, "path": path, "back": back}, problem.status)
    response.headers.update(headers)
    return response


def _nearest_page(request: AnyRequest) -> str:
    """The address that was asked for if it is a page. A form's address leads up to the page that has the form."""
    asked = PurePosixPath("/" + request.scope["path"].lstrip("/\\"))
    query = request.scope["query_string"].decode("ascii", "replace") if request.method == "GET" else ""
    for path in (asked, *asked.parents):
        with suppress(HTTPException):
            request.app.asgi_router.handle_routing(str(path), "GET")
            return f"{path}?{query}" if query and path == asked else str(path)
    return "/"
