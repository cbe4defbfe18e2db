"""Tells a conversation's branches apart. Imported ones have no title, and their ids all start alike."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

import convlog
from convlog import events
from convlog.server.gate import Caller

_EVENTS, _CHARACTERS, _ANCESTORS = 10, 80, 20


class Caption(NamedTuple):
    title: str | None  # the session's own, or else its nearest ancestor's
    opening: str | None  # None if reading it met a tampered row


def captions(caller: Caller, infos: Iterable[convlog.SessionInfo]) -> dict[str, Caption]:
    """By id. Damage is marked on its row, since one damaged fork must not hide a whole list."""
    found, info_of = {}, cache(lambda id: caller.log.session(id).info())
    for info in infos:
        try:
            found[info.id] = Caption(_title(info, info_of), opening(caller.log, info))
        except convlog.TamperedError as error:
            caller.met(error)
            found[info.id] = Caption(info.title, None)
    return found


def opening(log: convlog.Log, info: convlog.SessionInfo) -> str:
    """The first words that a fork has of its own. Empty for any other session, or if none come soon after the fork."""
    if info.forked_at is None:
        return ""
    try:
        start = log.session(info.id).at(min(info.version, info.forked_at + _EVENTS)).events(info.forked_at)
        said = (event.reading.text for event in start if isinstance(event, events.MessageAppended))
        words = " ".join("".join(islice(filter(None, said), 1))[: 10 * _CHARACTERS].split())
    except (convlog.NotFoundError, convlog.ErasedError):  # it went after it was listed
        return ""
    return words if len(words) <= _CHARACTERS else f"{words[:_CHARACTERS]}…"


def _title(info: convlog.SessionInfo, info_of: Callable[[str], convlog.SessionInfo]) -> str | None:
    with suppress(convlog.NotFoundError, convlog.ErasedError):
        for _ in range(_ANCESTORS):
            if info.title or info.parent is None:
                break
            info = info_of(info.parent)
    return info.title
