"""Shards a store by tenant on a Citus cluster, and places whatever a later migration adds.

Three rules place everything. A table with a tenant's column is sharded by it, beside the events. Any other table stays
on the coordinator. A function whose first argument is `_tenant` runs on the node that holds that tenant.
"""

from typing import TYPE_CHECKING

from convlog.errors import InvalidInputError, UnavailableError

if TYPE_CHECKING:
    from convlog.stores.postgres import PostgresStore

_EVENTS = "convlog.events"


def check_cluster(store: "PostgresStore") -> None:
    if not store.query("has_citus"):
        raise UnavailableError(
            "this database has no Citus extension; install Citus, and run CREATE EXTENSION citus on every node"
        )
    [(registered, holders)] = store.query("cluster")
    if not registered or not holders:
        raise UnavailableError(
            "this Citus cluster is not set up; in this database, call citus_set_coordinator_host "
            "and then citus_add_node for each worker"
        )


def is_sharded(store: "PostgresStore") -> bool:
    """Whether the store was distributed. A schema from before that was possible has no function to ask."""
    return bool(store.query("can_be_sharded") and store.query("is_sharded")[0][0])


def allow(store: "PostgresStore") -> None:
    """Let this transaction change the schema of a cluster."""
    store.query("allow_sharding")


def place(store: "PostgresStore", shards: int | None = None) -> None:
    """Apply the three rules to whatever does not follow them yet, in the caller's transaction."""
    tables = dict(store.query("unplaced_tables"))
    if tables:
        store.execute(f"LOCK TABLE {', '.join(tables)}")
    if _EVENTS in tables:
        store.execute_named("move_tenant_names")
        store.execute_named("guard_shards")
    elif shards not in (None, present := store.query("shard_counts")[0][0]):
        raise InvalidInputError(f"this store already has {present} shards; leave the number out to keep them")
    # Citus shards one table at a time, and a foreign key cannot join a sharded table with one that is not.
    attachments = store.query("attachments", tables=list(tables))
    for drop, _ in attachments:
        store.execute(drop)
    for table, column in tables.items():
        if column is None:
            store.query("keep_on_coordinator", table=table)
            continue
        if table == _EVENTS:
            store.query("shard_events", shards=shards)
        else:
            store.query("shard_beside_events", table=table, column=column)
        store.query("drop_unsharded_rows", table=table)
    for function, routed, generic, viewing in store.query("unplaced_functions"):
        # Citus needs a tenant's value to plan any statement that reads more than one table. For the others, Citus 13.2
        # plans a generic plan again at each use, and keeps every copy until the connection ends.
        if generic:
            store.execute(f"ALTER FUNCTION {function} SET plan_cache_mode = force_custom_plan")
        if viewing:  # Citus copies a view to a worker without its grants. Whoever may call these may read its tables
            store.execute(f"ALTER FUNCTION {function} SECURITY DEFINER SET search_path = pg_catalog, pg_temp")
        store.query("route_function" if routed else "copy_function", function=function)
    # These come last: a trigger needs its function on the workers, which lack those that were made before Citus came.
    for _, create in attachments:
        store.execute(create)
