"""The production store. Each append is one call of one function; see `migrations/`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any, cast

from psycopg.sql import SQL, Composed, Identifier

from convlog.stores import sql
from convlog.stores.contract import PAGE_BYTES, Reader, Store
from convlog.stores.postgres import loads, schema, sharding
from convlog.stores.postgres.connections import Connections
from convlog.stores.postgres.driver import Connection
from convlog.stores.postgres.tables import PostgresTables
from convlog.stores.records import End, Located, News, Recent, Snapshot, Span, StreamRow, Write, as_json

# Each of these only calls a function, so its plan cannot go bad.
_HOT = {"tip", "news", "load", "keyed", "find", "select", "snapshot", "append"}

# A few functions take settings as arguments, to apply them on the node where they run. Null leaves a setting as it is.
_SETTINGS = {"lock_timeout": None, "synchronous_commit": None}


def _numbered(text: str) -> tuple[bytes, tuple[str, ...]]:
    """Turn `:name` parameters into Postgres's own `$1`."""
    parameter = re.compile(r"(?<!:):([a-z_]+)")
    names = tuple(dict.fromkeys(parameter.findall(text)))
    return parameter.sub(lambda match: f"${names.index(match[1]) + 1}", text).encode(), names


def _for_postgres(text: str) -> str:
    """Spell out `convlog.among` and `tenant + 0`, in forms from which Citus can still tell the shard.

    No index serves a comparison of the tenant with a numeric, which is what `+ 0` asks for.

    The planner takes a tenant that came after the last ANALYZE for one row, and would read all of that tenant rather
    than look up a list. Naming the tenant again, where the planner cannot see the value, adds an average tenant's rows
    to the estimate.
    """
    text = text.replace("tenant convlog.among(:ids)", "tenant = ANY (convlog.id_array(:ids))")
    twice = "tenant IN (:tenant, (SELECT :tenant::bigint)) AND tenant + 0 = :tenant"
    text = re.sub(r"\btenant = :tenant(?= AND \w+ convlog\.among)", twice, text)
    text = text.replace("tenant + 0 = :tenant", "tenant = :tenant::bigint::numeric")
    return text.replace("convlog.among(:ids)", "= ANY (ARRAY(SELECT id FROM convlog.ids(:ids)))")


_TEXTS = {name: _for_postgres(text) for name, text in sql.queries(schema.FOLDER).items()}
_QUERIES = {name: _numbered(text) for name, text in _TEXTS.items()}


