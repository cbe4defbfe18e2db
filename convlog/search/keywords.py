"""Ranks messages by a query's terms: rare terms count for more, and so do short messages."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from convlog.domain.events import MessageAppended
from convlog.errors import InvalidInputError
from convlog.search.excerpts import Excerpt, excerpt
from convlog.search.folding import folded
from convlog.search.hits import Hits, Judge, Show
from convlog.search.sources import Sources
from convlog.search.words import Phrase, Query, indexed, message_text
from convlog.stores.tables import Hint, Match

_TYPICAL_TERMS = 100  # a message with this many scores half as much as a very short one


def find(sources: Sources, judge: Judge, text: str, phrase: Phrase | None) -> Hits:
    """If the text has no terms, the phrase's terms find the messages that may have the phrase."""
    query = marked = Query(text)
    if phrase and not query.terms:
        query = Query(phrase.text, partial=False)
        if not query.terms:
            raise InvalidInputError("the phrase has no letter or digit to look up; give some words to search for too")
    if not query.terms:
        return Hits()

    def show(event: MessageAppended, _hint: Hint) -> Excerpt:
        texts = sources.searched.texts(event)
        if phrase:
            texts = [text for text in [*texts, message_text(event.message)] if phrase.is_in(folded(text))] or texts
        if len(set(texts)) > 1:
            texts.sort(key=lambda text: -query.held_by(indexed(text)).bit_count())
        return excerpt(texts[0], marked, phrase)

    spellings = sources.spellings(query.terms)
    read = list(_read(sources, query, spellings))
    hits = _Round(sources, query, spellings, read, every=True).hits(judge, show)
    if hits or hits.more or not query.some:
        return hits
    return _Round(sources, query, spellings, read, every=False).hits(judge, show)


def _read(sources: Sources, query: Query, spellings: list[list[str]]) -> Iterator[Match]:
    """The matches that the full-text index is not asked for."""

    def mask_and_size(words: str | None) -> tuple[int, int] | None:
        if words and query.matches(mask := query.held_by(words)):
            return mask, words.count(" ") - 1
        return None

    needles = [(1 << index, f" {term} ") for terms in spellings for index, term in enumerate(terms)]
    for words, position, stream, version in sources.users_words([term for terms in spellings for term in terms]):
        if query.matches(mask := sum({bit for bit, needle in needles if needle in words})):
            yield Match(mask, words.count(" ") - 1, position, stream, version)
    for found, position, stream, version, _ in sources.unstored(lambda text: mask_and_size(query.candidate(text))):
        yield Match(*found, position, stream, version)


class _Round:
    """The messages that have every term, or else those that have some."""

    def __init__(
        self, sources: Sources, query: Query, spellings: list[list[str]], read: list[Match], *, every: bool
    ) -> None:
        self._sources, self._query, self._every = sources, query, every
        self._wanted = query.all if every else query.some
        self._bits = [1 << index for index in range(len(query.terms)) if self._wanted >> index & 1]
        self._spellings = [[terms[bit.bit_length() - 1] for bit in self._bits] for terms in spellings]
        self._read = [match for match in read if self._enough(match.mask)]

    def hits(self, judge: Judge, show: Show) -> Hits:
        return judge.best(self._ranked, self._fits, show)

    def _enough(self, mask: int) -> bool:
        return mask == self._wanted if self._every else bool(mask & self._wanted)

    def _fits(self, event: MessageAppended) -> bool:
        return any(self._enough(self._query.held_by(indexed(text))) for text in self._sources.searched.texts(event))

    def _ranked(self, count: int) -> Sequence[Hint]:
        """Only the matches are counted, so the order is the same wherever each came from."""
        totals, from_index = Counter[int](), list[Match]()
        for terms in self._spellings:
            found = dict(self._from_index(terms, count))
            totals.update({match.mask: total for match, total in found.items()})
            from_index += found
        totals.update(match.mask for match in self._read)
        having = {bit: sum(total for mask, total in totals.items() if mask & bit) for bit in self._bits}
        rarity = {bit: math.log(1 + totals.total() / total) for bit, total in having.items() if total}
        weights = {mask: sum(weight for bit, weight in rarity.items() if mask & bit) for mask in totals}
        hints = (
            Hint(weights[mask] / (1 + size / _TYPICAL_TERMS), position, stream, version)
            for mask, size, position, stream, version in [*self._read, *from_index]
        )
        return heapq.nlargest(count, hints)

    def _from_index(self, terms: list[str], count: int) -> Iterator[tuple[Match, int]]:
        """The best rows of a whole tenant, each with how many have its mask."""
        if (scope := self._sources.stored) and scope.streams is None:
            for match, total in self._sources.tables.matching(scope, terms, count, every=self._every):
                among_all_terms = sum(bit for index, bit in enumerate(self._bits) if match.mask >> index & 1)
                yield match._replace(mask=among_all_terms), total
