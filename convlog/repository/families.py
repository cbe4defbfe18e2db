"""Writes that concern a whole fork family: adding a fork, giving the family its user, writing to another member."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count, groupby

from msgspec.structs import replace

from convlog.domain import commands, facts, window
from convlog.domain.events import Event, MessageAppended, MessageRemoved, MessageReplaced, ProfileUpdated
from convlog.domain.session import decide
from convlog.domain.state import State
from convlog.domain.values import MASK, MAX_NAME_LENGTH
from convlog.errors import ConflictError, ErasedError, NotFoundError, UnavailableError
from convlog.repository import owners, sessions, transcripts, users, writes
from convlog.repository.batches import Batch, SessionBatch
from convlog.repository.changes import Change
from convlog.repository.handles import SessionRef, TenantRef
from convlog.repository.heads import TYPICAL_REACH, Head
from convlog.repository.history import History
from convlog.repository.moments import Moment
from convlog.repository.tenant import Tenant
from convlog.repository.users import User
from convlog.sealing.streams import ERASED, SESSION, Stream
from convlog.stores.contract import Disconnected
from convlog.stores.records import StreamRow

_TRIES = 5


def fork(ref: SessionRef, command: commands.Fork, moment: Moment, before: int = 0) -> SessionRef:
    """Branch off at a moment. If that is just `before` a version, later edits of what is inherited are repeated."""
    origin = _ForkPoint(ref, command, moment, before)
    child = SessionRef(ref.tenant, command.drafts[0].id, None)
    child.stream = writes.commit(origin, [origin.steps]).head.stream.id
    return child


class _ForkPoint:
    """The start of a fork: its parent's state at a moment, in a stream of its own."""

    def __init__(self, parent: SessionRef, command: commands.Fork, moment: Moment, before: int) -> None:
        self._ref, self._command, self._moment, self._before = parent, command, moment, before
        self._edits: list[commands.EditMessage] = []
        self._name = command.drafts[0].id
        self.tenant = parent.tenant.find() or parent.require().history.tenant

    def cached(self) -> Change:
        """A stale parent does for one of its earlier versions, since that is read from the store.

        A fork `before` a version needs the parent's newest edits too, so that read must show the parent to be current.
        """
        parent, version = self._ref.cached(), self._moment.version
        earlier = parent and version is not None and version < parent.state.version
        if parent and earlier and not self._before:
            return self._start(parent, current=False)
        if parent and earlier:
            base = _place(parent, self._before) - 1
            if past := sessions.at_unless_stale(parent, base, TYPICAL_REACH):
                return self._start(parent, current=False, past=past)
        return self._start(self._ref.require(TYPICAL_REACH), current=False)

    def current(self) -> Change:
        parent = self._ref.require(TYPICAL_REACH)
        if self.tenant.row_named(SESSION, self._name):
            raise ConflictError(f"session {self._name!r} already exists; give the fork another id")
        return self._start(parent, current=True)

    def steps(self, _change: Change) -> list[commands.Command[Event]]:
        """The commands, with what was looked up for the change that was started last."""
        return [self._command, *self._edits]

    def _start(self, parent: Head, current: bool, past: Head | None = None) -> Change:
        moment = self._moment
        if (needs := max(self._before, moment.version or 0)) > (end := parent.state.version):
            raise NotFoundError(f"session {self._ref.name!r} has no version {needs}; it ends at {end}")
        if self._before:
            base = _place(parent, self._before) - 1
            moment, self._edits = Moment(base), _later_edits(parent, base)
        past, found = past or moment.head(parent, TYPICAL_REACH), _inherited(parent.state)
        if past.state.user and past.state.sandbox is None and (found.sandbox or self._command.sandbox):
            revision = users.revision_at(self.tenant, users.of_session(past), moment.instant(past))
            found = found._replace(revision=revision)
        self._command = replace(self._command, found=found)
        stream, new = self.tenant.new_stream(SESSION, self._name, parent.stream, past.state.version)
        return Change(replace(past, history=History(self.tenant, stream)), current=current, new=new)


