-- Listing conversations, and sessions by when they were said.

-- name: last_sayings
-- The version of each stream's last message up to a position or, in a root that has none, of its start.
SELECT i.id, (
    SELECT version FROM convlog.events
    WHERE tenant = :tenant AND stream = i.id AND position + 0 <= :position
      AND (kind = 'started' OR (kind = 'message-appended' AND schema = 1))
    ORDER BY version DESC LIMIT 1
) FROM convlog.ids(:ids) i;

-- name: written_after
SELECT i.id FROM convlog.ids(:ids) i WHERE (
    SELECT position FROM convlog.events WHERE tenant = :tenant AND stream = i.id ORDER BY version DESC LIMIT 1
) > :position;

-- name: family_time_rows
SELECT root, owner, position, spoken, latest FROM convlog.family_times
WHERE tenant = :tenant AND root BETWEEN :first AND :last;

-- name: rewriters_are_wrong
-- The table claims to reach past the feed's end, or lacks a session below where it reaches.
SELECT 1 FROM convlog.rewriters WHERE tenant = :tenant AND position > 0 AND position > coalesce((
    SELECT position FROM convlog.events WHERE tenant = :tenant AND position > 0 ORDER BY position DESC LIMIT 1
), 0)
UNION ALL
SELECT 1 FROM convlog.events e
WHERE tenant = :tenant AND (kind IN ('retracted', 'message-removed') OR (kind = 'message-appended' AND schema = 2))
  AND position <= (SELECT max(position) FROM convlog.rewriters WHERE tenant = :tenant AND position > 0) AND (
    SELECT 1 FROM convlog.rewriters r WHERE r.tenant = :tenant AND r.stream = e.stream
      AND r.root = (SELECT root FROM convlog.streams s WHERE s.tenant = :tenant AND s.stream = e.stream)
) IS NULL LIMIT 1;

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
