"""Names that can be taken only once: an idempotency key in a session, and a claim, an approval's step
or a switch's number in a fork family.

The event that takes a name commits with a row of the `marks` table, which the store refuses if the name is taken.
That row only points. Whoever follows it authenticates the event, which must be the one that takes that very name.
"""

from convlog.domain import tools
from convlog.domain.events import Claimed, Confirmed, Event, MessageAppended, Switched
from convlog.repository.history import History
from convlog.sealing.streams import Stream
from convlog.stores.records import Reservation


def taken_by(event: Event, stream: Stream, root: Stream | None = None) -> Reservation | None:
    """The name that an event of this stream takes, if any. Give its family's `root` if it lacks its ancestors."""
    if isinstance(event, MessageAppended | Confirmed):
        key = event.idempotency_key
        return None if key is None else Reservation(stream.id, stream.reserved_name("idempotency", key), event.version)
    if isinstance(event, Switched):  # not hashed, so that the store can find the highest
        return Reservation(stream.root, event.number, event.version)
    name = ("claim", event.name) if isinstance(event, Claimed) else tools.step(event)
    return name and in_family(root or stream, *name, event.version)


def in_family(member: Stream, purpose: str, name: str, version: int = 0) -> Reservation:
    *_, root = member.lineage()
    return Reservation(root.id, root.reserved_name(purpose, name), version)


def taker(history: History, draft: Event) -> int | None:
    """The version of the event that has already taken the name which this draft would."""
    if (wanted := taken_by(draft, history.stream)) is None:
        return None
    found = history.tenant.store.reservations(history.tenant.id, [(wanted.scope, wanted.name)])
    return found[wanted.scope, wanted.name][1] if found else None
