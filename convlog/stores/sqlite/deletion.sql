-- name: mark_deleted
UPDATE streams SET type = 'deleted', epoch = epoch + 1 WHERE tenant = :tenant AND stream = :stream;

-- name: free_name
UPDATE names SET name = :name WHERE tenant = :tenant AND stream = :stream;

-- name: deleted_after
SELECT owner, stream FROM streams INDEXED BY deleted_sessions
WHERE tenant = :tenant AND type = 'deleted' AND (owner, stream) > (:owner, :stream) ORDER BY owner, stream LIMIT :limit;

-- name: void_forks
UPDATE streams INDEXED BY streams_by_family SET epoch = epoch + 1
WHERE tenant = :tenant AND root = :root AND parent <> 0 AND EXISTS (
    SELECT 1 FROM streams INDEXED BY streams_by_family
    WHERE tenant = :tenant AND root = :root AND parent <> 0 AND parent = :stream
);

-- name: void_user
UPDATE streams SET epoch = epoch + 1 WHERE tenant = :tenant AND stream = :owner;

-- name: drop_users_snapshots
DELETE FROM snapshots WHERE tenant = :tenant AND stream = :owner;

-- name: void_tenant
-- A step of one is the first release's, which the store refuses.
UPDATE tenants SET epoch = epoch + 2 WHERE tenant = :tenant;
