"""Turns ADK's events into the commands that store them. `mirrors.py` reads them back."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
from google.adk.events import Event

import convlog
from convlog import commands
from convlog.integrations._shared import answers
from convlog.integrations.google_adk import forms, mirrors, state
from convlog.integrations.google_adk.forms import Json
from convlog.integrations.google_adk.mirrors import Item, Mirror

Command = commands.Command[convlog.Event]


def of_events(
    mirror: Mirror, events: Sequence[Event], calls: Sequence[int | None], marker: str
) -> tuple[list[Command], Json]:
    """The commands that store some events after a mirror's, and the events' changes to state.

    `calls` has the recorded call behind each event, and `marker` names the write.
    A rewind names versions, so a write that has one holds only if the
    session is still at the mirror's version.
    """
    drafts, delta = list[Command](), dict[str, object]()
    items, standing = (
        list(mirror.items),
        [(item, item.place) for item in mirror.standing.kept] if rewinds(events) else [],
    )
    expect = mirror.scope.newest.version if mirror.scope.newest else 0
    for event, call in zip(events, calls, strict=True):
        target, actor = event.actions.rewind_before_invocation_id, event.author or None
        changes = state.as_json(event.actions.state_delta)
        # ADK tells no model the content of a rewind event, so that stays out of the transcript.
        data, message = forms.pack_event(event, state.own(changes), whole=bool(target))
        version = max(mirror.version, 0) + len(drafts) + 1
        item = Item(version, event.id, event.invocation_id, event.timestamp, target, b"{}", call=call)
        after, appended = list[Command](), list[Item]()
        if target:
            wanted = [each for each in mirrors.surviving(items, target) if each.has_message()]
            kept = _common_start([each for each, _ in standing], wanted)
            if kept < len(standing):
                after.append(commands.retract(standing[kept - 1][1] if kept else 0, actor=actor))
            standing, appended = standing[:kept], wanted[kept:]
            data |= {"retracts": bool(after), "restores": [each.version for each in appended]}
        elif message:
            item = replace(item, json=msgspec.json.encode({"content": message, "author": event.author}))
            appended, data["message"] = [item], True
        for each in appended:
            fields = msgspec.json.decode(each.json)
            after.append(answers.append(fields["content"], call=each.call, actor=fields["author"] or None))
            standing.append((each, version + len(after)))
        drafts += [
            forms.emit(state.EVENT, data | {"marker": marker}, actor=actor, expect=None if drafts else expect),
            *after,
        ]
        items.append(item)
        delta |= changes
    return drafts, delta


def rewinds(events: Sequence[Event]) -> bool:
    return any(event.actions.rewind_before_invocation_id for event in events)


def of_shared_state(delta: Json) -> Iterator[Command]:
    """Notes a change to user or application state, so that whoever reads the session next can finish applying it."""
    if shared := state.shared(delta):
        yield forms.emit(mirrors.SHARED, forms.pack_state(shared), key=uuid.uuid4().hex)


def _common_start(first: Sequence[Item], second: Sequence[Item]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one is not other)
    return next(differing, min(len(first), len(second)))
