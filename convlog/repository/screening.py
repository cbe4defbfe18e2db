"""Where a write meets the log's masks. `Batch` masks every event before it seals it, whatever the event's kind.

The other functions are for decisions that compare a new draft with stored events, which are masked already.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from convlog.domain import commands, tools
from convlog.domain.commands import Command
from convlog.domain.events import Event, MessageAppended
from convlog.domain.values import MAX_NAME_LENGTH
from convlog.repository.database import Database, Screen
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import Stream

E = TypeVar("E", bound=Event)

_AS_LETTERS = str.maketrans("0123456789", "ghjkmnpqrs")  # so that no detector takes a hash for a number


def mask(database: Database, events: Iterable[Event]) -> bool:
    """Mask events in place. Returns whether that changed any."""
    screen = database.screen
    return screen is not None and sum(map(screen.mask, events)) > 0


def as_stored(database: Database, drafts: Sequence[E]) -> Sequence[E]:
    """Masked copies of some drafts, or the same sequence if they hold nothing to mask."""
    if database.screen is None:
        return drafts
    copies = [replace(draft) for draft in drafts]
    return copies if mask(database, copies) else drafts


def message(database: Database, raw: bytes) -> bytes:
    """The JSON of a message, or of a list of neighbouring messages, as it would be stored."""
    if (screen := database.screen) is None:
        return raw
    event = MessageAppended(raw=msgspec.Raw(raw if raw.isascii() else raw.decode(errors="replace").encode()))
    return bytes(event.raw) if screen.mask(event) else raw


def messages_hash(stream: Stream, drafts: Sequence[MessageAppended]) -> int:
    """Tells apart two appends under one idempotency key that differ only in what is masked."""
    return _hash(stream, msgspec.json.encode([draft.message for draft in drafts], order="sorted").decode())


def arguments_hash(stream: Stream, arguments: str) -> int:
    """Tells apart two runs of a tool that differ only in what is masked."""
    return _hash(stream, tools.canonical(arguments))


def _hash(stream: Stream, text: str) -> int:
    """Its key is the first of the fork family, which shares approvals. A key change keeps it; erasure does not."""
    *_, root = stream.lineage()
    return root.lasting_hash("original", text) or 1


def prepared(history: History, command: Command[Event]) -> Command[Event]:
    """The command with what must be settled before it is decided on: facts' names, and an approval's hash."""
    if (screen := history.tenant.database.screen) is None:
        return command
    match command:
        case commands.ChangeFacts(drafts=drafts):
            named = [replace(draft, name=_fact_name(history.tenant, screen, draft.name)) for draft in drafts]
            # A fact that was set before the log had masks is still forgotten by its plain name.
            plain = [old for old, new in zip(drafts, named, strict=True) if old.forgotten and old.name != new.name]
            return replace(command, drafts=[*named, *plain])
        case commands.RequestApproval(drafts=[draft]):
            if as_stored(history.tenant.database, [draft])[0].arguments != draft.arguments:
                hashed = replace(draft, original=arguments_hash(history.stream, draft.arguments))
                return replace(command, drafts=[hashed])
    return command


def _fact_name(tenant: Tenant, screen: Screen, name: str) -> str:
    """A masked name ends in a keyed hash of the original, so two facts stay two, and `forget` finds each."""
    if (masked := screen.string(name)) == name:
        return name
    ending = f" ({tenant.fingerprint(b'fact:' + name.encode())[:8].translate(_AS_LETTERS)})"
    return masked[: MAX_NAME_LENGTH - len(ending)] + ending
