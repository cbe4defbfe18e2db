"""Decides which calls are part of an open transaction.

A thread is not enough to tell. A signal handler, a progress callback or another greenlet can call convlog on the thread
of a transaction that is then rolled back, and a write that joined it would be acknowledged and lost. So a transaction
belongs to the one call of the public interface that opened it, which the stack shows.
"""

import functools
import sys
import threading
from types import FrameType

_PUBLIC = {
    "log",
    "session",
    "past",
    "recording",
    "projecting",
    "privacy",
    "proof",
    "importing",
    "experiments",
    "fixtures",
    "search",
}
_OUTSIDE, _INSIDE, _INTERFACE = range(3)


class OwningCall:
    """The call that is running when this is made."""

    __slots__ = ("_entry", "_thread")

    def __init__(self) -> None:
        self._thread, self._entry = threading.get_ident(), _entry()

    def is_current(self) -> bool:
        """Code that opens a transaction on the store itself, as convlog's own threads do, has it for its thread."""
        return self._thread == threading.get_ident() and (self._entry is None or self._entry is _entry())


def _entry() -> FrameType | None:
    """The frame by which other code most recently entered the public interface."""
    frame: FrameType | None = sys._getframe(2)
    entry = None
    while frame:
        side = _side(frame.f_globals.get("__name__"))
        if side == _INTERFACE:
            entry = frame
        elif side == _OUTSIDE and entry:
            break
        frame = frame.f_back
    return entry


@functools.lru_cache(4096)
def _side(module: str | None) -> int:
    package, part, *_ = f"{module}.".split(".")
    if package == "convlog":
        return _INTERFACE if part in _PUBLIC else _INSIDE
    return _INSIDE if package == "contextlib" else _OUTSIDE
