"""Where a search looks: the stored table as far as it goes, and the log for the rest."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from convlog.domain.events import Event, MessageAppended
from convlog.errors import InvalidInputError
from convlog.projecting import concealing, feed
from convlog.projecting.columns import embeddings
from convlog.projecting.plugins import Plugins, Tabulator
from convlog.projecting.projection import Row, Table
from convlog.projecting.versions import Version, Versions, layout_of
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER
from convlog.search import queries, reading
from convlog.search.words import Words, message_text
from convlog.stores.contract import PAGE_ROWS
from convlog.stores.records import Span
from convlog.stores.tables import FOREVER, Scope

T = TypeVar("T")
Found = tuple[T, int, int, int, int]  # what a row holds; its event's position, stream and version; and its number

_STREAMS_A_PAGE = 200


class _Unstored(Table):
    """Stands in where the plug-in is not installed."""

    name, columns = "_search", {"words": Words}

    def rows(self, event: MessageAppended) -> Iterator[Row]:
        yield {"words": message_text(event.message)}


class Standing(NamedTuple):
    epoch: int  # rises with each erasure or redaction
    table: str | None = None
    position: int = 0  # how far that has come
    hashed: bool = False  # it holds hashes of terms

    def holds(self, earlier: "Standing") -> bool:
        """Whether the rows that were there then are still there."""
        return self._replace(position=earlier.position) == earlier and self.position >= earlier.position


class Searched:
    """A table, and its one column of words or of passages."""

    def __init__(self, plugins: Plugins, name: str) -> None:
        table = _Unstored() if name == "search" and name not in plugins.names() else plugins.get(name)
        if not isinstance(table, Table):
            raise InvalidInputError(f"projection {name!r} is a fold; only a table can be searched")
        self.layout, models = layout_of(table), embeddings(table.columns)
        found = [column for column, type in self.layout.columns.items() if type == "words" or column in models]
        if len(found) != 1:
            raise InvalidInputError(f"to be searched, table {name!r} needs exactly one Words or Embedding column")
        self.column, self.model = found[0], models.get(found[0])
        self._tabulator = Tabulator(table, plugins.upcast, words_as_text=True)
        self._index = list(table.columns).index(self.column)
        if self.model:
            self.model.require()

    def rows(self, event: Event) -> list[str | None]:
        """What each of an event's rows has in the searched column."""
        rows = self._tabulator.values(event) if isinstance(event, MessageAppended) else []
        return [row[self._index] for row in rows]

    def texts(self, event: Event) -> list[str]:
        return [text for text in self.rows(event) if text is not None]

    def standing(self, tenant: Tenant) -> Standing:
        """Of the tables that this code can use, the one that has come furthest."""
        epoch, versions = feed.epoch(tenant), Versions(tenant.store, self.layout.name)
        best = Standing(epoch)
        for version in versions.all().values():
            mine = version.number == self.layout.version
            cursor = versions.cursor(version.number, tenant.id) if mine or self._replaces(version) else None
            if cursor and versions.exists(version):
                if mine:
                    version.require(self.layout)
                if cursor.position >= best.position:
                    best = Standing(epoch, version.table, cursor.position, version.layout.hashed)
        return best

    def _replaces(self, version: Version) -> bool:
        """Whether it is this table as it was before its terms were hashed, which serves until the swap."""
        plain = replace(self.layout, version=self.layout.version - 1, hashed=False)
        return self.layout.hashed and version.layout == plain


class Sources:
    """One user's sessions, or a whole tenant's. `stored` is their part of the table, if there is one."""

    def __init__(self, tenant: Tenant, searched: Searched, standing: Standing, user: str | None) -> None:
        self._tenant, self.searched, self.tables = tenant, searched, tenant.store.tables
        self.stored: Scope | None = None
        self._hashed = standing.hashed
        ids = self._streams(user, standing.position)
        if standing.table is None:
            self._tails = dict.fromkeys(ids, 0)  # the first version that each stream has beyond the table
            return
        self._tails, stale = {}, set()  # a redaction deleted these streams' rows, and they are not yet derived again
        for page in pages(ids, _STREAMS_A_PAGE):
            for id, first, redacted in queries.ends_beyond(tenant, page, standing.position):
                self._tails[id] = 0 if redacted else first
                if redacted:
                    stale.add(id)
        streams = None if user is None else [id for id in ids if id not in stale]
        width = concealing.TERM_WIDTH if standing.hashed else 0
        self.stored = Scope(standing.table, searched.column, tenant.id, standing.position, streams, [*stale], width)

    def spellings(self, terms: Sequence[str]) -> list[list[str]]:
        """Each way in which the stored table's rows may have these terms."""
        return concealing.spellings(self._tenant, terms) if self._hashed else [list(terms)]

    def users_words(self, terms: Sequence[str]) -> Iterator[tuple[str, int, int, int]]:
        """One user's rows, among them all that have any of some terms.

        Scanning the user's rows costs what the user holds, where an index costs what the store holds.
        """
        if (scope := self.stored) and scope.streams:
            for page in pages(scope.streams, _STREAMS_A_PAGE):
                yield from self.tables.words(scope._replace(streams=page, any_of=terms if self._hashed else ()))

    def unstored(self, sift: Callable[[str], T | None]) -> Iterator[Found[T]]:
        """What `sift` makes of each text that the table lacks, unless that is None."""
        sifted = (
            (kept, stream, event.version, row)
            for stream, event in self._events()
            for row, text in enumerate(self.searched.rows(event))
            if text is not None and (kept := sift(text)) is not None
        )
        for page in pages(sifted, PAGE_ROWS):
            positions = queries.positions_of(self._tenant, [(stream, version) for _, stream, version, _ in page])
            for (kept, stream, version, row), position in zip(page, positions, strict=True):
                yield kept, position, stream, version, row

    def _streams(self, user: str | None, after: int) -> list[int]:
        """A user's sessions, or else the streams that have events after a position."""
        tenant = self._tenant
        if user is None:
            return queries.streams_since(tenant, after)
        owner = tenant.find(USER, user, "")
        return tenant.store.directory.sessions_of(tenant.id, owner[0].id) if owner else []

    def _events(self) -> Iterator[tuple[int, Event]]:
        """The events of the sessions' tails."""
        for page in pages(self._tails, _STREAMS_A_PAGE):
            spans = [Span(id, self._tails[id], FOREVER) for id in page]
            yield from reading.events(self._tenant, reading.sessions(self._tenant, page), spans)
