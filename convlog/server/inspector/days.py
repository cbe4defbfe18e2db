"""Reads the two dates of a filter."""

from datetime import UTC, date, datetime, time

import convlog


def period(since: str, until: str) -> dict[str, datetime | None]:
    """The arguments `since` and `until` that cover both days whole, in UTC. Either may be empty."""
    return {"since": _moment(since, time.min), "until": _moment(until, time.max)}


def _moment(text: str, clock: time) -> datetime | None:
    try:
        return datetime.combine(date.fromisoformat(text), clock, UTC) if text else None
    except ValueError:
        raise convlog.InvalidInputError(f"{text!r:.40} is not a date; write it like 2025-03-14") from None
