"""What changed from one request to the next."""

from difflib import SequenceMatcher
from typing import Any, NamedTuple

import msgspec

import convlog

Message = dict[str, Any]

_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Setting(NamedTuple):
    name: str
    before: str | None  # as JSON, or None if that request lacks it
    after: str | None


class Changes(NamedTuple):
    since: int  # the version of the earlier call
    settings: list[Setting]
    kept: int
    dropped: list[Message]
    added: list[Message]


def settings(call: convlog.Call) -> dict[str, object]:
    """What a request holds besides its model and messages."""
    apart = {"instructions": call.instructions, "tools": call.tools}
    return {name: value for name, value in apart.items() if value} | call.settings


def between(earlier: convlog.Call, later: convlog.Call) -> Changes:
    before, after = _fields(earlier), _fields(later)
    changed = [Setting(name, before.get(name), after.get(name)) for name in before | after]
    old, new = earlier.sent, later.sent
    dropped, added = _unmatched(list(map(_sorted_json, old)), list(map(_sorted_json, new)))
    return Changes(
        earlier.version,
        [setting for setting in changed if setting.before != setting.after],
        len(new) - len(added),
        [old[index] for index in dropped],
        [new[index] for index in added],
    )


def _fields(call: convlog.Call) -> dict[str, str]:
    return {name: _sorted_json(value).decode() for name, value in ({"model": call.model} | settings(call)).items()}


def _unmatched(old: list[bytes], new: list[bytes]) -> tuple[list[int], list[int]]:
    """The indexes of the items that only one list has. The usual long common start is skipped, for speed."""
    pairs = enumerate(zip(old, new, strict=False))
    start = next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))
    dropped, added = list[int](), list[int]()
    for step, old_from, old_to, new_from, new_to in SequenceMatcher(None, old[start:], new[start:]).get_opcodes():
        if step != "equal":
            dropped += range(start + old_from, start + old_to)
            added += range(start + new_from, start + new_to)
    return dropped, added
