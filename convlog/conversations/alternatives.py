"""Finds the messages that stand at one place in the branches of a family.

A place is "after this message", not a version, since each branch numbers its own events. Only the branches that can
differ there are read: those forked before the place was filled, and those that have rewritten their transcript.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise

from msgspec.structs import replace

from convlog.conversations.forks import Forks
from convlog.domain.entries import Entry
from convlog.domain.events import MessageAppended
from convlog.errors import ErasedError, NotFoundError
from convlog.repository import sessions, transcripts
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.sealing.streams import Stream


def find(head: Head, version: int) -> list[Entry]:
    named = head.recent.event(version) if version <= head.version else None
    own = transcripts.first_after(head, named.place - 1) if isinstance(named, MessageAppended) else None
    if own is None or not isinstance(named, MessageAppended) or own.place != named.place:
        raise NotFoundError(f"session {head.stream.name!r} has no message at version {version} in its transcript")
    found = {_identity(head, own): Entry.of(own)}
    for branch, message in chain(_standing_after(head, own.previous), _after_copies(head, own.previous)):
        found.setdefault(_identity(branch, message), replace(Entry.of(message), session=branch.stream.name))
    return sorted(found.values(), key=lambda entry: entry.time)


def _identity(head: Head, message: MessageAppended) -> object:
    """A fork repeats its parent's replacements and an import copies messages, but each is one alternative."""
    return _source_id(message) or (head.history.holder(message.place).id, message.place), bytes(message.raw)


def _source_id(message: MessageAppended) -> str | None:
    imported = (message.meta or {}).get("source_id")
    return imported if isinstance(imported, str) else None


def _after_copies(head: Head, previous: int) -> Iterator[tuple[Head, MessageAppended]]:
    """Branches with the message that follows a copy of `previous`.

    An import that moves the first branch retracts its messages and copies another's. No pointer joins a copy with its
    original, so in such a family every transcript is read.
    """
    before = transcripts.first_after(head, previous - 1) if previous else None
    if before is None or not _source_id(before):
        return
    tenant, root, opened = head.history.tenant, head.stream.root, dict[int, Stream](head.history.streams)
    [first] = tenant.store.directory.rows(tenant.id, [root])
    if not sessions.load(History(tenant, opened[root]), first).state.retracted:
        return
    wanted = _identity(head, before)
    for row in sorted(tenant.store.directory.family(tenant.id, root), key=lambda row: row.base):
        with suppress(ErasedError):
            branch = None if row.is_gone else sessions.load(History(tenant, tenant.with_ancestors(row, opened)), row)
            if branch and branch.state.sandbox is None:
                pairs = pairwise(transcripts.oldest_first(branch))
                yield from ((branch, after) for copy, after in pairs if _identity(branch, copy) == wanted)


def _standing_after(head: Head, previous: int) -> Iterator[tuple[Head, MessageAppended]]:
    """Branches with the message that follows `previous` in each, parents first."""
    tenant, opened = head.history.tenant, dict[int, Stream](head.history.streams)
    forks = Forks(tenant, head.stream.root, previous)
    level: dict[int, bool] = {head.history.holder(previous).id: True}  # whether each has to be read
    while level:
        settled = dict.fromkeys(level, 0)  # a fork from this version on inherits a message that was already given
        wanted = [id for id, read in level.items() if read]
        for row in tenant.store.directory.rows(tenant.id, wanted) if wanted else ():
            settled[row.id] = row.tip.version + 1
            with suppress(ErasedError):
                if row.is_gone:
                    continue
                stream = opened.get(row.id) or tenant.with_ancestors(row, opened)
                branch = head if row.id == head.stream.id else sessions.load(History(tenant, stream), row)
                state, message = branch.state, transcripts.first_after(branch, previous)
                if state.sandbox is not None:
                    del settled[row.id]
                elif message and message.previous == previous:
                    settled[row.id] = max(message.version, state.retracted, state.edited)
                    yield branch, message
        level = forks.below(settled)
