"""Finds the streams that a request about a user or a session reaches, and keeps writers off them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from convlog.domain import drafting, values
from convlog.domain.events import Administered, Event
from convlog.errors import Error, HeldError, InvalidInputError, NotFoundError, TamperedError
from convlog.repository import admin
from convlog.repository.handles import TenantRef
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import open_alone
from convlog.sealing.streams import DELETED, ERASED, SESSION, USER, Stream
from convlog.stores.contract import Disconnected
from convlog.stores.records import Span, StreamRow

_MAX_REASON = 4096
_OPAQUE_ID = re.compile("[0-7][0-9a-f]{15}")


def request(action: str, actor: str | None, reason: str | None, data: Mapping[str, Any] | None = None) -> Administered:
    """The record of who asked and why, checked before anything is done."""
    if not isinstance(reason, str | None) or len(reason or "") > _MAX_REASON:
        raise InvalidInputError(f"reason must be a string of at most {_MAX_REASON:,} characters")
    event = Administered(action=action, reason=values.checked(reason, "reason"), data=values.checked(data, "data"))
    return drafting.sign(event, actor, None)


def named(user: str | None, session: str | None) -> tuple[str, str]:
    if (user is None) == (session is None):
        raise InvalidInputError("name either a user or a session")
    return (SESSION, values.name(session, "session")) if user is None else (USER, values.name(user, "user"))


def find(tenant: Tenant, type: str, name: str) -> StreamRow | None:
    """A deleted session is found by its opaque id, which no session that takes that id for its name can hide."""
    if type == SESSION and _OPAQUE_ID.fullmatch(name):
        for row in tenant.store.directory.rows(tenant.id, [int(name, 16)]):
            if row.type == DELETED:
                return row
    found = tenant.find(type, name, "")
    return found and found[1]


def require(ref: TenantRef, type: str, name: str) -> tuple[Tenant, StreamRow]:
    row = find(tenant, type, name) if (tenant := ref.find()) else None
    if tenant and row and ref.user is not None:
        user = find(tenant, USER, ref.user)
        row = row if user and user.id in (row.id, row.owner) else None
    if tenant is None or row is None:
        raise NotFoundError(f"there is no {type} {name!r} in tenant {ref.name!r}")
    return tenant, row


def opened(tenant: Tenant, row: StreamRow) -> Stream | None:
    """None if its record is damaged, which must not stand in the way of erasing it."""
    with suppress(TamperedError):
        return tenant.open(row)
    return None


class Scope:
    """Gathers streams. With `lock`, each is locked, a user before their sessions, and then read again."""

    def __init__(self, tenant: Tenant, *, lock: bool = False) -> None:
        self.tenant, self.lock = tenant, lock
        self._entry: Administered | None = None  # the last that this transaction recorded
        self._waiting: list[Callable[[], None]] = []
        self._assumed: dict[int, bool] = {}
        self._seen: set[int | str] = set()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If the commit's reply is lost, the administrative record tells whether the transaction landed."""
        self._entry, self._waiting, committing = None, [], False
        try:
            with admin.locked(self.tenant) if self.lock else nullcontext():
                yield
                committing = True
        except BaseException as error:
            if not (committing and self._landed()):
                self._waiting = []
                raise
            if not isinstance(error, Disconnected):
                raise
        finally:
            for call in self._waiting:
                call()

    def once_committed(self, call: Callable[[], None]) -> None:
        """Reports are filled in this way, so that they never tell of work that was rolled back."""
        self._waiting.append(call)

    def record(self, entry: Administered) -> Administered:
        admin.record(self.tenant, entry)
        self._entry = entry
        return entry

    def first_sight(self, id: int | str) -> bool:
        """A dry run removes nothing, so it can meet a stream or a token twice, and must count it once."""
        if self.lock:
            return True
        new = id not in self._seen
        self._seen.add(id)
        return new

    def assume_hold(self, stream: int, held: bool) -> None:
        """Let the rest of a dry run go on as if this hold had been placed or released."""
        if not self.lock:
            self._assumed[stream] = held

    def held(self) -> set[int]:
        standing = dict.fromkeys(admin.holds(self.tenant), True) | self._assumed
        return {id for id, held in standing.items() if held}

    def refuse_held(self, rows: Iterable[StreamRow]) -> None:
        held = self.held()
        for id in (id for row in rows for id in (row.id, row.owner) if id in held):
            stream = self.tenant.streams([id])[id]
            raise HeldError(f"{stream.type} {stream.handle!r} is under a hold; release it first")

    def rows(self, ids: Iterable[int]) -> list[StreamRow]:
        """Those that are not erased."""
        if not (ids := sorted(set(ids) - {0})):
            return []
        if self.lock:
            self.tenant.store.lock(self.tenant.id, ids)
        rows = self.tenant.store.directory.rows(self.tenant.id, ids)
        return [row for row in rows if row.type != ERASED]

    def of_user(self, user: int) -> list[StreamRow]:
        """The user's own stream, then their sessions."""
        return self.rows([user]) + self.rows(self.sessions_of(user))

    def sessions_of(self, user: int) -> list[int]:
        return self.tenant.store.directory.sessions_of(self.tenant.id, user)

    def families(self, members: Iterable[StreamRow]) -> list[StreamRow]:
        """With a family's root locked, no fork can join it."""
        members = list(members)
        users = {row.id for row in self.rows(row.owner for row in members)}
        roots = self.rows(row.root for row in members)
        self.rows({root.owner for root in roots} - users)  # one may have been assigned a user meanwhile
        forks = self.tenant.store.directory.forks_of(self.tenant.id, [root.id for root in roots])
        return roots + self.rows(forks)

    def _landed(self) -> bool:
        with suppress(Error):
            return self._entry is not None and admin.has(self.tenant, self._entry)
        return False


