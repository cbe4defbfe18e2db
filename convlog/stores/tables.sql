-- The feed, and the catalogue of stored tables.

-- name: feed_ends
SELECT t.tenant, t.epoch, coalesce((
    SELECT position FROM convlog.events WHERE tenant = t.tenant AND position > 0 ORDER BY position DESC LIMIT 1
), 0) FROM convlog.tenants t WHERE tenant convlog.among(:ids);

-- name: feed_count
SELECT count(*) FROM convlog.events WHERE tenant = :tenant AND position > :after AND position > 0 AND stream <> :admin;

-- name: feed_place
SELECT stream, version FROM convlog.events WHERE tenant = :tenant AND position > 0 AND position = :position;

-- name: positions
SELECT position FROM convlog.events
WHERE tenant = :tenant AND stream = :stream AND version BETWEEN :first AND :last ORDER BY version;

-- name: tenant_ids
SELECT tenant FROM convlog.tenants;

-- name: layouts
SELECT layout, live FROM convlog.layouts WHERE name = :name ORDER BY version;

-- name: layout_names
SELECT DISTINCT name FROM convlog.layouts;

-- name: put_layout
INSERT INTO convlog.layouts (name, version, layout, live) VALUES (:name, :version, :layout, false);

-- name: publish_layout
UPDATE convlog.layouts SET live = true, obstacle = NULL WHERE name = :name AND version = :version;

-- name: put_obstacle
UPDATE convlog.layouts SET obstacle = :obstacle WHERE name = :name AND version = :version;

-- name: obstacle
SELECT obstacle FROM convlog.layouts WHERE name = :name AND version = :version AND obstacle IS NOT NULL;

-- name: drop_layout
DELETE FROM convlog.layouts WHERE name = :name AND version = :version;

-- name: cursors_of
SELECT tenant, position, ready, repaired, failed_position, failure FROM convlog.cursors
WHERE name = :name AND version = :version AND tenant convlog.among(:ids);

-- name: put_cursors
-- Without a WHERE, SQLite would take the ON for a join's.
INSERT INTO convlog.cursors (name, version, tenant, position, ready)
SELECT :name, :version, id, 0, false FROM convlog.ids(:ids) WHERE true ON CONFLICT DO NOTHING;

-- name: move_cursor
UPDATE convlog.cursors
SET position = :position, ready = ready OR :ready, failed_position = :failed_position, failure = :failure
WHERE name = :name AND version = :version AND tenant = :tenant AND position = :after RETURNING 1;

-- name: move_repair
UPDATE convlog.cursors SET repaired = :repaired WHERE name = :name AND version = :version AND tenant = :tenant
RETURNING position;

-- name: drop_cursor
DELETE FROM convlog.cursors WHERE name = :name AND version = :version AND tenant = :tenant;

-- name: table_rows
SELECT {columns} FROM {table} WHERE _tenant = :tenant AND _position > :after AND _position <= :last
ORDER BY _position, _row;

-- name: daily_sums
WITH pairs (day, amount) AS (SELECT {columns} FROM {table} WHERE _tenant = :tenant)
SELECT day, sum(amount) FROM pairs WHERE day >= :since GROUP BY day ORDER BY day;

-- name: rows_beyond_cursor
SELECT {columns} FROM {table} WHERE _tenant = :tenant AND _position > (
    SELECT c.position FROM convlog.cursors c WHERE c.name = :name AND c.version = :version AND c.tenant = :tenant
) ORDER BY _position, _row LIMIT 1000;

-- name: delete_table_rows
DELETE FROM {table} WHERE _tenant = :tenant AND _position > :after AND _position <= :last;

-- name: delete_stream_rows
DELETE FROM {table} WHERE _stream = :stream AND _tenant + 0 = :tenant AND _position + 0 < :before;
