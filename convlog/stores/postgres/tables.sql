-- name: last_position
SELECT coalesce(sum(taken), 0) FROM convlog.last_positions(NULL) taken;

-- name: storable
SELECT convlog.can_store(c) FROM unnest(:characters::bytea[]) WITH ORDINALITY AS listed(c, place) ORDER BY place;
