"""Tells a conversation's branches apart. They share its title, and imported ones share the start of its id too."""

from itertools import islice

import convlog
from convlog import events

_EVENTS, _CHARACTERS = 10, 80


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
