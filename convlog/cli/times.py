"""Takes dates and times as options, and prints them in local time."""

import re
from datetime import datetime, timedelta

import click

from convlog.cli.output import err
from convlog.times import parse

_HOURS = {"h": 1, "hour": 1, "d": 24, "day": 24, "w": 168, "week": 168, "y": 8760, "year": 8760}


def local(moment: datetime, precision: str = "seconds") -> str:
    return moment.astimezone().replace(tzinfo=None).isoformat(" ", precision)


def with_zone(moment: datetime) -> str:
    """Format a time with its zone, in a form that `--at` accepts."""
    return f"{local(moment)} {moment.astimezone():%z}"


def instant(text: str) -> datetime:
    """An option's type: a date and time. If it names no zone, the zone that was assumed is printed."""
    try:
        moment, zoned = parse(text)
    except (ValueError, OverflowError, OSError) as error:
        raise click.BadParameter(f"{text!r}: {error}") from None
    if not zoned:
        err.line((f"Taking {text!r} as local time: {with_zone(moment)}.", "dim"))
    return moment


def point(text: str) -> int | datetime:
    """An option's type: a version, or a date and time."""
    version = re.fullmatch(r"v?([0-9]{1,18})", text.strip())
    return int(version[1]) if version else instant(text)


def duration(text: str) -> timedelta:
    """An option's type: a number of hours, days, weeks or years."""
    parts = re.fullmatch(r"([0-9]{1,5}) ?([a-z]+?)s?", text.strip().lower())
    if parts is None or parts[2] not in _HOURS:
        raise click.BadParameter(f"{text!r}: write it like 180d, 12h, 6w or 2y")
    return timedelta(hours=int(parts[1]) * _HOURS[parts[2]])
