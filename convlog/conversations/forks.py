"""The part of a family's tree that can differ at one place, read as far as it is needed."""

from collections.abc import Iterable

from convlog.conversations import queries, rewriters
from convlog.conversations.queries import Fork
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import ERASED


class Forks:
    """The forks that inherit a version. Each is under the stream that wrote the last version that it inherits."""

    def __init__(self, tenant: Tenant, root: int, version: int) -> None:
        self._tenant, self._root, self._version = tenant, root, version
        self._met, self._forks, self._children = {root}, dict[int, Fork](), dict[int, list[Fork]]()
        self._rewriters = rewriters.of_family(tenant, root)
        self._add(self._named(self._rewriters))

    def below(self, settled: dict[int, int]) -> dict[int, bool]:
        """The children of some streams, once, each with whether it can differ from its parent.

        A child can if it was forked before its parent's version in `settled`, or has rewritten its transcript. Of the
        others, only those that lead to a rewriter are sure to be given.
        """
        firsts = {id: self._forks[id].base + 1 if id in self._forks else self._version for id in settled}
        for first, until in _merged((firsts[id], until) for id, until in settled.items() if firsts[id] < until):
            self._add(queries.forks_between(self._tenant, self._root, first, until))
        return {
            fork.stream: fork.stream in self._rewriters or fork.base < version
            for id, version in settled.items()
            for fork in self._children.pop(id, ())
        }

    def _add(self, forks: list[Fork]) -> None:
        """Add forks and their ancestors. The stream that a fork goes under may be above its parent."""
        new = list[Fork]()
        while forks := [fork for fork in forks if fork.stream not in self._forks]:
            new += forks
            self._forks |= {fork.stream: fork for fork in forks}
            forks = self._named(fork.parent for fork in forks)
        for fork in new:
            holder = fork.parent
            for _ in range(len(self._forks)):  # bounded, since the parents of an edited store may form a circle
                if holder not in self._forks or self._forks[holder].base < fork.base:
                    break
                holder = self._forks[holder].parent
            self._forks[fork.stream] = fork._replace(parent=holder)
            self._children.setdefault(holder, []).append(fork)

    def _named(self, ids: Iterable[int]) -> list[Fork]:
        unmet = {id for id in ids if id not in self._met and id not in self._forks}
        self._met |= unmet
        rows = self._tenant.store.directory.rows(self._tenant.id, unmet) if unmet else []
        return [Fork(row.id, row.parent, row.base) for row in rows if row.type != ERASED and row.base >= self._version]


def _merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged = list[tuple[int, int]]()
    for first, until in sorted(ranges):
        if merged and first <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(until, merged[-1][1])
        else:
            merged.append((first, until))
    return merged
