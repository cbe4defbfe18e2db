"""The approvals that wait, and deciding them."""

import json
from contextlib import suppress
from functools import partial
from typing import Literal

import msgspec
from litestar.params import URLEncodedBody
from litestar.response import Redirect

import convlog
from convlog.server.gate import Caller
from convlog.server.inspector.commands import suggesting
from convlog.server.inspector.links import Key, Version, id_of, url
from convlog.server.inspector.rendering import Html, get, post, render
from convlog.server.paging import Number

_PAGE = 50
_spelled = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))


class DecisionForm(msgspec.Struct):
    approval: str  # the id, spelled as in a path, since a browser changes a field's line breaks
    decision: Literal["approve", "deny"]
    asked: str = ""  # when the request that the page showed was made
    comment: str = ""
    start: Number = 0


@get("/approvals", "read", limited=True)
def approvals(caller: Caller, start: Version = None) -> Html:
    """Decisions shorten the list, so a `start` past its end shows the last page that has rows."""
    waiting = caller.log.approvals()
    start = min(start or 0, max(len(waiting) - 1, 0) // _PAGE * _PAGE)
    shown = waiting[start : start + _PAGE]
    values = {"start": start, "size": _PAGE, "total": len(waiting), "command": suggesting(caller)}
    return render("approvals", caller, shown=shown, arguments=_arguments, **values)


@post("/approvals/{key:str}", "review", limited=True, status=303)
def decide(caller: Caller, key: Key, data: URLEncodedBody[DecisionForm]) -> Redirect:
    chat, id = caller.started(id_of(key)), id_of(data.approval)
    if data.asked and data.asked != chat.approval(id).time.isoformat():  # a deleted session's id can be used again
        raise convlog.ConflictError(f"approval {id!r} is not the request that the page showed; nothing was decided")
    (chat.approve if data.decision == "approve" else chat.deny)(id, actor=caller.name, comment=data.comment or None)
    return Redirect(url("/approvals", start=data.start or None), status_code=303)


def _arguments(text: str) -> list[tuple[str, str]]:
    """Each argument's name and JSON. If splitting would change anything, such as a number, the text whole."""
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text)
        if parsed and isinstance(parsed, dict) and _spelled(parsed) == text:
            return [(name, _spelled(value)) for name, value in parsed.items()]
    return [("arguments", text)]


ROUTES = [approvals, decide]
