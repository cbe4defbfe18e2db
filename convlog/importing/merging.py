"""Works out the writes that add what a tenant lacks of one conversation. It reads, and sends nothing."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice, starmap, takewhile

from msgspec.structs import replace

from convlog.domain.events import Emitted, Event, Labelled, MessageAppended, Started
from convlog.domain.state import State
from convlog.errors import ConflictError, ErasedError, InvalidInputError
from convlog.importing import branches, conversations
from convlog.importing.branches import Branch
from convlog.importing.conversations import FIELDS_KIND, Conversation, Outcome, differs
from convlog.importing.trees import TreeMerge
from convlog.repository import screening, transcripts
from convlog.repository.batches import Batch
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import GENESIS
from convlog.sealing.streams import SESSION

OwnerOf = Callable[[str], int]  # a user's stream


def plan(tenant: Tenant, sources: Sequence[Conversation], owner_of: OwnerOf) -> list["Merge"]:
    """Three queries find all those that are new, which then need no other."""
    tenant.renew()
    names = [each.id or conversations.derived_id(tenant.fingerprint, each.digest, each.number) for each in sources]
    hashed = {name: tenant.hashed(SESSION, name) for name in names}
    markers = {each.id: branches.markers(tenant, each.id) for each in sources if each.id}
    taken = tenant.store.taken(tenant.id, list(hashed.values()))
    marked = tenant.store.directory.rows(tenant.id, [id for ids in markers.values() for id in ids])
    erased = {row.id for row in marked if row.is_gone}
    merges = [Merge(tenant, source, name) for source, name in zip(sources, names, strict=True)]
    for merge, source, name in zip(merges, sources, names, strict=True):
        try:
            if erased.intersection(markers.get(source.id or "", ())):
                merge.outcome.status = "erased"
            elif hashed[name] not in taken:
                merge.start(owner_of)
            elif source.id is not None:  # or else its name says that it holds the same
                merge.catch_up()
        except (ConflictError, InvalidInputError) as error:
            merge.outcome, merge.batches = Outcome(name, "refused", cause=str(error)), []
    return merges


class Merge:
    """`batches` must land together, in order, with `owner` and then `root` locked."""

    def __init__(self, tenant: Tenant, source: Conversation, name: str) -> None:
        self._tenant, self._source, self._name = tenant, source, name
        self.outcome, self.batches, self.owner, self.root = Outcome(name), list[Batch](), 0, 0

    def start(self, owner_of: OwnerOf) -> None:
        tenant, source, name = self._tenant, self._source, self._name
        stream, new = tenant.new_stream(SESSION, name, id=branches.marker(tenant, name) if source.id else None)
        self.owner = 0 if source.user is None else owner_of(source.user)
        head = Head(History(tenant, stream), State(user=source.user), GENESIS, self.owner, reach=0)
        main = Branch(head, self.batches, new)
        main.add([Started(id=name, user=source.user, source_micros=source.micros), *self._description()])
        if source.children:
            TreeMerge(source, main, self.batches, self.outcome).grow()
        else:
            self._append(main, source.drafts)
        self.outcome.status = "added"

    def catch_up(self) -> None:
        source, head = self._source, branches.find(self._tenant, self._name)
        if head is None:
            raise ErasedError(f"session {self._name!r} was erased during the import")
        if source.user not in (None, head.state.user):
            raise ConflictError(f"session {self._name!r} exists, and does not belong to {source.user!r}")
        self.owner, self.root, main = head.owner, head.stream.root, Branch(head, self.batches)
        messages, described = self._read(head)
        if source.children:
            tree = TreeMerge(source, main, self.batches, self.outcome)
            tree.compare(messages)
            tree.grow()
        elif self._shared(messages) < len(source.drafts):  # if all were there once, what was undone stays undone
            self._append(main, source.drafts[self._continued(head) :])
        main.add(event for event in self._description() if _is_news(event, described))
        main.seal()
        if self.batches:
            self.outcome.status = "extended"

    def _read(self, head: Head) -> tuple[list[MessageAppended], list[Event]]:
        """Its messages that could be the source's, retracted or not, and the titles and fields that it has had."""
        messages, described = list[MessageAppended](), list[Event]()
        for event in head.history.upto(head.state.version):
            if type(event) is MessageAppended:
                if len(messages) < len(self._source.drafts) or conversations.source_id(event):
                    messages.append(event)
            elif event.kind in (Labelled.kind, FIELDS_KIND):
                described.append(event)
        return messages, described

    def _description(self) -> list[Emitted | Labelled]:
        """Copies, since sealing an event fills it in."""
        copies = [replace(event) for event in (self._source.fields, self._source.label) if event]
        screening.mask(self._tenant.database, copies)  # as those that they are compared with were
        return copies

    def _append(self, main: Branch, drafts: list[MessageAppended]) -> None:
        main.append(drafts)
        main.seal()
        self.outcome.messages += len(drafts)

    def _continued(self, head: Head) -> int:
        """How many of the source's messages the transcript has, if it can go on with the rest."""
        transcript = list(islice(transcripts.oldest_first(head), len(self._source.drafts)))
        shared = self._shared(transcript)
        if not shared or shared < len(transcript):
            raise differs(self._name, shared)
        return shared

    def _shared(self, stored: Iterable[MessageAppended]) -> int:
        pairs = zip(stored, self._source.drafts, strict=False)
        return sum(takewhile(bool, starmap(branches.same, pairs)))


def _is_news(event: Labelled | Emitted, earlier: list[Event]) -> bool:
    """Not if the session ever had it, nor after a redaction, which it might undo."""
    field = "title" if isinstance(event, Labelled) else "data"
    return not any(
        each.masked or getattr(each, field) == getattr(event, field) for each in earlier if each.kind == event.kind
    )
