-- name: last_position
SELECT coalesce(max(position), 0) FROM events;

-- name: servers_started
SELECT tenant, '' FROM tenants WHERE tenant convlog.among(:ids);
