-- Copying a tenant. Each `copy_` query reads one table, and its columns are those that are loaded into the other store.

-- name: copy_streams
SELECT tenant, stream, parent, root, owner, updated, base, version, revision, epoch, type, link, revision_link
FROM convlog.streams WHERE tenant = :tenant;

-- name: copy_names
SELECT tenant, stream, name, sealed FROM convlog.names WHERE tenant = :tenant;

-- name: copy_marks
SELECT tenant, scope, name, stream, version FROM convlog.marks WHERE tenant = :tenant;

-- name: copy_snapshots
SELECT tenant, stream, version, fold, sealed FROM convlog.snapshots WHERE tenant = :tenant;

-- name: copy_events
SELECT tenant, stream, micros, owner, version, revision, replaces, schema, kind, digest, link, body
FROM convlog.events WHERE tenant = :tenant AND position > 0 ORDER BY position;
