"""Works out the writes that add what a tenant lacks of one conversation. It reads, and sends nothing.

An imported session's stream id is a keyed hash of its name. Erasure keeps that id and nothing else, which is how a
later import knows to leave the session out.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from convlog.domain import commands, conversations
from convlog.domain.conversations import FIELDS_KIND, SOURCE_ID, START, Conversation, canonical
from convlog.domain.events import Emitted, Event, Forked, Labelled, MessageAppended, Started
from convlog.domain.masking import MASK
from convlog.domain.session import State
from convlog.errors import ConflictError, InvalidInputError
from convlog.repository import commits, sessions, transcripts
from convlog.repository.commits import Batch
from convlog.repository.history import History
from convlog.repository.sessions import Head
from convlog.repository.tenant import Tenant
from convlog.sealing.chain import GENESIS
from convlog.sealing.streams import SESSION
from convlog.stores.contract import as_json
from convlog.stores.records import NewStream

_WRITE_BYTES = 2**21  # a driver copies a write several times over, so a long conversation goes in pieces


class Outcome(msgspec.Struct):
    """What came of importing one conversation."""

    session: str
    status: Literal["added", "extended", "unchanged", "erased", "refused"] = "unchanged"
    messages: int = 0
    forks: int = 0
    erased_forks: int = 0  # branches that were left out, since they were erased
    changed: int = 0  # messages that the source has changed since they were imported; the stored ones stand
    cause: str | None = None  # why it was refused


class _Erased(Exception):
    pass


class _Branch:
    """One session, as it is compared with the source and then added to."""

    def __init__(self, batches: list[Batch], head: Head, new: NewStream | None = None) -> None:
        self._batches, self._head, self._new = batches, head, new
        self.lead: list[Event] = []  # what goes before the next messages
        self.drafts: list[MessageAppended] = []
        self.stored: list[MessageAppended] = []  # those not yet compared, newest first
        self.matched: int | None = None  # the last of those that were, until a message is added

    @property
    def user(self) -> str | None:
        return self._head.state.user

    def at_end(self) -> bool:
        return not self.stored and self.matched in (None, self._head.state.last)

    def add(self, drafts: Iterable[MessageAppended]) -> None:
        self.drafts += drafts
        self.matched = None

    def here(self) -> Head:
        """The session as far as it has been compared or added to."""
        if self.matched is None and not self.stored:
            return self.seal()
        return sessions.at(self._head, self.matched or self.stored[-1].version - 1)

    def seal(self) -> Head:
        for piece in _pieces(self.drafts) if self.drafts or self.lead else ():
            state = replace(self._head.state, version=self._head.state.version + len(self.lead))
            batch, self._head = commits.extend(self._head, [*self.lead, *commands.append(state, piece)], new=self._new)
            self._batches.append(batch)
            self.lead, self._new = [], None
        self.drafts = []
        return self._head


class Merge:
    """`batches` must land together, in order, with `owner` and then `root` locked."""

    def __init__(
        self, tenant: Tenant, source: Conversation, name: str, is_new: bool, owner_of: Callable[[str], int]
    ) -> None:
        self._tenant, self._source, self._name = tenant, source, name
        self.outcome, self.batches, self.owner, self.root = Outcome(self._name), list[Batch](), 0, 0
        try:
            head = None if is_new else self._find(name, marked=source.id is not None)
            if head is None:
                self._start(owner_of)
            elif source.id is not None:
                self._catch_up(head)
        except _Erased:
            self.outcome.status = "erased"
        except (ConflictError, InvalidInputError) as error:
            self.outcome, self.batches = Outcome(self._name, "refused", cause=str(error)), []

    def _start(self, owner_of: Callable[[str], int]) -> None:
        source, name = self._source, self._name
        stream, new = self._tenant.new_stream(SESSION, name, id=self._marker(name) if source.id else None)
        self.owner = 0 if source.user is None else owner_of(source.user)
        head = Head(History(self._tenant, stream), State(user=source.user), GENESIS, self.owner, reach=0)
        main = _Branch(self.batches, head, new)
        described = [replace(event) for event in (source.fields, source.label) if event]
        main.lead = [Started(id=name, user=source.user, source_micros=source.micros), *described]
        if source.children:
            self._walk(main, set())
        else:
            self._add(main, source.drafts)
        main.seal()
        self.outcome.status = "added"

    def _catch_up(self, head: Head) -> None:
        source, main = self._source, _Branch(self.batches, head)
        if source.user not in (None, head.state.user):
            raise ConflictError(f"session {self._name!r} exists, and does not belong to {source.user!r}")
        self.owner, self.root = head.owner, head.stream.root
        stored, described = self._read(head, 0)
        if source.children:
            main.stored = stored[::-1]
            if stored and not _source_id(stored[0]) and self._matching(stored[0], source.children[START]) is None:
                raise self._differs(0)
            family = self._tenant.store.streams("family", tenant=self._tenant.id, root=self.root)
            self._walk(main, {row.id for row in family})
        elif self._shared(stored) < len(source.drafts):  # if all were there once, what was undone must not come back
            self._add(main, source.drafts[self._continued(head) :])
        main.seal()
        main.lead = [replace(event) for event in (source.fields, source.label) if event and _is_news(event, described)]
        main.seal()
        if self.batches:
            self.outcome.status = "extended"

    def _continued(self, head: Head) -> int:
        """How many of the source's messages the transcript has, if it can go on with the rest."""
        shared = self._shared(transcripts.oldest_first(head))
        if shared < len(self._source.drafts) and (
            not shared or shared < sum(1 for _ in transcripts.oldest_first(head))
        ):
            raise self._differs(shared)
        return shared

    def _walk(self, main: _Branch, family: set[int]) -> None:
        pending = [(main, START)]
        while pending:
            branch, index = pending.pop()
            while children := self._source.children.get(index):
                forked = {child for child in children if family and self._marker(self._branch_name(child)) in family}
                free = [child for child in children if child not in forked]
                own = free[0] if free and branch.at_end() else None
                if branch.stored:
                    own = self._matching(branch.stored[-1], free)
                for child in reversed(children):
                    if child != own and (fork := self._fork(branch, child, child in forked)):
                        pending.append((fork, child))
                if own is None:
                    break
                self._step(branch, index := own)
            branch.seal()

    def _fork(self, parent: _Branch, first: int, exists: bool) -> _Branch | None:
        name = self._branch_name(first)
        try:
            head = self._find(name, marked=True)
        except _Erased:
            self.outcome.erased_forks += 1
            return None
        if head and not exists:
            raise ConflictError(f"session {name!r} exists, and is not a fork of {self._name!r}")
        if head:
            fork = _Branch(self.batches, head)
            fork.stored = self._read(head, head.stream.base + 1)[0][::-1]
        else:
            past, micros = parent.here(), self._source.drafts[first].source_micros
            stream, new = self._tenant.new_stream(SESSION, name, past.stream, past.state.version, self._marker(name))
            fork = _Branch(self.batches, replace(past, history=History(self._tenant, stream)), new)
            user, sandbox = parent.user, past.state.sandbox
            fork.lead = [Forked(id=name, parent=past.stream.name, user=user, sandbox=sandbox, source_micros=micros)]
            self.outcome.forks += 1
        self._step(fork, first)
        return fork

    def _step(self, branch: _Branch, index: int) -> None:
        draft = self._source.drafts[index]
        if branch.stored:
            stored = branch.stored.pop()
            branch.matched = stored.version
            self.outcome.changed += not _same(stored, draft)
        else:
            self._add(branch, [draft])

    def _add(self, branch: _Branch, drafts: list[MessageAppended]) -> None:
        branch.add(drafts)
        self.outcome.messages += len(drafts)

    def _matching(self, stored: MessageAppended, candidates: list[int]) -> int | None:
        id, source = _source_id(stored), self._source
        if id is None or (stored.masked and MASK in id):
            return next((index for index in candidates if _same(stored, source.drafts[index])), None)
        return next((index for index in candidates if source.ids[index] == id), None)

    def _shared(self, stored: Iterable[MessageAppended]) -> int:
        count = 0
        for draft, event in zip(self._source.drafts, stored, strict=False):
            if not _same(event, draft):
                break
            count += 1
        return count

    def _read(self, head: Head, first: int) -> tuple[list[MessageAppended], list[Event]]:
        """Its messages, as far as the source could match them, and the titles and fields that it has had."""
        messages, described = list[MessageAppended](), list[Event]()
        for event in head.history.read([(first, head.state.version)]):
            if isinstance(event, MessageAppended) and len(messages) <= len(self._source.drafts):
                messages.append(event)
            elif event.kind in (Labelled.kind, FIELDS_KIND):
                described.append(event)
        return messages, described

    def _find(self, name: str, marked: bool) -> Head | None:
        tenant = self._tenant
        found = tenant.find(SESSION, name, tenant.folders.window.label)
        marker = self._marker(name) if marked else 0
        taken = marker and not (found and found[0].id == marker) and tenant.store.tip(tenant.id, marker)
        if taken and tenant.is_erased(marker):
            raise _Erased
        return found and sessions.load(History(tenant, found[0]), found[1].tip, found[1].owner, found[2])

    def _marker(self, name: str) -> int:
        return _marker(self._tenant, name)

    def _branch_name(self, first: int) -> str:
        return conversations.branch_id(self._name, self._source.ids[first])

    def _differs(self, index: int) -> ConflictError:
        advice = "give the conversation another id, or import it into another tenant"
        return ConflictError(f"session {self._name!r} exists, and differs from messages[{index}] on; {advice}")


