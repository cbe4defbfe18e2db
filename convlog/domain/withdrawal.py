"""Which facts stop counting when their message is taken back, and which value counts in their place."""

from collections.abc import Iterable, Mapping

from convlog.domain.events import Event, FactReturned, FactWithdrawn, ProfileUpdated


class Sources:
    """For each of a user's facts, the events that could give it its value: those since it was last forgotten."""

    def __init__(self, events: Iterable[Event]) -> None:
        """`events` are all of the user's facts, oldest first."""
        self.by_name: dict[str, dict[int, ProfileUpdated]] = {}
        self._withdrawn: set[int] = set()
        for event in events:
            if isinstance(event, FactWithdrawn):
                self._apply(event)
            elif isinstance(event, ProfileUpdated) and event.forgotten:
                self.by_name.pop(event.name, None)
            elif isinstance(event, ProfileUpdated):
                self.by_name.setdefault(event.name, {})[event.revision] = event

    def changes(self, counts: Mapping[int, bool], revision: int) -> list[FactWithdrawn]:
        """The events after `revision` that make each fact in `counts`, given by its revision, count or not."""
        changes = []
        for name, sources in self.by_name.items():
            before = {each for each in sources if each not in self._withdrawn}
            after = {each for each in sources if counts.get(each, each in before)}
            if before == after:
                continue
            if after:
                change: FactWithdrawn = returning(sources[max(after)])
            else:
                change = FactWithdrawn(name=name, forgotten=True, replaces=max(before))
            change.withdraws, change.restores = tuple(sorted(before - after)), tuple(sorted(after - before))
            change.revision = revision = revision + 1
            changes.append(change)
        return changes

    def _apply(self, event: FactWithdrawn) -> None:
        """An erased event has lost its lists, but no source that is newer than the one it returned can count."""
        sources, returned = self.by_name.get(event.name, {}), 0
        if isinstance(event, FactReturned) and event.source:
            sources = self.by_name.setdefault(event.name, sources)
            sources[returned := event.source.revision] = event.source
        self._withdrawn.update(event.withdraws, (each for each in sources if each > returned))
        self._withdrawn.difference_update(event.restores, [returned])


def returning(source: ProfileUpdated) -> FactReturned:
    return FactReturned(name=source.name, replaces=source.revision).resolved(source)


def not_withdrawn(own: Iterable[ProfileUpdated]) -> list[ProfileUpdated]:
    """Of the fact events that stay in a session, those that still count."""
    left: dict[int, ProfileUpdated] = {}
    for event in own:
        if isinstance(event, FactWithdrawn):
            for version in event.withdraws:
                left.pop(version, None)
        else:
            left[event.version] = event
    return list(left.values())


def in_session(own: Iterable[ProfileUpdated], versions: set[int]) -> list[FactWithdrawn]:
    """The events that withdraw these versions from the facts that stay in a session and still count."""
    by_name: dict[str, list[int]] = {}
    for event in own:
        by_name.setdefault(event.name, []).append(event.version)
    return [
        FactWithdrawn(
            name=name,
            forgotten=True,
            withdraws=tuple(each for each in events if each in versions),
            standing=tuple(each for each in events if each not in versions)[-2:],
        )
        for name, events in by_name.items()
        if versions.intersection(events)
    ]
