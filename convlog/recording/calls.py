"""A recorded call, as it is read back."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from msgspec.structs import astuple

from convlog.domain.dialects import Message
from convlog.domain.events import Event, MessageAppended, ModelAnswered, ModelCalled, Recorded, Usage
from convlog.errors import NotFoundError
from convlog.recording import apis, bodies, outcomes, wire
from convlog.recording.apis.protocol import delivered_text
from convlog.recording.reading import Reader
from convlog.recording.requests import ModelRequest
from convlog.repository import sessions
from convlog.repository.heads import Head


class Call:
    """One attempt to call a model. It needs no open log, and puts a body together only when asked for it."""

    def __init__(self, called: ModelCalled, answered: ModelAnswered | None, read: bodies.Read) -> None:
        self._called, self._answered, self._read = called, answered, read
        self.version: int = called.version
        self.session: str | None = called.session  # the session that made it, which in a fork may be an ancestor
        self.time: datetime = called.time
        self.api, self.model, self.purpose, self.retry = called.api, called.model, called.purpose, called.retry
        self.actor, self.meta = called.actor, called.meta
        self.trial = called.trial  # a rerun or an experiment made it
        outcome = answered or ModelAnswered(call=called.version)
        # The outcome's version in `session`. None while the call runs, or if its process died.
        self.answered: int | None = answered.version if answered else None
        self.status: int | None = outcome.status or None
        self.latency: float | None = answered.latency if answered else None
        self.cost: Decimal | None = outcome.cost  # in US dollars, or None if that is unknown
        self.error, self.interrupted, self.streamed = outcome.error, outcome.interrupted, outcome.streamed

    def __repr__(self) -> str:
        return f"<call {self.version} of session {self.session!r} to {self.model!r}>"

    @property
    def usage(self) -> Usage:
        """The tokens that the provider reported. A count that it left out is None."""
        stored = astuple(self._answered.usage if self._answered else Usage())
        if None not in stored:
            return Usage(*stored)
        reported = astuple(apis.named(self.api).usage(self.response))  # an older event lacks the counts that were 0
        return Usage(*(found if count is None else count for count, found in zip(stored, reported, strict=True)))

    @property
    def request(self) -> bytes:
        """The body that was sent, byte for byte if `exact`."""
        return bodies.reassemble(self._called, self._read).content

    @property
    def exact(self) -> bool:
        """False if a detector masked it or a credential was withheld, or once it or one of its sources is redacted."""
        return bodies.reassemble(self._called, self._read).exact

    @property
    def sources(self) -> list[int]:
        """The versions of the earlier events that the request refers to."""
        return bodies.reassemble(self._called, self._read).versions

    @property
    def sent(self) -> list[Message]:
        """The request's messages."""
        return wire.objects([wire.parse(item) for item in self._parsed.items])

    @property
    def instructions(self) -> Any:
        """The request's system prompt, if the API sends it apart from the messages. Otherwise None."""
        return self._parsed.api.instructions(self._parsed.field)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tools that the request offered."""
        return self._parsed.api.tools(self._parsed.field)

    @property
    def settings(self) -> dict[str, Any]:
        """The request's fields other than its model, messages, instructions and tools, such as `temperature`."""
        return self._parsed.api.settings(self._parsed.field, self._parsed.field_names)

    @property
    def response(self) -> Any:
        """The response's JSON, or else its text or its bytes, or None. A stream's is assembled from its chunks."""
        content = bodies.reassemble(self._answered, self._read).content if self._answered else b""
        if (parsed := wire.parse(content)) is not None:
            return apis.named(self.api).restored(parsed) if isinstance(parsed, dict) else parsed
        try:
            return content.decode() or None
        except UnicodeDecodeError:
            return content

    @property
    def replies(self) -> list[Message]:
        """The response's messages."""
        return apis.named(self.api).replies(self.response)

    @property
    def text(self) -> str:
        """The text of the response's messages, whatever the provider."""
        return delivered_text(self.replies)

    @cached_property
    def _parsed(self) -> ModelRequest:
        return ModelRequest(apis.ApiRoute(apis.named(self.api)), self.request)


def listed(events: Iterable[Event]) -> list[Call]:
    held = {event.version: event for event in events if isinstance(event, MessageAppended | Recorded)}
    answers = {event.call: event for event in held.values() if isinstance(event, ModelAnswered)}
    called = (event for event in held.values() if isinstance(event, ModelCalled))
    return [Call(event, answers.get(event.version), lambda version: held.get(version, Event())) for event in called]


def of_session(head: Head) -> list[Call]:
    """A session's calls. One whose reply it has, without the outcome that came with it, gets that outcome too."""
    events = [event for event in head.history.upto(head.version) if isinstance(event, MessageAppended | Recorded)]
    replied = {event.call for event in events if isinstance(event, MessageAppended)}
    return [
        behind(head, call.version) if call.answered is None and call.version in replied else call
        for call in listed(events)
    ]


def behind(head: Head, version: int) -> Call:
    """The call behind a request, an outcome or a recorded message. For any other event, the last call before it."""
    read = Reader(head.recent, head.state.version)
    event = read(version) if version <= head.state.version else None
    own = event.call if isinstance(event, MessageAppended | ModelAnswered) else None
    place = version if isinstance(event, ModelCalled) else own or sessions.at(head, version).state.called
    if not isinstance(called := read(place), ModelCalled):
        raise NotFoundError(f"session {head.stream.name!r} has no recorded call up to version {version}")
    answered, read = outcomes.find(head, place, read)
    needed = [source for body in (called, answered) if body for source in bodies.reassemble(body, read).versions]
    return Call(called, answered, {source: read(source) for source in needed}.__getitem__)


class _Received(Call):
    response: Any = None


def as_received(call: Call, response: Any) -> Call:
    """The call with the response that came, in place of the one that was stored, which may be masked."""
    found = _Received(call._called, call._answered, call._read)
    found.response = response
    return found


def has_masked_answer(call: Call) -> bool:
    """Whether a detector found something in its response, and the original is not at hand."""
    return not isinstance(call, _Received) and bool(call._answered and call._answered.remasked)
