"""Finds where two transcripts first differ, without reading what both inherit untouched."""

from itertools import zip_longest

import msgspec

from convlog.domain.entries import Entry
from convlog.domain.events import MessageAppended
from convlog.repository import transcripts
from convlog.repository.heads import Head

_sorted_json = msgspec.json.Encoder(order="sorted").encode  # unlike ==, JSON tells true from 1


class Difference(msgspec.Struct, frozen=True):
    """Where two transcripts part. A side is None if its transcript ends there."""

    shared: Entry | None  # the last of the leading messages that both have, as the left one holds it
    left: Entry | None
    right: Entry | None

    @property
    def same(self) -> bool:
        """Whether the two transcripts hold the same messages."""
        return self.left is None and self.right is None


def first(left: Head | None, right: Head | None) -> Difference:
    """A session that has not started has no head, and an empty transcript."""
    after = 0
    if left and right and (inherited := _last_in_common(left, right)):
        after = min(transcripts.untouched(head, inherited) for head in (left, right))
    shared = next(iter(transcripts.page(left, after + 1, 1)), None) if left and after else None
    for one, other in zip_longest(*(transcripts.oldest_first(head, after) if head else () for head in (left, right))):
        if one is None or other is None or _sorted_json(one.message) != _sorted_json(other.message):
            return Difference(_entry(shared), _entry(one), _entry(other))
        shared = one
    return Difference(_entry(shared), None, None)


def _last_in_common(left: Head, right: Head) -> int:
    """The last version at which both have the same event. Its link shows that, also for sessions of two stores."""
    spans = zip(left.history.spans(0, left.version), right.history.spans(0, right.version), strict=False)
    version = max((min(one.last, other.last) for one, other in spans if one.stream == other.stream), default=0)
    return version if version and left.recent.event(version).link == right.recent.event(version).link else 0


def _entry(message: MessageAppended | None) -> Entry | None:
    return Entry.of(message) if message else None
