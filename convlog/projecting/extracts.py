"""A table's rows for one session or for many, computed from the log."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any

from convlog.domain import values
from convlog.domain.events import Event
from convlog.errors import InvalidInputError, NotFoundError
from convlog.progress import Progress
from convlog.projecting import arrow, plugins
from convlog.projecting.plugins import Plugins, Tabulator
from convlog.projecting.projection import Row, Table
from convlog.repository import listing
from convlog.repository.handles import LogMethods, SessionRef
from convlog.repository.heads import Head
from convlog.repository.history import History
from convlog.repository.paging import pages
from convlog.repository.sessions import load
from convlog.sealing.streams import DELETED, USER

_EVENTS_AT_ONCE, _SESSIONS_AT_ONCE = 64, 200


class Extracts(LogMethods):
    _plugins: Plugins

    def columns(self, table: str) -> list[str]:
        """The names of a table projection's columns, with those that convlog adds."""
        return [*plugins.ADDED_COLUMNS, *self._table(table).columns]

    def rows(self, table: str, session: str) -> list[Row]:
        """A table's rows for a session: what `view()` gives if that is rows, or else the rows that it is made from."""
        return list(self.all_rows(table, sessions=[values.name(session, "session")]))

    def all_rows(
        self,
        table: str,
        *,
        sessions: Iterable[str] | None = None,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Row]:
        """As `rows`, lazily, for some `sessions` or else for all, in which case an inherited row comes only once.

        All includes the deleted sessions if the table keeps their rows. The time of a row's event is from `since`, and
        before `until`. `progress` is told each session's number of rows.
        """
        plugin, period, user = self._table(table), values.period(since, until), values.optional_name(user, "user")
        if isinstance(sessions, str) or not isinstance(sessions, Iterable | None):
            raise InvalidInputError(f"sessions must be a list of ids, not {values.shown(sessions)}")
        heads: Iterable[Head]
        if sessions is None:
            heads = self._heads(user, since)
            if plugin.keeps_deleted:
                heads = _each_once(chain(heads, self._deleted(user, since)))
        else:
            heads = (SessionRef(self._ref, values.name(id, "session"), user).require() for id in sessions)
        extract = _Extract(plugin, Tabulator(plugin, self._plugins.upcast), self._ref.name, self.columns(table))
        return extract.rows(heads, period if since or until else None, sessions is not None, progress)

    def batches(
        self,
        table: str,
        *,
        sessions: Iterable[str] | None = None,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        progress: Progress | None = None,
    ) -> Any:
        """As `all_rows`, as a `pyarrow.RecordBatchReader` with typed columns. It needs the `parquet` extra."""
        rows = self.all_rows(table, sessions=sessions, user=user, since=since, until=until, progress=progress)
        return arrow.reader(self._table(table), rows)

    def _heads(self, user: str | None, since: datetime | None) -> Iterator[Head]:
        """The sessions that were written to since a time, oldest first, without any that go while they are listed."""
        tenant = self._ref.find()
        for info in listing.oldest(tenant, user, *values.period(since, None)) if tenant else ():
            with suppress(NotFoundError):
                head = SessionRef(self._ref, info.id, None).require()
                if user in (None, head.state.user):
                    yield head

    def _deleted(self, user: str | None, since: datetime | None) -> Iterator[Head]:
        """The same of the sessions that are deleted and not yet erased, in no order."""
        if (tenant := self._ref.find()) is None:
            return
        directory, (first, _) = tenant.store.directory, values.period(since, None)
        if user is None:
            found = directory.deleted(tenant.id, _SESSIONS_AT_ONCE)
        else:
            owner = tenant.find(USER, user, "")
            ids = directory.sessions_of(tenant.id, owner[0].id) if owner else []
            found = (directory.rows(tenant.id, page) for page in pages(ids, _SESSIONS_AT_ONCE))
        for row in chain.from_iterable(found):
            with suppress(NotFoundError):
                if row.type == DELETED and row.tip.updated >= first:
                    head = load(History(tenant, tenant.with_ancestors(row)), row)
                    if user in (None, head.state.user):
                        yield head

    def _table(self, name: str) -> Table:
        plugin = self._plugins.get(name)
        if not isinstance(plugin, Table):
            raise InvalidInputError(f"projection {name!r} is a fold, which has no rows")
        return plugin


def _each_once(heads: Iterable[Head]) -> Iterator[Head]:
    """A session that is deleted after it was read comes up again among the deleted ones."""
    seen = set[int]()
    for head in heads:
        if head.stream.id not in seen:
            seen.add(head.stream.id)
            yield head


class _Extract:
    def __init__(self, table: Table, tabulator: Tabulator, tenant: str, columns: list[str]) -> None:
        self._table, self._tabulator, self._tenant, self._columns = table, tabulator, tenant, set(columns)

    def rows(
        self, heads: Iterable[Head], period: tuple[int, int] | None, inherited: bool, progress: Progress | None
    ) -> Iterator[Row]:
        def is_due(event: Event) -> bool:
            return period is None or period[0] <= values.to_micros(event.time, "time") < period[1]

        for head in heads:
            count, first = 0, 0 if inherited else head.stream.base + 1
            for row in self._of_session(head, first, is_due):
                count += 1
                yield row
            if progress:
                progress(count)

    def _of_session(self, head: Head, first: int, is_due: Callable[[Event], bool]) -> Iterator[Row]:
        """Only a table that has a `result` needs all of a session's rows at once."""
        user, last = head.state.user, head.state.version
        if type(self._table).result is Table.result:
            for page in pages(filter(is_due, head.history.read([(first, last)])), _EVENTS_AT_ONCE):
                yield from self._tabulator.rows(page, self._tenant, user)
            return
        unwanted = set[int]()

        def noted(event: Event) -> Event:
            if event.version < first or not is_due(event):
                unwanted.add(event.version)
            return event

        rows = self._tabulator.rows(map(noted, head.history.upto(last)), self._tenant, user)
        result = plugins.result(self._table, [dict(row) for row in rows])
        fits = isinstance(result, list) and all(isinstance(row, dict) and row.keys() == self._columns for row in result)
        yield from (row for row in (result if fits and result else rows) if row["version"] not in unwanted)
