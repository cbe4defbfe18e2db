"""Sends a recorded request again, to another model."""

import openai

from convlog.errors import InvalidInputError
from convlog.recording import clients, wire
from convlog.recording.calls import Call
from convlog.recording.scopes import Recording, Target

_UNWANTED = ("stream", "stream_options", "background", "web_search_options", "data_sources", "api_key")
_OFFERED_TOOLS = ("function", "custom")  # the model can only ask for these; the provider itself runs the others
_BRINGS_TOOLS = ("additional_tools", "tool_search_output")  # items of the input
_AT_THE_PROVIDER = {"conversation": "would add to that conversation", "prompt": "may run that prompt's tools"}


def request(call: Call, client: object, model: str) -> wire.Json:
    """The call's body for another model, not streamed, and without the tools that a provider would run."""
    if not isinstance(client, openai.OpenAI):
        raise InvalidInputError(f"rerun takes an OpenAI client, not {type(client).__name__}")
    body, place = wire.parse(call.request), f"call {call.version} of session {call.session!r}"
    if not isinstance(body, dict):
        raise InvalidInputError(f"{place} is not a JSON object, so its model cannot be changed")
    for name, risk in _AT_THE_PROVIDER.items():
        if body.get(name):
            raise InvalidInputError(f"{place} names a {name} that the provider holds, and a rerun {risk}")
    body = {name: value for name, value in body.items() if name not in _UNWANTED} | {"model": model}
    if _drop_hosted_tools(body):
        body.pop("tool_choice", None)
    for item in wire.objects(body.get("input")):
        if item.get("type") in _BRINGS_TOOLS:
            _drop_hosted_tools(item)
    return body


def _drop_hosted_tools(holder: wire.Json) -> bool:
    """True if there were any."""
    tools = holder.get("tools") or []
    offered = [tool for tool in wire.objects(tools) if tool.get("type", "function") in _OFFERED_TOOLS]
    if offered != tools:
        holder["tools"] = offered
    return offered != tools


def send(call: Call, body: wire.Json, client: openai.OpenAI, fork: Target, actor: str | None) -> None:
    """The fork already has the request's messages, so only the reply is added, and only if it is no side call's."""
    options = {"resent": True, "messages": call.purpose is None, "purpose": call.purpose, "actor": actor}
    scope = Recording(fork, options)
    try:
        recorded = clients.record(client, lambda: scope)
        recorded.post(f"/{call.api}", body=body, cast_to=object, options={"security": {"bearer_auth": True}})
    except openai.APIError:
        if not scope.calls:  # otherwise the error is on record
            raise
