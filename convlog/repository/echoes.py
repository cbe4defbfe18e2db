"""Keeps a turn once, when a recorded call has written it and the application then appends it too."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from convlog.domain import commands, echoes, likeness
from convlog.domain.events import Event, MessageAppended, Retracted
from convlog.domain.overlap import Line
from convlog.repository import sessions, transcripts
from convlog.repository.sessions import Head
from convlog.stores.records import Mark

_REPLY_ITEMS = 32  # how far back an appended item is looked for in a recorded reply


class Merged(NamedTuple):
    events: list[Event]
    mark: Mark | None  # the idempotency key's


def merge(head: Head, drafts: Sequence[MessageAppended], expect: int | None, mark: Mark | None) -> Merged | None:
    """What to write in place of an append, or None if it is no echo."""
    if not any(draft.reading.role == "assistant" for draft in drafts):
        return None
    asked, lines = _transcript_end(head, 2 * len(drafts) + _REPLY_ITEMS)
    given = [*asked, *drafts]
    echo = echoes.find(lines, [likeness.gist(draft.message) for draft in given])
    if echo.repeats <= len(asked):
        return None

    state = head.state
    if not asked:  # the recorded turn is the caller's own doing, so it is no conflict
        state = replace(state, changed=lines[max(echo.span, len(echoes.reply(lines))) - 1].event.previous)
    commands.check_expected(state, head.stream.name, expect)

    if echo.whole and (mark or any(map(_says_more, given))):  # the copies take the recorded ones' place
        recorded = lines[: echo.span]
        copies = [*_with_calls(given[: echo.repeats], recorded), *given[echo.repeats :]]
        events = replace_after(head, recorded[-1].event.previous, copies, given[0].actor)
        first_draft = head.state.version + len(events) - len(drafts) + 1
        return Merged(events, mark and replace(mark, version=first_draft))
    rest = given[echo.repeats :]
    if mark and rest:  # the key passes to those that are written
        rest[0] = replace(rest[0], idempotency_key=drafts[0].idempotency_key, batch=len(rest))
    return Merged(replace_after(head, lines[0].event.version, rest, given[0].actor), mark)


def _transcript_end(head: Head, count: int) -> tuple[list[MessageAppended], list[Line]]:
    """What was appended since the recorded reply, as drafts again, and the lines up to that reply, newest first.

    An application that saves a turn message by message has already appended its question.
    """
    newest = transcripts.page(head, None, count)[::-1]
    since = list(takewhile(lambda event: event.call is None, newest))
    asked = [
        MessageAppended(raw=event.raw, actor=event.actor, meta=event.meta, source_micros=event.source_micros)
        for event in reversed(since)
    ]
    return asked, list(map(Line.of, newest[len(since) :]))


def _says_more(draft: MessageAppended) -> bool:
    return bool(draft.actor or draft.meta) or draft.source_micros is not None


def _with_calls(copies: Sequence[MessageAppended], recorded: Sequence[Line]) -> list[MessageAppended]:
    """Each copy still points at the call that produced it."""
    originals = {line.gist: line.event for line in reversed(recorded)}
    sources = [originals.get(likeness.gist(copy.message), copy) for copy in copies]
    return [
        replace(copy, call=source.call, interrupted=source.interrupted)
        for copy, source in zip(copies, sources, strict=True)
    ]


def replace_after(head: Head, keep: int, drafts: Sequence[MessageAppended], actor: str | None) -> list[Event]:
    """The events that retract whatever follows a message, and append these."""
    draft = Retracted(keep=keep, actor=actor)
    retraction = commands.retract(head.state, draft, keep, lambda version: sessions.at(head, version).state)
    return [*retraction, *commands.append(head.state, drafts, keep if retraction else None)]
