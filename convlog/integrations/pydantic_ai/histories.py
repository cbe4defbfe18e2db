"""Finds the history that ends at an entry, on any branch, and makes the transcript match it."""

from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

from pydantic_ai.conversation_store import ConversationConflict, ConversationEntry

import convlog
from convlog import commands, events
from convlog.integrations._shared import answers
from convlog.integrations.pydantic_ai import messages, records
from convlog.integrations.pydantic_ai.records import EntryId, Stored, as_meta, entry_id

Command = commands.Command[convlog.Event]


class Line(NamedTuple):
    """Some neighbouring messages of a session's transcript, as that stood at a version."""

    session: str
    as_of: int
    entries: list[convlog.Entry]

    @property
    def ids(self) -> list[EntryId]:
        return [entry_id(entry, self.session, self.as_of) for entry in self.entries]


def ending_at(chat: convlog.Session, id: EntryId, limit: int | None = None) -> Line | None:
    """The messages up to an entry, or None if the session is no longer the one that had it."""
    try:
        entries = chat.at(id.as_of).entries(before=id.place + 1, limit=id.place if limit is None else limit)
    except (convlog.NotFoundError, convlog.ErasedError):
        return None
    return Line(chat.id, id.as_of, entries) if entries and entry_id(entries[-1], chat.id, id.as_of) == id else None


def locate(stored: Stored, id: str) -> EntryId | None:
    """An entry of a conversation's current history, or of a branch that it left."""
    tips = [stored.record.head_id, *reversed(stored.record.branches)] if stored.record else []
    located = [tip for tip in tips if isinstance(tip, EntryId)]
    lines = filter(None, (ending_at(stored.chat, tip) for tip in located))
    return next((found for found in chain(located, (each for line in lines for each in line.ids)) if found == id), None)


def read(log: convlog.Log, id: str, limit: int | None) -> list[ConversationEntry]:
    """The last `limit` entries up to one. An id that does not say where it is costs a search of every conversation."""
    for candidate in _candidates(log, id):
        if line := ending_at(log.session(candidate.session), candidate, None if limit is None else limit + 1):
            ids = line.ids
            found = zip(ids, [None, *ids], messages.loaded(line.entries), strict=False)
            entries = [ConversationEntry(id=id, parent_id=parent, message=message) for id, parent, message in found]
            return entries if limit is None else entries[max(len(entries) - limit, 0) :]
    raise KeyError(id)


def _candidates(log: convlog.Log, id: str) -> Iterator[EntryId]:
    if isinstance(id, EntryId):
        yield id
    else:
        yield from filter(None, (locate(records.read(log.session(info.id)), id) for info in log.sessions()))


def fork_point(chat: convlog.Session, id: EntryId) -> int:
    """The version to fork at to inherit the messages up to an entry, with any edits that were made to them since."""
    later = takewhile(lambda event: event.version <= id.as_of, chat.events(id.place))
    edited = any(isinstance(event, events.MessageReplaced | events.MessageRemoved) for event in later)
    return id.as_of if edited else id.place


def moving(stored: Stored, target: str | None, new: Sequence[ConversationEntry]) -> list[Command]:
    """The commands that make the transcript the history up to `target`, followed by some new entries.

    Messages that a branch gets back are appended again under their own ids, since a retraction cannot be undone.
    """
    chat, head = stored.chat, stored.record.head_id if stored.record else None
    if target == head:
        return _appending(stored, new)
    found = None if target is None else locate(stored, target)
    if target is not None and found is None:
        raise ConversationConflict(chat.id)
    now, wanted = (ending_at(chat, id) if isinstance(id, EntryId) else None for id in (head, found))
    now, wanted = now or Line(chat.id, 0, []), wanted or Line(chat.id, 0, [])
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(now.ids, wanted.ids, strict=False))))
    _refuse_to_unmask(chat, now.entries[shared:], new)
    back = [
        answers.append(entry.message, call=entry.call, actor=entry.actor, meta=(entry.meta or {}) | as_meta(id))
        for entry, id in zip(wanted.entries[shared:], wanted.ids[shared:], strict=True)
    ]
    return [commands.retract(now.entries[shared - 1].version if shared else 0), *back, *_appending(stored, new)]


def _appending(stored: Stored, new: Sequence[ConversationEntry]) -> list[Command]:
    """Each answer is linked to its call, which is among those recorded since the last save."""
    said, since = [messages.stored(entry.message) for entry in new], stored.saved
    calls = answers.answered_calls(stored.chat, stored.chat.events(since)) if new and stored.version > since else []
    compared = [_as_stored(stored.chat, entry) for entry in new] if calls else said
    linked = answers.calls_behind(compared, calls, [message.get("provider_response_id") for message in said])
    return [
        answers.append(message, call=call, meta=as_meta(entry.id))
        for entry, message, call in zip(new, said, linked, strict=True)
    ]


def _refuse_to_unmask(
    chat: convlog.Session, leaving: Sequence[convlog.Entry], new: Sequence[ConversationEntry]
) -> None:
    """A copy that was loaded before a redaction looks like a rewrite, and saving it would store the text again."""
    masked = {_origin(entry.message): count for entry in leaving if (count := messages.masks(entry.message))}
    for message in (_as_stored(chat, entry) for entry in new if masked):
        if messages.masks(message) < masked.get(_origin(message), 0) and _origin(message)[1]:
            advice = "was redacted since it was loaded. Load it again before saving."
            raise ConversationConflict(chat.id, message=f"Conversation {chat.id!r} {advice}")


def _as_stored(chat: convlog.Session, entry: ConversationEntry) -> messages.Json:
    """An entry's message with the masks of the log's detectors."""
    return chat.masked(commands.append([messages.stored(entry.message)])).drafts[0].message


def _origin(message: messages.Json) -> tuple[str, str]:
    """What a message keeps through a redaction and tells it from others: its kind, and when it was made."""
    timed = [message, *(part for part in message.get("parts") or () if isinstance(part, dict))]
    return str(message.get("kind")), next((str(each["timestamp"]) for each in timed if each.get("timestamp")), "")
