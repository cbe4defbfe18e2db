"""What is known about a user: the facts that nothing has replaced."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from convlog.domain.events import Event, FactReturned, FactWithdrawn, ProfileUpdated
from convlog.domain.values import from_micros


class Fact(msgspec.Struct, frozen=True):
    """A value, and the event that it came from."""

    name: str
    value: Any
    session: str | None  # None if it was set outside any conversation
    version: int
    about: int | None  # the version of the message that supports it
    actor: str | None
    time: datetime
    replaced: "Fact | None"  # the fact before it, whose own `replaced` is not filled in


class StoredFact(msgspec.Struct, frozen=True, array_like=True):
    """A fact as a snapshot holds it. The value stays JSON, so that each reader gets a copy of its own."""

    value: bytes
    revision: int
    session: str | None
    version: int
    about: int | None
    actor: str | None
    micros: int
    replaced: "StoredFact | None"


Profile = dict[str, StoredFact]


def evolve(profile: Profile, event: Event) -> Profile:
    """Changes `profile` in place."""
    if not isinstance(event, ProfileUpdated) or (isinstance(event, FactWithdrawn) and not event.revision):
        return profile  # a session's state applies the withdrawal of a fact that stays in it
    old = profile.get(event.name)
    if event.forgotten:
        profile.pop(event.name, None)
    elif not (isinstance(event, FactReturned) and event.source):
        profile[event.name] = _stored(event, old and replace(old, replaced=None))
    elif old is None or old.revision != event.source.revision:
        profile[event.name] = _stored(event.source, None)
    return profile


def _stored(event: ProfileUpdated, replaced: StoredFact | None) -> StoredFact:
    source = (event.revision, event.session, event.version, event.about, event.actor, event.micros)
    return StoredFact(msgspec.json.encode(event.value), *source, replaced)


def update(
    profile: Profile, drafts: Sequence[ProfileUpdated], revision: int | None, withdrawn: Mapping[str, list[int]] = {}
) -> list[ProfileUpdated]:
    """Number the changes after the user's `revision`, or leave them the session's own if there is none.

    A fact is forgotten once for its value, and once for each of its `withdrawn` revisions. An erased event keeps only
    the revision that it replaced, so each of those then stays forgotten whichever sessions are erased.
    """
    if revision is None:
        return [replace(draft) for draft in drafts if not draft.forgotten or draft.name in profile]
    changes: list[ProfileUpdated] = []
    for draft in drafts:
        known = [profile[draft.name].revision] if draft.name in profile else []
        for replaced in dict.fromkeys([*known, *withdrawn.get(draft.name, ())]) if draft.forgotten else known or [0]:
            changes.append(replace(draft, revision=revision + len(changes) + 1, replaces=replaced))
    return changes


def to_values(profile: Profile) -> dict[str, Any]:
    return {name: msgspec.json.decode(known.value) for name, known in profile.items()}


def to_facts(profile: Profile) -> dict[str, Fact]:
    return {name: _fact(name, known) for name, known in profile.items()}


def _fact(name: str, known: StoredFact) -> Fact:
    source = (known.session, known.version, known.about, known.actor, from_micros(known.micros))
    return Fact(
        name, msgspec.json.decode(known.value), *source, _fact(name, known.replaced) if known.replaced else None
    )
