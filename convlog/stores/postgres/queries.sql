-- name: tip
SELECT * FROM convlog.tip(:tenant, :stream);

-- name: find
SELECT * FROM convlog.find(:tenant, :name, :fold);

-- name: select
SELECT * FROM convlog.read(:tenant, :spans, :budget);

-- name: snapshot
SELECT * FROM convlog.snapshot(:tenant, :spans, :fold);

-- name: ancestors
SELECT * FROM convlog.ancestors(:tenant, :parent);

-- name: landmarks
SELECT e.* FROM jsonb_array_elements(:spans) WITH ORDINALITY AS s(span, place), LATERAL (
    SELECT stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link FROM convlog.events
    WHERE tenant = :tenant AND stream = (span -> 0)::bigint AND version BETWEEN (span -> 1)::integer AND (span -> 2)::integer
      AND kind IN ('started', 'forked', 'assigned', 'labelled', 'retracted') AND (kind = 'retracted') = :retractions
    OFFSET 0
) e ORDER BY place, version;

-- name: marks
SELECT m.* FROM jsonb_array_elements(:marks) wanted, LATERAL (
    SELECT scope, name, stream, version FROM convlog.marks
    WHERE tenant = :tenant AND scope = (wanted -> 0)::bigint AND name = (wanted -> 1)::bigint OFFSET 0
) m;

-- name: append
SELECT convlog.append(
    :tenant, :stream, :owner, :after, :previous, :version, :link, :updated, :rows, :bytes, :more,
    :lock_timeout, :synchronous_commit
);

-- name: lock
SELECT convlog.lock(:tenant, :streams, :lock_timeout);

-- name: put_snapshots
SELECT convlog.put_snapshots(:tenant, :snapshots);

-- name: drop_snapshots
SELECT convlog.drop_snapshots(:tenant, :first, :last, :prefix);

-- name: confirm
SELECT bool_or(waited) FROM convlog.confirm_nodes(:tenants) waited;

-- name: put_secret
SELECT convlog.put_secret(:secret);

-- name: put_tenant
SELECT convlog.put_tenant(:tenant, :name, :sealed);

-- name: begin
-- A client that stalls while it holds locks is cut off, rather than stopping other writers for good.
BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '60s';

-- name: survey
SELECT current_setting('server_version_num')::integer, pg_is_in_recovery(), EXISTS (
    SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = 'convlog' AND c.relname = 'migrations'
), EXISTS (SELECT FROM pg_namespace WHERE nspname = 'convlog'), current_setting('server_encoding');

-- name: lock_migrations
SELECT pg_advisory_xact_lock(1668247158, 0);

-- name: create_schema
CREATE SCHEMA convlog;

-- name: create_migrations
CREATE TABLE convlog.migrations (number integer PRIMARY KEY);

-- name: applied
SELECT coalesce(max(number), 0) FROM convlog.migrations;

-- name: record_migration
INSERT INTO convlog.migrations (number) VALUES (:number);

-- name: feed
SELECT * FROM convlog.feed(:tenant, :after, :last, :kinds, :limit, :budget);

-- name: appends_under_way
SELECT (append -> 0)::bigint, append ->> 1
FROM convlog.appends_under_way(:tenants) listed, jsonb_array_elements(listed) append;

-- name: share_tenant
SELECT convlog.share_tenant(:tenant, :lock_timeout);

-- name: share_layouts
SELECT pg_advisory_xact_lock_shared(1668247158, 1), set_config('lock_timeout', NULL, true)
WHERE set_config('lock_timeout', :lock_timeout, true) <> '';

-- name: lock_layouts
SELECT pg_advisory_xact_lock(1668247158, 1);

-- name: table_exists
SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = 'convlog_views' AND c.relname = :table;

-- name: create_table
SELECT convlog.create_table(:table, :columns, :indexes);

-- name: publish_table
SELECT convlog.publish_table(:table, :name);

-- name: drop_table
SELECT convlog.drop_table(:table);

-- name: stored_tables
SELECT c.relname::text FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
WHERE c.relnamespace = 'convlog_views'::regnamespace AND c.relkind = 'r' AND a.attname = '_stream';

-- name: is_owner
SELECT has_column_privilege('convlog.events', 'body', 'UPDATE');
