"""Chooses what to send to a model. The transcript is read from its newest message, and only as far as needed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import msgspec
from msgspec.structs import replace

from convlog.domain import dialects, grouping
from convlog.domain.dialects import SUMMARY_HEADING, Message
from convlog.domain.events import MessageAppended
from convlog.domain.grouping import Item
from convlog.domain.values import MASK
from convlog.errors import InvalidInputError

__all__ = ["MASKED_REASONING", "SUMMARY_HEADING", "Item", "as_copy", "select", "to_item"]

MASKED_REASONING = "masked_reasoning"  # a key of a message's `meta`; see `as_copy`

_decode = msgspec.json.Decoder().decode


def to_item(event: MessageAppended) -> Item:
    raw = bytes(event.raw)
    if role := dialects.plain_role(raw):
        return Item(event.place, raw, role == "user", role == "assistant", role == "assistant", True)
    read = dialects.read(message := _decode(raw))
    mixed = bool(read.results) and dialects.speaks_beside_results(message, read)
    calls, results = _unpaired(read) if read.calls or read.results else ((), ())
    spoiled = bool(event.masked or (event.meta and event.meta.get(MASKED_REASONING))) and _has_masked_reasoning(event)
    return Item(
        event.place,
        raw,
        from_person=read.from_person or mixed,
        from_model=(read.role == "assistant" or bool(calls)) and not (results or read.final),
        partial=read.partial,
        plain=not (calls or results or read.reasoning or read.hosted or read.final or read.needs or spoiled),
        calls=calls,
        results=results,
        call_ids=tuple(call.id for call in read.calls) if read.by_name else (),
        optional=read.optional,
        reasoning=read.reasoning,
        hosted=read.hosted,
        refused=read.refused,
        cut_off=read.cut_off,
        final=read.final,
        opens=read.opens,
        needs=read.needs,
        spoiled=spoiled,
        flawed=dialects.sendable(message) is not message,
        mixed=mixed,
    )


def as_copy(draft: MessageAppended) -> MessageAppended:
    """Notes in a copied or imported message's `meta` that its signed reasoning was masked, if it was.

    The mask alone does not show that, since a model can write one itself, under a good signature.
    """
    return (
        replace(draft, meta={**(draft.meta or {}), MASKED_REASONING: True}) if _has_masked_reasoning(draft) else draft
    )


def _has_masked_reasoning(event: MessageAppended) -> bool:
    if MASK.encode() not in bytes(event.raw):
        return False
    return dialects.without_signed_reasoning(message := event.message, MASK) != message


def _unpaired(read: dialects.Reading) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The keys of a message's calls and of its results. A call that the same message answers needs no partner."""
    calls, results = [call.name if read.by_name else call.id for call in read.calls], []
    for key in (result.name if read.by_name else result.id for result in read.results):
        if key in calls:
            calls.remove(key)
        else:
            results.append(key)
    return tuple(calls), tuple(results)


def select(
    instructions: Sequence[Item],
    summary: str | None,
    through: int,
    newest_first: Iterable[Item],
    last: int | None,
    tokens: int | None,
    counter: Callable[[Message], int],
    answering: Iterable[str] = (),
    questions: Iterable[Item] | None = None,
) -> list[Message]:
    """The instructions, the summary of messages up to `through`, then as many of the newest groups as fit.

    If that cuts history, a person's message is kept: the oldest that fits, which then starts the window unless a
    summary does, or else their newest. `questions` are their messages above `through`, newest first, for a caller
    that can find those without reading all that follow them.
    """
    lead: list[Message] = [item.sent() for item in instructions]
    if summary is not None:
        newest = list(islice(older := (item for item in newest_first if not item.refused), 1))
        newest_first = chain(newest, older)
        like = _decode(newest[0].raw) if newest else next(iter(lead), {})
        lead.append(dialects.user_message(SUMMARY_HEADING + summary, like=like))
    budget = _Budget(tokens, counter, lead)
    plain, newest_first = grouping.plain_turns(newest_first, through, last if tokens is None else 0)
    if len(plain) == last and tokens is None:
        return lead + _sent(plain)
    groups = grouping.groups(newest_first, through, tuple(answering), newest=not plain)
    room, chosen = (math.inf if last is None else last) - len(plain), [[item] for item in plain]
    rest = budget.fill(chosen, groups, room) if room else iter(())
    if chosen and not chosen[-1][-1].from_person and (left_out := next(rest, None)):
        if questions is None:
            questions = (group[-1] for group in chain([left_out], rest) if group[-1].from_person)
        chosen = _with_question(chosen, questions, summary is not None, budget)
    budget.check()
    return lead + _in_order(chosen)


