"""Works out from the events when messages were said, and so when a family was last spoken in."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from convlog.conversations import queries
from convlog.conversations.queries import FamilyTime
from convlog.domain.events import Event, Forked, MessageAppended, Started
from convlog.domain.state import write_mark
from convlog.errors import ErasedError, TamperedError
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import Row, open_alone
from convlog.sealing.streams import Stream
from convlog.stores.records import Span, StreamRow


class Saying(NamedTuple):
    """A message, or the start of a family."""

    row: Row
    time: int


class Sessions:
    """Some sessions and their roots, opened. What is damaged counts from when it was written; reading it reports it."""

    def __init__(self, tenant: Tenant, rows: list[StreamRow]) -> None:
        if roots := {row.root for row in rows if row.is_session} - {row.id for row in rows}:
            rows = rows + tenant.store.directory.rows(tenant.id, roots)
        self._streams: dict[int, Stream] = {}
        for row in rows:
            with suppress(TamperedError):
                self._streams |= {row.id: tenant.open(row)} if row.is_session else {}
        spans = [Span(id, stream.base + 1, stream.base + 1) for id, stream in self._streams.items()]
        firsts = ((row.stream, self._opened(row)) for row in tenant.store.scan(tenant.id, spans))
        self._firsts = {id: first for id, first in firsts if isinstance(first, Started | Forked)}

    def sayings(self, rows: Iterable[Row]) -> Iterable[Saying]:
        """Other kinds of event are left out, and so is a replacement, which is not said anew."""
        for row in rows:
            if row.stream in self._streams and row.kind == Started.kind:
                began = self._began(row.stream)
                yield Saying(row, row.micros if began is None else began)
            elif row.stream in self._streams and (row.kind, row.schema) == (
                MessageAppended.kind,
                MessageAppended.schema,
            ):
                yield Saying(row, self._said(row))

    def family_times(self, sayings: Iterable[Saying]) -> dict[int, FamilyTime]:
        """By root. A source's time counts as no later than its import, so a wrong one cannot stay on top."""
        times = dict[int, FamilyTime]()
        for row, said in sayings:
            first, root = self._firsts.get(row.stream), self._streams[row.stream].root
            if not (first and (first.trial or (isinstance(first, Forked) and first.sandbox is not None))):
                time = FamilyTime(row.kind == MessageAppended.kind, min(said, row.micros))
                times[root] = max(time, times.get(root, time))
        return times

    def _said(self, row: Row) -> int:
        """A message that was imported without a time of its own has that of its branch, or else of its conversation."""
        message, first, began = self._opened(row), self._firsts.get(row.stream), None
        if not isinstance(message, MessageAppended):
            return row.micros
        if message.source_micros is not None:
            return message.source_micros
        if first and write_mark(first) == write_mark(message):
            began = first.source_micros
        if began is None and "source_id" in (message.meta or ()):
            began = self._began(self._streams[row.stream].root)
        return row.micros if began is None else began

    def _began(self, stream: int) -> int | None:
        """Its source's time, if it was imported with one."""
        return first.source_micros if (first := self._firsts.get(stream)) else None

    def _opened(self, row: Row) -> Event | None:
        with suppress(TamperedError, ErasedError):
            return open_alone(row, self._streams)
        return None


def of_families(tenant: Tenant, roots: Collection[int], position: int) -> dict[int, FamilyTime]:
    """As they were at a position. A branch is read whole only if its last message has a time from its source."""
    if not roots:
        return {}
    last = queries.last_sayings(tenant, [*roots, *tenant.store.directory.forks_of(tenant.id, roots)], position)
    sessions = Sessions(tenant, tenant.store.directory.rows(tenant.id, last))
    found = [*sessions.sayings(tenant.store.scan(tenant.id, [Span(id, at, at) for id, at in last.items()]))]
    earlier = [Span(row.stream, 0, row.version - 1) for row, time in found if time < row.micros and row.version]
    return sessions.family_times(chain(found, sessions.sayings(tenant.store.scan(tenant.id, earlier))))
