-- name: links
-- With a plain `position > :after`, SQLite would seek to 0 and walk from there.
SELECT position, link FROM events INDEXED BY events_by_position
WHERE tenant = :tenant AND position > 0 AND position BETWEEN :after + 1 AND 9223372036854775807
ORDER BY position LIMIT :limit;

-- name: put_tile
INSERT INTO tiles (tenant, start, size, position, sealed) VALUES (:tenant, :start, :size, :position, :sealed)
ON CONFLICT (tenant, start) DO UPDATE SET size = :size, position = :position, sealed = :sealed WHERE size < :size;

-- name: drop_tiles
DELETE FROM tiles WHERE tenant = :tenant;

-- name: repair_positions
-- The next position comes from the rows themselves, so there is no sequence to fall behind.
SELECT 1;

-- name: reused_positions
-- The position is the primary key.
SELECT 0, 0, 0 WHERE false;

-- name: lost_tenants
-- Those that have events and no record. It hops along the index, one step a tenant.
WITH RECURSIVE seen(id) AS (
    SELECT min(tenant) FROM convlog.events
    UNION ALL
    SELECT (SELECT min(tenant) FROM convlog.events WHERE tenant > seen.id) FROM seen WHERE id IS NOT NULL
)
SELECT id FROM seen WHERE id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM convlog.tenants WHERE tenant = seen.id);
