"""Learns facts from a user's own words after a turn, and tells the model those facts before the next turn."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from convlog.assistant import evidence, models, profiles, reading
from convlog.assistant.models import Client, Model
from convlog.assistant.profiles import Answer, QuotedFact
from convlog.assistant.waiting import AnySession, Waiter, blocking
from convlog.domain import dialects, values
from convlog.domain.entries import Entry
from convlog.domain.events import FactWithdrawn, MessageReplaced, ProfileUpdated
from convlog.domain.facts import Fact
from convlog.domain.values import MASK
from convlog.errors import InvalidInputError, ModelError
from convlog.session import Session

P = TypeVar("P", bound=msgspec.Struct)

ACTOR = "memory"
MAX_FACT_BYTES = 2000
_READ = 16_000  # characters of one message
_CONTEXT = 1000


class Learned(msgspec.Struct):
    """What one extraction changed."""

    remembered: dict[str, Any] = {}
    forgotten: list[str] = []
    rejected: dict[str, str] = {}  # the facts that the model asked to set or forget and that were refused, with reasons
    error: str | None = None  # why the model gave no usable answer


class _Said(NamedTuple):
    entry: Entry
    role: str
    text: str


class Memory(Generic[P]):
    """Learns the facts that a Struct declares. It holds no session's state, so one `Memory` serves all sessions.

    `client` is an `openai` client, which needs `model` and is sent `options` too, or a `Complete` function.
    """

    def __init__(
        self,
        profile: type[P],
        client: "Client | None" = None,
        *,
        model: str | None = None,
        options: Mapping[str, Any] | None = None,
        forget_words: Iterable[str] = evidence.FORGET_WORDS,
    ) -> None:
        self._profile, self._shape, self._model = profile, profiles.Shape(profile), Model(client, model, options)
        if not values.is_names(forget_words):
            raise InvalidInputError("forget_words must be a list of strings")
        self._forget_words = tuple(forget_words)

    @property
    def has_client(self) -> bool:
        """Whether it was made with a client. If it was not, each call of `learn` must pass one."""
        return self._model.client is not None

    def instructions(self, facts: Mapping[str, Any]) -> str:
        """Text for a system message, from `chat.memory()`: what is known, and what to ask for. It may be empty."""
        return self._shape.instructions(facts)

    def missing(self, facts: Mapping[str, Any]) -> list[str]:
        """The required facts that `chat.memory()` lacks."""
        return self._shape.missing(facts)

    def profile(self, facts: Mapping[str, Any]) -> P | None:
        """`chat.memory()` as the Struct, or None while a required fact is missing."""
        if self.missing(facts):
            return None
        try:
            return msgspec.convert({name: facts[name] for name in self._shape.fields if name in facts}, self._profile)
        except msgspec.ValidationError as error:
            raise InvalidInputError(f"a stored fact does not fit {self._profile.__name__}: {error}") from None

    def learn(self, chat: Session, client: "Client | None" = None, *, after: int | None = None) -> Learned:
        """Extract facts from the user's messages of the newest turn, or from all those `after` a version.

        A failure of the model is returned in the result's `error`. A failure of the log is raised.
        """
        return blocking(chat, lambda waiter: self._learn(waiter, self._model.using(client), after))

    async def alearn(self, chat: AnySession, client: "Client | None" = None, *, after: int | None = None) -> Learned:
        """As `learn`, for async code."""
        return await self._learn(Waiter(chat), self._model.using(client), after)

    async def _learn(self, waiter: Waiter, model: Model, after: int | None) -> Learned:
        learned, after = Learned(), values.optional_whole(after, "after")
        try:
            for said, earlier in await waiter.log(lambda chat: _unread(chat, after)):
                await self._read(waiter, model, said, earlier, learned)
        except ModelError as error:
            learned.error = models.noted(error, "memory")
        return learned

    async def _read(self, waiter: Waiter, model: Model, said: _Said, earlier: list[_Said], learned: Learned) -> None:
        context = [(before.role, before.text[-_CONTEXT:]) for before in earlier]
        text = said.text if len(said.text) <= _READ else f"{said.text[: _READ // 2]}\n…\n{said.text[-_READ // 2 :]}"
        known = await waiter.log(Session.memory)
        request = self._shape.request(text, context, known, self._forgettable(text, known))
        reply = await model.complete(waiter, request)
        try:
            answer = profiles.answer(reply)
        except (msgspec.DecodeError, RecursionError) as error:
            raise models.failed(waiter, "the memory call", f"its answer is not the JSON asked for: {error}") from None
        question = context[-1][1] if context and context[-1][0] == "assistant" else ""
        await waiter.log(lambda chat: self._apply(chat, said.entry, question, answer, learned))

    def _apply(self, chat: Session, entry: Entry, question: str, answer: Answer, learned: Learned) -> None:
        """Store what the message bears out. It is read again, since it may have been edited or redacted meanwhile."""
        newest = chat.entries(before=entry.version + 1, limit=1)
        now = [found for found in newest if reading.source(found) == reading.source(entry)]
        text, facts = dialects.read(now[0].message).text if now else "", chat.facts()
        known, newer = {name: fact.value for name, fact in facts.items()}, _changed_since(chat, entry)
        (forget, rejected), changes, repeats = self._to_forget(answer, text, known), {}, {}
        for name, offered in answer.facts.items():
            try:
                value = self._checked(name, offered, text, question, known.get(name))
            except ValueError as refusal:
                learned.rejected[name] = str(refusal)
                continue
            if name in forget and name not in known:  # as in "forget that I am 30"
                continue
            if value is not None and value != known.get(name):
                changes[name] = value
            elif value is not None and _is_new_source(chat, text, question, facts[name], newer.get(name, [])):
                repeats[name] = value
        gone = [name for name in self._shape.fields if name in forget and name in known and name not in changes]
        rejected = {name: reason for name, reason in rejected.items() if name not in changes}
        rejected |= {name: "the fact was changed after this message" for name in (*changes, *gone) if name in newer}
        learned.rejected |= rejected
        changes = {name: value for name, value in changes.items() if name not in newer}
        if gone := [name for name in gone if name not in newer]:
            chat.forget(*gone, about=reading.source(entry), actor=ACTOR)
        if stored := changes | {name: value for name, value in repeats.items() if name not in gone}:
            chat.remember(stored, about=reading.source(entry), actor=ACTOR)
        learned.forgotten = [name for name in learned.forgotten if name not in changes] + gone
        learned.remembered = {name: kept for name, kept in learned.remembered.items() if name not in gone} | changes

    def _forgettable(self, text: str, known: Mapping[str, Any]) -> list[str]:
        """The facts that a message could end. A small model that is offered more will invent a forgetting."""
        message, fields = evidence.plain(text), self._shape.fields
        if evidence.asks_to_forget(message, self._forget_words):
            return list(fields)
        return [name for name in fields if name in known and evidence.names(message, name, known[name])]

    def _to_forget(self, answer: Answer, text: str, known: Mapping[str, Any]) -> tuple[set[str], dict[str, str]]:
        """The facts whose forgetting the user's words bear out, and the reason to reject each of the others."""
        message, accepted, rejected = evidence.plain(text), set[str](), dict[str, str]()
        for claim in answer.forget or ():
            name = claim.name
            if name not in self._shape.fields:
                rejected[name] = "the profile has no such field"
            elif (quote := evidence.quoted(claim.quote, text)) is None:
                rejected[name] = "not forgotten: the quote is not in the user's message"
            # A quote can leave out a "don't", so the whole message must ask for it too.
            elif all(evidence.asks_to_forget(words, self._forget_words) for words in (quote, message)):
                accepted.add(name)
            elif name not in known or not evidence.ends(quote, message, name, known[name]):
                rejected[name] = "not forgotten: the user's words neither ask for that nor end the known value"
            elif answer.gives_value(name):  # a small model fills in every part of its schema
                rejected[name] = "not forgotten: the model also gave it a value"
            else:
                accepted.add(name)
        return accepted, {name: reason for name, reason in rejected.items() if name not in accepted}

    def _checked(self, name: str, offered: Any, text: str, question: str, known: Any) -> Any:
        """The value to store, or None if none was offered. Raises `ValueError` with the reason to reject it."""
        if offered is None:
            return None
        if name not in self._shape.fields:
            raise ValueError("the profile has no such field")
        try:
            claim = msgspec.convert(offered, QuotedFact)
            value = None if claim.value is None else self._shape.converted(name, claim.value)
        except msgspec.ValidationError as error:
            raise ValueError(f"it does not fit its type: {error}") from None
        if value is None:
            return None
        if (quote := evidence.quoted(claim.quote, text)) is None:
            raise ValueError("the quote is not in the user's message")
        message = evidence.plain(text)  # a quote can cut a number short, so the whole message must agree
        if not all(evidence.supports(words, question, name, value, known) for words in (quote, message)):
            raise ValueError("the value is not in the user's words")
        if isinstance(value, list) and isinstance(known, list):  # an item goes only if the user brought it up
            kept = [item for item in known if item in value or not evidence.says(quote, item)]
            value = kept + [item for item in value if item not in known]
        encoded = values.to_json(value, "the value")
        if len(encoded) > MAX_FACT_BYTES or MASK.encode() in encoded:
            raise ValueError(f"it is redacted, or longer than {MAX_FACT_BYTES:,} bytes")
        empty = value == [] or (isinstance(value, dict) and all(part is None for part in value.values()))
        return None if empty and known is None else value


