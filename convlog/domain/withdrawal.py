"""Which facts stop counting when their message is taken back, and which value counts in their place."""

from collections.abc import Iterable, Mapping

from convlog.domain.events import Erased, Event, FactReturned, FactWithdrawn, ProfileUpdated


class Sources:
    """For each of a user's facts, the events that could give it its value: those since it was last forgotten.

    An erased correction reads as a forgetting, and nothing left of it says otherwise. A later withdrawal can: it only
    ever names a value that no true forgetting followed, so whatever reads as one after that value is passed over.
    """

    def __init__(self, events: Iterable[Event]) -> None:
        """`events` are all of the user's facts, oldest first, with those that are erased."""
        self._values: dict[str, dict[int, ProfileUpdated]] = {}
        self._forgettings: dict[str, list[int]] = {}
        self._withdrawn: set[int] = set()
        self._restored: set[int] = set()
        self._chains: dict[int, tuple[str, int]] = {}  # of a run of erased corrections, the fact and the first of them
        for revision, event in enumerate(events, 1):
            self._apply(revision, event)
        self.by_name: dict[str, dict[int, ProfileUpdated]] = {}
        for name, values in self._values.items():
            forgotten = max(self._forgettings.get(name, ()), default=0)
            if left := {revision: value for revision, value in values.items() if revision > forgotten}:
                self.by_name[name] = left

    def once_withdrawn(self, name: str) -> list[int]:
        """Of a fact's values that are withdrawn or were restored, the revision of each session's newest."""
        values = self.by_name.get(name, {}).values()
        moved = (each for each in values if each.revision in self._withdrawn or each.revision in self._restored)
        return [*{each.stream: each.revision for each in moved}.values()]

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

    def _apply(self, revision: int, event: Event) -> None:
        if isinstance(event, FactReturned):
            returned = event.source.revision if event.source else 0
            self._withdraw(event.name, event.replaces, returned, event.withdraws)
            self._withdrawn.difference_update(event.restores, [returned])
            self._restored.update(event.restores)
        elif isinstance(event, FactWithdrawn):
            _, first = self._chains.get(event.replaces, (event.name, event.replaces))
            self._withdraw(event.name, first - 1)
        elif isinstance(event, ProfileUpdated) and event.forgotten:
            self._forgettings.setdefault(event.name, []).append(revision)
            self._chains[revision] = event.name, revision
        elif isinstance(event, ProfileUpdated):
            self._values.setdefault(event.name, {})[revision] = event
        elif isinstance(event, Erased) and (chain := self._chains.get(event.replaces)):
            self._chains[revision] = chain
            if event.withdrawal == FactWithdrawn.schema:
                self._withdraw(chain[0], chain[1] - 1)

    def _withdraw(self, name: str, unforgotten_after: int, returned: int = 0, listed: Iterable[int] = ()) -> None:
        """An erased withdrawal has lost its lists, but no value that is newer than the one it returned can count."""
        self._forgettings[name] = [each for each in self._forgettings.get(name, ()) if each <= unforgotten_after]
        self._withdrawn.update(listed, (each for each in self._values.get(name, ()) if each > returned))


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
