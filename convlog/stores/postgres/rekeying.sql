-- name: keep_writers_out
-- Every write locks a row of `streams` before it checks its key, unless it only adds a tenant.
LOCK TABLE convlog.streams, convlog.tenants IN EXCLUSIVE MODE;

-- name: stamp_streams
UPDATE convlog.streams SET link = substr(link, 1, 32) || :key_id::bytea, epoch = epoch + 1
WHERE tenant = :tenant AND type <> 'erased';
