"""Puts a recorded request or response together again. docs/reference/format.md specifies the stored form.

Each request resends the history, so a body is stored as pieces, most of which earlier events already hold. A part is
`v` (that version's message), `(v, i)` (its text `i`; 0 is the event itself) or `(v, i, j)` (a run of its pieces).
"""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from convlog.domain.events import Event, MessageAppended, Part, Recorded
from convlog.errors import TamperedError

Read = Callable[[int], Event]

# Stands where a body held a credential. No client escapes a space, so no message can pass for this.
WITHHELD = rb"[credential\u0020withheld]"


class Body(msgspec.Struct, frozen=True):
    pieces: list[bytes]
    versions: list[int]  # the other events that it takes to put it together, ascending
    redacted: bool  # the event or any of those others was redacted
    remasked: bool = False  # it was masked before it was stored

    @property
    def exact(self) -> bool:
        return not (self.redacted or self.remasked) and not any(WITHHELD in piece for piece in self.pieces)

    @property
    def content(self) -> bytes:
        return join(self.pieces)


def reassemble(
    event: Recorded,
    read: Read,
    known: Mapping[int, Sequence[bytes]] | None = None,
    singles: Mapping[Part, bytes] | None = None,
) -> Body:
    """`read` gives the session's event at a version.

    What need not be read again is given as `known` bodies, by their versions, and as `singles`: one piece to a part.
    """
    pieces: list[bytes] = []
    touched: dict[int, Event] = {event.version: event}
    stack = [(event, iter(event.parts))]  # not recursion: a run may lead through every earlier call
    while stack:
        holder, parts = stack[-1]
        if (part := next(parts, None)) is None:
            stack.pop()
            continue
        version, *place = (part,) if isinstance(part, int) else part
        if not (0 < version < holder.version or (version == 0 and len(place) == 1)):
            raise _damaged(holder)
        if len(place) == 2 and known and version in known:
            pieces += known[version][place[0] : place[1]]
            continue
        if singles and part in singles:
            pieces.append(singles[part])
            continue
        if version and version not in touched:
            touched[version] = read(version)
        match touched[version] if version else holder, place:
            case MessageAppended(raw=raw), []:
                pieces.append(bytes(raw))
            case Recorded() as source, [index] if 0 <= index < len(source.texts):
                pieces.append(text(source, index))
            case Recorded() as source, [start, stop]:
                stack.append((source, within(source.parts, start, stop)))
            case _:
                raise _damaged(holder)
    redacted = any(source.masked for source in touched.values())
    return Body(pieces, sorted(touched.keys() - {event.version}), redacted, event.remasked)


def join(pieces: Sequence[bytes]) -> bytes:
    """The commas between a list's objects are left out of the pieces, so that a message is a piece as it stands."""
    joined, closed = [], False
    for piece in pieces:
        if closed and piece[:1] == b"{":
            joined.append(b",")
        joined.append(piece)
        closed = piece[-1:] == b"}"
    return b"".join(joined)


def text(event: Recorded, index: int) -> bytes:
    return base64.b64decode(event.texts[index]) if event.binary else event.texts[index].encode()


def within(parts: Sequence[Part], start: int, stop: int) -> Iterator[Part]:
    """The parts that give pieces `start` to `stop - 1`, cut to fit."""
    place = 0
    for part in parts:
        if place >= stop:
            return
        if isinstance(part, int) or len(part) != 3:
            if place >= start:
                yield part
            place += 1
            continue
        version, first, last = part
        if place + last - first > start:
            yield version, first + max(start - place, 0), min(last, first + stop - place)
        place += last - first


def _damaged(event: Recorded) -> TamperedError:
    return TamperedError("a recorded call refers to something that is not there", event.session, event.version)
