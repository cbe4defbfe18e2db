"""Creates and upgrades the store's schema, and gives an application's role its rights."""

from pathlib import Path
from typing import TYPE_CHECKING

from psycopg.sql import SQL, Identifier

from convlog.errors import ForbiddenError, InvalidInputError, NotFoundError, UnavailableError
from convlog.stores import sql
from convlog.stores.postgres import sharding

if TYPE_CHECKING:
    from convlog.stores.postgres import PostgresStore

FOLDER = Path(__file__).parent
_OLDEST_SERVER = 150000
_APPLIES_TO = {"EXECUTE": "FUNCTION ", "SELECT": "TABLE "}


def prepare(store: "PostgresStore", create: bool) -> str:
    """Check the server, create or upgrade the store if it needs that, and return the database's encoding."""
    [(server, replica, exists, _, encoding)] = store.query("survey")
    if server < _OLDEST_SERVER:
        raise UnavailableError(f"convlog needs Postgres 15 or newer, and this is {server // 10000}")
    if replica:
        raise UnavailableError("this Postgres server is a replica, whose reads can be stale; connect to the primary")
    if not exists and not create:
        raise NotFoundError("this database holds no convlog store; `convlog migrate` creates one")
    if not exists and encoding != "UTF8":
        raise UnavailableError(
            f"this database's encoding is {encoding}, and a new store needs UTF8 to hold text in every language; "
            "make another with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0"
        )
    if not exists or sql.pending_migrations(FOLDER, store.query("applied")[0][0]):
        with store.transaction():
            _migrate(store)
    return str(encoding)


def grant(store: "PostgresStore", role: str, statements: str) -> None:
    """Run the GRANT statements for a role, unless it already has a right with which it could change the log."""
    if not store.query("role_exists", role=role):
        raise NotFoundError(f"Postgres has no role {role!r}; create it first, with CREATE ROLE ... LOGIN")
    for holder, right in store.query("excess_right", role=role):
        who = {role: "it", "public": "PUBLIC, and so every role,"}.get(holder, f"it is a member of {holder!r}, which")
        raise InvalidInputError(
            f"role {role!r} cannot be restricted: {who} {right}. "
            "Revoke that, or name a new role that is apart from the store's owner"
        )
    [(owner, _)] = store.query("owner")
    store.execute(SQL(statements).format(role=Identifier(role), owner=Identifier(owner)))


def distribute(store: "PostgresStore", shards: int | None) -> tuple[int, int]:
    """Shard the store in one transaction, so that an interruption leaves it as it was. Returns its shards and nodes."""
    sharding.check_cluster(store)
    [(owner, allowed)] = store.query("owner")
    if not allowed:
        raise ForbiddenError(f"only the store's owner can distribute it; run `convlog distribute` as role {owner!r}")
    with store.transaction():
        store.query("lock_schemas")
        store.query("act_as", role=owner)
        sharding.allow(store)
        sharding.place(store, shards)
        [(count, nodes)] = store.query("shard_counts")
    return count, nodes


def _migrate(store: "PostgresStore") -> None:
    store.query("lock_migrations")
    [(_, _, exists, has_schema, _)] = store.query("survey")
    if not exists:
        store.query("create_locally")
    if not has_schema:
        store.query("create_schema")
    if not exists:
        store.query("create_migrations")
    pending = sql.pending_migrations(FOLDER, store.query("applied")[0][0])
    if not pending:  # another process was first
        return
    [(owner, allowed)] = store.query("owner")
    if not allowed:
        raise UnavailableError(
            f"this store needs an upgrade to schema {pending[-1][0]}, which only its owner can make; "
            f"run `convlog migrate` as role {owner!r}"
        )
    # What a superuser made in their own name would be out of reach of the owner's functions.
    store.query("act_as", role=owner)
    if sharded := sharding.is_sharded(store):
        sharding.allow(store)
    else:
        store.query("lock_for_upgrade")
    grantees, old = store.query("grantees"), set(store.query("objects"))
    for number, statements in pending:
        for text in statements:
            store.execute(text)
        store.query("record_migration", number=number)
        if sharded:
            sharding.place(store)
    # Whoever could append may call the new functions, and whoever could read events may read the new tables.
    new = [name for name, _ in set(store.query("objects")) - old]
    for privilege, grantee in grantees:
        for name in new:
            if name.startswith(_APPLIES_TO[privilege]):
                store.execute(f"GRANT {privilege} ON {name} TO {grantee}")