def _place(parent: Head, version: int) -> int:
    """The version of a replacement stands for the message that it replaced."""
    event = parent.recent.event(version) if parent.state.edited >= version else None
    return event.place if isinstance(event, MessageReplaced) else version


def _later_edits(parent: Head, base: int) -> list[commands.EditMessage]:
    """Commands that repeat the newest edit of each message up to `base` that was edited after it, oldest first."""
    newest: dict[int, commands.EditMessage] = {}
    for edit in transcripts.edit_events(parent, base):
        if isinstance(edit, MessageRemoved) and edit.removes <= base:
            newest[edit.removes] = commands.remove(edit.removes, actor=edit.actor, meta=edit.meta)
        elif isinstance(edit, MessageReplaced) and edit.place <= base and edit.place not in newest:
            call = edit.call if edit.call and edit.call <= base else None
            copy = MessageAppended(raw=edit.raw, actor=edit.actor, meta=edit.meta, interrupted=edit.interrupted)
            draft = replace(window.as_copy(copy) if edit.masked else copy, call=call)
            newest[edit.place] = commands.EditMessage([draft], edit.place)
    return list(newest.values())[::-1]


def _inherited(parent: State) -> commands.Parent:
    return commands.Parent(parent.user, parent.sandbox is not None, trial=parent.trial)


def write_to_member(ref: TenantRef, stream: int, command: commands.Command[Event]) -> None:
    """Write to a session that is known by its stream. It may be deleted, since its forks still have its approvals."""
    tenant = ref.ensure()
    if (member := tenant.streams([stream]).get(stream)) and member.session and not member.deleted:
        handle = SessionRef(ref, member.name, None)
        handle.stream = stream
        writes.write(handle, command)
    else:
        writes.commit(_DeletedMember(tenant, stream), [command])


class _DeletedMember:
    def __init__(self, tenant: Tenant, stream: int) -> None:
        self.tenant, self._stream = tenant, stream

    def cached(self) -> None:
        return None

    def current(self) -> Change:
        tenant = self.tenant
        for row in tenant.store.directory.rows(tenant.id, [self._stream]):
            if row.is_session:
                return _UncachedChange(sessions.load(History(tenant, tenant.with_ancestors(row)), row), current=True)
        raise ErasedError("the session that this write belongs in was erased")


class _UncachedChange(Change):
    """The cache goes by name, and a deleted session has given up its name."""

    def batch(self) -> Batch:
        head = self.head
        return Batch(head.history, (head.state.version, head.link, head.state.micros), head.owner, self.events)


def assign(ref: SessionRef, command: commands.Assign) -> int:
    """A session that has not started is simply started for the user. Otherwise its whole family is locked."""
    [draft] = command.drafts
    decide(State(id=ref.name, user=ref.user), command)
    writes.write(ref, lambda change: [] if change.stored else [commands.Add([draft])], first_user=draft.user)
    for tries_left in (3, 2, 1, 0):
        head = ref.require()
        if not decide(head.state, command):
            return head.state.version
        if not tries_left:
            break
        tenant = head.history.tenant
        owner = owners.user(tenant, draft.user).stream.id
        try:
            with tenant.store.transaction():
                tenant.store.lock(tenant.id, [owner, head.stream.root])
                members = _locked_family(tenant, head.stream.root)
                if members and members[0].state.user is None:  # with none, it was erased
                    _adopt(members, owners.user(tenant, draft.user), command)
        except Disconnected:  # the next look tells whether it landed
            tenant.store.confirm(tenant.id)
    raise UnavailableError(f"the connection kept breaking while session {ref.name!r} was being assigned")


