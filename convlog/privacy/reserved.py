"""Checks the reserved names of claims, approvals and idempotency keys against the events that took them, both ways.

Without its reservation, a claim could be won twice and a write stored twice. One reservation too many blocks either.
A reservation is computed from its event, so a removal that destroys the name in that event puts the reservation on the
administrative record instead.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from convlog.domain.events import (
    ApprovalDecided,
    ApprovalRequested,
    Claimed,
    Confirmed,
    Event,
    MessageAppended,
    Switched,
    ToolStarted,
)
from convlog.errors import TamperedError
from convlog.privacy import queries, targets
from convlog.privacy.queries import Taken
from convlog.repository import admin, reservations
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import open_alone
from convlog.sealing.keyrings import GENERATION
from convlog.sealing.streams import Stream
from convlog.stores.contract import PAGE_ROWS
from convlog.stores.records import Span, StreamRow

_STEPS = (ApprovalRequested.kind, ApprovalDecided.kind, ToolStarted.kind)
_MISSING = "its claim, approval or idempotency key is not on record"
_UNEARNED = "a claim, approval or idempotency key is on record that no event took"


def of(stream: Stream, root: Stream, event: Event) -> Taken | None:
    """None if the event took no reservation, or if a redaction may have masked its name."""
    if event.masked and isinstance(event, MessageAppended | Confirmed | Claimed):
        return None
    reservation = reservations.taken_by(event, stream, root)
    return Taken(reservation.scope, reservation.name, stream.id, event.version) if reservation else None


def outliving(tenant: Tenant, erased: list[StreamRow]) -> list[Taken]:
    """The reservations that these streams took in a family that stays. Erasing a fork frees no claim."""
    ids = {row.id for row in erased}
    events = targets.readable_events(
        tenant, [row for row in erased if row.root not in ids], {Claimed.kind, Switched.kind, *_STEPS}
    )
    return [reservation for stream, event in events if (reservation := of(stream, targets.root_of(stream), event))]


def rename_approval(tenant: Tenant, root: Stream, old: str, new: str) -> list[Taken]:
    """Move the reservations of an approval's steps to its new id."""
    moved: list[Taken] = []
    for kind in _STEPS:
        before, after = (reservations.in_family(root, kind, id).name for id in (old, new))
        moved += queries.rename_reservation(tenant, root.id, before, after)
    return moved


def as_meta(reservations: list[Taken]) -> dict[str, Any] | None:
    return {"marks": reservations} if reservations else None


class ReservationCheck:
    """Give it every event of a tenant, and then `finish`."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant, self._store = tenant, tenant.store
        self._expected: dict[Taken, Stream] = {}
        self.matched = 0

    def expect(self, stream: Stream, root: Stream, event: Event) -> bool:
        """Whether it is time to ask what is `missing`."""
        if reservation := of(stream, root, event):
            self._expected[reservation] = stream
        return len(self._expected) >= PAGE_ROWS

    def missing(self) -> list[TamperedError]:
        expected, self._expected = self._expected, {}
        lost = self._not_stored(list(expected))
        self.matched += len(expected) - len(lost)
        return [expected[reservation].tampered(_MISSING, reservation.version) for reservation in lost]

    def finish(self, sound: bool) -> list[TamperedError]:
        """Unless all else was `sound`, no reservation is called unearned: a damaged event's would be reported twice."""
        while True:
            epoch = self._epoch()
            recorded = self._recorded()
            lost = [reservation for page in pages(recorded, PAGE_ROWS) for reservation in self._not_stored(page)]
            problems = [self._problem(reservation, _MISSING) for reservation in lost]
            if sound and queries.count_reservations(self._tenant) != self.matched + len(recorded) - len(
                lost
            ):  # a writer may explain it
                problems += [
                    self._problem(reservation, _UNEARNED)
                    for reservation in self._unearned()
                    if reservation not in recorded
                ]
            if not problems or self._epoch() == epoch:  # or else a removal came between the reads
                return problems

    def _recorded(self) -> set[Taken]:
        """Those that removals put on record, and that no later one has moved or erased."""
        scopes: dict[int, dict[tuple[int, int], tuple[Taken, int]]] = {}
        generation = 0
        for event in admin.events(self._tenant):
            generation = (event.meta or {}).get(GENERATION, generation)
            for erased in event.targets if event.action in admin.ERASING else ():
                scopes.pop(erased, None)
            for taken in map(Taken._make, (event.meta or {}).get("marks", ())):
                scopes.setdefault(taken.scope, {})[taken.stream, taken.version] = taken, generation
        recorded = set()
        for page in pages(scopes, PAGE_ROWS):
            streams = self._streams(set(page))
            for taken, generation in (each for scope in page for each in scopes[scope].values()):
                holder = streams.get(taken.scope)
                recorded.add(taken._replace(name=holder.rehashed(taken.name, generation)) if holder else taken)
        return recorded

    def _not_stored(self, reservations: list[Taken]) -> list[Taken]:
        found = (
            self._store.reservations(
                self._tenant.id, [(reservation.scope, reservation.name) for reservation in reservations]
            )
            if reservations
            else {}
        )
        return [
            reservation
            for reservation in reservations
            if found.get((reservation.scope, reservation.name)) != (reservation.stream, reservation.version)
        ]

    def _unearned(self) -> Iterator[Taken]:
        """The stored reservations that the events which they point to do not give."""
        for page in queries.reservations(self._tenant):
            streams = self._streams({id for reservation in page for id in (reservation.scope, reservation.stream)})
            places = {
                (reservation.stream, reservation.version) for reservation in page if reservation.stream in streams
            }
            spans = [Span(id, version, version) for id, version in sorted(places) if 0 < version < 2**31]
            earned = set()
            for row in self._store.scan(self._tenant.id, spans):
                stream = streams[row.stream]
                with suppress(TamperedError):
                    earned.add(of(stream, streams.get(stream.root, stream), open_alone(row, streams)))
            yield from (reservation for reservation in page if reservation not in earned)

    def _problem(self, reservation: Taken, cause: str) -> TamperedError:
        streams = self._streams({reservation.stream, reservation.scope})
        if (taker := streams.get(reservation.stream)) and taker.session:
            return taker.tampered(cause, reservation.version)
        if taker and (root := streams.get(reservation.scope)):
            return root.tampered(f"{cause} (version {reservation.version} of an erased fork)")
        return TamperedError(f"{cause} (stream {reservation.stream})")

    def _streams(self, ids: set[int]) -> dict[int, Stream]:
        rows = self._store.directory.rows(self._tenant.id, ids)
        return {row.id: stream for row in rows if (stream := targets.opened(self._tenant, row))}

    def _epoch(self) -> list[int]:
        return [end.epoch for end in self._store.ends([self._tenant.id]).values()]
