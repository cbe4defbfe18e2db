"""Reads a session's messages: all of them, a page, or a window."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile

import msgspec

from convlog.domain import dialects, runs
from convlog.domain import window as rules
from convlog.domain.dialects import Message
from convlog.domain.events import Confirmed, Edit, Event, MessageAppended, MessageReplaced, Retracted
from convlog.domain.transcript import Edits
from convlog.domain.window import Item
from convlog.repository import heads, sessions
from convlog.repository.heads import MAX_REACH, Head, Retraction, Tail

_ROWS_PER_MESSAGE = 16


def oldest_first(head: Head, after: int = 0) -> Iterator[MessageAppended]:
    """The transcript after a version, lazily. For the whole of it, the chain is checked from version 0."""
    retractions, edits = _retractions(head, after), edits_after(head, after)
    index, end = 0, head.state.version
    for event in head.history.read([(after + 1, end)]) if after else head.history.upto(end):
        while index < len(retractions) and retractions[index].version < event.version:
            index += 1
        stands = index == len(retractions) or event.version <= retractions[index].keep
        if type(event) is MessageAppended and stands and event.version not in edits.removed:
            yield edits.applied_to(event)
        if event.version == head.state.version and event.link != head.link:
            raise head.stream.tampered("the event was replaced", event.version)


def page(head: Head, before: int | None, limit: int) -> list[MessageAppended]:
    newest = head.state.last if before is None or before > head.state.last else surviving(head, before - 1)
    return list(islice(newest_first(head, newest, limit), limit))[::-1]


def first_after(head: Head, version: int) -> MessageAppended | None:
    """The oldest message that stands and is later than a version."""
    retractions, edits, size = _retractions(head, version), edits_after(head, version), 8
    while version < head.state.last:
        if taken := [each.version for each in retractions if each.keep <= version < each.version]:
            version = taken[-1]
            continue
        for event in head.recent.read([(version + 1, min(version + size, head.state.last))]):
            version = event.version
            if type(event) is MessageAppended and version not in edits.removed:
                if not any(each.keep < version < each.version for each in retractions):
                    return edits.applied_to(event)
                break
        size = min(size * 2, MAX_REACH)
    return None


def surviving(head: Head, version: int) -> int:
    """The newest message that stands and is no later than a version."""
    newest = sessions.at(head, max(version, 0)).state.last
    if retractions := _retractions(head, version):
        newest = min(newest, retractions[0].keep)
    removed = edits_after(head, version).removed
    while newest in removed:
        newest = removed[newest]
    return newest


def untouched(head: Head, version: int) -> int:
    """The version up to which no event after `version` has retracted, replaced or removed a message."""
    edits = (edit for edit in edit_events(head, version) if not isinstance(edit, Confirmed))
    places = (edit.place if isinstance(edit, MessageReplaced) else edit.removes for edit in edits)
    return min([version, *(each.keep for each in _retractions(head, version)), *(place - 1 for place in places)])


def edits_after(head: Head, version: int) -> Edits:
    edits = Edits()
    for edit in edit_events(head, version):
        edits.add(edit)
    return edits


def newest_first(head: Head, version: int, expected: int, floor: int = 0) -> Iterator[MessageAppended]:
    """Follow the transcript back from a message that stands to just above `floor`, wanting about `expected` of them."""
    pages, edits = _Pages(head, floor, expected), Edits()
    later, unread = edit_events(head, floor, pages), head.state.edited
    while version > floor:
        while unread > version:  # an edit comes after the messages that it affects
            edits.add(edit := next(later))
            unread = edit.earlier
        appended = pages.event(version)
        assert isinstance(appended, MessageAppended)
        yield (event := edits.applied_to(appended))
        version = event.previous


def links(head: Head) -> Iterator[tuple[int, int]]:
    """Each message's version with that of the one before it, newest first."""
    items, before = head.tail
    places = [before, *(item.version for item in items)]
    yield from zip(places[:0:-1], places[-2::-1], strict=True)
    yield from ((event.place, event.previous) for event in newest_first(head, before, 8))


