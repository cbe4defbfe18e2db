"""Writes that depend on a whole family, and so lock it: switching to a branch, and labelling every branch."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from convlog.conversations import queries
from convlog.conversations.branches import Branches
from convlog.domain.events import Event, Labelled, Switched
from convlog.domain.state import evolve
from convlog.errors import ConflictError, InvalidInputError, TamperedError
from convlog.repository import families, sessions, withdrawals
from convlog.repository.changes import Change
from convlog.repository.handles import SessionRef
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import SESSION, Stream
from convlog.stores.records import StreamRow


def switch(ref: SessionRef, draft: Switched) -> int:
    """Make a branch the current one, and let the user's facts follow it. Returns its version."""

    def work(head: Head) -> None:
        if head.state.sandbox is not None:
            raise InvalidInputError(f"session {ref.name!r} is a sandbox, which cannot be the current branch")
        tenant, root, change = head.history.tenant, head.stream.root, Change(head, current=True)
        family, events = Branches(tenant).families([root])[root], _withdrawals(change, draft.actor)
        if family.current.row.id != head.stream.id or (events and not family.switched):
            number = dict(queries.last_switches(tenant, [root], any=True)).get(root, 0) + 1
            events.append(replace(draft, number=number))
        _send(change, events)

    return _with_family_locked(ref, work)


def hand_over(tenant: Tenant, leaving: Sequence[StreamRow], actor: str | None) -> None:
    """Before sessions are deleted or erased, let the facts follow each branch that becomes current in their place.

    The transaction has locked their users and roots. Facts follow no branch in a family that never had a switch.
    """
    ids = {row.id for row in leaving}
    roots = {row.root for row in leaving if row.type == SESSION and row.owner and row.owner not in ids}
    for root, _ in queries.last_switches(tenant, roots, any=True) if roots else ():
        with suppress(TamperedError):  # a damaged branch must not stand in the way of a removal
            branches = Branches(tenant)
            leaves = branches.families([root])[root].current.row.id in ids
            if leaves and (heir := branches.current_without(root, ids)):
                _follow(tenant, heir.row, actor)


def settle_facts(ref: SessionRef, actor: str | None) -> int:
    """Let the user's facts follow the current branch, if one was switched to. Returns the session's version."""
    if not queries.last_switches((head := ref.require()).history.tenant, [head.stream.root]):
        return head.version

    def work(head: Head) -> None:
        tenant, root = head.history.tenant, head.stream.root
        if (family := Branches(tenant).families([root])[root]).switched:
            _follow(tenant, family.current.row, actor)

    return _with_family_locked(ref, work)


def label(ref: SessionRef, draft: Labelled) -> int:
    """Label the session and each branch of its family, all or none. Returns the session's version."""

    def work(head: Head) -> None:
        tenant = head.history.tenant
        rows = {branch.row.id: branch.row for branch in Branches(tenant).of_family(head.stream.root)}
        others = _locked(tenant, [row for id, row in rows.items() if id != head.stream.id])
        for branch in (head, *others):
            after = evolve(branch.state, draft)
            if (after.title, after.archived) != (branch.state.title, branch.state.archived):
                _send(Change(branch, current=True), [draft.unsaved()])

    return _with_family_locked(ref, work)


def _follow(tenant: Tenant, branch: StreamRow, actor: str | None) -> None:
    for head in _locked(tenant, [branch]):
        change = Change(head, current=True)
        _send(change, _withdrawals(change, actor))


def _withdrawals(change: Change, actor: str | None) -> list[Event]:
    return [replace(event, actor=actor) for event in withdrawals.for_switch(change)]


def _send(change: Change, events: Sequence[Event]) -> None:
    """It caches nothing, since the transaction may yet fail."""
    change.events += events
    if events and not change.batch().send():
        raise ConflictError(f"session {change.head.stream.name!r} changed while it was locked; run `convlog verify`")


def _locked(tenant: Tenant, rows: list[StreamRow]) -> list[Head]:
    ids, opened = [row.id for row in rows], dict[int, Stream]()
    tenant.store.lock(tenant.id, ids)
    rows = tenant.store.directory.rows(tenant.id, ids)
    return [sessions.load(History(tenant, tenant.with_ancestors(row, opened)), row) for row in rows]


def _with_family_locked(ref: SessionRef, work: Callable[[Head], None]) -> int:
    """Returns the session's version afterwards."""
    first = ref.require()
    version = first.version

    def locked(row: StreamRow) -> bool:
        nonlocal version
        work(head := ref.require())
        tip = head.history.tenant.store.tip(head.history.tenant.id, row.id)
        assert tip
        version = tip.version
        return version != head.version

    families.with_root_locked(ref, first, locked)
    return version
