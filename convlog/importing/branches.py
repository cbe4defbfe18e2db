"""A session as an import finds it, compares it with its source and adds to it. Nothing is sent from here.

An imported session's stream id is a keyed hash of its name, called its marker. Erasure keeps that id and nothing else,
which is how a later import knows to leave the session out.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from convlog.domain import commands
from convlog.domain.commands import Command
from convlog.domain.events import Event, Forked, MessageAppended
from convlog.domain.values import MASK
from convlog.importing import conversations
from convlog.importing.conversations import canonical
from convlog.privacy.masking import may_be_respelled
from convlog.repository import sessions, writes
from convlog.repository.batches import Batch, SessionBatch
from convlog.repository.changes import Change
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import SESSION
from convlog.stores.records import NewStream

_WRITE_BYTES = 2**21  # a driver copies a write several times over, so a long conversation goes in pieces
_ROW_BYTES = 200


class Branch:
    """Gathers events, and seals them into `batches`, which it shares with its forks."""

    def __init__(self, head: Head, batches: list[Batch], new: NewStream | None = None) -> None:
        self.head = head  # as far as it is sealed
        self._batches, self._new = batches, new
        self._events: list[Event] = []
        self._messages: list[MessageAppended] = []

    def add(self, events: Iterable[Event]) -> None:
        """They go before any messages that are not yet sealed."""
        self._events += events

    def append(self, messages: Iterable[MessageAppended]) -> None:
        self._messages += messages

    def fork(self, past: Head, name: str, source_micros: int | None) -> "Branch":
        """`past` is this session, or another of its family, at the point where the fork begins."""
        tenant, state = past.history.tenant, past.state
        stream, new = tenant.new_stream(SESSION, name, past.stream, state.version, marker(tenant, name))
        fork = Branch(replace(past, history=History(tenant, stream)), self._batches, new)
        parent = past.stream.name
        forked = Forked(id=name, parent=parent, user=state.user, sandbox=state.sandbox, trial=state.trial)
        forked.source_micros = source_micros
        fork.add([forked])
        return fork

    def rewind(self, to: int) -> None:
        """Retract every message after one, in a batch of its own."""
        self._seal([commands.retract(to)], self.seal())

    def seal(self) -> Head:
        for piece in _pieces(self._messages) if self._messages or self._events else ():
            self._seal([commands.Add(self._events), *([commands.Append(piece)] if piece else [])], self.head)
            self._events = []
        self._messages = []
        return self.head

    def _seal(self, given: list[Command[Event]], head: Head) -> None:
        change = Change(head, current=True)
        writes.apply(change, given)
        if change.events:
            batch = SessionBatch(head, change.events, new=self._new)
            batch.seal()
            self._batches.append(batch)
            self.head, self._new = batch.after, None


def marker(tenant: Tenant, name: str) -> int:
    return markers(tenant, name)[0]


def markers(tenant: Tenant, name: str) -> list[int]:
    """The marker that a name gets now, and then those that it got before each key change."""
    return [int.from_bytes(key.hash("import", name.encode())[:8]) % (2**63 - 1) + 1 for key in tenant.ring.importers]


def was_erased(tenant: Tenant, name: str) -> bool:
    """Whether an import once started a session of this name, which has been erased or deleted since."""
    return any(map(tenant.is_gone, markers(tenant, name)))


def find(tenant: Tenant, name: str) -> Head | None:
    """Past the cache, which must hold nothing that an import may yet roll back."""
    return sessions.find(tenant, name)


def same(stored: MessageAppended, draft: MessageAppended) -> bool:
    """Whether they are one message, however it was spaced, and whatever redaction has masked in it since."""
    if stored.raw == draft.raw or canonical(stored.message) == canonical(draft.message):
        return True
    if not (stored.masked or MASK.encode() in bytes(stored.raw)):  # a copy of a masked message is not marked
        return False
    masked, text = stored.reading.text, draft.reading.text
    return "\\" in masked or may_be_respelled(text) or conversations.could_be_masked(masked, text)


def _pieces(messages: list[MessageAppended]) -> Iterator[list[MessageAppended]]:
    first = size = 0
    for index, message in enumerate(messages):
        if size > _WRITE_BYTES:
            yield messages[first:index]
            first, size = index, 0
        size += len(message.raw) + _ROW_BYTES
    yield messages[first:]