def _is_new_source(chat: Session, text: str, question: str, fact: Fact, since: list[ProfileUpdated]) -> bool:
    """Whether a message that repeats a known value should be stored as a source, so that the fact outlives the others.

    The message must state the whole value, since a model may only echo what it was told. If the fact has had another
    value `since`, the message was corrected, and must not keep the fact alive.
    """
    if fact.session == chat.id or any(change.forgotten or change.value != fact.value for change in since):
        return False
    return fact.value != [] and evidence.supports(evidence.plain(text), question, fact.name, fact.value)


def _changed_since(chat: Session, entry: Entry) -> dict[str, list[ProfileUpdated]]:
    """The changes to each fact after a message, except those that were learned from it or from an earlier message.

    A withdrawal says nothing newer than the message does, and neither does what it withdrew.
    """
    changes: dict[str, list[ProfileUpdated]] = {}
    for fact in chat.fact_changes(after=(said_at := reading.source(entry))):
        if isinstance(fact, FactWithdrawn):
            if left := [each for each in changes.pop(fact.name, []) if each.revision not in fact.withdraws]:
                changes[fact.name] = left
        elif not (fact.session in (chat.id, entry.session) and fact.about and fact.about <= said_at):
            changes.setdefault(fact.name, []).append(fact)
    return changes


