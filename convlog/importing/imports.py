"""Stores conversations from other systems, each whole, and many to a commit.

All is read and sealed before the transaction opens, so locks are held only while rows are sent. Nothing enters the
cache, so a rollback leaves nothing behind.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from convlog.errors import ConflictError, ErasedError, UnavailableError
from convlog.importing.conversations import Conversation, Outcome
from convlog.importing.merging import Merge, plan
from convlog.repository import owners
from convlog.repository.handles import TenantRef
from convlog.repository.tenant import Tenant
from convlog.sealing import keys
from convlog.sealing.keyrings import Keyring
from convlog.stores.contract import Disconnected

_TRIES = 12


class _Overtaken(Exception):
    """Another writer came first."""


def rehearse(ref: TenantRef, conversations: Sequence[Conversation]) -> list[Outcome]:
    """A tenant that does not exist is stood in for by one that is never stored."""
    tenant = ref.find() or Tenant(ref.database, ref.name, keys.new_id(), Keyring.new())
    return [merge.outcome for merge in plan(tenant, conversations, lambda _user: 0)]


def store(tenant: Tenant, conversations: Sequence[Conversation]) -> list[Outcome]:
    """If they cannot all land together, as when two have the same id, they go one by one."""
    for _ in range(_TRIES):
        owner_of: Callable[[str], int] = cache(lambda user: owners.ensure(tenant, user))
        with suppress(_Overtaken, ErasedError):
            merges = plan(tenant, conversations, owner_of)
            _commit(tenant, [merge for merge in merges if merge.batches])
            return [merge.outcome for merge in merges]
        if len(conversations) > 1:
            return [outcome for conversation in conversations for outcome in store(tenant, [conversation])]
    raise ConflictError(f"the store refused a conversation {_TRIES} times; run `convlog verify`, then import again")


def _commit(tenant: Tenant, merges: list[Merge]) -> None:
    """Locks are taken in erasure's order. If the commit's reply is lost, sending the same rows again finds out."""
    if not merges:
        return
    locks = [*sorted({merge.owner for merge in merges} - {0}), *sorted({merge.root for merge in merges} - {0})]
    for _ in range(_TRIES):
        with suppress(Disconnected):
            with tenant.store.transaction():
                tenant.store.lock(tenant.id, locks)
                if not all(batch.send() for merge in merges for batch in merge.batches):
                    raise _Overtaken
            return
    raise UnavailableError("the connection kept breaking during an import; run it again to go on")
