"""Divides a transcript into groups, which a window keeps or drops whole, and leaves out what providers refuse.

Everything here runs from the newest message backwards, and lazily, so that a window reads only what it needs.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

import msgspec
from msgspec.structs import replace

from convlog.domain import dialects
from convlog.domain.dialects import Message
from convlog.domain.values import MASK

_LOOK_BACK = 8  # how many texts may stand between a reply's reasoning and its end, or questions within a program's run

_decode = msgspec.json.Decoder().decode


class Item(msgspec.Struct, frozen=True, gc=False):
    """A stored message, with what the window's rules need to know of it. `Reading` explains the fields they share."""

    version: int
    raw: bytes
    from_person: bool = False
    from_model: bool = False
    partial: bool = False
    plain: bool = False  # it is valid whatever stands before or after it
    calls: tuple[str, ...] = ()  # the keys that pair its calls with results: their ids, or else the tools' names
    results: tuple[str, ...] = ()
    call_ids: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    reasoning: bool = False
    hosted: bool = False
    refused: bool = False
    cut_off: bool = False
    final: bool = False
    opens: str | None = None
    needs: str | None = None
    spoiled: bool = False  # it holds signed reasoning whose text was masked, which must not be sent
    in_place: bool = False  # a result of an asynchronous call, which is sent where it arrived and not behind its call
    flawed: bool = False  # it must be mended before it is sent
    mixed: bool = False  # it holds results and a person's words, which are grouped as two items of one version
    whole: "Item | None" = None  # the mixed item that this is a half of

    def sent(self) -> Message:
        """The message as a window gives it."""
        message: Message = _decode(self.raw)
        return dialects.sendable(message) if self.flawed else message

    def halves(self) -> "tuple[Item, Item]":
        """A mixed item as the person's words, and then the results."""
        parted = dialects.results_and_rest(self.sent())
        assert parted
        results, words = map(msgspec.json.encode, parted)
        return (
            Item(self.version, words, from_person=True, plain=True, whole=self),
            replace(self, raw=results, from_person=False, mixed=False, whole=self),
        )


def plain_turns(newest_first: Iterable[Item], through: int, most: int | None) -> tuple[list[Item], Iterator[Item]]:
    """The newest whole turns that hold only plain messages after `through`, `most` messages at most, and then the rest.

    Each of these messages is a group of its own, whatever came before, so most of a chat needs no grouping.
    """
    rest, seen, end = iter(newest_first), [], 0
    for item in islice(rest, most):
        seen.append(item)
        if not item.plain or item.refused or item.version <= through:
            break
        if item.from_person:
            end = len(seen)
    return seen[:end], chain(seen[end:], rest)


def groups(
    newest_first: Iterable[Item], through: int, answering: Collection[str], newest: bool = True
) -> Iterator[list[Item]]:
    """The groups that a summary up to `through` does not wholly cover. Each lists its messages newest first.

    A result waits until its call is met, so one that came after the user wrote again is sent right behind its call.
    A program or a tool search is one group with everything up to its output. `newest` says that nothing follows.
    """
    held: list[Item] = []  # what follows a program or tool search that has not been met yet
    pairing, questions = _Pairing(answering), 0
    for reply in _replies(newest_first):
        first = reply[0]
        covered = first.version <= through
        if first.plain and not (covered or held) and len(reply) == 1:
            yield reply
            newest = False
            continue
        if first.results:
            if covered and not (pairing.waiting or held):
                return
            pairing.wait(first)
            continue
        group = [] if first.final and not newest else pairing.completed(reply)
        if pairing.needed or held:
            held += group
            questions += first.from_person
            if pairing.needed and questions <= _LOOK_BACK:
                continue
            if pairing.needed:
                yield from _without_orphans(held, pairing.needed, through, answering)
            elif max(item.version for item in held) > through:
                yield held
            held, pairing.needed, questions, newest = [], [], 0, False
        elif group and group[0].version > through:  # a group that a summary only half covers stays whole
            yield group
            newest = False
        if covered:
            return
    yield from _without_orphans(held, pairing.needed, through, answering) if held else ()


def _without_orphans(
    items: list[Item], lost: list[str], through: int, answering: Collection[str]
) -> Iterator[list[Item]]:
    """Group some items again, without those that need a program or tool search that was not found."""
    rest = [item for item in items if item.needs not in lost]
    return groups(sorted(rest, key=lambda item: -item.version), through, answering)


