"""Tells trials from a user's own sessions. A trial is the fork in which a rerun or an experiment keeps its calls."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from convlog.domain.events import Forked
from convlog.errors import TamperedError
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import open_alone
from convlog.stores.records import Span, StreamRow


def among(tenant: Tenant, rows: Iterable[StreamRow]) -> set[int]:
    """The ids of the forks whose first event says that they are trials. A damaged fork counts as the user's own."""
    return {row.id for row, first in _forks(tenant, rows) if first.trial}


def outside_sandboxes(tenant: Tenant, rows: list[StreamRow]) -> list[StreamRow]:
    """The sessions that are neither trials nor other sandboxes."""
    aside = {row.id for row, first in _forks(tenant, rows) if first.trial or first.sandbox is not None}
    return [row for row in rows if row.id not in aside]


def _forks(tenant: Tenant, rows: Iterable[StreamRow]) -> Iterator[tuple[StreamRow, Forked]]:
    forks = {row.id: row for row in rows if row.parent}
    firsts = [Span(row.id, row.base + 1, row.base + 1) for row in forks.values()]
    for first in tenant.store.scan(tenant.id, firsts) if firsts else ():
        with suppress(TamperedError):
            event = open_alone(first, {first.stream: tenant.open(forks[first.stream])})
            if isinstance(event, Forked):
                yield forks[first.stream], event
