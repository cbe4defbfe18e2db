-- name: last_position
SELECT coalesce(max(position), 0) FROM events;

-- name: servers_started
SELECT tenant, '' FROM tenants WHERE tenant convlog.among(:ids);

-- name: cursors
SELECT tenant, position, ready, repaired, failed_position, failure FROM cursors WHERE name = :name AND version = :version;

-- name: drop_all_cursors
DELETE FROM cursors WHERE name = :name AND version = :version;
