"""Templates, and the rule that stored text stays text."""

import re
from datetime import UTC, datetime
from functools import partial
from typing import Any

import jinja2
import msgspec
from litestar import Response
from litestar.utils.scope.state import ScopeState
from markupsafe import Markup

import convlog
from convlog.server.gate import AnyRequest, Caller
from convlog.server.inspector import links
from convlog.server.routing import route

get, post = partial(route, "GET"), partial(route, "POST")
Html = Response[str]

# A browser drops controls, and direction overrides could make a message read as another. It draws nothing for
# tag characters, which a model reads as letters. A zero-width space is ordinary in Thai, but not after ASCII.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2060-\u2069\ud800-\udfff\ufeff\U000e0000-\U000e007f]"
    r"|\u200b(?<![^\x00-\x7f\u200b]\u200b)"
)


def _escape(character: str) -> str:
    return f"\\u{code:04x}" if (code := ord(character)) <= 0xFFFF else f"\\U{code:08x}"


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _HIDDEN.sub(lambda match: _escape(match[0]), value)
    return "" if value is None else value


def escaped(text: str) -> list[str]:
    """The escapes that a page shows in place of some of a text's characters."""
    return sorted(set(map(_escape, _HIDDEN.findall(text))))


def _json(value: object, indent: int = 0) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def _when(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "seconds")


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("convlog.server"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_visible,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "json": _json,
    "when": _when,
    "number": "{:,}".format,
    "tokens": lambda count: "unknown" if count is None else f"{count:,}",
    "reported": lambda count: "Not reported" if count is None else f"{count:,}",
    "counted": lambda number, noun: f"{number:,} {noun}{'' if number == 1 else 's'}",
    "reading": convlog.read_message,
    "message_parts": convlog.message_parts,
}
_templates.globals |= {name: getattr(links, name) for name in ("key_of", "url", "session_url", "event_url", "user_url")}


def render(template: str, caller: Caller, /, **values: Any) -> Html:
    return _page(template, caller.request, values | {"caller": caller})


def _page(template: str, request: AnyRequest, values: dict[str, Any], status: int = 200) -> Html:
    csrf = ScopeState.from_scope(request.scope).csrf_token
    frame = {"token": request.scope.get("auth"), "csrf": csrf if isinstance(csrf, str) else None}
    html = _templates.get_template(f"{template}.html").render(frame | values)
    return Response(html, status_code=status, media_type="text/html")
