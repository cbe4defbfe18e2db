-- name: keep_writers_out
-- Every write locks a row of `streams` before it checks its key, unless it only adds a tenant.
LOCK TABLE convlog.streams, convlog.tenants IN EXCLUSIVE MODE;

-- name: one_connection_a_node
-- With several connections to a worker, Citus could end the one that holds a table's lock before the others commit.
SET LOCAL citus.multi_shard_modify_mode = 'sequential';

-- name: stamp_streams
UPDATE convlog.streams SET link = substr(link, 1, 32) || :key_id::bytea, epoch = epoch + 1
WHERE tenant = :tenant AND type <> 'erased';