def with_descendants(ids: Iterable[int], rows: Iterable[StreamRow]) -> list[StreamRow]:
    by_id, forks = {row.id: row for row in rows}, dict[int, list[int]]()
    for row in by_id.values():
        forks.setdefault(row.parent, []).append(row.id)
    found: dict[int, StreamRow] = {}
    pending = [id for id in ids if id in by_id]
    while pending:
        id = pending.pop()
        found[id] = by_id[id]
        pending += forks.pop(id, [])
    return list(found.values())


def trials_of(sessions: Iterable[int], family: list[StreamRow], tried: set[int]) -> list[StreamRow]:
    """The trials of these sessions, and the forks of those. `tried` has the ids of the family's trials."""
    sessions, forks = set(sessions), [row for row in family if row.id in tried]
    return with_descendants((row.id for row in forks if row.parent in sessions), forks)


def overtaken(tenant: Tenant, rows: list[StreamRow]) -> list[StreamRow]:
    """If a removal has reached any of these streams since they were read, all of them as they are now."""
    now = tenant.store.directory.rows(tenant.id, [row.id for row in rows])
    steady = {row.id: row.tip.epoch for row in now} == {row.id: row.tip.epoch for row in rows}
    return [] if steady else sorted(now, key=lambda row: row.id)


def root_of(stream: Stream) -> Stream:
    """It needs a stream that was opened with its ancestors."""
    *_, root = stream.lineage()
    return root


def own_span(row: StreamRow) -> Span:
    """The versions that a stream wrote, and did not inherit."""
    return Span(row.id, row.base + 1, row.tip.version)


def readable_events(tenant: Tenant, rows: list[StreamRow], kinds: Collection[str]) -> Iterator[tuple[Stream, Event]]:
    """These sessions' own events, ancestors first. Damage must not stand in an erasure's way, so it is passed over."""
    streams: dict[int, Stream] = {}
    ancestors: dict[int, Stream] = {}
    for row in rows:
        with suppress(TamperedError):
            streams[row.id] = tenant.with_ancestors(row, ancestors)
    rows = sorted((row for row in rows if row.id in streams), key=lambda row: len([*streams[row.id].lineage()]))
    for stored in tenant.store.scan(tenant.id, map(own_span, rows)):
        if stored.kind in kinds:
            with suppress(TamperedError):
                yield streams[stored.stream], open_alone(stored, streams)
