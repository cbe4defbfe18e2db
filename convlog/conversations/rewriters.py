"""Finds a family's sessions that have retracted, replaced or removed a message, without looking at the others.

An event does not name its family, so readers file these sessions in a table, and writers do no work for it. The few
events that are newer than the table are read with it, so most look-ups write nothing.
"""

from collections.abc import Iterator
from contextlib import suppress

from convlog.conversations import queries
from convlog.errors import TamperedError
from convlog.projecting import feed
from convlog.repository.tenant import Tenant
from convlog.stores.contract import PAGE_ROWS, Disconnected

_MOST_UNFILED, _ALL = 16, 2**31 - 1


def of_family(tenant: Tenant, root: int) -> set[int]:
    found = queries.rewriters(tenant, root, _MOST_UNFILED + 1)
    if sum(bool(each.position) for each in found) > _MOST_UNFILED:
        file(tenant)
        found = queries.rewriters(tenant, root, _ALL)
    return {each.stream for each in found if each.root == root}


def file(tenant: Tenant) -> None:
    """Bring the table up to date. It stops where an earlier position could still commit."""
    end = feed.safe_end(tenant).position
    while page := [each for each in queries.rewriters(tenant, 0, PAGE_ROWS) if 0 < each.position <= end]:
        with suppress(Disconnected):
            queries.put_rewriters(tenant, page)


def problems(tenant: Tenant) -> Iterator[TamperedError]:
    if queries.rewriters_are_wrong(tenant):
        yield TamperedError(
            "the index of rewritten branches is wrong; empty the table `rewriters`, and it is made again"
        )
