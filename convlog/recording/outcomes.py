"""Finds how a call ended."""

from convlog.domain.events import MessageAppended, ModelAnswered
from convlog.recording.reading import Reader
from convlog.repository.heads import Head
from convlog.repository.history import History


def find(head: Head, call: int, read: Reader) -> tuple[ModelAnswered | None, Reader]:
    """A call's outcome, and a reader of the events that the call and its outcome refer to.

    A reply and its outcome are one write, and the outcome comes last. A fork or a view that ends between the two has
    the reply, so it gets the outcome from the session that made the call.
    """
    history, newest = head.history, None
    own = history.spans(call, head.version)[0]  # no other session writes this call's outcome
    for newest in map(read, range(call + 1, own.last + 1)):
        if isinstance(newest, ModelAnswered) and newest.call == call:
            return newest, read
    tenant = history.tenant
    if isinstance(newest, MessageAppended) and newest.call == call and (tip := tenant.store.tip(tenant.id, own.stream)):
        beyond = Reader(History(tenant, history.holder(call)), tip.version, few=True)
        for event in map(beyond, range(own.last + 1, tip.version + 1)):
            if isinstance(event, ModelAnswered) and event.call == call:
                return event, beyond
            if not isinstance(event, MessageAppended):
                break
    return None, read


def of(head: Head, call: int) -> ModelAnswered | None:
    return find(head, call, Reader(head.recent, head.version, few=True))[0]
