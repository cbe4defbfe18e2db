-- Listing conversations, and sessions by when they were said.

-- name: times_at
-- When each stream had last been written to at an instant. It is null for one that began later.
SELECT i.id, (
    SELECT micros FROM convlog.events WHERE tenant = :tenant AND stream = i.id AND micros <= :micros
    ORDER BY version DESC LIMIT 1
) FROM convlog.ids(:ids) i;

-- name: last_switches
-- A switch reserves its number in its family. Every other reserved name is a 64-bit hash.
SELECT i.id, (
    SELECT name FROM convlog.marks m WHERE m.tenant = :tenant AND m.scope = i.id AND m.name BETWEEN 1 AND 2147483647 AND (
        :any OR (SELECT type FROM convlog.streams s WHERE s.tenant = :tenant AND s.stream = m.stream) = 'session'
    ) ORDER BY name DESC LIMIT 1
) FROM convlog.ids(:ids) i;

-- name: switched_to
SELECT stream FROM convlog.marks WHERE tenant = :tenant AND scope = :root AND name BETWEEN 1 AND 2147483647
GROUP BY stream ORDER BY max(name) DESC;

-- name: said_end
SELECT position FROM convlog.said_ends WHERE tenant = :tenant;

-- name: said_rows
-- For each stream, its rows of `said`, and the last version that they should cover.
SELECT stream, day, earliest, latest FROM convlog.said WHERE tenant = :tenant AND stream BETWEEN :first AND :last
UNION ALL
SELECT s.stream, NULL, NULL, (
    SELECT version FROM convlog.events
    WHERE tenant = :tenant AND stream = s.stream
      AND position + 0 <= (SELECT position FROM convlog.said_ends WHERE tenant = :tenant)
    ORDER BY version DESC LIMIT 1
) FROM convlog.streams s
WHERE s.tenant = :tenant AND s.stream BETWEEN :first AND :last
  AND EXISTS (SELECT 1 FROM convlog.said_ends WHERE tenant = :tenant);

-- name: drop_said
DELETE FROM convlog.said WHERE tenant = :tenant AND stream convlog.among(:ids);
