"""Each write on a session or a user: load, decide, commit."""

from __future__ import annotations  # or those of inner functions are evaluated on every write

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from convlog import telemetry
from convlog.domain import commands, facts, values
from convlog.domain.dialects import Message
from convlog.domain.events import Claimed, Event, MessageAppended, ProfileUpdated, Reduced, Retracted, Started
from convlog.domain.session import State
from convlog.errors import ConflictError
from convlog.repository import commits, echoes, sessions, transcripts, users
from convlog.repository.commits import Batch, Plan
from convlog.repository.handles import SessionRef, TenantRef
from convlog.repository.history import History
from convlog.repository.sessions import Head
from convlog.repository.users import User
from convlog.sealing.chain import GENESIS
from convlog.sealing.streams import SESSION, Stream
from convlog.stores.records import Mark


class Change(msgspec.Struct):
    """What a command decided."""

    events: Sequence[Event] = ()
    user: User | None = None  # whose facts the events are
    mark: Mark | None = None
    answer: int | None = None  # the version to report, if an earlier write already did the work


def write(ref: SessionRef, decide: Callable[[Head, bool], Change], first_user: str | None = None) -> int:
    """Commit what `decide` makes of the session, starting it if need be, and return the new version.

    `decide` is told whether the head is fresh, and may be called again if another writer comes first.
    """
    if not (span := telemetry.start("convlog.append", ref.name, {})):
        return _write(ref, decide, first_user)

    def noting(head: Head, fresh: bool) -> Change:
        change = decide(head, fresh)
        span.set({"convlog.events": len(change.events), "convlog.kinds": sorted({e.kind for e in change.events})})
        return change

    with span.around():
        version = _write(ref, noting, first_user)
        span.set({"convlog.version": version})
    return version


def _write(ref: SessionRef, decide: Callable[[Head, bool], Change], first_user: str | None) -> int:
    tenant, user = ref.tenant.ensure(), first_user or ref.user

    def plan(fresh: bool) -> Plan[tuple[int, int | None]] | None:
        head, new = ref.current() if fresh else ref.cached(), None
        if head is None:
            if not fresh:
                return None
            stream, new = tenant.new_stream(SESSION, ref.name)
            head = Head(History(tenant, stream), State(user=user), GENESIS, 0)
        change = decide(head, fresh)
        if not change.events:
            return Plan((change.answer or max(head.state.version, 0), ref.stream))
        events = [Started(id=ref.name, user=user), *change.events] if new else change.events
        if new and user is not None:
            head.owner = (change.user or commits.ensure_user(tenant, user, fresh)).stream.id
        batch, after = commits.extend(head, events, change.user, new, change.mark)
        return Plan((after.state.version, head.stream.id), batch, after)

    version, ref.stream = commits.commit(tenant, plan)
    return version


def add(ref: SessionRef, draft: Event, about: int | None = None, expect: int | None = None) -> int:
    """An event that needs no decision."""
    about, expect = values.optional_whole(about, "about"), values.optional_whole(expect, "expect")

    def decide(head: Head, _fresh: bool) -> Change:
        commands.check_about(head.state, ref.name, about)
        commands.check_newest(head.state, ref.name, draft.kind, expect)
        return Change([replace(draft)])

    return write(ref, decide)


def append(ref: SessionRef, drafts: Sequence[MessageAppended], expect: int | None) -> int:
    key, expect = drafts[0].idempotency_key, values.optional_whole(expect, "expect")

    def decide(head: Head, fresh: bool) -> Change:
        mark = None if key is None else idempotency_mark(head.stream, key, max(head.state.version, 0) + 1)
        if mark and fresh and (taken := _taken(head, mark)):
            return Change(answer=_same_write(head, taken, drafts))
        if (merged := echoes.merge(head, drafts, expect)) is not None:
            retracts = any(isinstance(event, Retracted) for event in merged)
            return Change(merged, mark=mark and replace(mark, version=mark.version + retracts))
        commands.check_expected(head.state, ref.name, expect)
        return Change(commands.append(head.state, drafts), mark=mark)

    return write(ref, decide)


def claim(ref: SessionRef, draft: Claimed) -> bool:
    won = False

    def decide(head: Head, fresh: bool) -> Change:
        nonlocal won
        mark = claim_mark([*head.stream.lineage()][-1], draft.name, max(head.state.version, 0) + 1)
        won = not (fresh and _taken(head, mark))
        return Change([replace(draft)] if won else (), mark=mark)

    write(ref, decide)
    return won


