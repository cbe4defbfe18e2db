-- Queries that read the same on both stores. SQLite drops the `convlog.` prefix.
-- `convlog.ids(:ids)` turns a JSON list into rows, and `convlog.among(:ids)` tests for being in one.

-- name: secret
SELECT secret, key_id FROM convlog.store;

-- name: seed
SELECT seed FROM convlog.seed;

-- name: tenants
SELECT tenant, name, sealed, key_id FROM convlog.tenants ORDER BY tenant;

-- name: family
SELECT * FROM convlog.directory WHERE tenant = :tenant AND stream = :root
UNION ALL
SELECT * FROM convlog.directory WHERE tenant = :tenant AND root = :root AND parent <> 0;

-- name: revision_at
SELECT revision FROM convlog.events
WHERE tenant = :tenant AND owner <> 0 AND owner = :owner AND micros <= :micros
ORDER BY micros DESC LIMIT 1;

-- name: facts
SELECT stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link FROM convlog.events
WHERE tenant = :tenant AND revision <> 0 AND owner = :owner AND revision BETWEEN :first AND :last
ORDER BY revision;

-- name: strays
-- Events that no stream accounts for, and names that lead nowhere. It has no join, since a planner that takes the
-- tenant for a few rows would compare every event with every stream.
SELECT stream, (
    SELECT min(e.version) FROM convlog.events e WHERE e.tenant = :tenant AND e.stream = held.stream AND (
        SELECT 1 FROM convlog.streams s
        WHERE s.tenant = :tenant AND s.stream = e.stream AND e.version > s.base AND e.version <= s.version
    ) IS NULL
) FROM (
    SELECT stream, min(version) AS first, max(version) AS last FROM convlog.events WHERE tenant = :tenant GROUP BY stream
) held WHERE (
    SELECT 1 FROM convlog.streams s
    WHERE s.tenant = :tenant AND s.stream = held.stream AND held.first > s.base AND held.last <= s.version
) IS NULL
UNION ALL
SELECT n.stream, NULL FROM convlog.names n
WHERE n.tenant = :tenant AND (SELECT 1 FROM convlog.streams s WHERE s.tenant = :tenant AND s.stream = n.stream) IS NULL;
