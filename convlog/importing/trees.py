"""Adds to a session and its forks until they hold every branch of a conversation that is a tree.

A node is the index of one of the source's messages, or START. Each fork is named after one node, and once that fork
is erased, nothing is imported from its node on. A message that the store holds is only ever copied from the store,
never taken from the source again, so that no import undoes a redaction.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise, takewhile

from convlog.domain import window
from convlog.domain.events import MessageAppended
from convlog.domain.values import MASK
from convlog.errors import ConflictError
from convlog.importing import branches, conversations
from convlog.importing.branches import Branch
from convlog.importing.conversations import START, Conversation, Outcome, could_be_masked, differs, source_id
from convlog.repository import sessions, transcripts
from convlog.repository.batches import Batch
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.sealing.streams import SESSION


class TreeMerge:
    """Call `compare` if the main session is stored, and then `grow`. It counts what it does in `outcome`."""

    def __init__(self, source: Conversation, main: Branch, batches: list[Batch], outcome: Outcome) -> None:
        self._source, self._main, self._batches, self._outcome = source, main, batches, outcome
        self._tenant = main.head.history.tenant
        self._stored: dict[int, tuple[Head, MessageAppended]] = {}  # each node that is stored in its place, and where
        self._nodes: dict[tuple[int, int], int] = {}  # the same, by stream and version
        self._held: dict[int, MessageAppended] = {}  # each node that is stored at all, even out of place
        self._strays: dict[tuple[int, int], int] = {}  # those out of place, by stream and version
        self._settled = False  # whether `grow` has nothing to add
        self._erased: set[int] = set()
        self._ends: dict[int, Branch] = {START: main}  # the session that can go on from a node
        self._start = 0  # the main session's version before its first message

    def compare(self, messages: list[MessageAppended]) -> None:
        """Find the source's messages among these, which are the main session's, and in the forks that imports made."""
        head, self._ends = self._main.head, {}
        self._start = messages[0].version - 1 if messages else head.state.version
        self._locate(self._main, messages)
        if messages and not source_id(messages[0]) and self._node(head, messages[0].version) is None:
            raise differs(self._outcome.session, 0)
        for fork in self._forks():
            self._locate(Branch(fork, self._batches), _own_messages(fork))
        drafts = self._source.drafts
        self._outcome.changed = sum(not _says_the_same(event, drafts[node]) for node, event in self._held.items())
        if not self._is_misordered():
            self._follow_last_seen()
        elif not self._reorder():
            self._outcome.misordered, self._settled = True, len(self._held) == len(drafts)

    def grow(self) -> None:
        """A node's first new child goes on in the session that ends there, if one does. Each other starts a fork."""
        pending = [] if self._settled else [START]
        while pending:
            node = pending.pop()
            branch, new = self._ends.pop(node, None), list[int]()
            for child in (children := self._source.children.get(node, ())):
                if child in self._erased or (len(children) > 1 and self._was_erased(child)):
                    self._outcome.erased_forks += 1
                else:
                    (pending if child in self._stored else new).append(child)
            own = new.pop(0) if branch and new else None
            for child in reversed(new):
                past = branch.seal() if branch else self._past(node)
                if fork := self._fork(past, self._namesake(child), self._source.drafts[child].source_micros):
                    pending.append(self._extend(fork, child))
            if branch and own is not None:
                pending.append(self._extend(branch, own))
            elif branch:
                branch.seal()

    def _was_erased(self, node: int) -> bool:
        """Whether a new node's fork was erased. After a restore, its marker may stand outside the family."""
        return node not in self._stored and branches.was_erased(self._tenant, self._name(self._source.ids[node]))

    def _extend(self, branch: Branch, node: int) -> int:
        held = self._held.get(node)
        branch.append([_copy(held) if held else self._source.drafts[node]])
        self._ends[node] = branch
        self._outcome.messages += held is None
        return node

    def _namesake(self, node: int) -> str:
        """The id of a new fork's first new message. A stored message may have given its name to a fork already."""
        while node in self._held and (children := self._source.children.get(node)):
            node = children[0]
        return self._source.ids[node]

    def _fork(self, past: Head, message_id: str, source_micros: int | None) -> Branch | None:
        name = self._name(message_id)
        if branches.was_erased(self._tenant, name):
            self._outcome.erased_forks += 1
            return None
        if branches.find(self._tenant, name):
            raise ConflictError(f"session {name!r} exists, and is not that branch of {self._outcome.session!r}")
        self._outcome.forks += 1
        return self._main.fork(past, name, source_micros)

    def _past(self, node: int) -> Head:
        """A stored session, as it stood when its transcript ended with this node."""
        if node == START:
            return sessions.at(self._main.head, self._start)
        head, event = self._stored[node]
        return sessions.at(head, event.version)

    def _forks(self) -> Iterator[Head]:
        """Each after its parent. The erased ones are noted instead."""
        tenant, main = self._tenant, self._main.head.stream
        rows = tenant.store.directory.family(tenant.id, main.root)
        if erased := {row.id for row in rows if row.is_gone}:
            markers = (branches.markers(tenant, self._name(id)) for id in self._source.ids)
            self._erased = {node for node, ids in enumerate(markers) if erased.intersection(ids)}
        imported = {main.id: main}
        for row in sorted(rows, key=lambda row: row.base):
            if row.type == SESSION and row.parent in imported:
                stream = tenant.open(row, imported[row.parent])
                if stream.id in branches.markers(tenant, stream.name):
                    imported[stream.id], history = stream, History(tenant, stream)
                    yield sessions.load(history, row)

    def _locate(self, branch: Branch, messages: Iterable[MessageAppended]) -> None:
        """Note which node each of its messages is, and where it can go on."""
        head = branch.head
        for event in messages:
            above, place = self._node(head, event.previous), _place(head, event.version)
            if above is not None and (node := self._among(self._source.children.get(above, ()), event)) is not None:
                self._nodes[place] = node
                self._stored.setdefault(node, (head, event))
            elif (node := self._anywhere(event)) is not None:
                self._strays[place] = node
            if node is not None:
                self._held.setdefault(node, event)
        if head.state.changed == head.state.last and (end := self._node(head, head.state.last)) is not None:
            self._ends.setdefault(end, branch)

    def _node(self, head: Head, version: int) -> int | None:
        return self._nodes.get(_place(head, version)) if version else START

    def _among(self, nodes: Iterable[int], stored: MessageAppended) -> int | None:
        """Which node a stored message is: by the source's id, or else by what is left of the id and by what it says."""
        id, source = source_id(stored), self._source
        if id is not None and MASK not in id:
            return next((node for node in nodes if source.ids[node] == id), None)
        own_id = stored.message.get("id")  # a message that was imported untranslated
        for node in nodes:
            fits = could_be_masked(id or "", source.ids[node]) and branches.same(stored, source.drafts[node])
            if fits or source.ids[node] == own_id:
                return node
        return None

    def _anywhere(self, stored: MessageAppended) -> int | None:
        """Which node a stored message is, if it does not follow its parent. A masked id is narrowed down by time."""
        id, drafts = source_id(stored), self._source.drafts
        if id is None or MASK not in id:
            return self._by_id.get(id)
        nodes = self._by_time.get(stored.source_micros, ())
        return self._among((node for node in nodes if drafts[node].reading.role == stored.reading.role), stored)

    @cached_property
    def _by_id(self) -> dict[str | None, int]:
        return {id: node for node, id in enumerate(self._source.ids)}

    @cached_property
    def _by_time(self) -> dict[int | None, list[int]]:
        nodes: dict[int | None, list[int]] = {}
        for node, draft in enumerate(self._source.drafts):
            nodes.setdefault(draft.source_micros, []).append(node)
        return nodes

    def _identify(self, messages: Iterable[MessageAppended]) -> list[int | None]:
        """The node of each of the main session's messages, in its place or not."""
        places = (_place(self._main.head, event.version) for event in messages)
        return [self._nodes.get(place, self._strays.get(place)) for place in places]

    def _is_misordered(self) -> bool:
        """Whether the main session has two messages in the opposite order to the source's."""
        head = self._main.head
        if not self._strays or self._node(head, head.state.last) is not None:
            return False
        rank = {node: index for index, node in enumerate(self._source.last_seen())}
        ranks = [rank[node] for node in self._identify(transcripts.oldest_first(head)) if node in rank]
        return ranks != sorted(ranks)

    def _reorder(self) -> bool:
        """Retract the main session's messages from the first that is out of place, for `grow` to add them in order.

        Not if the session has been written to or summarised, nor from an export that is older than the session.
        """
        head, path, drafts = self._main.head, self._source.last_seen(), self._source.drafts
        shared, keep, left = self._parting(path)
        nodes = self._identify(left)
        dropped = [event for event, node in zip(left, nodes, strict=True) if node is None]
        dropped.sort(key=lambda event: event.source_micros or 0)
        if head.state.summary or not self._may_leave(dropped, drafts[path[-1]]):
            return False
        if self._erased.intersection(path):  # an erased fork keeps out all but what the main session itself holds
            own = list(takewhile(set(nodes).__contains__, path[shared:]))
            if set(own) != set(nodes):
                return False
            self._erased = self._erased.difference(own).union(path[shared + len(own) :][:1])
        if dropped:
            self._set_aside(left)
        self._main.rewind(keep)
        for node in path[shared:]:
            self._stored.pop(node, None)
            self._ends.pop(node, None)
        self._ends[path[shared - 1] if shared else START] = self._main
        self._outcome.reordered = True
        return True

    def _follow_last_seen(self) -> None:
        """If the source went on in another branch, so does the main session, and a fork keeps what it held.

        Only a new message moves it, so importing an older export again never moves it back.
        """
        path = self._source.last_seen()
        known = list(takewhile(self._stored.__contains__, path))
        end = known[-1] if known else START
        if known == path or self._ends.get(end) is self._main or self._erased.intersection(path):
            return
        partings = (node for above, node in pairwise([START, *path]) if len(self._source.children[above]) > 1)
        if any(map(self._was_erased, partings)):
            return
        shared, keep, left = self._parting(path)
        if not self._may_leave(left, self._source.drafts[path[-1]]):
            return
        if left:
            self._set_aside(left)
            self._main.rewind(keep)
        self._main.append(_copy(self._stored[node][1]) for node in known[shared:])  # as stored, so still masked
        self._ends = {node: branch for node, branch in self._ends.items() if branch is not self._main}
        self._ends[end] = self._main
        self._outcome.switched = bool(left)

    def _parting(self, path: list[int]) -> tuple[int, int, list[MessageAppended]]:
        """How many of the main session's messages lie on the path, the last one's version, and those after it."""
        head, keep, shared = self._main.head, 0, 0
        transcript = transcripts.oldest_first(head)
        for event in transcript:
            if self._node(head, event.version) != path[shared]:
                return shared, keep, [event, *transcript]
            keep, shared = event.version, shared + 1
        return shared, keep, []

    def _may_leave(self, left: list[MessageAppended], newest: MessageAppended) -> bool:
        """Not if the session went its own way since it was imported, nor for a branch that is older than its own."""
        state = self._main.head.state
        if state.changed != state.last or not all(map(source_id, left)):
            return False
        ours, theirs = left[-1].source_micros if left else None, newest.source_micros
        return ours is None or theirs is None or ours <= theirs

    def _set_aside(self, left: list[MessageAppended]) -> None:
        """Fork the main session as it stands, unless that fork was erased. The fork is named after its last message."""
        head = self._main.head
        end = self._node(head, head.state.last)
        id = source_id(left[-1]) if end is None else self._source.ids[end]  # the stored one may be masked
        fork = self._fork(head, id or "", left[0].source_micros)
        if fork is None:
            return
        fork.seal()
        if end is not None:
            self._ends[end] = fork

    def _name(self, message_id: str) -> str:
        return conversations.branch_id(self._outcome.session, message_id)


def _place(head: Head, version: int) -> tuple[int, int]:
    return head.history.holder(version).id, version


def _says_the_same(stored: MessageAppended, draft: MessageAppended) -> bool:
    """Call ids and extra fields aside: those depend on how a message was read, and are no change by its source."""

    def said(event: MessageAppended) -> object:
        reading = event.reading
        return reading.role, reading.text, {(call.name, call.arguments) for call in reading.calls}

    if branches.same(stored, draft):
        return True
    return bool(draft.reading.text or draft.reading.calls) and said(stored) == said(draft)


def _own_messages(fork: Head) -> Iterator[MessageAppended]:
    events = fork.history.read([(fork.stream.base + 1, fork.state.version)])
    return (event for event in events if type(event) is MessageAppended)


def _copy(stored: MessageAppended) -> MessageAppended:
    return window.as_copy(MessageAppended(raw=stored.raw, source_micros=stored.source_micros, meta=stored.meta))
