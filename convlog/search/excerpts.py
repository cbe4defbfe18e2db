"""Cuts the part that matched out of a hit's text, and says where in it the matches are."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

import msgspec

from convlog.search.folding import Aligned, Span
from convlog.search.words import Phrase, Query

_WIDTH = 300  # characters, unless one match is longer
_REACH = 200  # an excerpt is placed around matches that lie this close together
_SNAP = 20  # how far an edge moves inwards, to fall between words
_WEIGHED = 1000  # matches, of which a long text may have millions

_Match = tuple[Span, str]


class Excerpt(msgspec.Struct, frozen=True):
    """The part of a message that shows why it was found."""

    text: str
    matches: list[tuple[int, int]]  # the start and end of each in `text`, in characters; ascending, and never touching
    cut_before: bool  # the message has more text before it
    cut_after: bool

    def pieces(self) -> list[tuple[str, bool]]:
        """The whole of `text` in order, each piece with whether it is a match."""
        edges = [0, *(edge for match in self.matches for edge in match), len(self.text)]
        pieces = (self.text[edges[index] : edges[index + 1]] for index in range(len(edges) - 1))
        return [(piece, index % 2 == 1) for index, piece in enumerate(pieces) if piece]


def excerpt(text: str, query: Query | None, phrase: Phrase | None, passage: Span | None = None) -> Excerpt:
    """It shows the phrase if the text has it, and else the place with the most terms, within `passage` if given."""
    aligned = Aligned(text)

    def terms() -> Iterator[_Match]:
        return ((aligned.original(span), term) for span, term in query.spans(aligned.text)) if query else iter(())

    def phrases() -> Iterator[Span]:
        return map(aligned.original, phrase.spans(aligned.text)) if phrase else iter(())

    start, end = 0, len(text)
    if end > _WIDTH:
        first, last = passage or (start, end)
        eligible = (match for match in takewhile(lambda match: match[0][0] < last, terms()) if match[0][0] >= first)
        kept = next(phrases(), None) or _densest(islice(eligible, _WEIGHED)) or (first, min(first + _WIDTH, last))
        start, end = _around(text, kept)
    spans = takewhile(lambda span: span[0] < end, heapq.merge(phrases(), (span for span, _ in terms())))
    shown = _merged((max(first, start) - start, min(last, end) - start) for first, last in spans if last > start)
    return Excerpt(text[start:end], shown, start > 0, end < len(text))


def _densest(matches: Iterable[_Match]) -> Span | None:
    """The earliest stretch that has the most distinct terms."""
    best, most = None, 0
    near, terms = deque[_Match](), Counter[str]()
    for (start, end), term in matches:
        while near and end - near[0][0][0] > _REACH:
            _, left = near.popleft()
            terms[left] -= 1
            if not terms[left]:
                del terms[left]
        near.append(((start, end), term))
        terms[term] += 1
        if len(terms) > most:
            best, most = (near[0][0][0], end), len(terms)
    return best


def _around(text: str, kept: Span) -> Span:
    """Widen a span to an excerpt's width, with a third of the room before it."""
    first, last = kept
    room = max(_WIDTH - (last - first), 0)
    start = max(min(first - room // 3, len(text) - (last - first) - room), 0)
    end = min(start + (last - first) + room, len(text))
    if start and (space := text.find(" ", start - 1, min(start + _SNAP, first))) >= 0:
        start = space + 1
    if end < len(text) and (space := text.rfind(" ", max(end - _SNAP, last), end + 1)) >= 0:
        end = space
    return start, end


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Join those that touch, as the pairs of a Chinese word do."""
    merged: list[Span] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
