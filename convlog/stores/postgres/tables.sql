-- name: last_position
SELECT coalesce(sum(taken), 0) FROM convlog.last_positions(NULL) taken;

-- name: servers_started
-- On a cluster, each tenant's own node answers.
SELECT tenant, pg_postmaster_start_time()::text FROM convlog.tenants WHERE tenant convlog.among(:ids);

-- name: storable
SELECT convlog.can_store(c) FROM unnest(:characters::bytea[]) WITH ORDINALITY AS listed(c, place) ORDER BY place;

-- name: feed_end
-- As `feed_ends`, for one tenant. On a cluster it asks only that tenant's node.
SELECT tenant, epoch, coalesce((
    SELECT position FROM convlog.events WHERE tenant = :tenant AND position > 0 ORDER BY position DESC LIMIT 1
), 0) FROM convlog.tenants WHERE tenant = :tenant;

-- name: cursors
SELECT tenant, position, ready, repaired, failed_position, failure FROM convlog.all_cursors(:name, :version);

-- name: drop_all_cursors
SELECT convlog.drop_all_cursors(:name, :version);
