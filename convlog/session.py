"""A conversation that can be written to."""

import uuid
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any, TypeVar

from msgspec.structs import replace

from convlog.conversations import alternatives, switching
from convlog.conversations.branches import Branches
from convlog.domain import commands, drafting, tools, values
from convlog.domain.commands import Command, Meta
from convlog.domain.dialects import Message
from convlog.domain.drafting import sign
from convlog.domain.entries import Entry
from convlog.domain.events import Assigned, Claimed, Deleted, Event, Forked, Switched
from convlog.domain.tools import Approval
from convlog.errors import InvalidInputError
from convlog.past import Past
from convlog.privacy import deletion
from convlog.recording import clients, copies, rerun
from convlog.recording.calls import Call
from convlog.recording.methods import SessionRecorder
from convlog.recording.scopes import Target
from convlog.repository import approvals, expectations, families, listing, screening, transcripts, writes
from convlog.repository.changes import Change
from convlog.repository.listing import SessionInfo
from convlog.repository.moments import Moment

C = TypeVar("C", bound=Command[Any])


def session_id(id: str | None) -> str:
    """The id that was given, checked, or a new one."""
    return uuid.uuid4().hex if id is None else values.name(id, "a session's id")


class Session(Past, SessionRecorder):
    """A handle on one session. It is cheap to make and safe to share between threads.

    Every write is durable when it returns, and takes `actor` (who did it) and `meta` (any JSON object).
    All but `pop`, `claim`, `fork`, `delete` and those on approvals return the new version.
    """

    def append(
        self,
        *messages: Any,
        expect: int | None = None,
        idempotency_key: str | None = None,
        actor: str | None = None,
        meta: Meta = None,
        time: datetime | None = None,
    ) -> int:
        """Add one or more messages, or one list of them, atomically.

        With `expect`, raise `ConflictError` if the transcript changed after that version. A repeat of an
        `idempotency_key` writes nothing and returns what the first write did. `time` is when an imported message
        was said. Messages that repeat the turn which a recorded call has just written are not doubled.
        """
        command = commands.append(
            *messages, expect=expect, idempotency_key=idempotency_key, actor=actor, meta=meta, time=time
        )
        return copies.append(self._ref, command)

    def write(self, *changes: Command[Event], unchanged_since: int | None = None) -> int:
        """Carry out several commands from `convlog.commands` in one write, which is stored whole or not at all.

        Each command sees what those before it did, but its `expect` refers to the session before the write. With
        `unchanged_since`, raise `ConflictError` if the session has any event at all after that version.
        """
        since = values.optional_whole(unchanged_since, "unchanged_since")
        first, *rest = checked = commands.checked_together(changes)
        if isinstance(first, commands.Append) and not rest:
            step = copies.unless_recorded(first)
            version = writes.write(self._ref, step, unchanged_since=since).version
            return step.first_written or version

        def in_turn(change: Change) -> Iterator[Command[Event]]:
            for command in expectations.as_before_the_write(change, checked):
                yield from (
                    copies.unless_recorded(command)(change) if isinstance(command, commands.Append) else [command]
                )

        return writes.write(self._ref, in_turn, unchanged_since=since).version

    def masked(self, command: C) -> C:
        """A command with its drafts as this log's detectors would store them. It writes nothing."""
        commands.checked_together([command])
        drafts = screening.as_stored(self._ref.tenant.database, command.drafts)
        return command if drafts is command.drafts else replace(command, drafts=drafts)

    def undo(self, *, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> int:
        """Retract the last message, if there is one, and withdraw the facts that rest on it. It stays in the log."""
        return self._write(commands.undo(expect=expect, actor=actor, meta=meta))

    def pop(self, *, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> Message | None:
        """Retract the last message and return it. Two callers never get the same one, and no fact is withdrawn."""
        command, last = commands.retract(None, expect=expect, actor=actor, meta=meta), list[Message]()

        def note_the_last(change: Change) -> list[Command[Event]]:
            last[:] = transcripts.last(change.head, 1)
            return [command]

        writes.write(self._ref, note_the_last)
        return last[0] if last else None

    def rewind(self, to: int, *, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> int:
        """Retract every message after a version, and withdraw the facts that rest on them. They stay in the log.

        The version that `replace` returned stands for the message that it replaced.
        """
        return self._write(commands.rewind(to, expect=expect, actor=actor, meta=meta))

    def remove(self, version: int, *, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> int:
        """Take one message out of the transcript, and leave those after it as they are. It stays in the log."""
        return self._write(commands.remove(version, expect=expect, actor=actor, meta=meta))

    def replace(
        self, version: int, message: Any, *, expect: int | None = None, actor: str | None = None, meta: Meta = None
    ) -> int:
        """Put another message in one's place, under the same version. The old one stays in the log."""
        return self._write(commands.replace(version, message, expect=expect, actor=actor, meta=meta))

    def clear(self, *, expect: int | None = None, actor: str | None = None, meta: Meta = None) -> int:
        """Retract every message, instructions too. They stay in the log."""
        return self._write(commands.clear(expect=expect, actor=actor, meta=meta))

    def reduce(
        self, through: int, summary: str, *, read_at: int | None = None, actor: str | None = None, meta: Meta = None
    ) -> int:
        """Let a summary stand, in the window, for the messages up to a version.

        Raises `ConflictError` if one of them was retracted, replaced or removed after `read_at`, which is the session's
        version when you read them. By default that is `through`.
        """
        return self._write(commands.reduce(through, summary, read_at=read_at, actor=actor, meta=meta))

    def remember(
        self, facts: Mapping[str, Any], *, about: int | None = None, actor: str | None = None, meta: Meta = None
    ) -> int:
        """Set facts about the user. `about` is the version of the message that supports them."""
        return self._write(commands.remember(facts, about=about, actor=actor, meta=meta))

    def forget(self, *names: str, about: int | None = None, actor: str | None = None, meta: Meta = None) -> int:
        """Remove facts, wherever they were learned. A name that is not known changes nothing."""
        return self._write(commands.forget(*names, about=about, actor=actor, meta=meta))

    def label(
        self,
        *,
        title: str | None = None,
        archived: bool | None = None,
        family: bool = False,
        actor: str | None = None,
        meta: Meta = None,
    ) -> int:
        """Set the title ("" removes it), whether it is archived, or both. `family` does it in every branch."""
        if values.flag(family, "family"):
            return switching.label(self._ref, sign(drafting.draft_label(title, archived), actor, meta))
        return self._write(commands.label(title=title, archived=archived, actor=actor, meta=meta))

    def emit(
        self,
        kind: str,
        data: Any = None,
        *,
        key: str | None = None,
        protocol: Collection[str] = (),
        about: int | None = None,
        schema: int = 1,
        expect: int | None = None,
        actor: str | None = None,
        meta: Meta = None,
    ) -> int:
        """Log an event of your own. Its `kind` needs a dot, like "shop.feedback", and is stored in the clear.

        `latest(kind, key)` finds the newest that has a `key`. `protocol` names the fields of `data` that hold nobody's
        words, which redaction spares. With `expect`, raise `ConflictError` if another of this kind was logged after
        that version.
        """
        options: dict[str, Any] = {"key": key, "protocol": protocol, "about": about, "schema": schema, "expect": expect}
        return self._write(commands.emit(kind, data, **options, actor=actor, meta=meta))

    def feedback(
        self,
        version: int,
        score: float | None = None,
        *,
        comment: str | None = None,
        name: str = "rating",
        author: str | None = None,
        actor: str | None = None,
        meta: Meta = None,
    ) -> int:
        """Give a message a score, a comment or both. True counts as 1 and False as 0.

        It takes the place of the same author's earlier feedback on that message under the same `name`. The `author`
        is by default the `actor`.
        """
        return self._write(
            commands.feedback(version, score, comment=comment, name=name, author=author, actor=actor, meta=meta)
        )

    def withdraw_feedback(
        self,
        version: int,
        *,
        name: str = "rating",
        author: str | None = None,
        actor: str | None = None,
        meta: Meta = None,
    ) -> int:
        """Take back an author's feedback on a message. It stays in the log."""
        return self._write(commands.withdraw_feedback(version, name=name, author=author, actor=actor, meta=meta))

    def claim(self, name: str, *, actor: str | None = None, meta: Meta = None) -> bool:
        """True the first time that a name is claimed in this session, its ancestors or any of their forks."""
        draft = sign(Claimed(name=values.name(name, "a claim's name")), actor, meta)
        return bool(writes.write(self._ref, commands.Claim([draft])).decided)

    def request_approval(
        self,
        tool: str,
        arguments: Any = None,
        *,
        id: str | None = None,
        reason: str | None = None,
        actor: str | None = None,
        meta: Meta = None,
    ) -> Approval:
        """Ask a person to allow one run of a tool with these arguments.

        Asking again under the same `id`, here or in a fork, writes nothing and tells how that approval stands.
        """
        draft = tools.draft_request(tool, arguments, uuid.uuid4().hex[:12] if id is None else id, reason)
        self._write(commands.RequestApproval([sign(draft, actor, meta)]))
        return self.approval(draft.id)

    def approve(self, id: str, *, actor: str, comment: str | None = None, meta: Meta = None) -> Approval:
        """Allow the run. `actor` is who decided. A second decision raises `ApprovalError`."""
        return self._decide(id, True, actor, comment, meta)

    def deny(self, id: str, *, actor: str, comment: str | None = None, meta: Meta = None) -> Approval:
        """Refuse the run. `actor` is who decided. A second decision raises `ApprovalError`."""
        return self._decide(id, False, actor, comment, meta)

    def approval(self, id: str) -> Approval:
        """How an approval of this fork family stands."""
        return approvals.require(self._ref.require(), values.name(id, "an approval's id"))[0]

    def approvals(self) -> list[Approval]:
        """The approvals of this fork family, whatever their status, oldest first."""
        head = self._ref.current()
        return approvals.of_family(head) if head else []

    def start_tool(
        self,
        tool: str,
        arguments: Any = None,
        *,
        call_id: str | None = None,
        approval: str | None = None,
        actor: str | None = None,
        meta: Meta = None,
    ) -> int:
        """Log that a tool is about to run. The transcript is left alone.

        With the id of an `approval` it spends that, or raises `ApprovalError`, and then the tool must not run.
        """
        return self._write(
            commands.StartTool([sign(tools.draft_start(tool, arguments, call_id, approval), actor, meta)])
        )

    def finish_tool(
        self, started: int, result: Any = None, *, error: str | None = None, actor: str | None = None, meta: Meta = None
    ) -> int:
        """Log how a tool ended. `started` is the version that `start_tool` returned."""
        draft = sign(tools.draft_finish(started, result, error), actor, meta)
        if self._ref.cached() is None:
            self._ref.require()
        return self._write(commands.FinishTool([draft]))

    def assign(self, user: str, *, actor: str | None = None, meta: Meta = None) -> int:
        """Give an anonymous session, and its whole fork family, a user. The facts learned in it become theirs."""
        families.assign(self._ref, commands.Assign([sign(Assigned(user=values.name(user, "user")), actor, meta)]))
        return switching.settle_facts(self._ref, actor)

    def fork(
        self,
        at: int | datetime | None = None,
        *,
        before: int | None = None,
        id: str | None = None,
        sandbox: bool = False,
        actor: str | None = None,
        meta: Meta = None,
    ) -> "Session":
        """Branch off now, `at` a version or instant, or just `before` a message. Nothing is copied.

        `at` gives the session as it was then. `before` also repeats any later replacements and removals of the messages
        that it keeps. Facts learned in a `sandbox` stay in it, and it sees the user's facts as they were at the fork
        point.
        """
        values.flag(sandbox, "sandbox")
        if before is not None:
            if at is not None:
                raise InvalidInputError("fork takes at or before, not both")
            at = values.whole(before, "before", 1) - 1
        moment = Moment() if at is None else Moment.of(at, "at")
        command = commands.Fork([sign(Forked(id=session_id(id), parent=self.id), actor, meta)], sandbox)
        return Session(families.fork(self._ref, command, moment, before=before or 0), self._plugins)

    def rerun(
        self, version: int, client: object, *, model: str, id: str | None = None, actor: str | None = None
    ) -> Call:
        """Send the request of `call(version)` to another model, in a new trial fork. No tool is run.

        `client` is a sync client of the SDK for the call's API. Returns the new call, whose `session` is the
        fork and whose `error` says if the model failed.
        """
        clients.module_for(client)  # refuses a client that cannot be recorded
        call = self.call(version)
        again = rerun.request(call, client, values.name(model, "model"))
        fork = Session(rerun.trial(self._ref, call, session_id(id), actor), self._plugins)
        rerun.send(call, again, client, fork._target(), actor)
        return fork.call()

    def delete(
        self, *, family: bool = False, unchanged_since: int | None = None, actor: str | None = None, meta: Meta = None
    ) -> str | None:
        """Take the session and its facts from the application, and free its id. `family` takes every branch too.

        It stays stored until `expire` erases it. Returns an opaque id, by which holds, exports, redaction and erasure
        still reach it, or None if the session has not started. `unchanged_since` is as in `write`.
        """
        since = values.optional_whole(unchanged_since, "unchanged_since")
        return deletion.delete(
            self._ref, sign(Deleted(), actor, meta), since, self._plugins, values.flag(family, "family")
        )

    def info(self) -> SessionInfo:
        """Its entry in `log.sessions()`."""
        return listing.of_session(self._ref.require())

    def family(self) -> list[SessionInfo]:
        """The session that this one descends from and all of that one's forks, oldest first."""
        return listing.of_family(self._ref.require())

    def alternatives(self, version: int) -> list[Entry]:
        """The entries that stand in a message's place in any branch, its own among them, oldest first.

        The `session` of each other one is a branch that has it. Sandboxes and deleted branches are left out.
        """
        return alternatives.find(self._ref.require(), values.whole(version, "version"))

    def current_branch(self) -> str:
        """The id of its family's current branch: the last that was switched to, or else the oldest."""
        head = self._ref.require()
        return Branches(head.history.tenant).families([head.stream.root])[head.stream.root].current.handle

    def switch(self, *, actor: str | None = None, meta: Meta = None) -> int:
        """Make this the current branch of its family.

        Facts that rest on messages of other branches are withdrawn, and those that rest on this one's are restored.
        """
        return switching.switch(self._ref, sign(Switched(number=0), actor, meta))

    def _target(self) -> Target:
        return Target(self._ref.tenant.name, self.id, lambda: self._ref)

    def _write(self, command: Command[Event]) -> int:
        return writes.write(self._ref, command).version

    def _decide(self, id: str, approved: bool, actor: str, comment: str | None, meta: Meta) -> Approval:
        """The decision is written beside the request, so that the two are listed and erased together."""
        draft = sign(tools.draft_decision(id, approved, actor, comment), actor, meta)
        head = self._ref.require()
        _, asker = approvals.require(head, id)
        families.write_to_member(self._ref.tenant, asker, commands.DecideApproval([draft]))
        return self.approval(id)
