"""Which session a call is recorded in, and how."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict, TypeVar

from convlog.domain import values
from convlog.domain.drafting import sign
from convlog.domain.events import Event
from convlog.errors import InvalidInputError
from convlog.recording import gists
from convlog.recording.sent import Injected
from convlog.repository.handles import SessionRef

Client = TypeVar("Client")  # of any SDK that `clients` knows
Run = Callable[[Callable[[], Any]], Awaitable[Any]]


class Options(TypedDict, total=False):
    messages: bool  # False records the calls, but leaves the transcript alone
    resent: bool  # True if the transcript already has the request's messages, so that only the reply is added
    edits: bool  # True if a request that changes an earlier turn retracts it, and all that follows
    purpose: str | None  # what a side call is for, such as "summary"
    context: Iterable[Any]  # messages, or their texts, that are injected into requests and are not conversation
    actor: str | None
    meta: Mapping[str, Any] | None


class Target(NamedTuple):
    """A session. Its handle may have to be made, which waits for the store."""

    tenant: str
    id: str
    ref: Callable[[], SessionRef]
    run: Run | None = None  # an async log's way to its own threads


@dataclass
class Recording:
    """What `chat.recording()` gives. `calls` has the version of each call made under it."""

    target: Target = field(repr=False)
    options: dict[str, Any]
    calls: list[int] = field(default_factory=list)
    abandoned: bool = field(default=False, repr=False)  # its generator was closed, perhaps from another task
    succeeded: Callable[[], object] | None = field(default=None, repr=False)  # told before such an outcome is stored
    received: Any = field(default=None, repr=False)  # for whoever is told so: the last response, before any masking


Scope = Callable[[], Recording]  # asked at each call

_open: ContextVar[tuple[Recording, ...]] = ContextVar("convlog.recording", default=())


@contextmanager
def recording(target: Target, options: Options) -> Iterator[Recording]:
    signed = {name: value for name, value in _innermost(target).options.items() if name in ("actor", "meta")}
    scope = Recording(target, signed | _checked(options))
    _open.set((scope, *_standing()))
    try:
        yield scope
    except GeneratorExit:
        scope.abandoned = True
        raise
    finally:  # not reset(): blocks in generators end in any order, and in any task
        _open.set(tuple(other for other in _open.get() if other is not scope))


def current() -> Recording:
    """The innermost `recording()` of this thread or task."""
    if not (scopes := _standing()):
        raise InvalidInputError(
            "this client records every call, but no session was named, so nothing was sent; "
            "make the call inside `with chat.recording():`"
        )
    return scopes[0]


def shared(options: Options) -> Scope:
    """For a client that all sessions share. The `recording()` that names the session overrides its options."""
    own = _checked(options)

    def scope() -> Recording:
        inner = current()
        return Recording(inner.target, own | inner.options, inner.calls)

    return scope


def bound(target: Target, options: Options) -> Scope:
    """For one session's client. A `recording()` of that session overrides its options."""
    own = _checked(options)

    def scope() -> Recording:
        inner = _innermost(target)
        return Recording(target, own | inner.options, inner.calls)

    return scope


def _standing() -> list[Recording]:
    return [scope for scope in _open.get() if not scope.abandoned]


def _innermost(target: Target) -> Recording:
    return next((scope for scope in _standing() if scope.target[:2] == target[:2]), Recording(target, {}))


def _checked(options: Options) -> dict[str, Any]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise InvalidInputError(f"{min(unknown)!r} is not one of {', '.join(Options.__annotations__)}")
    context = options.get("context", ())
    if isinstance(context, str | Mapping) or not isinstance(context, Iterable):
        raise InvalidInputError("context must be a list of messages, or of their texts")
    signed = sign(Event(), options.get("actor"), options.get("meta"))
    checked = {
        "messages": values.flag(options.get("messages", True), "messages"),
        "resent": values.flag(options.get("resent", False), "resent"),
        "edits": values.flag(options.get("edits", False), "edits"),
        "purpose": values.optional_name(options.get("purpose"), "purpose"),
        "context": tuple(map(_injected, values.checked(list(context), "context"))),
        "actor": signed.actor,
        "meta": signed.meta,
    }
    return {name: checked[name] for name in options}


def _injected(entry: object) -> Injected:
    message = None if isinstance(entry, str) else gists.gist(entry)
    if not (text := message.text if message else str(entry).strip()):
        raise InvalidInputError(f"context must hold messages that have text, not {values.shown(entry)}")
    return Injected(text, message)
