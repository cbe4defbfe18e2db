"""Rebuilding projections, and keeping tables stored."""

import threading
from collections.abc import Collection, Iterator
from datetime import date
from itertools import islice

from convlog.domain import values
from convlog.domain.events import Event
from convlog.errors import InvalidInputError
from convlog.progress import Counter, Progress
from convlog.projecting import catalogue, feed, follow, plugins, rebuild
from convlog.projecting.follow import CaughtUp, Tenants
from convlog.projecting.plugins import Plugins
from convlog.projecting.projection import Table
from convlog.projecting.reports import Rebuilt, Status
from convlog.projecting.stored import StoredTable
from convlog.repository.handles import AllTenants, LogMethods


class Projections(LogMethods):
    """A stored table is plain text, so only `catch_up` and `follow` ever start one. They act on this log's tenant, or
    with `all_tenants` on every one.
    """

    _plugins: Plugins

    @property
    def projections(self) -> list[str]:
        """The names of the projections that this code has."""
        return self._plugins.names()

    def status(self) -> list[Status]:
        """Each projection's version and, if it is stored, its lag and error."""
        return catalogue.statuses(self._database, self._plugins, self._ref.find())

    def catch_up(self, name: str, *, all_tenants: bool = False, progress: Progress | None = None) -> CaughtUp:
        """Store a table and bring it up to date, once. A new version is built beside the old, and then swapped in."""
        return follow.catch_up(self._stored(name), self._tenants(all_tenants)(), Counter(progress))

    def follow(self, *names: str, all_tenants: bool = False, stop: threading.Event | None = None) -> None:
        """Keep tables stored and current. It blocks until `stop` is set or the log is closed.

        It outlasts a database outage or a failing projection, and reports them to the "convlog" logger.
        """
        if not names or not isinstance(stop, threading.Event | None):
            raise InvalidInputError("follow needs the name of at least one table, and stop must be a threading.Event")
        tables = [self._stored(name) for name in dict.fromkeys(names)]
        follow.follow(tables, self._tenants(all_tenants), stop or threading.Event())

    def rebuild(
        self, name: str, *, check: bool = False, all_tenants: bool = False, progress: Progress | None = None
    ) -> Rebuilt:
        """Derive again what is stored of a projection, while the application runs. If interrupted, call it again.

        With `check`, change nothing, and report where the stored view differs from the log.
        `progress` is told each number of events done.
        """
        tenants, counter, check = self._tenants(all_tenants)(), Counter(progress), values.flag(check, "check")
        return rebuild.rebuild(self._database, tenants, self._plugins, name, counter, check=check)

    def daily(self, name: str, column: str, *, since: date = date.min) -> dict[date, int | None]:
        """The sums of a stored table's column by its `day`, as far as it is stored: `daily("usage", "total")`.

        A day's sum is None if none of its rows has a value in that column.
        """
        if type(since) is not date:
            raise InvalidInputError(f"since must be a date, not {values.shown(since)}")
        name, column = values.name(name, "a projection's name"), values.name(column, "column")
        return catalogue.daily(self._database, self._ref.find(), name, column, since)

    def drop_table(self, name: str, *, version: int | None = None, all_tenants: bool = False) -> bool:
        """Stop storing a table, in one version or in all. False if it was not stored. Stop its followers first."""
        name, version = values.name(name, "a projection's name"), values.optional_whole(version, "version")
        return catalogue.drop(self._database, self._tenants(all_tenants)(), name, version)

    def feed(
        self, after: int = 0, *, kinds: Collection[str] | None = None, limit: int | None = None
    ) -> Iterator[tuple[int, Event]]:
        """The tenant's events so far, lazily, each with its position. Pass the last one seen as `after` to go on.

        An "erased" event says that all events with its `stream` are gone, and must leave your own views too.
        """
        after, tenant = values.whole(after, "after"), self._ref.find()
        limit = values.optional_whole(limit, "limit")
        if problem := plugins.kinds_problem(kinds, plugins.FEED_KINDS):
            raise InvalidInputError(problem)
        found = feed.Reader(tenant, kinds).events(after, self.position(), limit) if tenant else ()
        given = (each for each in found if each.shown or each.announces_removal)
        return islice(((each.position, self._plugins.upcast(each.named)) for each in given), limit)

    def position(self) -> int:
        """How far the feed has come. No event will be added at or before this position."""
        return feed.safe_end(tenant).position if (tenant := self._ref.find()) else 0

    def _stored(self, name: str) -> StoredTable:
        plugin = self._plugins.get(name)
        if not isinstance(plugin, Table):
            raise InvalidInputError(f"projection {name!r} is a fold, which is always current; only a table is stored")
        return StoredTable(self._database, plugin, self._plugins.upcast)

    def _tenants(self, everyone: bool) -> Tenants:
        if values.flag(everyone, "all_tenants"):
            return AllTenants(self._database)
        return lambda: [tenant] if (tenant := self._ref.find()) else []
