"""Adds to a session and its forks until they hold every branch of a conversation that is a tree.

A node is the index of one of the source's messages, or START. Each fork is named after one node, and once that fork
is erased, nothing is imported from its node on.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from convlog.domain import commands, conversations
from convlog.domain.conversations import START, Conversation, Outcome, could_be_masked, differs, source_id
from convlog.domain.events import MessageAppended, Retracted
from convlog.domain.masking import MASK
from convlog.errors import ConflictError
from convlog.repository import branches, sessions, transcripts
from convlog.repository.branches import Branch
from convlog.repository.commits import Batch
from convlog.repository.history import History
from convlog.repository.sessions import Head
from convlog.sealing.streams import ERASED, SESSION


class Tree:
    """Call `compare` if the main session is stored, and then `grow`. It counts what it does in `outcome`."""

    def __init__(self, source: Conversation, main: Branch, batches: list[Batch], outcome: Outcome) -> None:
        self._source, self._main, self._batches, self._outcome = source, main, batches, outcome
        self._tenant = main.head.history.tenant
        self._stored: dict[int, tuple[Head, MessageAppended]] = {}  # each node that the store has, and where
        self._nodes: dict[tuple[int, int], int] = {}  # the same, by stream and version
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
        self._outcome.changed = sum(not branches.same(event, drafts[node]) for node, (_, event) in self._stored.items())
        self._follow_last_seen()

    def grow(self) -> None:
        """A node's first new child goes on in the session that ends there, if one does. Each other starts a fork."""
        pending = [START]
        while pending:
            node = pending.pop()
            branch, new = self._ends.pop(node, None), list[int]()
            for child in self._source.children.get(node, ()):
                if child in self._erased:
                    self._outcome.erased_forks += 1
                else:
                    (pending if child in self._stored else new).append(child)
            own = new.pop(0) if branch and new else None
            for child in reversed(new):
                past = branch.seal() if branch else self._past(node)
                if fork := self._fork(past, self._source.ids[child], self._source.drafts[child].source_micros):
                    pending.append(self._extend(fork, child))
            if branch and own is not None:
                pending.append(self._extend(branch, own))
            elif branch:
                branch.seal()

    def _extend(self, branch: Branch, node: int) -> int:
        branch.append([self._source.drafts[node]])
        self._ends[node] = branch
        self._outcome.messages += 1
        return node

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
        rows = tenant.store.streams("family", tenant=tenant.id, root=main.root)
        if erased := {row.id for row in rows if row.type == ERASED}:
            markers = (branches.marker(tenant, self._name(id)) for id in self._source.ids)
            self._erased = {node for node, marker in enumerate(markers) if marker in erased}
        imported = {main.id: main}
        for row in sorted(rows, key=lambda row: row.base):
            if row.type == SESSION and row.parent in imported:
                stream = tenant.open(row, imported[row.parent])
                if stream.id == branches.marker(tenant, stream.name):
                    imported[stream.id], history = stream, History(tenant, stream)
                    snapshot = history.snapshot(tenant.folders.window.label, row.tip.version)
                    yield sessions.load(history, row.tip, row.owner, snapshot)

    def _locate(self, branch: Branch, messages: Iterable[MessageAppended]) -> None:
        """Note which node each of its messages is, and where it can go on."""
        head = branch.head
        for event in messages:
            above = self._node(head, event.previous)
            if above is not None and (node := self._child(above, event)) is not None:
                self._nodes[head.history.holder(event.version).id, event.version] = node
                self._stored.setdefault(node, (head, event))
        if head.state.changed == head.state.last and (end := self._node(head, head.state.last)) is not None:
            self._ends.setdefault(end, branch)

    def _node(self, head: Head, version: int) -> int | None:
        return self._nodes.get((head.history.holder(version).id, version)) if version else START

    def _child(self, above: int, stored: MessageAppended) -> int | None:
        """It is known by the source's id, or failing that by what is left of the id and by what it says."""
        id, source = source_id(stored), self._source
        children = source.children.get(above, ())
        if id is None or MASK in id:
            fitting = (node for node in children if could_be_masked(id or "", source.ids[node]))
            return next((node for node in fitting if branches.same(stored, source.drafts[node])), None)
        return next((node for node in children if source.ids[node] == id), None)

    def _follow_last_seen(self) -> None:
        """If the source went on in another branch, so does the main session, and a fork keeps what it held.

        Only a new message moves it, so importing an older export again never moves it back.
        """
        head, path = self._main.head, self._source.last_seen()
        known = list(takewhile(self._stored.__contains__, path))
        end = known[-1] if known else START
        if known == path or self._ends.get(end) is self._main or self._erased.intersection(path):
            return
        shared, keep, left = self._parting(path)
        if not self._may_leave(left, self._source.drafts[path[-1]]):
            return
        if left:
            if not self._set_aside(left):
                return
            self._main.add(commands.retract(head.state, Retracted(keep=0), keep, lambda v: sessions.at(head, v).state))
            self._main.seal()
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

    def _set_aside(self, left: list[MessageAppended]) -> bool:
        """Fork the main session as it stands. The fork is named after its last message, which no other fork is."""
        head = self._main.head
        end = self._node(head, head.state.last)
        id = source_id(left[-1]) if end is None else self._source.ids[end]  # the stored one may be masked
        fork = self._fork(head, id or "", left[0].source_micros)
        if fork is None:
            return False
        fork.seal()
        if end is not None:
            self._ends[end] = fork
        return True

    def _name(self, message_id: str) -> str:
        return conversations.branch_id(self._outcome.session, message_id)


def _own_messages(fork: Head) -> Iterator[MessageAppended]:
    events = fork.history.read([(fork.stream.base + 1, fork.state.version)])
    return (event for event in events if isinstance(event, MessageAppended))


def _copy(stored: MessageAppended) -> MessageAppended:
    return MessageAppended(raw=stored.raw, source_micros=stored.source_micros, meta=stored.meta)
