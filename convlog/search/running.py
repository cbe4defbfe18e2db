"""Runs one search."""

from convlog.errors import ErasedError, TamperedError, UnavailableError
from convlog.repository.tenant import Tenant
from convlog.search import keywords, meaning
from convlog.search.hits import Hits, Judge, SearchRequest
from convlog.search.sources import Searched, Sources

_TRIES = 4


def search(tenant: Tenant, searched: Searched, request: SearchRequest) -> Hits:
    """An erasure, a redaction or a swap of tables can pull rows from under a search, which then starts again."""
    find = meaning.find if searched.model else keywords.find
    for tries_left in reversed(range(_TRIES)):
        before = searched.standing(tenant)
        try:
            sources, judge = Sources(tenant, searched, before, request.user), Judge(tenant, searched, request)
            hits = find(sources, judge, request.text, request.filter.phrase)
        except (ErasedError, TamperedError, UnavailableError):
            if searched.standing(tenant).holds(before):
                raise
            continue
        if not tries_left or searched.standing(tenant).holds(before):
            return hits
    raise UnavailableError(f"erasures in tenant {tenant.name!r} kept interrupting the search; try again")
