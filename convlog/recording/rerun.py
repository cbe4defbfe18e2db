"""Sends a recorded request again, to another model."""

from typing import NamedTuple

from convlog.domain import commands
from convlog.domain.drafting import sign
from convlog.domain.events import Forked
from convlog.errors import Error, InvalidInputError
from convlog.recording import apis, clients, wire
from convlog.recording.calls import Call
from convlog.recording.scopes import Recording, Target
from convlog.repository import families
from convlog.repository.handles import SessionRef
from convlog.repository.moments import Moment


class Rerun(NamedTuple):
    model: str  # some APIs name it only in the URL
    body: wire.Json


def request(call: Call, client: object, model: str) -> Rerun:
    """The call's body for another model, not streamed, and without the tools that a provider would run."""
    api, module = apis.named(call.api), clients.module_for(client)
    body, place = wire.parse(call.request), f"call {call.version} of session {call.session!r}"
    if not isinstance(body, dict):
        raise InvalidInputError(f"{place} is not a JSON object, so its model cannot be changed")
    try:
        body = api.for_rerun(body, model)
    except InvalidInputError as refusal:
        raise InvalidInputError(f"{place} {refusal}") from None
    if not module.can_send(client, api):
        raise InvalidInputError(
            f"{place} was made to the API {call.api!r}, so rerun takes a sync client of that API's SDK, "
            f"not {type(client).__name__}"
        )
    return Rerun(model, body)


def trial(ref: SessionRef, call: Call, id: str, actor: str | None) -> SessionRef:
    """Fork just before a call. The fork is filed under the session's user, so that their erasure reaches it."""
    draft = sign(Forked(id=id, parent=ref.name, trial=True), actor, None)
    return families.fork(ref, commands.Fork([draft], sandbox=True), Moment(call.version - 1))


def send(call: Call, rerun: Rerun, client: object, fork: Target, actor: str | None) -> None:
    """Record the new call in `fork`, which already has the request's messages. A side call's reply is not added."""
    options = {"resent": True, "messages": call.purpose is None, "purpose": call.purpose, "actor": actor}
    scope = Recording(fork, options)
    try:
        clients.module_for(client).send(clients.record(client, lambda: scope), apis.named(call.api), *rerun)
    except Exception as failure:
        if isinstance(failure, Error) or not scope.calls:  # otherwise the SDK's error is on record
            raise
