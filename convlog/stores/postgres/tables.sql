-- name: last_position
SELECT convlog.last_position();
