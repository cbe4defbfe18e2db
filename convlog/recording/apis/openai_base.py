"""What OpenAI's two APIs share, as do the many servers that imitate them."""

from collections.abc import Sequence

from msgspec.structs import astuple

from convlog.domain import dialects
from convlog.domain.dialects import Message
from convlog.domain.events import Usage
from convlog.errors import InvalidInputError
from convlog.recording import wire
from convlog.recording.apis.protocol import Field, ModelApi, delivered_text
from convlog.recording.wire import Json

_SAMPLING = {name: name for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed")} | {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens"),
    "n": "choice.count",
}
_CACHED = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "num_cached_tokens",  # Mistral
    "prompt_cache_hit_tokens",  # DeepSeek
    "cached_tokens",  # Kimi
)
_REASONING = ("completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens")
# These make a provider search the web or a database: at OpenAI, Azure, OpenRouter, xAI and Alibaba.
_SEARCHING = ("web_search_options", "data_sources", "plugins", "search_parameters", "enable_search")
_NOT_RERUN = ("stream", "stream_options", "background", "api_key", *_SEARCHING)
_HELD_BY_PROVIDER = {"conversation": "would add to that conversation", "prompt": "may run that prompt's tools"}
_CLIENT_TOOLS = ("function", "custom")  # the model can only ask for these; the provider itself runs the others


class OpenAIApi(ModelApi):
    provider = "openai"

    def continues(self, field: Field) -> bool:
        return bool(field("previous_response_id") or field("conversation"))

    def sampling(self, field: Field) -> Json:
        return {name: value for ours, name in _SAMPLING.items() if type(value := field(ours)) in (int, float)}

    def for_rerun(self, request: Json, model: str) -> Json:
        for name, risk in _HELD_BY_PROVIDER.items():
            if request.get(name):
                raise InvalidInputError(f"names a {name} that the provider holds, and a rerun {risk}")
        request = {name: value for name, value in request.items() if name not in _NOT_RERUN} | {"model": model}
        if drop_hosted_tools(request):
            request.pop("tool_choice", None)
        return request

    def interrupted_reply(self, replies: Sequence[Message]) -> Message | None:
        said = delivered_text(replies)
        return {"role": "assistant", "content": said} if said else None

    def usage(self, response: object) -> Usage:
        """Groq and Kimi count in places of their own. Zeros alone, beside a reply, mean that nothing was counted."""
        usual = _usage(wire.field(response, "usage"))
        if any(astuple(usual)):
            return usual
        holders = [wire.field(response, "x_groq"), *wire.objects(wire.field(response, "choices"))]
        found = [usage for holder in holders if any(astuple(usage := _usage(wire.field(holder, "usage"))))]
        if found:
            return found[0] if len(found) == 1 else Usage(input=found[0].input)  # each may count its own output or all
        return usual if all(dialects.read(reply).refused for reply in self.replies(response)) else Usage()


def _usage(counts: object) -> Usage:
    sent = wire.count(counts, "prompt_tokens", "input_tokens")
    received = wire.count(counts, "completion_tokens", "output_tokens")
    total = wire.count(counts, "total_tokens")
    if not total and sent is not None and received is not None:
        total = sent + received
    return Usage(sent, received, total, wire.count(counts, *_CACHED), wire.count(counts, *_REASONING))


def drop_hosted_tools(holder: Json) -> bool:
    """Remove the tools that the provider would run itself from `holder["tools"]`. True if there were any."""
    tools = holder.get("tools") or []
    kept = [tool for tool in wire.objects(tools) if tool.get("type", "function") in _CLIENT_TOOLS]
    if kept != tools:
        holder["tools"] = kept
    return kept != tools
