"""Finds projections, checks them, and runs them so that a failure names the projection and the event."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import EntryPoints, entry_points
from typing import Any

import msgspec

from convlog.domain import events as all_events
from convlog.domain import values
from convlog.domain.events import Administered, Emitted, Erased, Event, ProfileUpdated
from convlog.errors import Error, InvalidInputError, NotFoundError, ProjectionError
from convlog.projecting import owners
from convlog.projecting.columns import COLUMNS, column, columns_of
from convlog.projecting.projection import Fold, Row, Table
from convlog.projecting.upcasts import Steps, Upcasts

GROUP = "convlog.projections"
OWN_PACKAGE = "convlog_projections."
ADDED_COLUMNS = ("tenant", "session", "version")
_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_KINDS = {kind for each in vars(all_events).values() if isinstance(kind := getattr(each, "kind", None), str)}
_KINDS -= {Administered.kind, Erased.kind}  # no session that can be read holds these
FEED_KINDS = {*_KINDS, Erased.kind}

# What Postgres allows. It would refuse only once the table is stored, and not say which event was at fault.
_RESERVED_COLUMNS = (*ADDED_COLUMNS, "cmax", "cmin", "ctid", "tableoid", "xmax", "xmin")
_MAX_COLUMNS = 200  # a row must fit in 8 KB once its long values are moved out
_MAX_INDEXED_COLUMNS = 32
_MAX_INDEXED_BYTES = 2300  # of 2,704, which include headers and padding

Plugin = Fold | Table
Given = Plugin | type[Fold] | type[Table]


class Plugins:
    """An installed plug-in is imported when first named, so a broken one stops only those who ask for it."""

    def __init__(self, given: Iterable[Given], upcasts: Steps | None = None) -> None:
        if not isinstance(given, Iterable):
            raise InvalidInputError(f"projections must be a list, not {values.shown(given)}")
        own_first = sorted(_entry_points(GROUP), key=lambda entry: not entry.value.startswith(OWN_PACKAGE))
        self._installed = {entry.name: entry for entry in own_first}  # so another package's takes a built-in one's name
        self._loaded: dict[str, Plugin] = {}
        self.upcast = Upcasts(upcasts)
        for plugin in map(checked, given):
            if self._loaded.setdefault(plugin.name, plugin) is not plugin:
                raise InvalidInputError(f"two projections are named {plugin.name!r}")

    def names(self) -> list[str]:
        return sorted({*self._installed, *self._loaded})

    def get(self, name: str) -> Plugin:
        if values.name(name, "a projection's name") not in self.names():
            known, advice = ", ".join(self.names()) or "none", "install it as a plug-in, or pass it to open()"
            raise NotFoundError(f"there is no projection named {name!r}; there are: {known}. To add one, {advice}")
        if name not in self._loaded:
            try:
                plugin = checked(self._installed[name].load())
            except Exception as error:
                raise ProjectionError(f"the installed projection {name!r} cannot be loaded: {error!r}") from error
            if plugin.name != name:
                raise ProjectionError(f"the entry point {name!r} leads to a projection named {plugin.name!r}")
            self._loaded[name] = plugin
        return self._loaded[name]

    def runner(self, fold: Fold) -> owners.ViewRunner:
        return runner(fold, self.upcast)


@cache
def _entry_points(group: str) -> EntryPoints:
    """Looked for once, since it reads a file of every installed package."""
    return entry_points(group=group)


def checked(given: Given) -> Plugin:
    try:
        plugin = given() if isinstance(given, type) and issubclass(given, Fold | Table) else given
        if isinstance(plugin, Fold):
            plugin.initial()
            msgspec.msgpack.Decoder(plugin.state_type)
    except Exception as error:
        raise InvalidInputError(f"projection {given!r} cannot start: {error!r}") from error
    if not isinstance(plugin, Fold | Table):
        raise InvalidInputError(f"a projection must be a convlog.Fold or a convlog.Table, not {given!r}")
    problem = _problem(plugin)
    if problem:
        raise InvalidInputError(f"projection {type(plugin).__name__}: {problem}")
    return plugin


def kinds_problem(kinds: Collection[str] | None, known: Collection[str] = _KINDS) -> str | None:
    """A misspelt kind would match nothing, and nobody would know."""
    if kinds is not None and not values.is_names(kinds):
        return 'kinds must be a set of names, like {"message-appended"}'
    for kind in kinds or ():
        if "." not in kind and kind not in known:
            return f"kinds cannot have {kind!r}; your own have a dot, and convlog gives {', '.join(sorted(known))}"
    return None


def _problem(plugin: Plugin) -> str | None:
    if not _is_name(getattr(plugin, "name", None)):
        return "its name must be up to 40 lower-case letters, digits and underscores"
    if type(plugin.version) is not int or not 1 <= plugin.version < 2**31:
        return "its version must be a whole number from 1 to 2,147,483,647"
    if isinstance(plugin, Table):
        return kinds_problem(plugin.kinds) or _columns_problem(plugin) or _indexes_problem(plugin)
    if plugin.scope == "session":
        return kinds_problem(plugin.kinds)
    if plugin.scope != "user":
        return 'its scope must be "session" or "user"'
    if plugin.kinds is not None and not (values.is_names(plugin.kinds) and ProfileUpdated.kind in plugin.kinds):
        return f"a user's fold receives only facts, so its kinds must have {ProfileUpdated.kind!r}"
    return kinds_problem(plugin.kinds, FEED_KINDS)


def _columns_problem(table: Table) -> str | None:
    if not isinstance(getattr(table, "columns", None), Mapping) or not 1 <= len(table.columns) <= _MAX_COLUMNS:
        return f'its columns must be a dict of up to {_MAX_COLUMNS} names and types, like {{"day": date}}'
    for name, declared in table.columns.items():
        if not _is_name(name) or name in _RESERVED_COLUMNS:
            return f"{name!r} cannot be a column: use up to 40 lower-case characters, and none of {_RESERVED_COLUMNS}"
        if column(declared) is None:
            types = "str, int, float, bool, date, datetime, bytes, Decimal, dict or list; or Words, or an Embedding"
            return f"column {name!r} must be {types}"
    return None


def _indexes_problem(table: Table) -> str | None:
    if not isinstance(table.indexes, list | tuple) or not all(map(_is_index, table.indexes)):
        return 'its indexes must be a list like ["day", ("model", "day")]'
    columns = columns_of(table.columns)
    for index in indexes(table):
        if len(index) > _MAX_INDEXED_COLUMNS:
            return f"each of its indexes may have up to {_MAX_INDEXED_COLUMNS} columns"
        for name in sorted(set(index) - set(ADDED_COLUMNS)):
            if name not in columns:
                return f"it has no column {name!r} to index"
            if columns[name].type.startswith(("json", "words", "passage")):
                return f"its indexes cannot have {name!r}, nor any dict, list, Words or Embedding"
    return None


def indexes(table: Table) -> list[list[str]]:
    return [[index] if isinstance(index, str) else list(index) for index in table.indexes]


def _is_index(index: object) -> bool:
    """Not a set, whose order differs from one process to the next."""
    return bool(index) and (isinstance(index, str) or (isinstance(index, list | tuple) and values.is_names(index)))


def _is_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def runner(fold: Fold, upcast: Upcasts) -> owners.ViewRunner:
    """A fold as the repository runs it, with snapshots of its own."""
    step = partial(_apply, fold, upcast)
    return owners.ViewRunner(fold.name, fold.version, fold.initial, step, fold.state_type, of_user=fold.scope == "user")


def _apply(fold: Fold, upcast: Upcasts, state: Any, event: Event) -> Any:
    if fold.kinds is not None and event.kind not in fold.kinds:
        return state
    event = upcast(event)
    try:
        return fold.apply(state, event)
    except Exception as error:
        raise _failure(fold, event, error) from error


class Tabulator:
    """Gets a table's rows for an event, and checks each value against its column."""

    def __init__(self, table: Table, upcast: Upcasts, *, words_as_text: bool = False) -> None:
        self._table, self._upcast, self.columns = table, upcast, columns_of(table.columns)
        self._names = frozenset(self.columns)
        self._checks = [
            (name, COLUMNS[str].check if words_as_text and found.type == "words" else found.check)
            for name, found in self.columns.items()
        ]

    def values(self, event: Event) -> list[tuple[Any, ...]]:
        """Each row as a tuple, in the order of the columns. One that the row leaves out is None."""
        table = self._table
        if table.kinds is not None and event.kind not in table.kinds:
            return []
        event = self._upcast(event) if isinstance(event, Emitted) else event
        try:
            return [*map(self._checked, table.rows(event) or ())]
        except Exception as error:
            raise _failure(table, event, error) from error

    def rows(self, events: Iterable[Event], tenant: str, user: str | None = None) -> list[Row]:
        names = [*ADDED_COLUMNS, *self.columns]
        return [
            dict(zip(names, [tenant, event.session, event.version, *row], strict=True))
            for event in events
            for row in self.values(owners.with_user(event, user))
        ]

    def _checked(self, row: Row) -> tuple[Any, ...]:
        if type(row) is not dict and not isinstance(row, Mapping):
            raise TypeError("rows() must yield dicts, or return a list of them")
        if not self._names.issuperset(row):
            raise ValueError(f"undeclared columns: {sorted(row.keys() - self._names)}")
        checked = []
        for name, check in self._checks:
            value = row.get(name)
            try:
                checked.append(None if value is None else check(value))
            except (TypeError, Error) as error:
                raise TypeError(f"column {name!r} {error}") from None
        return tuple(checked)


