-- Sharding a store by tenant, on a Citus cluster.

-- name: has_citus
SELECT FROM pg_extension WHERE extname = 'citus';

-- name: cluster
-- Whether the cluster knows its coordinator's address, and how many nodes can hold shards.
SELECT coalesce(bool_or(groupid = 0), false), count(*) FILTER (WHERE shouldhaveshards)
FROM pg_dist_node WHERE isactive AND noderole = 'primary';

-- name: can_be_sharded
SELECT FROM pg_proc WHERE pronamespace = 'convlog'::regnamespace AND proname = 'sharded';

-- name: is_sharded
SELECT convlog.sharded();

-- name: lock_schemas
-- Keeps off migrations, and all work on stored tables.
SELECT pg_advisory_xact_lock(1668247158, 0), pg_advisory_xact_lock(1668247158, 1);

-- name: create_locally
-- Keeps a new store on the coordinator until it is distributed. Citus would otherwise make its schema and its owner's
-- role on the workers at once, with rights that the owner may lack there. Without Citus, this does nothing.
SELECT set_config('citus.enable_ddl_propagation', 'off', true);

-- name: allow_sharding
-- The triggers only refuse changes, so they are safe on shards. One connection to each node lets a transaction go on
-- to change functions and types after it has changed shards.
SELECT set_config('citus.enable_unsafe_triggers', 'on', true), set_config('citus.multi_shard_modify_mode', 'sequential', true);

-- name: unplaced_tables
-- The tables that Citus does not manage yet, each with its tenant's column if it has one. The events come first.
SELECT format('%I.%I', n.nspname, c.relname), a.attname::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = CASE n.nspname WHEN 'convlog' THEN 'tenant' ELSE '_tenant' END
WHERE c.relkind = 'r' AND c.oid NOT IN (SELECT logicalrelid FROM pg_dist_partition) AND c.oid <> 'convlog.migrations'::regclass
  AND (n.nspname = 'convlog' OR n.nspname = 'convlog_views' AND a.attname IS NOT NULL)
  AND c.relname !~ ALL (SELECT '_' || shardid || '$' FROM pg_dist_shard)
ORDER BY c.oid <> 'convlog.events'::regclass, 1;

-- name: attachments
-- The foreign keys and triggers of some tables, as the statements that drop each one and make it again.
SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
       format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY (:tables::text[]::regclass[])
UNION ALL
SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), pg_get_triggerdef(oid)
FROM pg_trigger WHERE NOT tgisinternal AND tgrelid = ANY (:tables::text[]::regclass[]);

-- name: move_tenant_names
INSERT INTO convlog.tenant_names (name, id) SELECT name, tenant FROM convlog.tenants ON CONFLICT DO NOTHING;
ALTER TABLE convlog.tenants DROP CONSTRAINT IF EXISTS tenants_name_key;
CREATE OR REPLACE FUNCTION convlog.sharded() RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT true';

-- name: guard_shards
-- `append_only` is a trigger for each statement, which a shard does not get.
CREATE OR REPLACE TRIGGER append_only_rows BEFORE DELETE
OR UPDATE OF tenant, stream, position, micros, owner, version, revision, replaces, schema, kind, digest, link
ON convlog.events FOR EACH ROW EXECUTE FUNCTION convlog.refuse();

-- name: shard_events
SELECT create_distributed_table('convlog.events', 'tenant', colocate_with => 'none', shard_count => :shards::integer);

-- name: shard_beside_events
SELECT create_distributed_table(:table::text::regclass, :column, colocate_with => 'convlog.events');

-- name: drop_unsharded_rows
-- Citus leaves the rows that it copied on the coordinator, where no erasure would reach them.
SELECT truncate_local_data_after_distributing_table(:table::text::regclass);

-- name: keep_on_coordinator
-- Citus then commits a change to this table and a change to a shard together or not at all.
SELECT citus_add_local_table_to_metadata(:table::text::regclass);

-- name: unplaced_functions
-- The functions that are not yet as a cluster needs them: whether each takes a tenant first, may keep generic plans,
-- and only reads, through a view, with its caller's rights.
SELECT oid::regprocedure::text, routed, generic, routed AND viewing FROM (
    SELECT p.oid, coalesce(p.proargnames[1] = '_tenant', false) AS routed, o.objid, o.force_delegation,
           coalesce('plan_cache_mode=force_generic_plan' = ANY (p.proconfig), false)
           OR p.prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')
              AND 'plan_cache_mode=force_custom_plan' <> ALL (coalesce(p.proconfig, '{}')) AS generic,
           NOT p.prosecdef AND p.provolatile = 's' AND strpos(p.prosrc, 'convlog.directory') > 0 AS viewing
    FROM pg_proc p LEFT JOIN pg_dist_object o ON o.classid = 'pg_proc'::regclass AND o.objid = p.oid
    WHERE p.pronamespace IN ('convlog'::regnamespace, 'convlog_views'::regnamespace) AND p.prokind = 'f'
) f WHERE objid IS NULL OR generic OR routed AND (viewing OR force_delegation IS NOT TRUE) ORDER BY oid;

-- name: copy_function
SELECT create_distributed_function(:function::text::regprocedure);

-- name: route_function
SELECT create_distributed_function(:function::text::regprocedure, '$1', 'convlog.events', force_delegation => true);

-- name: shard_table
SELECT convlog.shard_table(:table);

-- name: shard_counts
SELECT count(*), count(DISTINCT p.groupid) FROM pg_dist_shard s JOIN pg_dist_placement p USING (shardid)
WHERE s.logicalrelid = 'convlog.events'::regclass;