class PostgresStore(Store):
    def __init__(self, url: str, create: bool, pool_size: int) -> None:
        self._connections = Connections(url, pool_size)
        self.run = self._connections.run
        try:
            self.tables = PostgresTables(self, schema.prepare(self, create))
        except BaseException:
            self.close()
            raise

    def query_with(self, name: str, identifiers: dict[str, str] | None, parameters: dict[str, Any]) -> list[Any]:
        text, names = _numbered(_TEXTS[name].format_map(identifiers)) if identifiers else _QUERIES[name]
        values = [parameters[name] if name in parameters else _SETTINGS[name] for name in names]
        if name in _HOT:
            return self.run(lambda connection: connection.call(text, values))

        def work(connection: Connection) -> list[Any]:
            cursor = connection.execute(text, values, binary=True)
            return cursor.fetchall() if cursor.rownumber is not None else []

        return self.run(work)

    def execute(self, statement: str | Composed) -> None:
        """Run statements that take no parameters and return nothing."""
        self.run(lambda connection: connection.execute(statement))

    def execute_named(self, name: str) -> None:
        self.execute(_TEXTS[name])

    def transaction(self) -> AbstractContextManager[None]:
        return self._connections.transaction(_TEXTS["begin"])

    @contextmanager
    def frozen(self) -> Iterator[Reader]:
        def read(name: str, tenant: int) -> tuple[list[str], Iterator[Any]]:
            text, cursor = _QUERIES[name][0], self.run(lambda connection: connection.cursor(binary=True))
            columns = [column.name for column in cursor.execute(text + b" LIMIT 0", [tenant]).description or ()]
            return columns, streams.enter_context(closing(cast(Any, cursor.stream(text, [tenant]))))

        with self._connections.transaction(_TEXTS["begin_frozen"]), ExitStack() as streams:
            yield read

    def load(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        if table == "events":
            positions = self.query("take_positions", tenant=rows[0][columns.index("tenant")], count=len(rows))
            columns, rows = [*columns, "position"], [(*row, *at) for row, at in zip(rows, positions, strict=True)]
        types = dict(self.query("column_types", table=f"convlog.{table}"))
        self.copy_in(Identifier("convlog", table), {name: types[name] for name in columns}, rows)

    def copy_in(self, table: Identifier, types: Mapping[str, str | int], rows: Iterable[Sequence[Any]]) -> None:
        statement = SQL("COPY {} ({}) FROM STDIN (FORMAT BINARY)").format(table, SQL(", ").join(map(Identifier, types)))

        def work(connection: Connection) -> None:
            with connection.cursor().copy(statement) as copy:
                copy.set_types(list(types.values()))
                for row in rows:
                    copy.write_row(row)

        self.run(work)

    def news(self, tenant: int, stream: int, after: int, limit: int, user: int) -> News | None:
        wanted = {
            "tenant": tenant,
            "stream": stream,
            "after": after,
            "limit": limit,
            "user": user,
            "budget": PAGE_BYTES,
        }
        return loads.news(self.query_with("news", None, wanted))

    def find(self, tenant: int, name: bytes, fold: str) -> tuple[StreamRow, Snapshot | None] | None:
        self._spare_transaction(tenant, name)
        return super().find(tenant, name, fold)

    def _spare_transaction(self, tenant: int, name: bytes) -> None:
        """The server's own refusal of an old secret would abort the transaction that a look-up is in."""
        if self._connections.current():
            self.tenants.check_key(tenant, name)

    def locate(self, tenant: int, name: bytes, user: bytes | None, fold: str, messages: int) -> Located:
        self._spare_transaction(tenant, name)
        user = user or name  # if the session is missing, the look-up of a user is what checks the secret
        rows = self.query("load", tenant=tenant, name=name, user=user, spans=None, **loads.limits(fold, messages))
        return loads.located(rows, fold, name)

    def recent(self, tenant: int, spans: Sequence[Span], fold: str, messages: int) -> Recent:
        rows = self.query(
            "load", tenant=tenant, name=None, user=None, spans=as_json(spans), **loads.limits(fold, messages)
        )
        return loads.located(rows, fold, None).recent

    def ends(self, tenants: Iterable[int]) -> dict[int, End]:
        if len(ids := [*tenants]) != 1:
            return super().ends(ids) if ids else {}
        return {id: End(position, epoch) for id, epoch, position in self.query("feed_end", tenant=ids[0])}

    def taken(self, tenant: int, names: list[bytes]) -> set[bytes]:
        return {name for (name,) in self.query("taken", tenant=tenant, names=names)}

    def lock(self, tenant: int, streams: Iterable[int]) -> None:
        self.query("lock", tenant=tenant, streams=as_json(list(streams)))

    def append(self, tenant: int, write: Write) -> bool:
        rows, listed, parts, offset = write.rows, [], [], 1
        for row in rows:
            listed.append((row.kind, row.schema, row.micros, row.revision, row.replaces, offset, len(row.body)))
            parts += [row.digest, row.link, row.body]
            offset += 64 + len(row.body)
        more = {
            "new": write.new,
            "mark": write.reservation,
            "snapshots": write.snapshots,
            "facts": write.facts(),
            "epoch": write.epoch,
        }
        more = {name: value for name, value in more.items() if value}
        [(landed,)] = self.query(
            "append",
            **write.place(tenant),
            rows=as_json(listed),
            bytes=b"".join(parts),
            more=as_json(more) if more else None,
        )
        return bool(landed)

    def put_snapshots(self, tenant: int, snapshots: Sequence[Snapshot], epochs: dict[int, int]) -> None:
        self.query("put_snapshots", tenant=tenant, snapshots=as_json([(s, epochs[s.stream]) for s in snapshots]))

    def query_many(self, name: str, parameters: Sequence[dict[str, Any]]) -> None:
        text, names = _QUERIES[name]
        values = [[each[name] for name in names] for each in parameters]
        self.run(lambda connection: connection.cursor().executemany(text, values))

    def file_as_deleted(self, tenant: int, session: StreamRow) -> None:
        self.query("file_as_deleted", tenant=tenant, stream=session.id)

    def confirm(self, tenant: int | None = None) -> bool:
        return bool(self.query("confirm", tenants=None if tenant is None else as_json([tenant]))[0][0])

    def is_sharded(self) -> bool:
        return sharding.is_sharded(self)

    def is_settled(self) -> bool:
        return bool(self.query("workers_settled")[0][0])

    def distribute(self, shards: int | None) -> tuple[int, int]:
        return schema.distribute(self, shards)

    def grant(self, role: str) -> None:
        schema.grant(self, role, _TEXTS["grant"])

    def close(self) -> None:
        self._connections.close()
