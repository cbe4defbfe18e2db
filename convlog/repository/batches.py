"""Seals events for the end of one stream, together with all that must commit with them."""

from collections.abc import Sequence

from eventsourcing.persistence import EventStore, IntegrityError
from msgspec.structs import replace

from convlog import telemetry
from convlog.domain.events import Event, FactReturned, ProfileUpdated, Started
from convlog.domain.state import LARGE_BYTES
from convlog.repository import reservations, screening
from convlog.repository.folding import SESSION_STATE, USER_FACTS, Point
from convlog.repository.heads import Head, Successor
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.repository.users import User
from convlog.sealing.chain import GENESIS, Row, Writer
from convlog.sealing.mapper import ChainMapper
from convlog.sealing.streams import USER
from convlog.stores.records import NewStream, Write


class Batch:
    """The events are masked here, which no write can bypass.

    They are sealed once, so that sending the batch again after a lost reply cannot store them twice.
    """

    def __init__(
        self,
        history: History,
        end: tuple[int, bytes, int],
        owner: int,
        events: Sequence[Event],
        user: User | None = None,
        new: NewStream | None = None,
    ) -> None:
        """`end` is the stream's version, link and time. Give `user` if any event is one of that user's facts."""
        screening.mask(history.tenant.database, events)
        version, self._link, micros = end
        # The gap after the last write tells the two apart, even if this host's clock is behind. See `write_mark`.
        start = max(history.tenant.database.now(len(events)), micros + 2, user.micros + 1 if user else 0)
        if trace := telemetry.trace_id():
            for event in events:
                event.trace = trace
        self._sources = {e.revision: e.detach() for e in events if isinstance(e, FactReturned)} if user else {}
        self.history, self._owner, self._events, self._new = history, owner, events, new
        self._writer = Writer(history.stream, version, self._link, start, owner)
        self._write: Write | None = None
        self.user = user  # once it is sealed, as they will be when it has landed
        self.locks = [owner, history.stream.id] if user else [history.stream.id]

    def seal(self) -> Write:
        """Seal it ahead of `send`, as an import does so that it holds its locks only briefly."""
        return self._write or self._complete(list(map(self._writer.seal, self._events)))

    def send(self) -> bool:
        """False if another writer came first."""
        if self._write:
            return self.history.tenant.store.append(self.history.tenant.id, self._write)
        try:
            EventStore(ChainMapper(self._writer), self.history).put(self._events, complete=self._complete)
        except IntegrityError:
            return False
        return True

    def _complete(self, rows: list[Row]) -> Write:
        previous = self._link + self.history.stream.stamp_at(rows[0].version - 1)
        self._write = write = Write(rows, previous, self._owner, self._new)
        for event in self._events:
            write.reservation = reservations.taken_by(event, self.history.stream) or write.reservation
        if self.user:
            write.epoch, self.user = self.user.tip.epoch, self._revised(self.user, write)
        return write

    def _revised(self, user: User, write: Write) -> User:
        def keep(point: Point, encoded: bytes) -> None:
            write.snapshots.append(USER_FACTS.seal(user.stream, point, encoded))

        facts = [event for event in self._events if isinstance(event, ProfileUpdated) and event.revision]
        facts = [e.resolved(self._sources[e.revision]) if isinstance(e, FactReturned) else e for e in facts]
        point = USER_FACTS.advance(Point(user.tip.revision, user.tip.revision_link, dict(user.profile)), facts, keep)
        tip, last = replace(user.tip, revision=point.place, revision_link=point.link), write.rows[-1]
        if self.history.stream.id == user.stream.id:
            tip = replace(tip, version=last.version, link=last.link, updated=last.micros)
        return User(user.stream, tip, point.state, facts[-1].micros if facts else user.micros)


class SessionBatch(Batch):
    """Also stores the snapshots of the session's state that its events make due."""

    after: Head  # once it is sealed, the session as it will be when it has landed

    def __init__(
        self, head: Head, events: Sequence[Event], user: User | None = None, new: NewStream | None = None
    ) -> None:
        super().__init__(
            head.history, (head.state.version, head.link, head.state.micros), head.owner, events, user, new
        )
        self._head = head

    def _complete(self, rows: list[Row]) -> Write:
        head, write, due = self._head, super()._complete(rows), {}
        if parent := self._new and head.stream.parent:
            write.epoch = parent.epoch

        def keep(point: Point, encoded: bytes) -> None:
            due[point.place] = SESSION_STATE.seal(head.stream, point, encoded)

        point = SESSION_STATE.advance(Point(head.state.version, head.link, head.state), self._events, keep)
        large = sum([len(row.body) for row in rows]) > LARGE_BYTES  # the next load should not have to read it
        if (large or parent) and (encoded := SESSION_STATE.encode(point.state)):
            keep(point, encoded)
        write.snapshots += due.values()
        successor = Successor(head)
        successor.note(self._events)
        self.after = successor.head(point, rows)
        return write


def start(tenant: Tenant, type: str, event: Started) -> int:
    """Start a user's stream or the administrative one, and return its id, or 0 if another writer came first."""
    stream, new = tenant.new_stream(type, event.id)
    batch = Batch(History(tenant, stream), (-1, GENESIS, 0), stream.id if type == USER else 0, [event], new=new)
    return stream.id if batch.send() else 0
