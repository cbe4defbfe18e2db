"""Ranks messages by how near their closest passage is to the query."""

import heapq
from collections.abc import Sequence
from itertools import islice

from convlog.domain.events import MessageAppended
from convlog.errors import NotFoundError
from convlog.search.excerpts import Excerpt, excerpt
from convlog.search.hits import Hits, Judge
from convlog.search.sources import Sources
from convlog.search.words import Phrase, Query, message_text
from convlog.stores.tables import Hint, similarity

_MAX_UNSTORED = 1000  # each costs a model's time and price, on every search


def find(sources: Sources, judge: Judge, text: str, phrase: Phrase | None) -> Hits:
    """With no text, messages are ranked by their nearness to the phrase."""
    searched, stored = sources.searched, sources.stored
    assert searched.model
    unstored = list(islice(sources.unstored(str), _MAX_UNSTORED + 1))
    if len(unstored) > _MAX_UNSTORED:
        name = searched.layout.name
        raise NotFoundError(f"table {name!r} lacks more than {_MAX_UNSTORED:,} passages; run `convlog follow {name}`")
    if not unstored and (stored is None or stored.streams == []):
        return Hits()
    words, asked = Query(text), phrase.text if phrase and not text else text
    query, *vectors = searched.model.vectors([asked, *(passage for passage, *_ in unstored)])
    read = [Hint(similarity(query, vector), *place) for vector, (_, *place) in zip(vectors, unstored, strict=True)]

    def ranked(count: int) -> Sequence[Hint]:
        return heapq.nlargest(count, read + (sources.tables.nearest(stored, query, count) if stored else []))

    def show(event: MessageAppended, hint: Hint) -> Excerpt:
        passages, said = searched.rows(event), message_text(event.message)
        passage = (passages[hint.row] if 0 <= hint.row < len(passages) else None) or searched.texts(event)[0]
        if (start := said.find(passage)) < 0:  # a table of one's own may embed any text
            return excerpt(passage, words, phrase)
        return excerpt(said, words, phrase, (start, start + len(passage)))

    return judge.best(ranked, lambda event: bool(searched.texts(event)), show)