def retract(ref: SessionRef, draft: Retracted, everything: bool, expect: int | None) -> tuple[int, Message | None]:
    """The new version and, unless `everything` went, the message that did."""
    expect, undone = values.optional_whole(expect, "expect"), None

    def decide(head: Head, _fresh: bool) -> Change:
        nonlocal undone
        commands.check_expected(head.state, ref.name, expect)
        keep, undone = 0, None
        if head.state.last and not everything:
            newest = head.tail[0] if head.tail else transcripts.page(head, None, 1)[0]
            keep, undone = newest.previous, msgspec.json.decode(newest.raw)
        return Change(commands.retract(head.state, draft, keep, lambda version: sessions.at(head, version).state))

    return write(ref, decide), undone


def reduce(ref: SessionRef, draft: Reduced) -> int:
    def decide(head: Head, _fresh: bool) -> Change:
        newest, surviving = transcripts.surviving(head, draft.through) if head.state.version >= 0 else (0, 0)
        return Change(commands.reduce(ref.name, draft, newest, surviving))

    return write(ref, decide)


def update_facts(ref: SessionRef, drafts: Sequence[ProfileUpdated], about: int | None = None) -> int:
    about = values.optional_whole(about, "about")

    def decide(head: Head, fresh: bool) -> Change:
        commands.check_about(head.state, ref.name, about)
        tenant, state = head.history.tenant, head.state
        if not state.shares_facts:
            forgetting = any(draft.forgotten for draft in drafts)
            profile = users.fold_for(head, tenant.folders.memory, None) if forgetting else {}
            return Change(facts.update(profile, drafts, None))
        assert state.user is not None
        if state.version < 0:
            user = _user_for(ref.tenant, state.user, drafts, fresh)
        else:
            user = None if fresh else users.cached(tenant, state.user)
            user = user if user and user.stream.id == head.owner else users.of_session(head)
        return Change(facts.update(user.profile, drafts, user.tip.revision), user) if user else Change()

    return write(ref, decide)


def update_user(ref: TenantRef, name: str, drafts: Sequence[ProfileUpdated]) -> None:
    """Facts set outside any conversation go to the user's own stream."""
    tenant = ref.ensure()

    def plan(fresh: bool) -> Plan[None]:
        user = _user_for(ref, name, drafts, fresh)
        events = facts.update(user.profile, drafts, user.tip.revision) if user else []
        if user is None or not events:
            return Plan(None)
        end = (user.tip.version, user.tip.link, user.tip.updated)
        return Plan(None, Batch(History(tenant, user.stream), end, user.stream.id, events, user))

    commits.commit(tenant, plan)


def idempotency_mark(session: Stream, key: str, version: int) -> Mark:
    return Mark(session.id, session.mark("idempotency", key), version)


def claim_mark(root: Stream, name: str, version: int) -> Mark:
    return Mark(root.id, root.mark("claim", name), version)


def _user_for(ref: TenantRef, name: str, drafts: Sequence[ProfileUpdated], fresh: bool) -> User | None:
    """Forgetting does not bring a user into being."""
    if all(draft.forgotten for draft in drafts):
        return users.current(ref.ensure(), name)
    return commits.ensure_user(ref.ensure(), name, fresh)


def _taken(head: Head, mark: Mark) -> int | None:
    """The version that took a mark."""
    if head.state.version < 0:
        return None
    tenant = head.history.tenant
    found = tenant.store.marks(tenant.id, [(mark.scope, mark.name)])
    return found[mark.scope, mark.name][1] if found else None


def _same_write(head: Head, version: int, drafts: Sequence[MessageAppended]) -> int:
    """The version that an earlier write with this idempotency key returned, if it held the same messages."""
    key, first = drafts[0].idempotency_key, head.history.event(version)
    if not isinstance(first, MessageAppended) or (first.idempotency_key != key and not first.masked):
        raise head.stream.tampered("the record of an idempotency key was changed", version)
    stored = list(head.history.read([(version, version + first.batch - 1)]))
    if not (_holds(stored, drafts) or _holds(stored, _as_merged(head, version, drafts))):
        raise ConflictError(
            f"session {head.stream.name!r}: idempotency key {key!r} was used for other messages at version {version}"
        )
    return version + first.batch - 1


def _as_merged(head: Head, version: int, drafts: Sequence[MessageAppended]) -> list[Event]:
    """The messages that these would have come to, as an echo in the write whose first message has this version."""
    before = version - 1 - isinstance(head.history.event(version - 1), Retracted)
    merged = echoes.merge(sessions.at(head, before), drafts, None) or ()
    return [event for event in merged if isinstance(event, MessageAppended)]


def _holds(stored: Sequence[Event], drafts: Sequence[Event]) -> bool:
    pairs = zip(stored, drafts, strict=True)
    return len(stored) == len(drafts) and all(a.masked or _content(a) == _content(b) for a, b in pairs)


def _content(event: Event) -> bytes:
    assert isinstance(event, MessageAppended)
    return msgspec.json.encode(event.message, order="sorted")
