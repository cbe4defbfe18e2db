"""Reads the events of many sessions in one query, without loading the sessions."""

from collections.abc import Iterator, Mapping, Sequence

from convlog.domain.events import Event
from convlog.repository.history import Range
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import Chain
from convlog.stores.records import Span


def events(tenant: Tenant, wanted: Mapping[int, Sequence[Range]]) -> Iterator[tuple[int, Event]]:
    """Each stream's own events in some ascending ranges of versions, with the stream. Each range must be whole.

    A stream that is not one of the tenant's sessions is passed over, and so is a version that it never wrote.
    """
    sessions = [record for record in tenant.store.directory.rows(tenant.id, list(wanted)) if record.is_session]
    streams = {each.id: tenant.open(each) for each in sessions}
    spans = [
        span
        for each in sessions
        for first, last in wanted[each.id]
        if (span := Span(each.id, max(first, each.base + 1), min(last, each.tip.version))).first <= span.last
    ]
    rows = tenant.store.scan(tenant.id, spans)
    for id, first, last in spans:
        chain = Chain(streams)
        for version in range(first, last + 1):
            row = next(rows, None)
            if row is None or row.version != version or row.stream != id:
                raise streams[id].tampered("the event is missing", version)
            yield id, chain.open(row)