def last(head: Head, count: int) -> list[Message]:
    """Exactly the newest messages, oldest first."""
    reader = _TailReader(head, 0, count, head.pinned)
    items = list(islice(reader.items(), count))
    reader.keep()
    return [msgspec.json.decode(item.raw) for item in reversed(items)]


def leading(head: Head) -> tuple[list[Item], str | None, dict[int, Item | str]]:
    """The instructions, the summary, and what the head should pin so that neither is read again."""
    state, pinned = head.state, head.pinned
    sources = state.instruction_sources
    if missing := sorted(version for version in (*sources, state.summary) if version and version not in pinned):
        ranges: runs.Runs = ()
        for version in missing:
            ranges = runs.appended(ranges, version)
        pinned = pinned | {event.version: heads.to_pin(event) for event in head.recent.read(ranges)}
    instructions = [pin for version in sources if isinstance(pin := pinned[version], Item)]
    return instructions, str(pinned[state.summary]) if state.summary else None, pinned


def window(
    head: Head,
    last: int | None,
    tokens: int | None,
    counter: Callable[[Message], int],
    where: Callable[[Message], object] | None = None,
    answering: Iterable[str] = (),
    among: Container[int] | None = None,
) -> list[Message]:
    """A head's window. `where` chooses messages by what they hold, and `among` by the events that hold them."""
    edits = Edits() if among is None else edits_after(head, 0)

    def wanted(item: Item) -> bool:
        chosen = among is None or edits.source(item.version) in among
        return chosen and bool(not where or where(msgspec.json.decode(item.raw)))

    instructions, summary, pinned = leading(head)
    reader, through = _TailReader(head, runs.last(head.state.instructions), last, pinned), head.state.through
    items, questions = reader.items(), reader.questions(through)
    if where or among is not None:
        items, questions = filter(wanted, items), filter(wanted, questions)
        instructions = list(filter(wanted, instructions))
    messages = rules.select(instructions, summary, through, items, last, tokens, counter, answering, questions)
    reader.keep()
    return messages


def _newest_question(head: Head, floor: int) -> Item | None:
    """The person's newest message above `floor`, found without reading the messages after it.

    `State.asked` points to it, unless a retraction or an edit took the message that it pointed to. Then the state of
    that earlier time points further back.
    """
    version = head.state.asked
    while version > floor:
        removed = edits_after(head, version).removed
        while version in removed:
            version = removed[version]
        if (event := next(newest_first(head, version, 1, floor), None)) is None:
            break
        if (item := rules.to_item(event)).from_person:
            return item
        if (before := event.previous) <= floor:
            break
        replacements = (edit for edit in edit_events(head, before) if isinstance(edit, MessageReplaced))
        reworded = [edit.place for edit in replacements if edit.place <= before and dialects.is_from_person(edit.raw)]
        version = max([sessions.at(head, before).state.asked, *reworded])
    return None