def _replies(newest_first: Iterable[Item]) -> Iterator[list[Item]]:
    """Joins the items of one reply, from its first reasoning or call to its end. Other messages come singly."""
    reply: list[Item] = []
    texts: list[Item] = []  # these join the reply only if reasoning or a call turns out to precede them
    for item in newest_first:
        if item.refused:
            continue
        if reply and item.partial:
            is_step = item.reasoning or item.calls or item.hosted
            # Text before reasoning was a finished answer, so a loop with no user in it is not one endless reply.
            finished = reply[-1].reasoning and not texts and not is_step
            if not finished and len(texts) < _LOOK_BACK:
                texts.append(item)
                if is_step:
                    reply += texts
                    texts = []
                continue
        if reply:
            yield reply
            if texts:
                yield from ([text] for text in texts)
            reply, texts = [], []
        if item.from_model:
            reply = [item]
        elif item.mixed:
            yield from ([half] for half in item.halves())
        else:
            yield [item]
    if reply:
        yield reply
        yield from ([text] for text in texts)


class _Pairing:
    """Holds what newer messages still need from older ones."""

    def __init__(self, answering: Collection[str]) -> None:
        self._answering = set(answering)  # the open calls whose results the caller will send
        self.waiting: dict[str, list[Item]] = {}  # results whose call has not been met
        self.needed: list[str] = []  # programs and tool searches that have not been met

    def wait(self, result: Item) -> None:
        for key in result.results:
            self.waiting.setdefault(key, []).append(result)

    def completed(self, reply: list[Item]) -> list[Item]:
        """A reply with its results, less each step that is incomplete."""
        kept: list[Item] = []
        answers: list[Item] = []
        for step in _steps(reply):
            results, answered = self._results(step)
            if any(item.spoiled for item in step):
                step = _without_spoiled_reasoning(step)
            if step and answered and not any(item.cut_off for item in step) and self._link(results + step):
                kept += step
                answers += results
        return sorted(answers, key=lambda item: -item.version) + kept

    def _results(self, step: list[Item]) -> tuple[list[Item], bool]:
        """Takes the results of a step's calls. Also says whether they match the calls, so that the step can be sent."""
        results: dict[int, Item] = {}
        found, answered = 0, True
        for item in step:
            for key in item.calls:
                if self.waiting.get(key):
                    result, found = self.waiting[key].pop(), found + 1
                    stays = key in item.optional and item.partial
                    results[result.version] = replace(result, in_place=True) if stays else result
                elif key not in item.optional:
                    answered = False
        answered = answered and found == sum(len(result.results) for result in results.values())
        if promised := self._answering.intersection(id for item in step for id in (*item.calls, *item.call_ids)):
            self._answering -= promised
        return list(results.values()), answered or bool(promised)

    def _link(self, items: list[Item]) -> bool:
        """Note which programs and tool searches the items need. False if they open one that nothing kept needs."""
        needed = self.needed
        for item in items:
            if item.opens is not None:
                if item.opens not in needed and item.opens not in self._answering:
                    return False
                others = [id for id in needed if id != item.opens]
                needed = others if item.opens else others + [""] * (needed.count("") - 1)  # no id: pair one to one
            if item.needs is not None:
                needed = needed if item.needs and item.needs in needed else [*needed, item.needs]
        self.needed = needed
        return True


def _without_spoiled_reasoning(step: list[Item]) -> list[Item]:
    """What can still be sent of a step. That is nothing if one of its calls cannot go without the reasoning."""
    orphaned = any(item.spoiled and item.reasoning for item in step)
    kept: list[Item] = []
    for item in step:
        message: Message | None = None if orphaned and item.reasoning else msgspec.json.decode(item.raw)
        if message and item.spoiled:
            message = dialects.without_signed_reasoning(message, MASK)
        if message and orphaned:
            message = dialects.detached(message)
        if message:
            kept.append(replace(item, raw=msgspec.json.encode(message)))
        elif item.calls:
            return []
    return [] if all(item.reasoning for item in kept) else kept


def _steps(reply: list[Item]) -> Iterator[list[Item]]:
    """Each run of reasoning with what it led to, and each earlier item alone. Reasoning that led nowhere is left out.

    A model that is asked again after a call was lost gives a new reply, which nothing sets apart from the old one.
    """
    step: list[Item] = []
    for item in reply:
        if step and step[-1].reasoning and not item.reasoning:
            yield step
            step = []
        if step or not item.reasoning:
            step.append(item)
    yield from [step] if step and step[-1].reasoning else ([item] for item in step)
