"""Looks up prices in the list that the genai-prices package ships.

That package goes to the network only if the application starts its `UpdatePrices`. It is imported at the first call
that it could price. Its own matching accepts any name that starts like a known one, which would price an unknown model
as another, so a match counts here only if the rest of the name is a date, a version or a region.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo, Provider

# Models whose weights are not published, so that any host which serves one is a gateway to its maker or a reseller.
_MAKERS = {
    "openai": re.compile(r"(ft:)?(gpt-\d|chatgpt-|o\d)"),
    "anthropic": re.compile(r"claude-"),
    "google": re.compile(r"(models/)?gemini-"),
    "x-ai": re.compile(r"grok-[3-9]"),
}
_BEDROCK_APIS = ("converse", "invoke")
_BEDROCK_HOST = re.compile(r"bedrock-[a-z0-9.-]+\.api\.aws")  # it serves OpenAI's APIs, and the list lacks it
_PUBLIC_HOST = re.compile(r".+\.[a-z]{2,}")
_BEFORE = re.compile(r"(models/)?((us|us-gov|eu|apac|au|ca|jp|in|global)\.)?(anthropic\.)?")
_AFTER = re.compile(r"([-@](latest|preview|exp|20\d\d-?\d\d-?\d\d|\d\d-(20)?\d\d|[0-2]\d{2,3}|v\d)|(?<=v\d):\d)*")
_ARN = re.compile(r"arn:[^/]*:(foundation-model|inference-profile)/")


class Listed(NamedTuple):
    provider: "Provider"
    model: "ModelInfo"


@lru_cache(maxsize=1024)
def find(api: str, host: str, model: str) -> Listed | None:
    """The entry for a model at the provider who has this host. At any other host, only a closed model has one."""
    name = _ARN.sub("", model.lower(), count=1)
    is_bedrock = api in _BEDROCK_APIS or _BEDROCK_HOST.fullmatch(host)
    maker = "aws" if is_bedrock else next((id for id, names in _MAKERS.items() if names.match(name)), None)
    if maker is None and not _PUBLIC_HOST.fullmatch(host):
        return None
    everyone = providers()
    seller = next((each for each in everyone.values() if re.match(each.api_pattern, f"https://{host}/")), None)
    if (provider := seller or everyone.get(maker or "")) is None:
        return None
    if (entry := provider.find_model(name.removeprefix("models/"), all_providers=list(everyone.values()))) is None:
        return None
    is_tuned = name.startswith("ft:") and entry.id.startswith("ft:")  # the rest of the name is the customer's
    return Listed(provider, entry) if is_tuned or _spells(entry, name) else None


@lru_cache(maxsize=1024)
def is_public(model: str) -> bool:
    """Whether some provider sells a model under this name, which therefore says nothing about any person."""
    name = model.lower()
    return any(_spells(entry, name) for provider in providers().values() for entry in provider.models)


def providers() -> Mapping[str, "Provider"]:
    from genai_prices.data_snapshot import get_snapshot

    return {provider.id: provider for provider in get_snapshot().providers}


def _spells(entry: "ModelInfo", name: str) -> bool:
    for known in (entry.id.lower(), *_literals(entry.match)):
        before, found, after = name.partition(known)
        if found and _BEFORE.fullmatch(before) and _AFTER.fullmatch(after):
            return True
    return False


def _literals(clause: "MatchLogic") -> Iterator[str]:
    """The names that an entry's rule spells out."""
    for field, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from _literals(inner)
        elif field in ("equals", "starts_with", "contains") and (literal := value.lower().rstrip("-")):
            yield literal
