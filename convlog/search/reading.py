"""Reads the events of many sessions in one query, without loading the sessions."""

from collections.abc import Iterable, Iterator, Mapping

from convlog.domain.events import Event
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import Chain
from convlog.stores.records import Span, StreamRow


def sessions(tenant: Tenant, ids: Iterable[int]) -> dict[int, StreamRow]:
    """The records of those streams that are sessions of this tenant, deleted or not."""
    return {record.id: record for record in tenant.store.directory.rows(tenant.id, list(ids)) if record.is_session}


def events(tenant: Tenant, records: Mapping[int, StreamRow], wanted: Iterable[Span]) -> Iterator[tuple[int, Event]]:
    """The events of some spans, lazily and in their order, each with its stream. None may be missing.

    A stream that is not among `records` is passed over, and so is a version that the stream never wrote.
    """
    spans = [
        span
        for id, first, last in wanted
        if (record := records.get(id))
        and (span := Span(id, max(first, record.base + 1), min(last, record.tip.version))).first <= span.last
    ]
    streams = {id: tenant.open(record) for id, record in records.items()}
    rows = tenant.store.scan(tenant.id, spans)
    for id, first, last in spans:
        chain = Chain(streams)
        for version in range(first, last + 1):
            row = next(rows, None)
            if row is None or row.version != version or row.stream != id:
                raise streams[id].tampered("the event is missing", version)
            yield id, chain.open(row)
