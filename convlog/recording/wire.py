"""Reads the bodies of Chat Completions and Responses. They come from anywhere, so no shape is taken for granted."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from convlog.domain import dialects, values
from convlog.domain.dialects import Message
from convlog.domain.events import Usage

CHAT, RESPONSES, COMPACT = "chat/completions", "responses", "responses/compact"
Json = dict[str, Any]

fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode  # an object's, unparsed


def api_of(path: str) -> str | None:
    return next((api for api in (CHAT, RESPONSES, COMPACT) if path.rstrip("/").endswith(f"/{api}")), None)


def parse(data: bytes | str) -> Any:
    """None if it is not JSON. Python's parser takes lone surrogates, as the client's does. NaN becomes null."""
    with suppress(ValueError, RecursionError):
        return json.loads(data, parse_constant=lambda _name: None)
    return None


def replies(api: str, response: object) -> list[Message]:
    """The messages that a response adds to the conversation. Of several choices, that is the first."""
    if api == CHAT:
        found = [choice.get("message") for choice in objects(field(response, "choices"))[:1]]
    else:
        found = list(objects(field(response, "output")))
    return [message for message in objects(found) if dialects.is_message(message)]


def usage(response: object) -> Usage:
    counts = field(response, "usage") or field(response, "x_groq", "usage")

    def count(*paths: str) -> int:
        found = (field(counts, *path.split(".")) for path in paths)
        return next((number for number in found if type(number) is int and 0 <= number < 2**53), 0)

    sent, received = count("prompt_tokens", "input_tokens"), count("completion_tokens", "output_tokens")
    cached = count("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens")
    reasoning = count("completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens")
    return Usage(sent, received, count("total_tokens") or sent + received, cached, reasoning)


def error(response: object) -> str | None:
    found = field(response, "error")
    return (text(found) or text(field(found, "message")) or "the provider reported an error") if found else None


def field(value: object, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str:
    return values.mend(value) if isinstance(value, str) else ""
