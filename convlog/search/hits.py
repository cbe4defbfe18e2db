"""Turns hints into hits: each is read again from the log, and must be a message that still stands."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from convlog.domain.entries import Entry
from convlog.domain.events import MessageAppended
from convlog.domain.transcript import Edits
from convlog.repository import sessions, transcripts
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import DELETED
from convlog.search import reading
from convlog.search.excerpts import Excerpt
from convlog.search.filters import Filter
from convlog.search.sources import Searched
from convlog.stores.records import Span, StreamRow
from convlog.stores.tables import Hint

_READ_AT_ONCE = 500

Show = Callable[[MessageAppended, Hint], Excerpt]
Fits = Callable[[MessageAppended], bool]


class Hit(Entry, frozen=True, kw_only=True):
    """A message that was found. Its `session` is the one that wrote it or, if that lost it, a fork that has it."""

    user: str | None
    score: float  # higher is better; by meaning, it is the cosine similarity
    title: str | None  # that session's
    excerpt: Excerpt


class Hits(list[Hit]):
    """A search's hits, best first. `more` is true if `limit` left some out."""

    more = False


class SearchRequest(NamedTuple):
    text: str
    user: str | None
    limit: int
    exclude: str | None
    sandboxes: bool
    filter: Filter


class Judge:
    """Decides from the log which of a search's hints are hits."""

    def __init__(self, tenant: Tenant, searched: Searched, request: SearchRequest) -> None:
        self._tenant, self._searched, self._request = tenant, searched, request
        self._excluded = None if request.exclude is None else sessions.current(tenant, request.exclude)
        self._records: dict[int, StreamRow] = {}  # of the sessions that were last asked about
        self._heads: dict[int, Head | None] = {}
        self._forks: dict[int, list[StreamRow]] = {}
        self._edits: dict[int, Edits] = {}
        self._retracted: dict[int, list[range]] = {}

    def best(self, ranked: Callable[[int], Sequence[Hint]], fits: Fits, show: Show) -> Hits:
        """`ranked` gives the best so many hints. It is asked for more until enough of them hold, or none is left."""
        hits, passes = Hits(), self._request.filter.passes
        for hint, event in self._candidates(ranked):
            if passes(event, self._searched.texts) and (head := self._holder(hint.stream, event)) and fits(event):
                if len(hits) == self._request.limit:
                    hits.more = True
                    break
                event.session = head.stream.name
                entry, user, title = asdict(Entry.of(event)), head.state.user, head.state.title
                hits.append(Hit(**entry, user=user, score=hint.score, title=title, excerpt=show(event, hint)))
        return hits

    def _candidates(self, ranked: Callable[[int], Sequence[Hint]]) -> Iterator[tuple[Hint, MessageAppended]]:
        """Each message's best hint with its event, best first. Events are read in bulk: a filter may refuse most."""
        seen, limit = set[tuple[int, int]](), self._request.limit
        count, size = min(4 * limit + 1, 2**31), min(limit + 1, _READ_AT_ONCE)
        while True:
            hints = ranked(count)
            page: dict[tuple[int, int], Hint] = {}
            for hint in hints:
                if (place := (hint.stream, hint.version)) not in seen:
                    seen.add(place)
                    page[place] = hint
                if page and (len(page) == size or hint is hints[-1]):
                    yield from self._read(page)
                    page, size = {}, min(2 * size, _READ_AT_ONCE)
            if len(hints) < count:
                return
            count *= 8

    def _read(self, page: dict[tuple[int, int], Hint]) -> Iterator[tuple[Hint, MessageAppended]]:
        self._records = reading.sessions(self._tenant, {stream for stream, _ in page})
        spans = [Span(stream, version, version) for stream, version in page]
        for stream, event in reading.events(self._tenant, self._records, spans):
            if isinstance(event, MessageAppended):
                yield page[stream, event.version], event

    def _holder(self, stream: int, event: MessageAppended) -> Head | None:
        """The first session in which a message of this stream stands."""
        writer, version = self._head(stream), event.version
        if writer is None or not _has(writer, stream, version):
            return None
        if self._excluded and _has(self._excluded, stream, version):
            return None
        for head in self._holders(writer, version):
            searched = head.state.sandbox is None or self._request.sandboxes
            if searched and self._stands(head, event.place) and self._is_current(head, event):
                return head
        return None

    def _holders(self, writer: Head, version: int) -> Iterator[Head]:
        """The session that wrote a message, and then the forks that inherit it, but for those that are deleted."""
        if not writer.stream.deleted:
            yield writer
        root, tenant = writer.stream.root, self._tenant
        if root not in self._forks:
            rows = tenant.store.directory.family(tenant.id, root)
            self._forks[root] = sorted(
                (row for row in rows if not row.is_gone), key=lambda row: (row.tip.updated, row.id), reverse=True
            )
        for row in self._forks[root]:
            if row.base >= version and (head := self._head(row.id)) and _has(head, writer.stream.id, version):
                yield head

    def _stands(self, head: Head, version: int) -> bool:
        """One look at a session's retractions shows a whole range of versions to be gone, which is remembered."""
        gone = self._retracted.setdefault(head.stream.id, [])
        if head.state.retracted > version and not any(version in versions for versions in gone):
            gone.append(range(transcripts.surviving(head, version) + 1, version + 1))
        return not any(version in versions for versions in gone)

    def _is_current(self, head: Head, event: MessageAppended) -> bool:
        """Whether the message was neither removed nor replaced since."""
        if head.stream.id not in self._edits:
            self._edits[head.stream.id] = transcripts.edits_after(head, 0)
        return self._edits[head.stream.id].source(event.place) == event.version

    def _head(self, stream: int) -> Head | None:
        if stream not in self._heads:
            self._heads[stream] = self._load(stream)
        return self._heads[stream]

    def _load(self, stream: int) -> Head | None:
        """None unless it is one of this tenant's sessions. Its own events must say that it is the user's."""
        tenant = self._tenant
        if (row := self._records.get(stream) or reading.sessions(tenant, [stream]).get(stream)) is None:
            return None
        if row.type == DELETED:
            head: Head | None = sessions.load(History(tenant, tenant.with_ancestors(row)), row)
        else:
            head = sessions.current(tenant, tenant.open(row).name)
        if head is None or head.stream.id != stream:
            return None
        if self._request.user not in (None, head.state.user):
            raise head.stream.tampered("it is filed under another user")
        return head


def _has(head: Head, stream: int, version: int) -> bool:
    """Whether this stream's event is in a session's history."""
    return 0 <= version <= head.state.version and head.history.holder(version).id == stream
