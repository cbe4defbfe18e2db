"""Masks a body before it is compared with the session, whose messages and earlier bodies are stored masked.

The same message always gets the same masks, so a history that is resent in the clear is recognised.
"""

import re
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from convlog.domain import window
from convlog.domain.events import MessageAppended, ModelCalled, Recorded
from convlog.recording import abridging, bodies, cutting
from convlog.recording.abridging import LARGE, Key
from convlog.recording.cutting import CutBody
from convlog.repository import screening
from convlog.repository.database import Database
from convlog.repository.handles import SessionRef

R = TypeVar("R", bound=Recorded)

_FROM_MODEL = re.compile(rb'"role": ?"(?:assistant|model)"')
_SEVERAL = re.compile(b"\x01\x01+")
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Seen:
    """The pieces of a session's recent requests, so that none is read again when it is resent."""

    def __init__(self) -> None:
        self.pieces: set[Key] = set()
        self.masked: dict[Key, bytes] = {}  # those that masking changed
        self.replies: set[Key] = set()  # those that are a model's messages
        self.runs: dict[Key, list[bytes] | None] = {}  # for each run of such messages, its masked form if that differs
        self.weight = 1000

    def note(self, key: Key, piece: bytes, masked: bytes) -> None:
        self.pieces.add(key)
        self.weight += 150 + min(len(piece), LARGE)
        if masked != piece:
            self.masked[key] = masked
            self.weight += len(masked)


def body(ref: SessionRef, draft: R, given: CutBody) -> tuple[R, CutBody]:
    """The draft and the body as they are to be stored."""
    if (database := ref.tenant.database).screen is None:
        return draft, given
    cache, name = database.cache, (ref.tenant.name, "screened", ref.name, draft.purpose)
    is_request = isinstance(draft, ModelCalled)
    seen: _Seen = (is_request and cache.get(name)) or _Seen()
    if len(seen.pieces) > 4 * (len(given.pieces) + len(given.items)) + 256:  # most have left a sliding window
        seen = _kept(seen, given)
    items = _messages(database, seen, given.items)
    pieces = _pieces(database, seen, draft, given, items)
    if is_request:
        cache.put(name, seen, seen.weight)
    if pieces == given.pieces and items == given.items:
        return draft, given
    return replace(draft, remasked=True), CutBody(pieces, items)


def noted(draft: Recorded, messages: list[MessageAppended]) -> list[MessageAppended]:
    """The messages of a body. If that was masked, each says whether its signed reasoning was."""
    return list(map(window.as_copy, messages)) if draft.remasked else messages


def _kept(seen: _Seen, given: CutBody) -> _Seen:
    kept, pieces = _Seen(), [*given.pieces, *given.items]
    for key, piece in zip(_keys(pieces), pieces, strict=True):
        if key in seen.pieces and key not in kept.pieces:
            kept.note(key, piece, seen.masked.get(key, piece))
    kept.replies = seen.replies & kept.pieces
    return kept


def _keys(pieces: Sequence[bytes]) -> Sequence[Key]:
    return pieces if max(map(len, pieces), default=0) < LARGE else list(map(abridging.key, pieces))


def _messages(database: Database, seen: _Seen, given: list[bytes]) -> list[bytes]:
    keys = _keys(given)
    new = set(keys) - seen.pieces
    for key, item in zip(keys, given, strict=True) if new else ():
        if key in new:
            if _FROM_MODEL.search(item):
                seen.replies.add(key)
            seen.note(key, item, screening.message(database, item))
    items = list(map(seen.masked.get, keys, given))
    # Some clients resend a streamed reply as a message for each chunk, and a secret may lie across them.
    for run in _SEVERAL.finditer(bytes(map(seen.replies.__contains__, keys))):
        joined = b"[%s]" % b",".join(given[run.start() : run.end()])
        if (key := abridging.key(joined)) not in seen.runs:
            masked = screening.message(database, joined)
            seen.runs[key] = None if masked == joined else list(map(bytes, _items(masked)))
            seen.weight += 150 + (min(len(joined), LARGE) if masked == joined else 2 * len(joined))
        if chunks := seen.runs[key]:
            items[run.start() : run.end()] = chunks
    return items


def _pieces(database: Database, seen: _Seen, draft: Recorded, given: CutBody, items: list[bytes]) -> list[bytes]:
    """The body's pieces, with the masked `items` in place of its messages."""
    pieces, count = given.pieces, len(items)
    first = pieces.index(given.items[0]) if count and given.items[0] in pieces else len(pieces)
    step = 2 if pieces[first + 1 : first + 2] == [b", "] else 1  # see `cutting.cut`
    places = slice(first, first + step * count - step + 1, step)
    is_cut = first < len(pieces) and pieces[places] == given.items
    others = [*range(first), *range(places.stop, len(pieces))] if is_cut else range(len(pieces))
    keys = {at: abridging.key(pieces[at]) for at in others}
    if new := [at for at, key in keys.items() if key not in seen.pieces]:
        # A large field is understood by its key, which ends the piece before it.
        wanted = {pieces[at] for at in new} | {pieces[at - 1] for at in new if at and pieces[at - 1].endswith(b":")}
        bare = replace(draft, actor=None, meta=None)
        event = cutting.describe(bare, pieces, pieces, None, lambda piece: None if piece in wanted else 1)
        screening.mask(database, [event])
        if event.binary:
            return [bodies.text(event, 0)]
        for at in new:
            part = event.parts[at]
            assert isinstance(part, tuple)
            seen.note(keys[at], pieces[at], bodies.text(event, part[1]))
    masked = list(pieces)
    for at, key in keys.items():
        masked[at] = seen.masked.get(key, pieces[at])
    if is_cut:
        masked[places] = items
    return masked
