"""The chain as an eventsourcing mapper. A topic is an event's kind, never a path to import."""

from eventsourcing.domain import DomainEventProtocol
from eventsourcing.persistence import Mapper, StoredEvent

from convlog.domain.events import Event
from convlog.sealing.chain import Chain, Row, Writer


class SealedEvent(StoredEvent):
    """A stored event with its whole row, since the seal also covers the row's header, digest and link."""

    row: Row

    def __init__(self, stream: str, row: Row) -> None:
        """Sets the fields all at once, which takes half as long as a frozen dataclass's own constructor."""
        vars(self).update(originator_id=stream, originator_version=row.version, topic=row.kind, state=row.body, row=row)


class ChainMapper(Mapper[str]):
    """It needs no transcoder, compressor or cipher, since the chain does all three. Only a `Writer` can seal."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def to_stored_event(self, domain_event: DomainEventProtocol[str]) -> StoredEvent:
        assert isinstance(domain_event, Event) and isinstance(self._chain, Writer)
        row = self._chain.seal(domain_event)
        return SealedEvent(domain_event.stream, row)

    def to_domain_event(self, stored_event: StoredEvent) -> Event:
        assert isinstance(stored_event, SealedEvent)
        return self._chain.open(stored_event.row)
