"""Reads a session backwards, and only as far as its caller goes."""

from collections.abc import Iterator

from convlog.domain.events import Reduced, Retracted
from convlog.past import Entry, Past

_FIRST_PAGE, _LARGEST_PAGE = 8, 1024
_EVENTS_A_PAGE = 128


def newest_first(chat: Past) -> Iterator[Entry]:
    before, limit = None, _FIRST_PAGE
    while page := chat.entries(before=before, limit=limit):
        yield from reversed(page)
        if len(page) < limit:
            return
        before, limit = page[0].version, min(limit * 4, _LARGEST_PAGE)


def summary_in_force(chat: Past) -> Reduced | None:
    """It is the newest, unless a retraction since then names another."""
    for last in range(chat.version, 0, -_EVENTS_A_PAGE):
        for event in reversed([*chat.at(last).events(after=max(last - _EVENTS_A_PAGE, 0))]):
            if isinstance(event, Retracted):
                return summary_in_force(chat.at(event.summary))
            if isinstance(event, Reduced):
                return event
    return None