def with_root_locked(ref: SessionRef, head: Head, work: Callable[[StreamRow], bool]) -> None:
    """Lock a session, its user and its family's root, which keeps new forks out, and give `work` the session's row.

    `work` says whether it wrote. It must write nothing if it is already done, since a commit whose reply is lost is
    tried again.
    """
    tenant, id, owner = head.history.tenant, head.stream.id, head.owner
    store, confirmed = tenant.store, False
    for _ in range(_TRIES):
        with suppress(Disconnected):
            with store.transaction():
                store.share_layouts()  # a stored table must not be swapped while rows are deleted from it
                store.lock(tenant.id, [owner, head.stream.root, id])
                row = next(iter(store.directory.rows(tenant.id, [id])), None)
                if row is None or row.type == ERASED:
                    raise tenant.vanished(ref.name, id)
                if row.owner != owner:  # it was assigned meanwhile, and its user must be locked first
                    owner = row.owner
                    continue
                looked_again, confirmed = confirmed, False
                wrote = work(row)
            # The wait for the standby may end on a new primary that never got the earlier write, so look again.
            if wrote or looked_again or not (confirmed := store.confirm(tenant.id)):
                return
    raise UnavailableError(f"the connection kept breaking while session {ref.name!r} was being changed")


def _locked_family(tenant: Tenant, root: int) -> list[Head]:
    """With the root locked no fork can join, so the second look sees every member at rest."""
    tenant.store.lock(tenant.id, [row.id for row in tenant.store.directory.family(tenant.id, root)])
    heads, opened = [], dict[int, Stream]()
    for row in tenant.store.directory.family(tenant.id, root):
        if row.is_session:
            heads.append(sessions.load(History(tenant, tenant.with_ancestors(row, opened)), row))
    return heads


def _adopt(members: list[Head], user: User, command: commands.Assign) -> None:
    """The family's facts are appended anew, oldest first, to count for the user. Then each member learns its user."""
    members = [replace(head, owner=user.stream.id) for head in members]
    for index, run in groupby(_adopted(members, user), key=lambda pair: pair[0]):
        anew = [fact.unsaved() for _, fact in run]
        members[index], user = _send(members[index], facts.update(user.profile, anew, user.tip.revision), user)
    for head in members:
        _send(head, decide(head.state, command), user)


def _adopted(members: list[Head], user: User) -> list[tuple[int, ProfileUpdated]]:
    """The last word on each name, and the member that had it.

    What the user set or forgot later stands, and forgetting while anonymous removes nothing of theirs.
    """
    learned = [
        (index, fact)
        for index, head in enumerate(members)
        for fact in (users.own_facts(head) if head.state.sandbox is None and not head.stream.deleted else ())
        if fact.version > head.stream.base
    ]
    learned.sort(key=lambda pair: pair[1].micros)
    tenant, last = members[0].history.tenant, {fact.name: fact for _, fact in learned}
    since = users.revision_at(tenant, user, learned[0][1].micros if learned else None)
    for later in users.read(tenant, user.stream, since + 1, user.tip.revision):
        fact = last.get(later.name) if isinstance(later, ProfileUpdated) else None
        if fact and later.micros > fact.micros and not _has_masked_name(fact):
            del last[fact.name]
    standing = [(index, fact) for index, fact in learned if last.get(fact.name) is fact and not fact.forgotten]
    taken = {*user.profile, *last}
    for place, (index, fact) in enumerate(standing):
        if _has_masked_name(fact) and fact.name in user.profile:
            numbered = (f"{fact.name[: MAX_NAME_LENGTH - 10]} ({number})" for number in count(2))
            taken.add(name := next(name for name in numbered if name not in taken))
            standing[place] = index, replace(fact, name=name)
    return standing


def _has_masked_name(fact: ProfileUpdated) -> bool:
    """Such a name may look like one of the user's, and have been another."""
    return bool(fact.masked) and MASK in fact.name


def _send(head: Head, events: Sequence[Event], user: User) -> tuple[Head, User]:
    batch = SessionBatch(head, events, user)
    if not batch.send():
        raise ConflictError(f"session {head.stream.name!r} changed while it was locked; run `convlog verify`")
    return batch.after, batch.user or user
