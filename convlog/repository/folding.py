"""Runs a fold from a snapshot, and decides when the next snapshot is due."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from convlog.domain import facts
from convlog.domain.events import Erased, Event
from convlog.domain.state import State, evolve, is_large
from convlog.errors import ProjectionError, UnavailableError
from convlog.repository.history import History
from convlog.sealing.chain import GENESIS
from convlog.sealing.streams import Stream
from convlog.stores.contract import Store
from convlog.stores.records import Snapshot

# In format 1, `window@N` held a session's own state, where N is any version that a subclass of the projection chose.
_LABEL_SUFFIXES = {"window": "/view"}
_EVERY = 16
_BYTES_PER_EVENT = 64  # large states are kept less often, so that snapshots grow no faster than the log


class Point(msgspec.Struct, frozen=True):
    """A fold's state after some event. `place` is that event's version or, in a user's fold, its revision."""

    place: int
    link: bytes
    state: Any


Keep = Callable[[Point, bytes], None]


class FoldRunner:
    """A fold whose states are kept as sealed snapshots, filed under its `label`."""

    def __init__(
        self,
        name: str,
        version: int,
        initial: Callable[[], Any],
        apply: Callable[[Any, Any], Any],
        state_type: Any,
        *,
        of_user: bool = False,
    ) -> None:
        """A fold `of_user` is given that user's facts in order. Any other is given one stream's events."""
        self.name, self.label, self.of_user = name, f"{name}@{version}{_LABEL_SUFFIXES.get(name, '')}", of_user
        self.initial, self.apply = initial, apply
        self._typed, self._decoder = state_type is not Any, msgspec.msgpack.Decoder(state_type)

    def start(self, stream: Stream, snapshot: Snapshot | None) -> Point:
        if snapshot is None:
            return Point(0 if self.of_user else -1, GENESIS, self.initial())
        plain = stream.open_snapshot(self.label, snapshot.version, snapshot.sealed)
        try:
            return Point(snapshot.version, plain[: len(GENESIS)], self._decoder.decode(plain[len(GENESIS) :]))
        except msgspec.ValidationError as error:
            advice = "raise its version whenever its state changes shape"
            raise ProjectionError(f"projection {self.name!r} cannot read its snapshot ({error}); {advice}") from None

    def advance(self, point: Point, events: Iterable[Event], keep: Keep | None = None) -> Point:
        """Apply events, and pass each state that is due for a snapshot to `keep`.

        A small state is also due after a large message, so that the next load need not read that.
        """
        place, link, state, spacing = point.place, point.link, point.state, _EVERY
        for event in events:
            place, link = place + 1, event.link
            if type(event) is not Erased:
                state = self.apply(state, event)
            if keep and place and (place % spacing == 0 or is_large(event)):
                if (encoded := self.encode(state)) is None:
                    spacing *= 2
                    continue
                spacing = max(_EVERY, 1 << (len(encoded) // _BYTES_PER_EVENT).bit_length())
                if place % spacing == 0 or (spacing == _EVERY and is_large(event)):
                    keep(Point(place, link, state), encoded)
        return Point(place, link, state)

    def encode(self, state: Any) -> bytes | None:
        """As `encoded`, with a warning if no snapshot can hold the state."""
        if (encoded := self.encoded(state)) is None:
            warnings.warn(f"{self.unfit}; until then it is slow", stacklevel=1)
        return encoded

    def encoded(self, state: Any) -> bytes | None:
        """None if it would not read back the same, which would change the view."""
        with suppress(TypeError, OverflowError, ValueError, msgspec.MsgspecError):
            encoded = msgspec.msgpack.encode(state)
            restored = self._decoder.decode(encoded)
            if restored == state and (self._typed or repr(restored) == repr(state)):
                return encoded
        return None

    @property
    def unfit(self) -> str:
        advice = "use dicts, lists and scalars, or declare state_type"
        return f"projection {self.name!r}: no snapshot can hold its state; {advice}"

    def seal(self, stream: Stream, point: Point, encoded: bytes) -> Snapshot:
        sealed = stream.seal_snapshot(self.label, point.place, point.link + encoded)
        return Snapshot(stream.id, self.label, point.place, sealed)


class Saver:
    """Stores the snapshots that a read or a rebuild makes, in batches."""

    def __init__(self, store: Store, tenant: int, runner: FoldRunner) -> None:
        self._store, self._tenant, self._folder = store, tenant, runner
        self._snapshots: list[Snapshot] = []
        self._epochs: dict[int, int] = {}
        self._bytes = 0

    def keeper(self, holder: Callable[[int], Stream]) -> Keep:
        def keep(point: Point, encoded: bytes) -> None:
            stream = holder(point.place)
            self._snapshots.append(self._folder.seal(stream, point, encoded))
            self._epochs[stream.id] = stream.epoch
            self._bytes += len(encoded) + 500
            if self._bytes > 2**19:
                self.flush()

        return keep

    def flush(self) -> None:
        snapshots, epochs = self._snapshots, self._epochs
        self._snapshots, self._epochs, self._bytes = [], {}, 0
        if snapshots:
            self._put(snapshots, epochs)

    def _put(self, snapshots: list[Snapshot], epochs: dict[int, int]) -> None:
        self._store.put_snapshots(self._tenant, snapshots, epochs)


class ReadSaver(Saver):
    """A read is right without snapshots, so it goes on if the store cannot take them, as when the disk is full."""

    def _put(self, snapshots: list[Snapshot], epochs: dict[int, int]) -> None:
        with suppress(UnavailableError):
            super()._put(snapshots, epochs)


def advance_saving(history: History, runner: FoldRunner, start: Point, events: Iterable[Event]) -> Point:
    """Fold a session's events, and store the snapshots that turn out to be missing, so that the next read is fast."""
    saver = ReadSaver(history.tenant.store, history.tenant.id, runner)
    point = runner.advance(start, events, saver.keeper(history.holder))
    saver.flush()
    return point


# What decisions rest on. No plug-in can have these names, so none can affect a write.
SESSION_STATE = FoldRunner(".window", 2, State, evolve, State)
USER_FACTS = FoldRunner(".memory", 1, dict, facts.evolve, facts.Profile, of_user=True)