class _TailReader:
    """Reads the transcript above `floor`, newest first: the head's tail, and then what the store has before that."""

    def __init__(self, head: Head, floor: int, wanted: int | None, pinned: dict[int, Item | str]) -> None:
        self._pinned = pinned
        self._head, self._tail, self._floor, self._wanted = head, head.tail, floor, wanted
        self._older: list[Item] = []  # those read from the store that are worth caching
        self._before = 0

    def items(self) -> Iterable[Item]:
        items, before = self._tail
        if before <= self._floor:
            return takewhile(lambda item: item.version > self._floor, reversed(items))
        return chain(reversed(items), self._stored())

    def questions(self, through: int) -> Iterator[Item]:
        """The person's messages after a version, newest first. Only the newest is found without a scan."""
        floor, (items, before) = max(self._floor, through), self._tail
        if at_hand := [item for item in reversed(items) if item.from_person and item.version > floor]:
            yield from at_hand
        elif newest := self._pinned_question(floor):
            yield newest
            before = newest.version
        else:
            return
        older = map(rules.to_item, newest_first(self._head, before, 32, floor))
        yield from (item for item in older if item.from_person and (at_hand or item.version < before))

    def _pinned_question(self, floor: int) -> Item | None:
        """The newest question is pinned in place of the last one, so that a long tool loop fetches it once."""
        state = self._head.state
        if state.asked <= floor or not state.asked_unedited:
            return _newest_question(self._head, floor)
        if not isinstance(item := self._pinned.get(state.asked), Item):
            item = heads.to_pin(self._head.recent.event(state.asked))
            assert isinstance(item, Item)
            others = {key: pin for key, pin in self._pinned.items() if isinstance(pin, str) or not pin.from_person}
            self._pinned = others | {state.asked: item}
        return item

    def keep(self) -> None:
        """Let the head remember what was read."""
        head, pinned = self._head, self._pinned
        if self._older:
            items = [*reversed(self._older), *self._tail.items]
            head.tail, head.reach = Tail(items, self._before), max(head.reach, len(items) + 2)
        if self._older or pinned is not head.pinned:
            head.pinned = pinned
            if heads.cached(head.history.tenant, head.stream.name) is head:
                heads.remember(head)

    def _stored(self) -> Iterator[Item]:
        items, before = self._tail
        expected = 32 if self._wanted is None else max(8, self._wanted + 2 - len(items))
        for event in newest_first(self._head, before, expected, self._floor):
            item = rules.to_item(event)
            if len(items) + len(self._older) < MAX_REACH:
                self._older.append(item)
                self._before = event.previous
            yield item


class _Pages:
    """Reads the events of a list that is linked backwards, a page at a time.

    Pages double while they are rich in such events. Where others crowd them out, pages shrink and step over those.
    """

    def __init__(self, head: Head, floor: int, expected: int) -> None:
        self._head, self._floor, self._size = head, floor, max(1, min(expected, MAX_REACH))
        self._events: dict[int, Event] = {}
        self._found, self._was_at_hand = 0, False

    def event(self, version: int) -> Event:
        if version not in self._events:
            if self._found and not self._was_at_hand:
                self._size = min(self._size * 2, self._found * _ROWS_PER_MESSAGE, MAX_REACH)
            first, rows = max(version - self._size, self._floor) + 1, self._head.rows
            at_hand = bool(rows) and first < rows[0].version <= version  # those may be enough, so try them alone
            first = rows[0].version if at_hand else first
            self._events = {event.version: event for event in self._head.recent.read([(first, version)])}
            self._found, self._was_at_hand = 0, at_hand
        self._found += 1
        return self._events[version]


def edit_events(head: Head, after: int, pages: _Pages | None = None) -> Iterator[Edit]:
    """The replacements, removals and confirmations after a version, newest first. Each points to the next.

    A reader of the messages among them shares its `pages`.
    """
    version, pages = head.state.edited, pages or _Pages(head, after, 8)
    while version > max(after, 0):
        edit = pages.event(version)
        assert isinstance(edit, Edit)
        yield edit
        version = edit.earlier


def _retractions(head: Head, after: int) -> Sequence[Retraction]:
    """The retractions after a version, oldest first."""
    found = list(head.retractions)
    expected = found[-1].previous if found else head.state.retracted
    for event in reversed(head.history.retractions(after + 1, expected)) if expected > after else ():
        if not isinstance(event, Retracted) or event.version != expected:
            break
        keep = min(event.keep, found[-1].keep) if found else event.keep
        found.append(Retraction(event.version, keep, event.previous))
        expected = event.previous
    if expected > max(after, 0):
        raise head.history.holder(expected).tampered("the event is missing", expected)
    head.retractions = found
    return [retraction for retraction in reversed(found) if retraction.version > after]
