"""Everything that can be read from a session, now or at any point of its past."""

import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from datetime import datetime
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, overload

from convlog.conversations import differences
from convlog.conversations.differences import Difference
from convlog.domain import dialects, facts, values
from convlog.domain.dialects import Message
from convlog.domain.entries import Entry
from convlog.domain.events import Emitted, Event, ModelAnswered, ModelCalled, ProfileUpdated, Reduced
from convlog.domain.facts import Fact
from convlog.domain.feedback import Feedback
from convlog.domain.spending import Spend
from convlog.domain.state import State
from convlog.domain.tokens import estimate_tokens
from convlog.errors import InvalidInputError, NotFoundError
from convlog.projecting import plugins
from convlog.projecting.plugins import Plugins
from convlog.projecting.projection import Table
from convlog.recording import calls, outcomes, playback, totals
from convlog.recording.calls import Call
from convlog.recording.scopes import Client
from convlog.repository import sessions, transcripts, users
from convlog.repository.folding import USER_FACTS, FoldRunner
from convlog.repository.handles import SessionRef
from convlog.repository.heads import MAX_REACH, TYPICAL_REACH, Head
from convlog.repository.moments import Moment

if TYPE_CHECKING:
    import openai

_NOW = Moment()


class Past:
    """A read-only session. Every read asks the store, so what it returns is never stale."""

    def __init__(self, ref: SessionRef, plugins: Plugins, moment: Moment = _NOW) -> None:
        self._ref, self._plugins, self._moment = ref, plugins, moment

    def __repr__(self) -> str:
        at = "" if self._moment.version is None else f" at version {self._moment.version}"
        return f"<session {self.id!r}{at}>"

    @property
    def id(self) -> str:
        """The session's name within its tenant."""
        return self._ref.name

    @property
    def exists(self) -> bool:
        """Whether anything has been written to it."""
        return self._ref.current() is not None

    @property
    def version(self) -> int:
        """The number of its newest event. It is 0 until the first write."""
        return max(self._state().version, 0)

    @property
    def user(self) -> str | None:
        """The user whom the session belongs to. None if it is anonymous."""
        return self._state().user

    @property
    def title(self) -> str | None:
        """The title that `label` last set."""
        return self._state().title

    def at(self, point: int | datetime) -> "Past":
        """The session as it stood at a version, or at an instant that has a time zone."""
        moment, head = Moment.of(point, "at"), self._head()
        end = head.state.version if head else 0
        if moment.version is not None and moment.version > end:
            raise NotFoundError(f"session {self.id!r} has no version {moment.version}; it ends at {end}")
        moment = moment.fixed(head) if head else Moment(0, moment.micros)
        present = self._moment.instant(head) if head else self._moment.micros
        if moment.micros is not None and present is not None:  # a view of the past cannot see later than itself
            moment = Moment(moment.version, min(moment.micros, present))
        return Past(self._ref, self._plugins, moment)

    def messages(self, last: int | None = None) -> list[Message]:
        """The transcript: every message that was not retracted, as it was appended, or exactly the `last` so many."""
        if last is None:
            return [entry.message for entry in self.transcript()]
        head = self._head(min(values.whole(last, "last") + 2, MAX_REACH))
        return transcripts.last(head, last) if head else []

    def transcript(self, after: int = 0) -> Iterator[Entry]:
        """The transcript as entries, oldest first and lazily: all of it, or what stands `after` a version."""
        after, head = values.whole(after, "after"), self._head()
        return map(Entry.of, transcripts.oldest_first(head, after) if head else ())

    def difference(self, other: "Past") -> Difference:
        """Where this transcript and another first differ. Only the messages count, and not who wrote them or when."""
        if not isinstance(other, Past):
            raise InvalidInputError(f"other must be a session or a view of its past, not {values.shown(other)}")
        return differences.first(self._head(), other._head())

    def entries(self, before: int | None = None, limit: int = 50) -> list[Entry]:
        """The last `limit` messages before a version, oldest first. To page back, pass `before=page[0].version`."""
        before, limit = values.optional_whole(before, "before"), values.whole(limit, "limit")
        head = self._head()
        return [Entry.of(event) for event in transcripts.page(head, before, limit)] if head else []

    def window(
        self,
        last: int | None = None,
        *,
        tokens: int | None = None,
        counter: Callable[[Message], int] | None = None,
        where: Callable[[Message], object] | None = None,
        answering: Collection[str] = (),
        among: Container[int] | None = None,
        alternate: bool = False,
    ) -> list[Message]:
        """What to send to a model: the instructions, the summary, then the newest messages that fit both limits.

        A window that cuts history starts with the summary or a person's message, and keeps the person's newest message
        even beyond `last`. A tool call stays with its reasoning and its results. `counter` gives the tokens of one
        message. Messages that fail `where`, or whose versions are not `among` those given, are left out; a replaced
        message has the version of its replacement there. `answering` has the ids of open calls whose results you will
        send after the window. `alternate` joins neighbours of one role.
        """
        last, tokens = values.optional_whole(last, "last"), values.optional_whole(tokens, "tokens")
        if counter is not None and not callable(counter):
            raise InvalidInputError("counter must be a function from a message to its number of tokens")
        if where is not None and not callable(where):
            raise InvalidInputError("where must be a function that says whether a message is wanted")
        if not values.is_names(answering):
            raise InvalidInputError("answering must be a list of tool calls' ids")
        if among is not None and (not isinstance(among, Container) or isinstance(among, str)):
            raise InvalidInputError("among must be a set of versions")
        alternate = values.flag(alternate, "alternate")
        head = self._head(TYPICAL_REACH if last is None else min(last + 2, MAX_REACH))
        count = _checked(counter) if counter else estimate_tokens
        messages = transcripts.window(head, last, tokens, count, where, answering, among) if head else []
        return dialects.alternating(messages) if alternate else messages

    def summary(self) -> Reduced | None:
        """The summary that stands for older messages in the window, with the version that it runs `through`."""
        head = self._head()
        event = head.recent.event(head.state.summary) if head and head.state.summary else None
        assert isinstance(event, Reduced | None)
        return event

    def latest(self, kind: str, key: str | None = None) -> Emitted | None:
        """The newest event of one of your own kinds, or the newest that has a `key`, found without a scan."""
        kind, key, head = values.name(kind, "kind"), values.optional_name(key, "key"), self._head()
        if head is None or (newest := head.state.emitted.get(kind)) is None:
            return None
        found = head.history.event(newest) if key is None else head.history.keyed(kind, key, newest)
        event = found and self._plugins.upcast(found)
        assert isinstance(event, Emitted | None)
        return event

    def events(self, after: int | None = None, *, among: Iterable[int] | None = None) -> Iterator[Event]:
        """Its events, inherited ones too, oldest first and lazily. With `among`, it reads only those versions."""
        first = 0 if after is None else values.whole(after, "after") + 1
        head = self._head()
        last = head.state.version if head else -1
        ranges = [(first, last)]
        if among is not None:
            if not isinstance(among, Iterable):
                raise InvalidInputError("among must be a set of versions")
            versions = sorted({values.whole(version, "each version in among") for version in among})
            ranges = [(version, version) for version in versions if first <= version <= last]
        return map(self._plugins.upcast, head.history.read(ranges) if head else ())

    def calls(self) -> list[Call]:
        """Its recorded model calls, inherited ones too, oldest first."""
        head = self._head()
        return calls.of_session(head) if head else []

    def call(self, version: int | None = None) -> Call:
        """The call that has this version, or that produced this message. Otherwise it is the last one up to there."""
        version, head = values.optional_whole(version, "version"), self._head()
        if head is None:
            raise NotFoundError(f"there is no session {self.id!r} in tenant {self._ref.tenant.name!r}")
        return calls.behind(head, head.state.version if version is None else version)

    def outcome(self, call: int) -> ModelAnswered | None:
        """The event that ended the call with this version, if any. Unlike `call`, it reads no request or response."""
        call, head = values.whole(call, "call"), self._head()
        if head is None or call > head.version or not isinstance(head.recent.event(call), ModelCalled):
            raise NotFoundError(f"session {self.id!r} has no recorded call at version {call}")
        return outcomes.of(head, call)

    def usage(self) -> Spend:
        """The tokens and cost of all its calls that have ended, inherited ones too."""
        return totals.spend(self._head())

    def feedback_on(self, messages: Container[int]) -> list[Feedback]:
        """The feedback that stands on the messages with these versions, oldest first."""
        if not isinstance(messages, Container) or isinstance(messages, str):
            raise InvalidInputError("messages must be a set of versions")
        head = self._head()
        return totals.feedback_on(head, messages) if head else []

    @overload
    def playback(
        self, client: None = None, *, after: int = 0, asynchronous: Literal[False] | None = None
    ) -> "openai.OpenAI": ...
    @overload
    def playback(self, client: None = None, *, after: int = 0, asynchronous: Literal[True]) -> "openai.AsyncOpenAI": ...
    @overload
    def playback(self, client: Client, *, after: int = 0, asynchronous: None = None) -> Client: ...
    def playback(self, client: Any = None, *, after: int = 0, asynchronous: bool | None = None) -> Any:
        """A copy of `client` that answers from the calls `after` a version, and sends nothing.

        A request that differs from the recorded one raises `PlaybackError`. With no `client` it is an `openai` one,
        which by default is async if the log is.
        """
        after = values.whole(after, "after")
        return playback.client([call for call in self.calls() if call.version > after], client, asynchronous, self.id)

    def memory(self) -> dict[str, Any]:
        """The facts that this session sees, by name."""
        return facts.to_values(self._fold_facts(self._head(facts=True), USER_FACTS))

    def facts(self) -> dict[str, Fact]:
        """The facts that this session sees, by name, each with its source."""
        return facts.to_facts(self._fold_facts(self._head(facts=True), USER_FACTS))

    def fact_changes(self, after: int) -> list[ProfileUpdated]:
        """The events that set or forgot a fact since a version was written, in any of the user's sessions."""
        after, head = values.whole(after, "after"), self._head(facts=True)
        if head is None or after > head.state.version:
            return []
        return users.changes_after(head, after, self._moment.instant(head))

    def view(self, name: str, after: int | None = None) -> Any:
        """Any projection, for this session: a fold's value, or a table's rows. A table can start `after` a version."""
        if after is not None:
            return plugins.result(self._plugins.get(name), list(self.rows(name, after)))
        plugin, head = self._plugins.get(name), self._head()
        user = head.state.user if head else self._ref.user
        if isinstance(plugin, Table):
            events = head.history.upto(head.state.version) if head else ()
            rows = plugins.Tabulator(plugin, self._plugins.upcast).rows(events, self._ref.tenant.name, user)
            return plugins.result(plugin, rows)
        runner = self._plugins.runner(plugin).for_user(user)
        if plugin.scope == "user":
            state = self._fold_facts(head, runner)
        else:
            state = sessions.fold(head.history, head.state.version, runner).state if head else plugin.initial()
        return plugins.result(
            plugin, state, Past(self._ref, self._plugins, self._moment.fixed(head) if head else Moment(0))
        )

    def rows(self, name: str, after: int | None = None) -> Iterator[dict[str, Any]]:
        """A table's rows for the events after a version, lazily. They are as stored, without the table's `result`."""
        tenant = self._ref.tenant
        if not isinstance(plugin := self._plugins.get(name), Table):
            raise InvalidInputError(f"projection {name!r} is a fold, which has no rows; ask for its view")
        tabulator, head = plugins.Tabulator(plugin, self._plugins.upcast), self._head()
        first = 0 if after is None else values.whole(after, "after") + 1
        events = head.history.read([(first, head.state.version)]) if head else ()
        return (
            row for event in events for row in tabulator.rows([event], tenant.name, head.state.user if head else None)
        )

    def _head(self, reach: int = 0, *, facts: bool = False) -> Head | None:
        if self._moment is _NOW:
            return self._ref.current(reach, facts=facts)
        now = self._ref.current()
        return now and self._moment.head(now, reach)

    def _state(self) -> State:
        head = self._head()
        return head.state if head else State(user=self._ref.user)

    def _fold_facts(self, head: Head | None, runner: FoldRunner) -> Any:
        if head is not None:
            return users.fold_for(head, runner, self._moment.instant(head))
        return users.fold_named(self._ref.tenant.find(), self._ref.user, runner, self._moment.micros)


def _checked(counter: Callable[[Message], int]) -> Callable[[Message], int]:
    def count(message: Message) -> int:
        tokens = counter(message)
        if not isinstance(tokens, Real):
            raise InvalidInputError(f"counter must return a number of tokens, not a {type(tokens).__name__}")
        return math.ceil(tokens)

    return count
