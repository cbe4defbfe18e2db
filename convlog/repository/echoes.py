"""Keeps a turn once, when a recorded call has written it and the application then appends it too."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from convlog.domain import commands, echoes, likeness, overlap
from convlog.domain.events import Event, MessageAppended, Retracted
from convlog.domain.likeness import Gist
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
    since, lines = _transcript_end(head, 2 * len(drafts) + _REPLY_ITEMS)
    answered = {result.id for event in since for result in event.reading.results}
    # An application that saves a turn message by message has already appended its question.
    asked = [] if answered else list(map(_as_draft, reversed(since)))
    given = [*asked, *drafts]
    order, ordered = _regrouped(given, lines)
    echo = echoes.find(lines, ordered, answered)
    if echo.repeats <= len(asked):
        return None

    state = head.state
    if not since:  # the recorded turn is the caller's own doing, so it is no conflict
        state = replace(state, changed=lines[max(echo.span, len(echoes.reply(lines))) - 1].event.previous)
    commands.check_expected(state, head.stream.name, expect)

    repeated, recorded = set(order[: echo.repeats]), {line.gist: line.event for line in reversed(lines[: echo.span])}
    unrecorded = any(line.gist not in recorded for line in ordered[: echo.repeats])  # such as unsent instructions
    if echo.whole and (mark or unrecorded or any(map(_says_more, given))):  # the copies take the recorded ones' place
        copies = [_with_call(draft, recorded) if index in repeated else draft for index, draft in enumerate(given)]
        events = replace_after(head, lines[echo.span - 1].event.previous, copies, given[0].actor)
        first_draft = head.state.version + len(events) - len(drafts) + 1
        return Merged(events, mark and replace(mark, version=first_draft))
    rest = [draft for index, draft in enumerate(given) if index not in repeated]
    if mark and rest:  # the key passes to those that are written
        rest[0] = replace(rest[0], idempotency_key=drafts[0].idempotency_key, batch=len(rest))
    return Merged(replace_after(head, lines[0].event.version if asked else head.state.last, rest, given[0].actor), mark)


def _transcript_end(head: Head, count: int) -> tuple[list[MessageAppended], list[Line]]:
    """What was appended since the recorded reply, and the lines up to that reply, both newest first."""
    newest = transcripts.page(head, None, count)[::-1]
    since = list(takewhile(lambda event: event.call is None, newest))
    return since, list(map(Line.of, newest[len(since) :]))


def _regrouped(given: Sequence[MessageAppended], lines: Sequence[Line]) -> tuple[Sequence[int], list[Line]]:
    mine = list(map(Line.of, given))
    gists = {bytes(line.event.raw): line.gist for line in (*mine, *lines)}
    order = overlap.regrouped([bytes(draft.raw) for draft in given], gists.__getitem__, lines)
    return order, [mine[index] for index in order]


def _as_draft(event: MessageAppended) -> MessageAppended:
    return MessageAppended(raw=event.raw, actor=event.actor, meta=event.meta, source_micros=event.source_micros)


def _says_more(draft: MessageAppended) -> bool:
    return bool(draft.actor or draft.meta) or draft.source_micros is not None


def _with_call(copy: MessageAppended, recorded: Mapping[Gist, MessageAppended]) -> MessageAppended:
    """A copy still points at the call that produced it."""
    source = recorded.get(likeness.gist(copy.message), copy)
    return replace(copy, call=source.call, interrupted=source.interrupted)


def replace_after(head: Head, keep: int, drafts: Sequence[MessageAppended], actor: str | None) -> list[Event]:
    """The events that retract whatever follows a message, and append these."""
    draft = Retracted(keep=keep, actor=actor)
    retraction = commands.retract(head.state, draft, keep, lambda version: sessions.at(head, version).state)
    return [*retraction, *commands.append(head.state, drafts, keep if retraction else None)]
