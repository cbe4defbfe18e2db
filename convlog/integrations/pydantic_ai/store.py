"""The `ConversationStore`. A conversation is a session, and its scope is the session's user."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelResponse

import convlog
from convlog.integrations._shared import AnyLog, EitherLog, no_user
from convlog.integrations.pydantic_ai import histories, records
from convlog.integrations.pydantic_ai.cache import Cache
from convlog.integrations.pydantic_ai.records import EntryId, Stored

T = TypeVar("T")


class ConvlogStore(ConversationStore):
    """Keeps conversations in the tenant of `log`, which may be sync or async.

    A new conversation needs a `scope`, which is its user, unless the store is `anonymous`. `delete` takes a
    conversation from the application; `log.erase` or `log.expire` then destroys its messages.
    """

    def __init__(self, log: AnyLog, *, anonymous: bool = False) -> None:
        self._log, self._anonymous, self._cache = EitherLog(log), anonymous, Cache()

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return deepcopy((await self._log.run(self._stored, conversation_id)).record)

    async def read_records(self, *, scope: str | None = None, limit: int | None = None) -> list[ConversationRecord]:
        """Lists only the sessions that have been saved through a store."""
        return await self._log.run(self._newest, scope, limit) if limit != 0 else []

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        """An id that this store did not just give out is searched for in every conversation."""
        with suppress(KeyError):
            if isinstance(entry_id, EntryId):
                return (await self.read_history(entry_id, limit=1))[0]
        return (await self.read_history(str(entry_id), limit=1))[0]  # a fork may have outlived the entry's session

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        return [] if head_id is None else await self._log.run(lambda: histories.read(self._log.sync, head_id, limit))

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        """Stores the messages and the record in one commit. A fork takes one more, which starts its session."""
        if expected_revision is None and record.forked_from is not None and not new_entries:
            await self._log.run(self._fork, record, record.forked_from)
            return
        await self._change(record.conversation_id, expected_revision, lambda now: self._save(now, record, new_entries))
        for entry in new_entries:  # the caller's copy must stay equal to the stored one, or it would pass for an edit
            if isinstance(entry.message, ModelResponse):
                entry.message.history_digest = None

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        def write(now: Stored) -> ConversationRecord:
            if now.record is None or any(getattr(now.record, key) != value for key, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            if changes := records.describe(details):
                now.chat.write(*changes, unchanged_since=now.version)
            return deepcopy(replace(now.record, **details))

        return await self._change(conversation_id, expected_revision, write)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        await self._change(conversation_id, expected_revision, lambda now: now.chat.delete(unchanged_since=now.version))

    async def _change(self, id: str, revision: str | None, write: Callable[[Stored], T]) -> T:
        """Write if the conversation has this revision. Other events, such as a tool's, only cause another try."""

        def attempt() -> T:
            while True:
                now = self._stored(id)
                if (now.record and now.record.revision) != revision:
                    raise ConversationConflict(id)
                try:
                    return write(now)
                except convlog.ErasedError:
                    raise ConversationConflict(id) from None
                except (convlog.ConflictError, convlog.InvalidInputError):
                    if self._stored(id).version == now.version:  # or else another writer was the cause
                        raise

        return await self._log.run(attempt)

    def _stored(self, id: str) -> Stored:
        return self._cache.read(self._log.sync, id)

    def _newest(self, scope: str | None, limit: int | None) -> list[ConversationRecord]:
        """Sessions come by their last event, which is no older than their last save, so the list can stop early."""
        found: list[tuple[datetime, ConversationRecord]] = []
        for info in self._log.sync.sessions(user=scope):
            if len(found) == limit and info.updated < found[-1][0]:
                break
            now = self._stored(info.id)
            if now.saved and now.record and scope in (None, now.record.scope):
                saved = info.updated if now.saved == info.version else next(now.chat.events(now.saved - 1)).time
                found.append((saved, deepcopy(now.record)))
                if limit is not None:
                    found = sorted(found, key=lambda pair: pair[0], reverse=True)[:limit]
        return sorted((record for _, record in found), key=lambda record: record.updated_at, reverse=True)

    def _save(self, now: Stored, record: ConversationRecord, new: Sequence[ConversationEntry]) -> None:
        """`now` is the session before the write. It may be one that a run's model calls have started."""
        if new and [entry.id for entry in new] != [*(entry.parent_id for entry in new[1:]), record.head_id]:
            raise UserError("The new entries of a save must form one chain, which ends at the record's `head_id`.")
        chat = self._owned(now, record.scope)
        branches = [histories.locate(now, tip) for tip in record.branches]
        changes = histories.moving(now, new[0].parent_id if new else record.head_id, new)
        if now.record is None:
            changes += records.describe(_details(record))
        save = chat.masked(records.save(record, list(filter(None, branches))))
        version = chat.write(*changes, save, unchanged_since=now.version)
        if now.record and new:
            self._cache.keep(records.extended(now, save, version))

    def _owned(self, now: Stored, scope: str | None) -> convlog.Session:
        """A handle that writes for the scope's user. A session's user never changes."""
        id = now.chat.id
        if not now.version:
            if scope is None and not self._anonymous:
                raise no_user(id, "save it with scope=..., which is its user")
            return self._log.sync.session(id, user=scope)
        user = now.record.scope if now.record else now.chat.user
        if scope not in (None, user):
            whose = "another user" if user else "no user; give it one with `log.session(id).assign(user)`"
            raise ConversationConflict(id, message=f"Conversation {id!r} was started for {whose}.")
        return now.chat

    def _fork(self, record: ConversationRecord, source_id: str) -> None:
        id, source = record.conversation_id, self._stored(source_id)
        head = None if record.head_id is None else histories.locate(source, record.head_id)
        if source.record is None or head != record.head_id or self._stored(id).version:
            raise ConversationConflict(id)
        if record.scope != source.record.scope:
            raise UserError(
                f"A fork of conversation {source_id!r} cannot have another scope: it shares its messages, so erasing "
                "either owner would be wrong for the other. Save a new Conversation with a copy of the messages."
            )
        try:
            chat = source.chat.fork(histories.fork_point(source.chat, head) if head else 0, id=id)
        except (convlog.ConflictError, convlog.ErasedError):
            raise ConversationConflict(id) from None
        now = records.read(chat)
        inherited: ConversationDetails = {"metadata": None} if now.record and now.record.metadata is not None else {}
        changes = histories.moving(now, head, ()) + records.describe(inherited | _details(record))
        chat.write(*changes, records.save(record, []), unchanged_since=now.version)


def _details(record: ConversationRecord) -> ConversationDetails:
    """The title and metadata that a new record comes with."""
    details: ConversationDetails = {} if record.title is None else {"title": record.title}
    return details if record.metadata is None else details | {"metadata": record.metadata}