def plan(tenant: Tenant, sources: Sequence[Conversation], owner_of: Callable[[str], int]) -> list[Merge]:
    """Two queries find all those that are new, which then need no other."""
    names = [each.id or conversations.derived_id(tenant.fingerprint, each.digest, each.number) for each in sources]
    hashed = {name: tenant.key.hash(SESSION, name.encode()) for name in names}
    markers = {each.id: _marker(tenant, each.id) for each in sources if each.id}
    taken = tenant.store.taken(tenant.id, list(hashed.values()))
    marked = {row.id for row in tenant.store.streams("streams", tenant=tenant.id, ids=as_json([*markers.values()]))}
    return [
        Merge(tenant, source, name, hashed[name] not in taken and markers.get(name) not in marked, owner_of)
        for source, name in zip(sources, names, strict=True)
    ]


def _marker(tenant: Tenant, name: str) -> int:
    return int.from_bytes(tenant.key.hash("import", name.encode())[:8]) % (2**63 - 1) + 1


def _source_id(event: MessageAppended) -> str | None:
    id = (event.meta or {}).get(SOURCE_ID)
    return id if isinstance(id, str) else None


def _same(stored: MessageAppended, draft: MessageAppended) -> bool:
    if stored.masked:
        return conversations.could_be_masked(stored.reading.text, draft.reading.text)
    return stored.raw == draft.raw or canonical(stored.message) == canonical(draft.message)


def _is_news(event: Labelled | Emitted, earlier: list[Event]) -> bool:
    """Not if the session ever had it, nor after a redaction, which it might undo."""
    field = "title" if isinstance(event, Labelled) else "data"
    return not any(
        each.masked or getattr(each, field) == getattr(event, field) for each in earlier if each.kind == event.kind
    )


def _pieces(drafts: list[MessageAppended]) -> Iterator[list[MessageAppended]]:
    first = size = 0
    for index, draft in enumerate(drafts):
        if size > _WRITE_BYTES:
            yield drafts[first:index]
            first, size = index, 0
        size += len(draft.raw) + 200
    yield drafts[first:]
