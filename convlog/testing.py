"""Tests with no database or network: a projection's view of some events, and a client that plays calls back."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from convlog.domain import commands, drafting, session, values
from convlog.domain.events import Event, MessageAppended, ProfileUpdated, Started
from convlog.errors import InvalidInputError, ProjectionError
from convlog.fixtures import playing
from convlog.fixtures.masks import Masks
from convlog.projecting import plugins
from convlog.projecting.owners import with_user
from convlog.projecting.plugins import Given
from convlog.projecting.projection import Table
from convlog.projecting.upcasts import Steps, Upcasts
from convlog.recording import playback as player
from convlog.recording.calls import Call
from convlog.sealing import kinds

START = datetime(2025, 1, 1, tzinfo=UTC)


def view(
    projection: Given,
    events: Iterable[Event | Mapping[str, Any]],
    *,
    upcasts: Steps | None = None,
    user: str | None = None,
) -> Any:
    """What `chat.view()` would give for a session "test" of `user` with these events. A dict stands for a message.

    They get the versions 1, 2, 3 and so on, a second apart from `START`. Each is encoded and read back as a stored
    one is. It is an error if a row does not fit its columns, or no snapshot could hold a fold's state.
    """
    plugin, upcast, logged = (
        plugins.checked(projection),
        Upcasts(upcasts),
        _logged(events, values.optional_name(user, "user")),
    )
    if isinstance(plugin, Table):
        tabulator, limit = plugins.Tabulator(plugin, upcast), plugins.IndexLimit(plugin)
        for event in logged if limit.indexes else ():
            for row in tabulator.values(event):
                limit.check("default", event, row)
        return plugins.result(plugin, tabulator.rows(logged, "default"))
    runner, state = plugins.runner(plugin, upcast), plugin.initial()
    for event in logged:
        if plugin.scope == "session" or isinstance(event, ProfileUpdated):
            state = runner.apply(state, event)
            if runner.encoded(state) is None:
                raise ProjectionError(f"after version {event.version}, {runner.unfit}")
    return plugins.result(plugin, state, None)


def emitted(kind: str, data: Any = None, *, key: str | None = None, about: int | None = None, schema: int = 1) -> Event:
    """The event that `chat.emit()` writes."""
    return commands.emit(kind, data, key=key, about=about, schema=schema).drafts[0]


def playback(
    calls: Iterable[Call] | str | os.PathLike[str],
    client: Any = None,
    *,
    asynchronous: bool | None = None,
    mask: str | Iterable[str] = (),
) -> Any:
    """As `chat.playback()`, from the path of a fixture or from any calls, such as those of several sessions.

    With no `client`, a fixture gives one of the SDK that its first call needs. `[redacted]` in a fixture's request
    matches any text. With `mask`, it matches only those texts.
    """
    masks = Masks(mask)
    if isinstance(calls, str | os.PathLike):
        return playing.client(calls, client, asynchronous, masks)
    if masks.texts:
        raise InvalidInputError("mask is for a fixture; a list of calls is played back as it is")
    listed = list(calls) if isinstance(calls, Iterable) else [calls]
    if not all(isinstance(call, Call) for call in listed):
        raise InvalidInputError("playback takes a fixture's path or a list of calls, such as chat.calls()")
    return player.client(listed, client, asynchronous, None)


def _logged(given: Iterable[Event | Mapping[str, Any]], user: str | None) -> list[Event]:
    logged, state = [], session.State()
    for version, item in enumerate([Started(id="test", user=user), *given]):
        draft = item if isinstance(item, Event) else drafting.draft_messages([item], None, None)[0]
        if type(draft) is MessageAppended:
            draft = replace(draft, previous=state.last)
        event = kinds.decode(draft.kind, draft.schema, msgspec.json.encode(draft))
        event.session, event.version = "test", version
        event.micros = draft.micros or values.to_micros(START + timedelta(seconds=version), "time")
        state = session.evolve(state, event)
        logged.append(event)
    return [with_user(event, state.user) for event in logged]
