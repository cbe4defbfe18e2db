"""Describes branches from their own events, and says which branch of a family is the current one."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from convlog.conversations import queries
from convlog.domain.events import Switched
from convlog.repository import listing
from convlog.repository.listing import SessionInfo
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import ERASED, open_alone
from convlog.stores.records import Span, StreamRow


class Branch(NamedTuple):
    info: SessionInfo
    row: StreamRow

    @property
    def aside(self) -> bool:
        """Whether it is a sandbox or a trial, which is no part of a conversation."""
        return self.info.sandbox or self.info.trial

    @property
    def handle(self) -> str:
        return f"{self.row.id:016x}" if self.row.is_gone else self.info.id


class Family(NamedTuple):
    root: Branch
    left: list[Branch]  # the root or, if that is deleted, all the branches that are not, oldest first
    current: Branch  # the root, if every branch is deleted
    switched: bool  # whether a switch made it current


class Branches:
    """Reads each branch once. One that was erased meanwhile is missing from what it returns."""

    def __init__(self, tenant: Tenant, user: str | None = None) -> None:
        self._tenant, self._user = tenant, user
        self.known: dict[int, Branch | None] = {}

    def read(self, ids: Iterable[int]) -> None:
        if unknown := set(ids) - self.known.keys():
            self.known |= dict.fromkeys(unknown)
            self._describe(self._tenant.store.directory.rows(self._tenant.id, unknown))

    def families(self, roots: Collection[int]) -> dict[int, Family]:
        """The current branch is the last that was switched to, of those that are left, and otherwise the oldest."""
        switched, families = self._switched_to(roots), {}
        for id in roots:
            if root := self.known[id]:
                left = self.of_family(id) if root.row.is_gone else [root]
                families[id] = Family(root, left, switched.get(id) or (left[0] if left else root), id in switched)
        return families

    def current_without(self, root: int, leaving: Collection[int]) -> Branch | None:
        """The branch that will be current once some others are gone, if any is left."""
        left = {branch.row.id: branch for branch in self.of_family(root) if branch.row.id not in leaving}
        switched = (left[id] for id in queries.switched_to(self._tenant, root) if id in left)
        return next(switched, None) or next(iter(left.values()), None)

    def _switched_to(self, roots: Collection[int]) -> dict[int, Branch]:
        """It also reads the roots. A reservation only points, so the switch that it names is authenticated."""
        tenant, numbers = self._tenant, queries.last_switches(self._tenant, roots) if roots else []
        places = tenant.store.reservations(tenant.id, numbers) if numbers else {}
        self.read([*roots, *(stream for stream, _ in places.values())])
        spans = [Span(stream, version, version) for stream, version in places.values()]
        rows = {(row.stream, row.version): row for row in tenant.store.scan(tenant.id, spans)} if spans else {}
        switched = {}
        for (root, number), (id, version) in places.items():
            branch, row = self.known[id], rows.get((id, version))
            if branch is None or branch.row.is_gone or (row and row.body[:1] == ERASED and tenant.is_erased(id)):
                continue
            stream = tenant.open(branch.row)
            event = row and open_alone(row, {id: stream})
            if not isinstance(event, Switched) or (stream.root, event.number) != (root, number):
                raise stream.tampered("the record of a switch was changed", version)
            switched[root] = branch
        return switched

    def of_family(self, root: int) -> list[Branch]:
        """The branches that are neither deleted nor set aside, oldest first."""
        rows = [row for row in self._tenant.store.directory.family(self._tenant.id, root) if not row.is_gone]
        left = [branch for branch in self._describe(rows) if not branch.aside]
        return sorted(left, key=lambda branch: branch.info.imported or branch.info.created)

    def _describe(self, rows: list[StreamRow]) -> list[Branch]:
        branches = [Branch(*found) for found in listing.as_stored(self._tenant, rows, self._user)]
        self.known |= {branch.row.id: branch for branch in branches}
        return branches
