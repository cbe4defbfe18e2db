"""What a call cost: by the operator's own price, or else the provider's own figure, or else the price list."""

import logging
from decimal import Decimal, localcontext
from typing import Any, NamedTuple

from msgspec.structs import replace

from convlog.domain import money
from convlog.domain.events import ModelAnswered, Usage
from convlog.domain.prices import Prices
from convlog.recording import price_list, wire

_log = logging.getLogger("convlog")

# For each API, the provider and the flavour of the price list's reader of its counts.
_READERS = {
    "chat/completions": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "responses/compact": ("openai", "responses"),
    "messages": ("anthropic", "default"),
    "invoke": ("anthropic", "default"),
    "generateContent": ("google", "default"),
    "converse": ("aws", "default"),
}
_WRITTEN = (
    "cache_creation_input_tokens",
    "cacheWriteInputTokens",
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
)
_EXTRA_STEPS = ("compaction", "advisor_message")  # Anthropic bills these, and leaves them out of the top-level counts
_TIERS = ("service_tier", "usage.service_tier", "usageMetadata.serviceTier", "serviceTier.type")
_STANDARD = ("", "default", "standard", "auto", "on_demand")


class Asked(NamedTuple):
    """Where a call went."""

    api: str
    host: str
    model: str  # as the request named it


def picodollars(asked: Asked, answer: ModelAnswered, response: object, prices: Prices) -> int | None:
    """None if the cost is unknown. A response can have any shape, and must be stored even if it cannot be priced."""
    try:
        with localcontext(money.EXACT):
            dollars = _dollars(asked, answer, response, prices)
    except (ValueError, TypeError, AttributeError, ArithmeticError) as error:
        _log.debug("call %d has counts that cannot be priced: %s", answer.call, type(error).__name__)
        return None
    return None if dollars is None else money.to_picodollars(dollars)


def _dollars(asked: Asked, answer: ModelAnswered, response: object, prices: Prices) -> Decimal | None:
    usage = Usage() if answer.interrupted else answer.usage  # the counts of a broken stream stop short of the bill
    if usage.output is None and usage.total is not None and usage.total == usage.input:  # Gemini leaves out a 0
        usage = replace(usage, output=0)
    if name := prices.name_for(answer.model, asked.model):
        price, steps = prices.by_name[name], [wire.field(response, "usage"), *_extra_steps(response)]
        return price.of(usage, sum(wire.count(step, *_WRITTEN) or 0 for step in steps)) if price else None
    if (billed := _billed(wire.field(response, "usage"))) is not None:
        return billed
    if usage.input is None or usage.output is None or asked.api not in _READERS or _is_local(response):
        return None
    # Bedrock's price depends on the region in the request's id, which Anthropic's responses there leave out.
    total = _listed(asked, asked.model if asked.api == "invoke" else answer.model, response, usage)
    for step in _extra_steps(response):
        model = wire.text(step.get("model")) or (asked.model if asked.api == "invoke" else answer.model)
        more = _listed(asked, model, {"usage": step}, usage)
        total = None if total is None or more is None else total + more
    return total or None  # the list has 0 for what it cannot price by tokens, and for free trials


def _billed(counts: object) -> Decimal | None:
    """The figure of OpenRouter, Perplexity, DeepInfra or xAI. With the user's own key, OpenRouter's is only its fee."""
    if (ticks := wire.count(counts, "cost_in_usd_ticks")) is not None:
        return Decimal(ticks) / 10**10
    places = (("cost",), ("cost", "total_cost"), ("estimated_cost",))
    cost = next((found for path in places if (found := _amount(wire.field(counts, *path))) is not None), None)
    if cost is None or wire.field(counts, "is_byok") is not True:
        return cost
    upstream = _amount(wire.field(counts, "cost_details", "upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def _amount(value: object) -> Decimal | None:
    return Decimal(repr(value)) if type(value) in (int, float) else None


def _is_local(response: object) -> bool:
    """Ollama and llama.cpp answer under any name that they are given, such as a closed model's."""
    return wire.field(response, "system_fingerprint") == "fp_ollama" or bool(wire.field(response, "timings"))


def _extra_steps(response: object) -> list[wire.Json]:
    return [
        step for step in wire.objects(wire.field(response, "usage", "iterations")) if step.get("type") in _EXTRA_STEPS
    ]


def _listed(asked: Asked, model: str, response: object, usage: Usage) -> Decimal | None:
    if (listed := price_list.find(asked.api, asked.host, model)) is None:
        return None
    context = _context(response)
    offered = [variant.when for variant in listed.model.price_variants or ()]
    if any({name: value} not in offered for name, value in context.items()):
        return None
    counts = _counts(asked.api, response, usage)
    return listed.model.calc_price(counts, listed.provider, price_context=context).total_price


def _context(response: object) -> dict[str, str]:
    """What the response says of a dearer or cheaper class of service than the standard one."""
    tier = next(filter(None, (wire.text(wire.field(response, *path.split("."))) for path in _TIERS)), "")
    said = {"service_tier": tier, "speed": wire.text(wire.field(response, "usage", "speed"))}
    return {name: value.lower() for name, value in said.items() if value.lower() not in _STANDARD}


def _counts(api: str, response: object, usage: Usage) -> Any:
    """The counts in the list's own terms, with cache writes, audio and searches.

    OpenAI's imitators put the main counts in places of their own, which `usage` already covers.
    """
    provider, flavour = _READERS[api]
    if provider == "openai":
        names = ("prompt_tokens", "completion_tokens") if flavour == "chat" else ("input_tokens", "output_tokens")
        output = max(usage.output or 0, (usage.total or 0) - (usage.input or 0))  # some leave reasoning out of it
        given = wire.field(response, "usage")
        response = {"usage": (given or {}) | dict(zip(names, (usage.input, output), strict=True))}
    _, counts = price_list.providers()[provider].extract_usage(response, api_flavor=flavour)
    if provider == "openai" and usage.cached:
        counts.cache_read_tokens = usage.cached
    return counts
