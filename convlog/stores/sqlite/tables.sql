-- name: last_position
SELECT coalesce(max(position), 0) FROM events;

-- name: server_started
SELECT '';
