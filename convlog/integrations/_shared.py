"""What the two agent frameworks' adapters have in common."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import convlog
from convlog import aio
from convlog.assistant import Summaries

AnyLog = convlog.Log | aio.Log


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as missing:
        advice = f"this adapter is an extra; in your clone of convlog, run: pip install '.[{name}]'"
        raise ModuleNotFoundError(f"{missing}: {advice}", name=missing.name) from None


async def refuse_to_start(chat: aio.Session, advice: str) -> None:
    """For a handle that names no user. It may resume a session, which knows its own."""
    if not await chat.exists:
        raise convlog.InvalidInputError(
            f"session {chat.id!r} has no user, so erasing a user would miss it; {advice}, or anonymous=True"
        )


async def find_approval(chat: aio.Session, id: str) -> convlog.Approval | None:
    with suppress(convlog.NotFoundError):
        return await chat.approval(id)
    return None


async def settle(
    chat: aio.Session, approval: convlog.Approval, *, approved: bool, actor: str | None = None
) -> convlog.Approval:
    """Log a decision, unless the log has the same one. It refuses one that was spent, or decided the other way."""
    if approval.status == ("approved" if approved else "denied"):
        return approval
    return await (chat.approve if approved else chat.deny)(approval.id, actor=actor or "application")


def limits(
    last: int | None, tokens: int | None, counter: Callable[[Any], int] | None, summaries: Summaries | None
) -> dict[str, Any]:
    """Arguments for `window`. The budget of `summaries` holds even when its model has failed."""
    if summaries:
        tokens, counter = summaries.tokens if tokens is None else tokens, counter or summaries.counter
    given = {"last": last, "tokens": tokens, "counter": counter}
    return {name: value for name, value in given.items() if value is not None}


def as_text(value: Any) -> str:
    """A tool may take or return any object."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, str):
        return value
    return json.dumps(to_jsonable_python(value, fallback=str, bytes_mode="base64"), ensure_ascii=False)