class _Budget:
    """Counts tokens against a limit. With no limit it counts nothing."""

    def __init__(self, tokens: int | None, counter: Callable[[Message], int], lead: list[Message]) -> None:
        self._tokens, self._counter = tokens, counter
        self._spent = 0 if tokens is None else sum(map(counter, lead))

    @property
    def exceeded(self) -> bool:
        return self._tokens is not None and self._spent > self._tokens

    def add(self, group: list[Item], times: int = 1) -> None:
        if self._tokens is not None:
            self._spent += times * sum(self._counter(item.sent()) for item in group)

    def fill(self, chosen: list[list[Item]], groups: Iterator[list[Item]], room: float) -> Iterator[list[Item]]:
        """Choose the newest group, and all others that fit in the budget and in `room` messages. Returns the rest."""
        counting = self._tokens is not None
        for group in groups:
            room -= len(group)
            if group[0].whole and chosen and chosen[-1][-1].version == group[0].version:
                room += 1  # the two halves are one message
                if len(chosen) == 1:  # the newest message keeps its results
                    self.add(group)
                    chosen[0] = chosen[0] + group
                    continue
            if chosen and room < 0:
                return chain([group], groups)
            if counting:
                before = self._spent
                self.add(group)
                if chosen and self.exceeded:
                    self._spent = before
                    return chain([group], groups)
            chosen.append(group)
            if room <= 0 and not group[-1].whole:
                break
        return groups

    def check(self) -> None:
        if self.exceeded:
            raise InvalidInputError(
                f"tokens={self._tokens} is too small: the instructions, the summary, the newest question and the "
                f"newest message need {self._spent} tokens"
            )


def _with_question(
    chosen: list[list[Item]], questions: Iterable[Item], summarised: bool, budget: _Budget
) -> list[list[Item]]:
    """Mend a cut that falls within a turn. `chosen` is newest first."""
    for index in reversed(range(len(chosen))):
        if chosen[index][-1].from_person:
            return chosen if summarised else chosen[: index + 1]
    oldest = chosen[-1][-1].version
    if (question := next((item for item in questions if item.version < oldest), None)) is None:
        return chosen
    question = question.halves()[0] if question.mixed else question
    budget.add([question])
    while budget.exceeded and len(chosen) > 1:
        budget.add(chosen.pop(), -1)
    return [*chosen, [question]]


def _in_order(chosen: list[list[Item]]) -> list[Message]:
    """The groups' messages, oldest first. The result of an asynchronous call goes back to where it arrived.

    The halves of a message are one again if they are neighbours.
    """
    items = [item for group in chosen for item in group]
    for moved in [item for item in items if item.in_place or item.whole]:
        if moved.in_place:
            items.remove(moved)
            items.insert(next(index for index, item in enumerate(items) if item.version < moved.version), moved)
        elif moved.whole and moved.results and (at := items.index(moved)) and items[at - 1].version == moved.version:
            items[at - 1 : at + 1] = [moved.whole]
    return _sent(items)


def _sent(newest_first: list[Item]) -> list[Message]:
    return [item.sent() if item.flawed else _decode(item.raw) for item in reversed(newest_first)]
