"""The contract that both stores keep. What can be said in the same SQL is said here, once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from convlog.errors import UnavailableError
from convlog.sealing.chain import Row
from convlog.stores.directory import Directory, Tenants
from convlog.stores.records import End, Located, News, Recent, Snapshot, Span, StreamRow, Tip, Write, as_json
from convlog.stores.rekeying import Rekeying
from convlog.stores.tables import Tables

PAGE_ROWS = 1000
PAGE_BYTES = 8 * 2**20

Reader = Callable[[str, int], tuple[list[str], Iterator[Any]]]  # from a named query and a tenant, to columns and rows


class Disconnected(UnavailableError):
    """A transaction was cut short, and may or may not have committed. The store cannot try it again by itself."""


class Store(ABC):
    """Only a store, and each feature's `queries` module, names a query. All other code calls their typed methods."""

    tables: Tables

    @cached_property
    def directory(self) -> Directory:
        return Directory(self)

    @cached_property
    def tenants(self) -> Tenants:
        return Tenants(self)

    @cached_property
    def rekeying(self) -> Rekeying:
        return Rekeying(self)

    @abstractmethod
    def query_with(self, name: str, identifiers: dict[str, str] | None, parameters: dict[str, Any]) -> list[Any]:
        """Run a named query, with some quoted `{identifiers}` filled in.

        Outside a transaction it may be sent twice, so it must be safe to repeat.
        """

    @abstractmethod
    def query_many(self, name: str, parameters: Sequence[dict[str, Any]]) -> None:
        """Run a named statement once for each set of parameters."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Make this caller's queries one transaction. No other caller joins it; see `callers.py`."""

    @abstractmethod
    def frozen(self) -> AbstractContextManager[Reader]:
        """Stream rows from one state of the store, without holding up its writers."""

    @abstractmethod
    def load(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Add rows that were read from another store. Events are given the next positions."""

    @abstractmethod
    def news(self, tenant: int, stream: int, after: int, limit: int, user: int) -> News | None:
        """Where a stream ends, its rows after a version if there are at most `limit`, and a `user`'s end."""

    @abstractmethod
    def locate(self, tenant: int, name: bytes, user: bytes | None, fold: str, messages: int) -> Located:
        """The session with this name, and `recent` for its end. If there is none, the user with the other name."""

    @abstractmethod
    def recent(self, tenant: int, spans: Sequence[Span], fold: str, messages: int) -> Recent:
        """A fold's newest snapshot in these spans, with any rows that save a round trip for so many messages."""

    @abstractmethod
    def lock(self, tenant: int, streams: Iterable[int]) -> None:
        """Keep other writers off these streams until the transaction ends. Lock a user before their sessions."""

    @abstractmethod
    def append(self, tenant: int, write: Write) -> bool:
        """Commit all of a write, durably, or return False if another came first.

        Sending a write again is safe: if its last link is already stored, the answer is True.
        """

    @abstractmethod
    def put_snapshots(self, tenant: int, snapshots: Sequence[Snapshot], epochs: dict[int, int]) -> None:
        """Keep those whose stream is still in the epoch in which it was read."""

    @abstractmethod
    def file_as_deleted(self, tenant: int, session: StreamRow) -> None:
        """Free the name of a session whose last event deletes it, in the transaction that wrote that event.

        It also voids the caches of the session and its forks, and the caches and snapshots of its user.
        """

    @abstractmethod
    def close(self) -> None:
        """Close without waiting for other calls. Those that are blocked on a lock raise `UnavailableError`."""

    def exclusive(self) -> AbstractContextManager[Any]:
        """A transaction for a long job that keeps every writer out. They wait for it with no time limit."""
        return self.transaction()

    def scrub(self) -> bool:
        """Remove the copies of deleted bytes that the database keeps, as far as the database allows.

        False if an open reader still needs the copies. They are then removed once that reader closes.
        """
        return True

    def confirm(self, tenant: int | None = None) -> bool:
        """Wait until a synchronous standby has all commits of one tenant, or of all. False if there is none."""
        return False

    def is_sharded(self) -> bool:
        return False

    def is_settled(self) -> bool:
        """False while a cluster's worker may have yet to commit what its coordinator has."""
        return True

    def distribute(self, shards: int | None) -> tuple[int, int]:
        """Shard the store by tenant, and return how many shards and nodes hold it. Only Postgres can, with Citus."""
        raise NotImplementedError

    def grant(self, role: str) -> None:
        """Let a database role read and append, and do nothing else. Only Postgres has roles."""
        raise NotImplementedError

    def query(self, name: str, /, **parameters: Any) -> list[Any]:
        return self.query_with(name, None, parameters)

    def replace_bodies(self, tenant: int, bodies: Sequence[tuple[int, int, bytes]]) -> None:
        """Put a stand-in at each stream and version. It is the only way in which a stored event changes."""
        rows = [{"tenant": tenant, "stream": id, "version": version, "body": body} for id, version, body in bodies]
        self.query_many("replace_body", rows)

    def select(self, tenant: int, spans: Sequence[Span]) -> list[Row]:
        """The rows of these spans, in order, up to and including the one that reaches `PAGE_BYTES`."""
        return self._rows("select", tenant=tenant, spans=as_json(spans), budget=PAGE_BYTES)

    def feed(
        self, tenant: int, after: int, last: int, kinds: str | None, limit: int
    ) -> tuple[list[tuple[int, Row]], int]:
        """A bounded page of rows with their positions, and the position up to which they are all there are."""
        found = self.query("feed", tenant=tenant, after=after, last=last, kinds=kinds, limit=limit, budget=PAGE_BYTES)
        full = len(found) == limit or sum([len(row[3]) for row in found]) >= PAGE_BYTES
        return [(row[-1], Row(*row[:-1])) for row in found], found[-1][-1] if full else last

    def scan(self, tenant: int, spans: Iterable[Span]) -> Iterator[Row]:
        """The rows of any number of spans, in order, a bounded page at a time."""
        for page in _pages(spans):
            while page:
                rows = self.select(tenant, page)
                yield from rows
                if not rows or (rows[-1].stream, rows[-1].version) == (page[-1].stream, page[-1].last):
                    break
                page = _after(page, rows[-1])

    def tip(self, tenant: int, stream: int) -> Tip | None:
        found = self.query("tip", tenant=tenant, stream=stream)
        return Tip(*found[0]) if found else None

    def find(self, tenant: int, name: bytes, fold: str) -> tuple[StreamRow, Snapshot | None] | None:
        """The stream with this name, and its newest snapshot of a fold. This and `locate` can raise `StaleKey`."""
        for *stream, version, sealed in self.query("find", tenant=tenant, name=name, fold=fold):
            return StreamRow.of(stream), None if version is None else Snapshot(stream[1], fold, version, sealed)
        return None

    def ends(self, tenants: Iterable[int]) -> dict[int, End]:
        """Each tenant's newest committed position. A lower one may be about to commit."""
        return {id: End(position, epoch) for id, epoch, position in self.query("feed_ends", ids=as_json([*tenants]))}

    def facts(self, tenant: int, owner: int, first: int, last: int) -> list[Row]:
        """A user's facts with these revisions, in order, whichever streams hold them."""
        return self._rows("facts", tenant=tenant, owner=owner, first=first, last=last)

    def revision_at(self, tenant: int, owner: int, micros: int) -> int:
        """That of a user's newest fact at an instant, or 0."""
        return next((found for (found,) in self.query("revision_at", tenant=tenant, owner=owner, micros=micros)), 0)

    def approvals(self, tenant: int, streams: Iterable[int]) -> list[Row]:
        """The requests for approval and the decisions that these streams wrote."""
        return self._rows("approvals", tenant=tenant, ids=as_json([*streams]))

    def landmarks(self, tenant: int, spans: Sequence[Span], *, retractions: bool) -> list[Row]:
        """The retractions in these spans, or else the events that start, label and assign a session."""
        return self._rows("landmarks", tenant=tenant, spans=as_json(spans), retractions=retractions)

    def keyed(self, tenant: int, spans: Sequence[Span], hashes: Sequence[int]) -> Row | None:
        """The newest row that has a key's hash. Each span's stream hashes it differently."""
        wanted = as_json([(*span, hash) for span, hash in zip(spans, hashes, strict=True)])
        return next(iter(self._rows("keyed", tenant=tenant, spans=wanted)), None)

    def taken(self, tenant: int, names: list[bytes]) -> set[bytes]:
        """Those of these names that lead to a stream."""
        return {name for name in names if self.find(tenant, name, "")}

    def snapshot(self, tenant: int, spans: Sequence[Span], fold: str) -> Snapshot | None:
        """The newest snapshot of a fold within these spans."""
        found = self.query("snapshot", tenant=tenant, spans=as_json(spans), fold=fold)
        return Snapshot(*found[0]) if found else None

    def reservations(self, tenant: int, wanted: Sequence[tuple[int, int]]) -> dict[tuple[int, int], tuple[int, int]]:
        """For each scope and name that is taken, the stream and version that took it."""
        found = self.query("marks", tenant=tenant, marks=as_json(wanted))
        return {(scope, name): (stream, version) for scope, name, stream, version in found}

    def snapshots(self, tenant: int, after: tuple[int, str, int], last: int) -> list[Snapshot]:
        """A page of those after a stream, fold and version, in that order, up to the `last` stream."""
        place = dict(zip(("stream", "fold", "version"), after, strict=True))
        return [Snapshot(*row) for row in self.query("snapshots_after", tenant=tenant, last=last, **place)]

    def is_owner(self) -> bool:
        """Whether this role may do more than read and append."""
        return bool(self.query("is_owner")[0][0])

    def share_layouts(self) -> None:
        """Keep stored tables from being made, swapped or dropped until the transaction ends."""
        self.query("share_layouts")

    def repair_positions(self) -> None:
        """See that no position will be given again, before events are loaded."""
        self.query("repair_positions")

    def _rows(self, query: str, /, **parameters: Any) -> list[Row]:
        return [Row(*row) for row in self.query_with(query, None, parameters)]


def _pages(spans: Iterable[Span]) -> Iterator[list[Span]]:
    page, room = [], PAGE_ROWS
    for stream, first, last in spans:
        while first <= last:
            end = min(last, first + room - 1)
            page.append(Span(stream, first, end))
            room, first = room - (end - first + 1), end + 1
            if not room:
                yield page
                page, room = [], PAGE_ROWS
    yield page


def _after(spans: list[Span], row: Row) -> list[Span]:
    stream, version = row.stream, row.version
    index = next(i for i, span in enumerate(spans) if span.stream == stream and span.first <= version <= span.last)
    return [Span(stream, version + 1, spans[index].last), *spans[index + 1 :]]
