-- Erasure and redaction. On Postgres only the store's owner may run the ones that write.

-- name: deletion
SELECT stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link FROM convlog.events
WHERE tenant = :tenant AND stream = :stream AND kind = 'deleted' ORDER BY version DESC LIMIT 1;

-- name: forks_of
SELECT f.stream FROM convlog.ids(:ids) i, LATERAL (
    SELECT stream FROM convlog.streams WHERE tenant = :tenant AND root = i.id AND parent <> 0 OFFSET 0
) f;

-- name: advance_epoch
-- A step of one is the first release's, which the store refuses.
UPDATE convlog.tenants SET epoch = epoch + 2 WHERE tenant = :tenant;

-- name: advance_epochs
UPDATE convlog.streams SET epoch = epoch + 1 WHERE tenant = :tenant AND stream convlog.among(:ids);

-- name: count_facts
SELECT count(*) FROM convlog.events WHERE tenant = :tenant AND stream convlog.among(:ids) AND kind = 'profile-updated';

-- name: replace_body
UPDATE convlog.events SET body = :body WHERE tenant = :tenant AND stream = :stream AND version = :version;

-- name: drop_all_snapshots
DELETE FROM convlog.snapshots WHERE tenant = :tenant AND stream convlog.among(:ids);

-- name: drop_names
DELETE FROM convlog.names WHERE tenant = :tenant AND stream convlog.among(:ids);

-- name: drop_marks
DELETE FROM convlog.marks WHERE tenant = :tenant AND scope convlog.among(:ids);

-- name: rename_mark
UPDATE convlog.marks SET name = :new WHERE tenant = :tenant AND scope = :scope AND name = :old
RETURNING scope, name, stream, version;

-- name: mark_erased
UPDATE convlog.streams SET type = 'erased', owner = 0 WHERE tenant = :tenant AND stream convlog.among(:ids);

-- name: purge_table
DELETE FROM {table} WHERE _stream convlog.among(:ids) AND _tenant + 0 = :tenant;

-- name: reseal_tenant
UPDATE convlog.tenants SET sealed = :sealed WHERE tenant = :tenant;
