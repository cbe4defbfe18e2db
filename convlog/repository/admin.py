"""A tenant's administrative stream: holds, erasures, exports and key changes, with who and why.

It names users and sessions by their opaque ids alone, so that it can outlive them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from convlog.domain.events import Administered, Event, Started
from convlog.errors import ConflictError, TamperedError
from convlog.repository import sessions
from convlog.repository.batches import Batch, start
from convlog.repository.folding import FoldRunner, Point, advance_saving
from convlog.repository.history import History, Range
from convlog.repository.overview import FIRST_DONE as FIRST_DONE
from convlog.repository.overview import Overview, evolve
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import GENESIS
from convlog.sealing.streams import ADMIN, SESSION, Stream
from convlog.stores.records import StreamRow, Tip

ERASING = ("erase", "expire", "reapply")
CREATE_TOKEN, REVOKE_TOKEN = "create-token", "revoke-token"
RECEIPTED = (*ERASING, "redact", "hold", "release", REVOKE_TOKEN)

_FOLD_EVERY = 256  # events, after which a writer brings the folds' snapshots up to date
_KEPT_EXPIRED = 24 * 3600 * 10**6  # microseconds, in case the clock of an entry's writer was ahead

Holds = dict[int, int]  # for each stream that is held, the version that holds it


class Grant(NamedTuple):
    name: str
    role: str
    made: int
    user: int  # the stream of the only user whom it reaches, or 0
    expires: int | None


Tokens = dict[str, Grant]  # by hash


def _with_hold(held: Holds, event: Event) -> Holds:
    match event:
        case Administered(action="hold"):
            held[event.targets[0]] = event.version
        case Administered(action="release"):
            held.pop(event.targets[0], None)
    return held


def _with_token(standing: Tokens, event: Event) -> Tokens:
    if isinstance(event, Administered) and event.meta:
        if event.action == CREATE_TOKEN:
            user, expires = next(iter(event.targets), 0), event.meta.get("expires")
            standing[event.meta["sha256"]] = Grant(event.data["name"], event.data["role"], event.micros, user, expires)
        elif event.action == REVOKE_TOKEN:
            standing.pop(event.meta["sha256"], None)  # a receipt may revoke one that is newer than the backup
    if event.version % _FOLD_EVERY == 0:  # so that short-lived tokens do not pile up
        horizon = event.micros - _KEPT_EXPIRED
        return {hashed: grant for hashed, grant in standing.items() if (grant.expires or event.micros) > horizon}
    return standing


def _with_receipt(versions: list[int], event: Event) -> list[int]:
    if isinstance(event, Administered) and event.action in RECEIPTED:
        unplaced = event.action == "redact" and "masked" not in (event.meta or {})  # the first release kept no ranges
        versions += [] if unplaced else [event.version]
    return versions


_HOLDS = FoldRunner("_holds", 1, dict, _with_hold, Holds)
_TOKENS = FoldRunner("_tokens", 2, dict, _with_token, Tokens)
_RECEIPTS = FoldRunner("_receipts", 1, list, _with_receipt, list[int])
_OVERVIEW = FoldRunner("_overview", 1, Overview, evolve, Overview)
_FOLDS = (_HOLDS, _TOKENS, _RECEIPTS, _OVERVIEW)


def events(tenant: Tenant) -> Iterator[Administered]:
    return _read(tenant, lambda last: [(0, last)])


def page(tenant: Tenant, before: int | None, limit: int) -> list[Administered]:
    """The last events before a version, newest first."""

    def newest(last: int) -> list[Range]:
        last = last if before is None else min(before - 1, last)
        return [(max(last - limit + 1, 1), last)]

    return list(_read(tenant, newest))[::-1]


def at(tenant: Tenant, versions: Iterable[int]) -> Iterator[Administered]:
    return _read(tenant, lambda _last: [(version, version) for version in sorted(versions)])


def receipted(tenant: Tenant) -> Iterator[Administered]:
    """The entries that have a receipt, oldest first."""
    return at(tenant, _fold(tenant, _RECEIPTS))


def first_done(entry: Administered) -> int:
    """When it was done or, if it repeats a receipt after a restore, when that was."""
    return int((entry.meta or {}).get(FIRST_DONE, entry.micros))


def holds(tenant: Tenant) -> Holds:
    held: Holds = _fold(tenant, _HOLDS)
    return held


def overview(tenant: Tenant) -> Overview:
    state: Overview = _fold(tenant, _OVERVIEW)
    return state


def last_number(tenant: Tenant) -> int:
    found = _find(tenant)
    return found[1].tip.version if found else 0


def tokens(tenant: Tenant) -> Tokens:
    """Each request to a server asks, so it is one query while the stream stands still. Callers share the result."""
    key = (tenant.id, ADMIN, _TOKENS.label)
    known: tuple[int, Point] | None = tenant.cache.get(key)
    if known and (tip := tenant.store.tip(tenant.id, known[0])) and tip.link == known[1].link:
        cached: Tokens = known[1].state
        return cached
    if (found := _find(tenant)) is None:
        return {}
    stream, row = found
    caught_up = _caught_up(History(tenant, stream), known[1], row.tip) if known else None
    state: Tokens = _folded(tenant, stream, row.tip, _TOKENS) if caught_up is None else caught_up
    tenant.cache.put(key, (stream.id, Point(row.tip.version, row.tip.link, state)), 500 * (len(state) + 1))
    return state


def _caught_up(history: History, start: Point, tip: Tip) -> Tokens | None:
    """Views keep the stream moving, so only what is new is read. None if that does not lead from `start` to the end."""
    if 0 < tip.version - start.place <= _FOLD_EVERY:
        with suppress(TamperedError):
            news = history.after(start.place, start.link, tip.version)
            point = advance_saving(history, _TOKENS, Point(start.place, start.link, dict(start.state)), news)
            return point.state if point.link == tip.link else None
    return None


@contextmanager
def locked(tenant: Tenant) -> Iterator[None]:
    """A transaction that has the stream to itself. So a hold comes wholly before an erasure or wholly after it."""
    stream, _ = _ensure(tenant)
    with tenant.store.transaction():
        tenant.store.share_layouts()  # a stored table must not be swapped while rows are deleted from it
        tenant.store.lock(tenant.id, [stream.id])
        yield


def record(tenant: Tenant, event: Administered) -> None:
    """Add an entry. One that repeats a receipt is dated after it, so later receipts sort later whatever the clock says.

    Now and then this folds what is new, so that a rare reader, such as an erasure, never has far to go.
    """
    with locked(tenant):
        stream, row = _ensure(tenant)
        tip = replace(row.tip, updated=max(row.tip.updated, first_done(event)))
        append(tenant, stream, replace(row, tip=tip), event)
        for runner in _FOLDS if event.version % _FOLD_EVERY == 0 else ():
            with suppress(TamperedError):  # its readers report that
                _fold(tenant, runner)


def has(tenant: Tenant, entry: Administered) -> bool:
    """Whether an entry's transaction committed, and the standby has it.

    It looks again after waiting for the standby, since the wait may end on a new primary that never got the entry.
    """

    def is_stored() -> bool:
        with locked(tenant):  # waits for a transaction that is still ending
            return [event.link for event in page(tenant, entry.version + 1, 1)] == [entry.link]

    return is_stored() and (not tenant.store.confirm(tenant.id) or is_stored())


def append(tenant: Tenant, stream: Stream, row: StreamRow, event: Event) -> None:
    """Add an event to a stream that this transaction has locked."""
    end = (row.tip.version, row.tip.link, row.tip.updated)
    if not Batch(History(tenant, stream), end, row.owner, [event]).send():
        raise ConflictError("a stream changed while it was locked; run `convlog verify`")


def start_empty(tenant: Tenant, id: int, name: str) -> bool:
    """Start a session with this stream id, for this transaction to erase. False if another writer took the id."""
    stream, new = tenant.new_stream(SESSION, name, id=id)
    return Batch(History(tenant, stream), (-1, GENESIS, 0), 0, [Started(id=name)], new=new).send()


def _read(tenant: Tenant, ranges: Callable[[int], list[Range]]) -> Iterator[Administered]:
    """`ranges` chooses the versions, given the last."""
    if found := _find(tenant):
        stream, row = found
        read = History(tenant, stream).read(ranges(row.tip.version))
        yield from (event for event in read if isinstance(event, Administered))


def _fold(tenant: Tenant, runner: FoldRunner) -> Any:
    if (found := _find(tenant)) is None:
        return runner.initial()
    stream, row = found
    return _folded(tenant, stream, row.tip, runner)


def _folded(tenant: Tenant, stream: Stream, tip: Tip, runner: FoldRunner) -> Any:
    point = sessions.fold(History(tenant, stream), tip.version, runner)
    if point.link != tip.link:
        raise stream.tampered("the administrative record does not end as the store recorded", tip.version)
    return point.state


def _find(tenant: Tenant) -> tuple[Stream, StreamRow] | None:
    found = tenant.find(ADMIN, "", "")
    return found and found[:2]


def _ensure(tenant: Tenant) -> tuple[Stream, StreamRow]:
    while not (found := _find(tenant)):
        start(tenant, ADMIN, Started(id=""))
    return found
