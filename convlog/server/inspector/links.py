"""The inspector's URLs.

An id in a path is percent-encoded with `~` in place of `%`. Browsers, proxies and routers all leave that alone,
whereas each has its own ideas about `%2F`, `%00` and `..`.
"""

from contextlib import suppress
from typing import Annotated
from urllib.parse import quote, unquote, urlencode

from litestar.params import FromPath, PathParameter, QueryParameter

import convlog
from convlog.server.paging import LARGEST

Key = FromPath[str]
Version = Annotated[int | None, QueryParameter(ge=0, le=LARGEST)]
At = Annotated[int, PathParameter(ge=0, le=LARGEST)]
Text = Annotated[str, QueryParameter()]


def key_of(id: str) -> str:
    escaped = quote(id, safe="").replace("~", "%7E").replace("%", "~")
    return escaped if id.strip(".") else escaped.replace(".", "~2E")


def id_of(key: str) -> str:
    with suppress(UnicodeError):
        return unquote(key.replace("%", "~25").replace("~", "%"), errors="strict")
    raise convlog.NotFoundError("that address names no session or user")


def url(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def session_url(id: str, *page: object, **query: object) -> str:
    return url("/".join(["/sessions", key_of(id), *map(str, page)]), **query)


def event_url(id: str, version: int) -> str:
    """The conversation as it is now, on the page that has this version and a little of what followed."""
    return f"{session_url(id, to=version + 8)}#v{version}"


def user_url(user: str) -> str:
    return f"/users/{key_of(user)}"
