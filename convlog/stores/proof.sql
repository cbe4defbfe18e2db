-- The Merkle tree's tiles, and the rows that `verify` can account for only by looking for them.

-- name: last_tile
SELECT start, size, position, sealed FROM convlog.tiles WHERE tenant = :tenant ORDER BY start DESC LIMIT 1;

-- name: tile
SELECT start, size, position, sealed FROM convlog.tiles WHERE tenant = :tenant AND start = :start;

-- name: tile_of_event
SELECT start, size, position, sealed FROM convlog.tiles
WHERE tenant = :tenant AND position >= (
    SELECT e.position FROM convlog.events e WHERE e.tenant = :tenant AND e.stream = :stream AND e.version = :version
) ORDER BY position LIMIT 1;

-- name: count_marks
SELECT count(*) FROM convlog.marks WHERE tenant = :tenant;

-- name: backward_positions
-- The first event whose position is below that of the event before it in its chain, and how many there are. A fork's
-- first event comes after its parent's event at the fork point.
SELECT stream, version, count(*) OVER () FROM (
    SELECT e.stream, e.version, e.position, coalesce(lag(e.position) OVER (PARTITION BY e.stream ORDER BY e.version), (
        SELECT (SELECT position FROM convlog.events WHERE tenant = :tenant AND stream = s.parent AND version = s.base)
        FROM convlog.streams s WHERE s.tenant = :tenant AND s.stream = e.stream
    )) AS previous
    FROM convlog.events e WHERE e.tenant = :tenant
) chained WHERE position < previous ORDER BY position LIMIT 1;
