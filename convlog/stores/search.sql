-- What search asks of both stores. `+ 0` keeps the planner away from an index that covers the whole tenant.

-- name: streams_since
-- SQLite seeks by the first of the two bounds. The second lets it use the partial index.
SELECT DISTINCT stream + 0 FROM convlog.events WHERE tenant = :tenant AND position > :after AND position > 0;

-- name: stream_ends
-- For each stream, the version at which its events after a position begin, if it has any, and whether a redaction is among those.
-- It has no join, since a planner without statistics would start one from all the tenant's streams.
WITH ends AS MATERIALIZED (
    SELECT i.id, (SELECT version FROM convlog.streams WHERE tenant = :tenant AND stream = i.id) AS last, 1 + coalesce((
        SELECT version FROM convlog.events
        WHERE tenant = :tenant AND stream = i.id AND position + 0 <= :after ORDER BY version DESC LIMIT 1
    ), -1) AS first
    FROM convlog.ids(:ids) i
)
SELECT id, first, (
    SELECT version FROM convlog.events
    WHERE tenant = :tenant AND stream = ends.id AND version >= ends.first AND kind = 'redacted' LIMIT 1
) IS NOT NULL FROM ends WHERE first <= last;

-- name: plain_row
SELECT 1 FROM {table} WHERE _tenant = :tenant AND tenant IS NOT NULL LIMIT 1;
