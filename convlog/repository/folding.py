"""Runs a fold from a snapshot, and decides when the next snapshot is due."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from convlog import plugins
from convlog.domain import facts, session
from convlog.domain.events import Erased, Event
from convlog.errors import InvalidInputError, ProjectionError, UnavailableError
from convlog.plugins import Plugins
from convlog.projection import Fold
from convlog.sealing.chain import GENESIS
from convlog.sealing.streams import Stream
from convlog.stores.contract import Store
from convlog.stores.records import Snapshot
from convlog.upcasts import Upcasts

_EVERY = 16
_BYTES_PER_EVENT = 64  # large states are kept less often, so that snapshots grow no faster than the log


class Point(msgspec.Struct, frozen=True):
    """A fold's state after some event. `place` is that event's version or, in a user's fold, its revision."""

    place: int
    link: bytes
    state: Any


Keep = Callable[[Point, bytes], None]


class Folder:
    def __init__(self, fold: Fold, kept: bool = True, upcast: Upcasts | None = None) -> None:
        self.fold, self.kept, self._upcast = fold, kept, upcast
        self.label = f"{fold.name}@{fold.version}" if kept else ""
        self._by_user = fold.scope == "user"
        self._decoder = msgspec.msgpack.Decoder(fold.state_type)

    def start(self, stream: Stream, snapshot: Snapshot | None) -> Point:
        if snapshot is None:
            return Point(0 if self._by_user else -1, GENESIS, self.fold.initial())
        plain = stream.open_snapshot(self.label, snapshot.version, snapshot.sealed)
        try:
            return Point(snapshot.version, plain[: len(GENESIS)], self._decoder.decode(plain[len(GENESIS) :]))
        except msgspec.ValidationError as error:
            advice = "raise its version whenever its state changes shape"
            raise ProjectionError(
                f"projection {self.fold.name!r} cannot read its snapshot ({error}); {advice}"
            ) from None

    def advance(self, point: Point, events: Iterable[Event], keep: Keep | None = None) -> Point:
        """Apply events, and pass each state that is due for a snapshot to `keep`.

        A small state is also due after a large message, so that the next load need not read that.
        """
        place, link, state, spacing = point.place, point.link, point.state, _EVERY
        for event in events:
            place, link = place + 1, event.link
            if type(event) is not Erased:
                state = plugins.apply(self.fold, state, event, self._upcast)
            if keep and place and (place % spacing == 0 or session.is_large(event)):
                if (encoded := self.encode(state)) is None:
                    spacing *= 2
                    continue
                spacing = max(_EVERY, 1 << (len(encoded) // _BYTES_PER_EVENT).bit_length())
                if place % spacing == 0 or (spacing == _EVERY and session.is_large(event)):
                    keep(Point(place, link, state), encoded)
        return Point(place, link, state)

    def encode(self, state: Any) -> bytes | None:
        """None if no snapshot is to be kept."""
        encoded = self.encoded(state) if self.kept else None
        if encoded is None and self.kept:
            warnings.warn(f"{self.unfit}; until then it is slow", stacklevel=1)
        return encoded

    def encoded(self, state: Any) -> bytes | None:
        """None if it would not read back the same, which would change the view."""
        with suppress(TypeError, OverflowError, ValueError, msgspec.MsgspecError):
            encoded = msgspec.msgpack.encode(state)
            restored = self._decoder.decode(encoded)
            if restored == state and (self.fold.state_type is not Any or repr(restored) == repr(state)):
                return encoded
        return None

    @property
    def unfit(self) -> str:
        advice = "use dicts, lists and scalars, or declare state_type"
        return f"projection {self.fold.name!r}: no snapshot can hold its state; {advice}"

    def seal(self, stream: Stream, point: Point, encoded: bytes) -> Snapshot:
        sealed = stream.seal_snapshot(self.label, point.place, point.link + encoded)
        return Snapshot(stream.id, self.label, point.place, sealed)


class Saver:
    """Stores the snapshots that a read or a rebuild makes, in batches."""

    def __init__(self, store: Store, tenant: int, folder: Folder) -> None:
        self._store, self._tenant, self._folder = store, tenant, folder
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


class _SessionRules(Fold):
    name, state_type = "window", session.State
    initial, apply = staticmethod(session.State), staticmethod(session.evolve)


class _FactRules(Fold):
    name, scope, state_type = "memory", "user", facts.Profile
    initial, apply = staticmethod(facts.Profile), staticmethod(facts.evolve)  # type: ignore[assignment]


class Folders:
    """Core folds sessions and facts through the `window` and `memory` plug-ins, or else without snapshots."""

    def __init__(self, installed: Plugins) -> None:
        self._upcast = installed.upcast
        self.window, self.memory = (self._folder(installed, rules) for rules in (_SessionRules(), _FactRules()))

    def of(self, fold: Fold) -> Folder:
        return next((folder for folder in (self.window, self.memory) if folder.fold is fold), None) or Folder(
            fold, upcast=self._upcast
        )

    @staticmethod
    def _folder(installed: Plugins, rules: Fold) -> Folder:
        if rules.name not in installed.names():
            return Folder(rules, kept=False)
        fold = installed.get(rules.name)
        if not isinstance(fold, Fold) or (fold.state_type, fold.scope, fold.kinds) != (
            rules.state_type,
            rules.scope,
            None,
        ):
            raise InvalidInputError(f"the name {rules.name!r} belongs to a built-in projection; choose another")
        return Folder(fold)