def _unread(chat: Session, after: int | None) -> list[tuple[_Said, list[_Said]]]:
    """The user's messages to learn from, in the order in which they were said, each with the two texts before it."""
    later = () if after is None else chat.events(after=after)
    reworded = min((event.place for event in later if isinstance(event, MessageReplaced)), default=math.inf)
    spoken, wanted, closed = list[_Said](), list[int](), False
    for place, said in enumerate(_spoken(chat)):
        spoken.append(said)
        if after is None:  # the newest turn ends where the model spoke before it
            closed |= bool(wanted) and said.role != "user"
        else:
            closed |= said.entry.version <= after and said.entry.version < reworded
        if not closed and said.role == "user" and reading.source(said.entry) > (after or 0):
            wanted.append(place)
        if closed and (not wanted or place >= wanted[-1] + 2):
            break
    wanted.sort(key=lambda place: reading.source(spoken[place].entry))
    return [(spoken[place], spoken[place + 1 : place + 3][::-1]) for place in wanted]


def _spoken(chat: Session) -> Iterator[_Said]:
    """What the user and the model said, newest first. Tool results are left out, whatever role carries them."""
    for entry in reading.newest_first(chat):
        said = dialects.read(entry.message)
        if said.role in ("user", "assistant") and said.text.strip() and not said.results:
            yield _Said(entry, said.role, said.text)
