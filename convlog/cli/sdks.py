"""Makes a client for a recorded call's API, from the settings that its SDK finds in the environment."""

import os
from importlib import import_module
from typing import Any

import click

from convlog.cli.options import model_client


def client_for(api: str, base_url: str | None) -> Any:
    """A missing key is reported now, before the command has written anything."""
    makers = {"messages": _anthropic, "invoke": _anthropic_on_bedrock, "generateContent": _gemini, "converse": _bedrock}
    return makers.get(api, model_client)(base_url)


def _anthropic(base_url: str | None) -> Any:
    client = _imported("anthropic", "anthropic").Anthropic(base_url=base_url)
    if not (client.api_key or client.auth_token or client.credentials):
        raise click.ClickException("Set ANTHROPIC_API_KEY. Any text will do for a server that needs no key.")
    return client


def _anthropic_on_bedrock(base_url: str | None) -> Any:
    region = _bedrock(base_url).meta.region_name
    return _imported("anthropic", "anthropic").AnthropicBedrock(aws_region=region, base_url=base_url)


def _gemini(base_url: str | None) -> Any:
    try:
        return _imported("google.genai", "gemini").Client(http_options={"base_url": base_url})
    except ValueError:
        raise click.ClickException("Set GEMINI_API_KEY, or the variables that choose a project on Vertex AI.") from None


def _bedrock(base_url: str | None) -> Any:
    boto3, errors = _imported("boto3", "bedrock"), _imported("botocore.exceptions", "bedrock")
    try:
        session = boto3.Session()
        client = session.client("bedrock-runtime", endpoint_url=base_url)
        if not (os.environ.get("AWS_BEARER_TOKEN_BEDROCK") or session.get_credentials()):
            raise errors.NoCredentialsError
    except (errors.BotoCoreError, ValueError) as error:
        raise click.ClickException(f"boto3 is not set up: {error}") from None
    return client


def _imported(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise click.ClickException(f"This call needs {module}; run: pip install 'convlog[{extra}]'") from None
