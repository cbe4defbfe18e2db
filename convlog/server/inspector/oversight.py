"""The administrative record, the holds that stand, and the description of the API."""

from typing import Any

import convlog
from convlog.server.gate import Caller
from convlog.server.inspector import days
from convlog.server.inspector.links import Text, Version
from convlog.server.inspector.rendering import Html, get, render
from convlog.server.problems import DamagedEntry

_PAGE = 50


@get("/record", "admin", noted=False, slow=True)
def record(
    caller: Caller,
    before: Version = None,
    action: Text = "",
    actor: Text = "",
    user: Text = "",
    session: Text = "",
    since: Text = "",
    until: Text = "",
) -> Html:
    names = {"action": action, "actor": actor, "user": user, "session": session}
    wanted: dict[str, Any] = {name: value or None for name, value in names.items()} | days.period(since, until)
    try:
        found = caller.log.recent_actions(before, _PAGE + 1, erased_tenants=False, **wanted)
    except convlog.TamperedError as error:
        raise DamagedEntry.of(error) from None
    filters = names | {"since": since, "until": until}
    return render("record", caller, actions=found[:_PAGE], more=len(found) > _PAGE, before=before, filters=filters)


@get("/record/holds", "admin")
def holds(caller: Caller, before: Version = None) -> Html:
    standing = caller.log.holds()[::-1]
    found = [each for each in standing if before is None or each.number < before]
    return render("holds", caller, holds=found[:_PAGE], more=len(found) > _PAGE, before=before, total=len(standing))


@get("/docs", "read", limited=True, noted=False)
def docs(caller: Caller) -> Html:
    return render("docs", caller, api=caller.request.app.openapi_schema.to_schema())


ROUTES = [record, holds, docs]
