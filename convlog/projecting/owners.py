"""Gives each event that a projection sees the user whom its session belongs to.

A payload cannot hold that user, since `assign` gives a session its user after its first events are written.
"""

from copy import copy

from msgspec.structs import replace

from convlog.domain.events import Event, Started
from convlog.repository.folding import FoldRunner
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER
from convlog.stores.records import StreamRow

_ANONYMOUS = "/anonymous"


def with_user(event: Event, user: str | None) -> Event:
    if user is None or event.user == user:
        return event
    return replace(event, user=user, anonymous=True) if isinstance(event, Started) else replace(event, user=user)


class ViewRunner(FoldRunner):
    """Runs a projection's fold, as opposed to one of convlog's own."""

    def for_user(self, user: str | None) -> FoldRunner:
        """The fold for one user's events. Anonymous snapshots are filed apart, so that `assign` outdates them."""
        runner, apply = copy(self), self.apply
        if user is not None:
            runner.apply = lambda state, event: apply(state, with_user(event, user))
        elif not self.of_user:
            runner.label += _ANONYMOUS
        return runner


def for_stream(runner: FoldRunner, tenant: Tenant, row: StreamRow) -> FoldRunner:
    """The fold for the events of a session or a user that is known by its row in the directory."""
    if not isinstance(runner, ViewRunner):
        return runner
    id = row.id if row.type == USER else row.owner
    owner = tenant.streams([id]).get(id) if id else None
    return runner.for_user(owner.name if owner and owner.type == USER else None)
