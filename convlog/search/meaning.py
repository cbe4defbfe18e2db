"""Ranks messages by how near their closest passage is to the query."""

import heapq
from collections.abc import Sequence
from itertools import islice

from convlog.errors import NotFoundError
from convlog.search.hits import Hit, Judge
from convlog.search.sources import Sources
from convlog.stores.tables import Hint, similarity

_MAX_UNSTORED = 1000  # each costs a model's time and price, on every search


def find(sources: Sources, judge: Judge, text: str) -> list[Hit]:
    searched, stored = sources.searched, sources.stored
    assert searched.model
    unstored = list(islice(sources.unstored(str), _MAX_UNSTORED + 1))
    if len(unstored) > _MAX_UNSTORED:
        name = searched.layout.name
        raise NotFoundError(f"table {name!r} lacks more than {_MAX_UNSTORED:,} passages; run `convlog follow {name}`")
    if not unstored and (stored is None or stored.streams == []):
        return []
    query, *vectors = searched.model.vectors([text, *(passage for passage, *_ in unstored)])
    read = [
        Hint(similarity(query, vector), position, stream, version)
        for vector, (_, position, stream, version) in zip(vectors, unstored, strict=True)
    ]

    def ranked(count: int) -> Sequence[Hint]:
        return heapq.nlargest(count, read + (sources.tables.nearest(stored, query, count) if stored else []))

    return judge.best(ranked, lambda event: bool(searched.texts(event)))
