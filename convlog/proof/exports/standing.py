"""Follows which of an export's messages are still in a session's transcript, a fork's inherited ones too."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter

from convlog.domain.events import Event, MessageAppended, MessageRemoved, MessageReplaced, Retracted
from convlog.domain.transcript import Transcript
from convlog.proof.exports.lineage import Lineage


class _Written:
    """What one session's own events did to its transcript."""

    def __init__(self) -> None:
        self.versions, self.places = array("i"), array("i")  # of its messages, by version
        self.taken, self.taken_at = array("i"), array("i")  # the messages that it took out, and when, in that order


class StandingEvents(Transcript[int]):
    """Holds the version of each message. A fork that was given no inherited event needs its `parent` and `base`.

    An export may start within a session, so a replacement may be the first that it sees of a place.
    """

    def __init__(self, parent: "StandingEvents | None" = None, base: int = -1) -> None:
        super().__init__(attrgetter("version"))
        self._lineage: Lineage[_Written] = Lineage(_Written(), parent._lineage if parent else None, base)
        self._floor = self._lineage.base  # every standing message with a later place is held

    def apply(self, event: Event) -> Sequence[int]:
        match event:
            case Retracted(keep=floor):
                self._inherit(floor)
            case MessageRemoved(removes=place) | MessageReplaced(replaces=place):
                self._inherit(place - 1)
        if isinstance(event, MessageReplaced) and self.index(event.place) is None:
            index = bisect_left(self.places, event.place)
            self.places.insert(index, event.place)
            self.kept.insert(index, event.version)
            gone: Sequence[int] = ()
        else:
            gone = super().apply(event)
        own = self._lineage.value
        if isinstance(event, MessageAppended):
            own.versions.append(event.version)
            own.places.append(event.place)
        own.taken.extend(gone)
        own.taken_at.extend([event.version] * len(gone))
        return gone

    def _inherit(self, floor: int) -> None:
        """Hold the inherited messages after a place. It reads back only that far, so an undo is cheap at any depth."""
        if floor >= self._floor:
            return
        found, taken = dict[int, int](), set[int]()
        session, last = self._lineage.source, self._lineage.base
        while session and last > floor:
            own = session.value
            taken.update(own.taken[bisect_right(own.taken_at, floor) : bisect_right(own.taken_at, last)])
            for index in range(bisect_right(own.versions, floor), bisect_right(own.versions, last)):
                if own.versions[index] not in taken and floor < own.places[index] <= self._floor:
                    found[own.places[index]] = own.versions[index]
            last, session = session.base, session.source
        self.prepend(places := sorted(found), [found[place] for place in places], self.before)
        self._floor = floor
