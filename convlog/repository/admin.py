"""A tenant's administrative stream: holds, erasures, exports and key changes, with who and why.

It names users and sessions by their opaque ids alone, so that it can outlive them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from convlog.domain.events import Administered, Event
from convlog.errors import ConflictError
from convlog.projection import Fold
from convlog.repository import sessions
from convlog.repository.commits import Batch, start
from convlog.repository.folding import Folder
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import ADMIN, Stream
from convlog.stores.records import Tip


class _Holds(Fold):
    name, kinds, state_type = "_holds", {"administered"}, dict[int, int]

    def initial(self) -> dict[int, int]:
        """For each stream that is held, the version that holds it."""
        return {}

    def apply(self, state: dict[int, int], event: Administered) -> dict[int, int]:
        for target in event.targets if event.action in ("hold", "release") else ():
            if event.action == "hold":
                state[target] = event.version
            else:
                state.pop(target, None)
        return state


_HOLDS = Folder(_Holds())


def events(tenant: Tenant) -> Iterator[Administered]:
    found = tenant.find(ADMIN, "", "")
    for event in History(tenant, found[0]).upto(found[1].tip.version) if found else ():
        if isinstance(event, Administered):
            yield event


def fold(tenant: Tenant, folder: Folder) -> Any:
    found = tenant.find(ADMIN, "", "")
    return _folded(tenant, found[0], found[1].tip, folder) if found else folder.fold.initial()


def watch(tenant: Tenant, folder: Folder) -> Any:
    """A fold that is asked for often: one query while the stream stands still. Callers share the state."""
    key = (tenant.id, ADMIN, folder.label)
    if known := tenant.cache.get(key):
        stream, link, state = known
        if (tip := tenant.store.tip(tenant.id, stream)) and tip.link == link:
            return state
    found = tenant.find(ADMIN, "", "")
    if found is None:
        return folder.fold.initial()
    stream, row, _ = found
    state = _folded(tenant, stream, row.tip, folder)
    tenant.cache.put(key, (stream.id, row.tip.link, state), 500 * (len(state) + 1))
    return state


def page(tenant: Tenant, before: int | None, limit: int) -> list[Administered]:
    """The last events before a version, newest first."""
    found = tenant.find(ADMIN, "", "")
    if found is None:
        return []
    last = found[1].tip.version if before is None else min(before - 1, found[1].tip.version)
    read = History(tenant, found[0]).read([(max(last - limit + 1, 1), last)])
    return [event for event in read if isinstance(event, Administered)][::-1]


def holds(tenant: Tenant) -> dict[int, int]:
    held: dict[int, int] = fold(tenant, _HOLDS)
    return held


def event(tenant: Tenant, version: int) -> Event:
    return History(tenant, _stream(tenant)).event(version)


@contextmanager
def locked(tenant: Tenant) -> Iterator[None]:
    """A transaction that has the stream to itself. So a hold comes wholly before an erasure or wholly after it."""
    stream = _stream(tenant)
    with tenant.store.transaction():
        tenant.store.query("share_layouts")  # a stored table must not be swapped while rows are deleted from it
        tenant.store.lock(tenant.id, [stream.id])
        yield


def record(tenant: Tenant, event: Administered) -> None:
    with locked(tenant):
        stream = _stream(tenant)
        tip = tenant.store.tip(tenant.id, stream.id)
        assert tip
        append(tenant, stream, tip, 0, event)


def append(tenant: Tenant, stream: Stream, tip: Tip, owner: int, event: Event) -> None:
    """Add an event to a stream that this transaction has locked."""
    if not Batch(History(tenant, stream), (tip.version, tip.link, tip.updated), owner, [event], None).send():
        raise ConflictError("a stream changed while it was locked; run `convlog verify`")


def _folded(tenant: Tenant, stream: Stream, tip: Tip, folder: Folder) -> Any:
    point = sessions.fold(History(tenant, stream), tip.version, folder)
    if point.link != tip.link:
        raise stream.tampered("the administrative record does not end as the store recorded", tip.version)
    return point.state


def _stream(tenant: Tenant) -> Stream:
    while not (found := tenant.find(ADMIN, "", "")):
        start(tenant, ADMIN, "")
    return found[0]