class IndexLimit:
    """Refuses a row that is too long for one of a table's indexes."""

    def __init__(self, table: Table) -> None:
        self._table, columns = table, columns_of(table.columns)
        unbounded = {name for name, found in columns.items() if found.type in ("text", "bytes", "decimal")}
        self.indexes = [index for index in indexes(table) if unbounded.intersection(index)]

    def check(self, tenant: str, event: Event, values: Sequence[Any]) -> None:
        row = dict(zip(self._table.columns, values, strict=True), tenant=tenant, session=event.session, version=0)
        for index in self.indexes:
            if (size := sum(_size(row[name]) for name in index)) > _MAX_INDEXED_BYTES:
                error = ValueError(f"an index takes {_MAX_INDEXED_BYTES:,} bytes of {index}, not {size:,}")
                raise _failure(self._table, event, error) from error


def _size(value: Any) -> int:
    """On Postgres, U+0000 becomes a character of three bytes."""
    return len(value if isinstance(value, bytes) else str(value).replace("\0", "\ufffd").encode())


def result(plugin: Plugin, *arguments: Any) -> Any:
    """convlog's own errors pass through, since a fold's result may read the session."""
    try:
        return plugin.result(*arguments)
    except Error:
        raise
    except Exception as error:
        raise ProjectionError(f"projection {plugin.name!r} failed to make its result: {error!r}") from error


def _failure(plugin: Plugin, event: Event, error: Exception) -> ProjectionError:
    place = f"session {event.session!r}, version {event.version} ({event.kind})"
    return ProjectionError(f"projection {plugin.name!r} failed at {place}: {error!r}")
