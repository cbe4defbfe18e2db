"""What the store holds of one projection: the live table, and any that are being built beside it."""

from collections.abc import Iterable

import msgspec

from convlog.errors import InvalidInputError
from convlog.projecting import plugins, queries
from convlog.projecting.columns import columns_of
from convlog.projecting.projection import Table
from convlog.stores.contract import Store
from convlog.stores.records import as_json
from convlog.stores.tables import Cursor, Layout


def layout_of(table: Table) -> Layout:
    types = {name: column.type for name, column in columns_of(table.columns).items()}
    kinds = None if table.kinds is None else sorted(set(table.kinds))
    hashed = bool(table.concealed) and "words" in types.values()
    return Layout(table.name, table.version, types, plugins.indexes(table), kinds, hashed)


class Version(msgspec.Struct, frozen=True):
    layout: Layout
    live: bool  # it is the one that readers see

    @property
    def number(self) -> int:
        return self.layout.version

    @property
    def table(self) -> str:
        return self.layout.name if self.live else self.layout.aside

    def require(self, layout: Layout) -> None:
        """Raise if the code has changed and its version has not. As JSON, the order of the columns counts too."""
        if as_json(layout) != as_json(self.layout):
            other = "columns, indexes or kinds" + (", or another embedding model," if layout.vectors else "")
            raise InvalidInputError(
                f"projection {layout.name!r} has other {other} than its stored table; "
                f"raise its version, or run `convlog drop {layout.name}`"
            )


class Versions:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name

    def all(self) -> dict[int, Version]:
        """By number, oldest first."""
        return {layout.version: Version(layout, live) for layout, live in queries.layouts(self.store, self.name)}

    def entry(self, number: int) -> queries.Catalogued:
        return queries.Catalogued(self.store, self.name, number)

    def live(self) -> Version | None:
        return next((version for version in self.all().values() if version.live), None)

    def exists(self, version: Version) -> bool:
        """False if someone dropped its table by hand."""
        return self.store.tables.exists(version.table)

    def cursors(self, number: int, tenants: Iterable[int] | None = None) -> dict[int, Cursor]:
        """Those of some tenants, or of all."""
        return {cursor.tenant: cursor for cursor in self.entry(number).cursors(tenants)}

    def cursor(self, number: int, tenant: int) -> Cursor | None:
        return self.cursors(number, [tenant]).get(tenant)

    def forget(self, version: Version) -> None:
        """Take it out of the catalogue. Its table is the caller's to drop."""
        self.entry(version.number).drop()
