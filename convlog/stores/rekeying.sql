-- A key change, and how a process finds out about one. On Postgres only the store's owner may run those that write.

-- name: tenant_by_id
SELECT tenant, name, sealed, key_id FROM convlog.tenants WHERE tenant = :tenant;

-- name: redacted_streams
SELECT DISTINCT stream FROM convlog.events WHERE tenant = :tenant AND substr(body, 1, 1) = :form;

-- name: drop_changed_names
DELETE FROM convlog.names WHERE tenant = :tenant AND stream BETWEEN :first AND :last;

-- name: stamp_erased
UPDATE convlog.streams SET link = :link, epoch = epoch + 1 WHERE tenant = :tenant AND stream = :stream;

-- name: drop_tenants_marks
DELETE FROM convlog.marks WHERE tenant = :tenant;

-- name: drop_tenants_snapshots
DELETE FROM convlog.snapshots WHERE tenant = :tenant;

-- name: drop_tenants_tiles
DELETE FROM convlog.tiles WHERE tenant = :tenant;

-- name: replace_secret
UPDATE convlog.store SET secret = :wrapped, key_id = :key_id;
