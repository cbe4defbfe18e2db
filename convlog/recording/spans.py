"""A model call as a span, in the terms of OpenTelemetry's conventions for generative AI."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from convlog import telemetry
from convlog.domain import dialects, values
from convlog.domain.events import ModelAnswered, ModelCalled
from convlog.recording import wire
from convlog.recording.requests import Request
from convlog.telemetry import Span

Server = tuple[str, int]

_SETTINGS = {name: name for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed")} | {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens"),
    "n": "choice.count",
}


def start(session: str, call: ModelCalled, request: Request, server: Server) -> Span | None:
    if not telemetry.is_on():
        return None
    host, port = server
    settings = {
        f"gen_ai.request.{name}": value
        for field, name in _SETTINGS.items()
        if type(value := request.field(field)) in (int, float)
    }
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "azure.ai.openai" if host.endswith(".azure.com") else "openai",
        "gen_ai.request.model": call.model or None,
        "gen_ai.request.stream": request.streamed or None,
        "server.address": host,
        "server.port": port,
        "convlog.purpose": call.purpose,
        "convlog.retry": call.retry or None,
    }
    span = telemetry.start(f"chat {call.model}".strip(), session, attributes | settings, client=True)
    if span and span.wants_content:
        span.set({"gen_ai.input.messages": _messages(wire.objects(list(map(wire.parse, request.items))))})
    return span


def answered(span: Span, api: str, answer: ModelAnswered, response: object, raised: BaseException | None) -> None:
    choices, usage = wire.objects(wire.field(response, "choices")), answer.usage
    reasons = [reason for choice in choices if (reason := wire.text(choice.get("finish_reason")))]
    span.set(
        {
            "convlog.call": answer.call,
            "convlog.interrupted": answer.interrupted or None,
            "gen_ai.response.id": wire.text(wire.field(response, "id")) or None,
            "gen_ai.response.model": wire.text(wire.field(response, "model")) or None,
            "gen_ai.response.finish_reasons": reasons or None,
            "gen_ai.usage.input_tokens": usage.input or None,
            "gen_ai.usage.output_tokens": usage.output or None,
            "gen_ai.usage.cache_read.input_tokens": usage.cached or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
        }
    )
    if answer.error:
        span.fail(raised or (str(answer.status) if answer.status >= 300 else "_OTHER"))
    if span.wants_content and (replies := wire.replies(api, response)):
        reason = reasons[0] if reasons else "error" if answer.error or answer.interrupted else "stop"
        span.set({"gen_ai.output.messages": _messages(replies, finish_reason=reason)})


def _messages(messages: Iterable[dialects.Message], **more: str) -> str:
    shaped = [{"role": reading.role, "parts": _parts(reading), **more} for reading in map(dialects.read, messages)]
    return values.mend(json.dumps(shaped, ensure_ascii=False))


def _parts(reading: dialects.Reading) -> list[dict[str, Any]]:
    parts = [{"type": "text", "content": reading.text}] if reading.text and not reading.results else []
    parts += [{"type": "tool_call", **msgspec.structs.asdict(call)} for call in reading.calls]
    return parts + [{"type": "tool_call_response", "id": done.id, "response": done.output} for done in reading.results]
