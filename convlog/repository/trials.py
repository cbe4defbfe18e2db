"""Tells trials from a user's own sessions. A trial is the fork in which a rerun or an experiment keeps its calls."""

from collections.abc import Iterable
from contextlib import suppress

from convlog.domain.events import Forked
from convlog.errors import TamperedError
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import open_alone
from convlog.stores.records import Span, StreamRow


def among(tenant: Tenant, rows: Iterable[StreamRow]) -> set[int]:
    """The ids of the forks whose first event says that they are trials. A damaged fork counts as the user's own."""
    forks, found = {row.id: row for row in rows if row.parent}, set[int]()
    firsts = [Span(row.id, row.base + 1, row.base + 1) for row in forks.values()]
    for first in tenant.store.scan(tenant.id, firsts) if firsts else ():
        with suppress(TamperedError):
            event = open_alone(first, {first.stream: tenant.open(forks[first.stream])})
            if isinstance(event, Forked) and event.trial:
                found.add(first.stream)
    return found
