-- name: families
SELECT latest, root FROM family_times f INDEXED BY families_by_time
WHERE tenant = :tenant AND (latest, root) < (:time, :root)
  AND position <= :began AND (
    :deleted OR (SELECT type FROM streams WHERE tenant = :tenant AND stream = f.root) = 'session' OR EXISTS (
        SELECT 1 FROM streams s INDEXED BY streams_by_family
        WHERE s.tenant = :tenant AND s.root = f.root AND s.parent <> 0 AND s.type = 'session'
    )
) ORDER BY latest DESC, root DESC LIMIT :limit;

-- name: families_of_user
SELECT latest, root FROM family_times f INDEXED BY families_by_user
WHERE tenant = :tenant AND owner <> 0 AND owner = :owner AND (latest, root) < (:time, :root)
  AND position <= :began AND (
    :deleted OR (SELECT type FROM streams WHERE tenant = :tenant AND stream = f.root) = 'session' OR EXISTS (
        SELECT 1 FROM streams s INDEXED BY streams_by_family
        WHERE s.tenant = :tenant AND s.root = f.root AND s.parent <> 0 AND s.type = 'session'
    )
) ORDER BY latest DESC, root DESC LIMIT :limit;

-- name: changed_families
SELECT root FROM family_times INDEXED BY families_by_change
WHERE tenant = :tenant AND position > :position AND :owner IN (0, owner);

-- name: put_family_times
INSERT INTO family_times
SELECT tenant, stream, owner, json_extract(t.value, '$[2]'), :position, json_extract(t.value, '$[1]')
FROM json_each(:times) t CROSS JOIN streams s
WHERE tenant = :tenant AND stream = json_extract(t.value, '$[0]') AND s.type <> 'erased'
ON CONFLICT DO UPDATE SET spoken = excluded.spoken, latest = excluded.latest, position = excluded.position
WHERE (excluded.spoken, excluded.latest) > (spoken, latest);

-- name: drop_family_times
DELETE FROM family_times WHERE tenant = :tenant AND root IN (
    SELECT root FROM convlog.ids(:ids) i CROSS JOIN streams WHERE tenant = :tenant AND stream = i.id
);

-- name: forks_between
SELECT stream, parent, base FROM streams INDEXED BY streams_by_family
WHERE tenant = :tenant AND root = :root AND parent <> 0 AND base >= :first AND base < :until AND type <> 'erased';

-- name: rewriters
SELECT root, stream, 0 FROM rewriters WHERE tenant = :tenant AND root = :root
UNION ALL SELECT * FROM (
    SELECT (SELECT root FROM streams WHERE tenant = :tenant AND stream = e.stream), stream, position
    FROM events e INDEXED BY rewrites
    WHERE tenant = :tenant AND position > (SELECT coalesce(max(position), 0) FROM rewriters WHERE tenant = :tenant)
      AND (kind IN ('retracted', 'message-removed') OR (kind = 'message-appended' AND schema = 2))
    ORDER BY position LIMIT :limit
);

-- name: put_rewriters
INSERT INTO rewriters
SELECT :tenant, json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
FROM json_each(:rows) WHERE true
ON CONFLICT DO UPDATE SET position = max(position, excluded.position);

-- name: users_after
SELECT stream FROM streams INDEXED BY users WHERE tenant = :tenant AND type = 'user' AND stream > :after
ORDER BY stream LIMIT :limit;

-- name: put_said
INSERT INTO said
SELECT tenant, stream, json_extract(d.value, '$[1]'), json_extract(d.value, '$[2]'), json_extract(d.value, '$[3]')
FROM json_each(:days) d CROSS JOIN streams s
WHERE tenant = :tenant AND stream = json_extract(d.value, '$[0]') AND s.type <> 'erased'
ON CONFLICT DO UPDATE SET earliest = min(earliest, excluded.earliest), latest = max(latest, excluded.latest);

-- name: put_said_end
INSERT INTO said_ends VALUES (:tenant, :position) ON CONFLICT DO UPDATE SET position = max(position, excluded.position);

-- name: said_before
SELECT latest, stream FROM said d INDEXED BY said_by_time
WHERE tenant = :tenant AND latest >= earliest AND (latest, stream) < (:time, :stream)
  AND latest >= :since AND earliest < :until AND coalesce((
      SELECT n.earliest >= :until FROM said n
      WHERE n.tenant = :tenant AND n.stream = d.stream AND n.day > d.day ORDER BY n.day LIMIT 1
  ), true)
ORDER BY latest DESC, stream DESC LIMIT :limit;

-- name: said_by_user
SELECT latest, stream FROM (
    SELECT stream, (
        SELECT latest FROM said WHERE tenant = :tenant AND stream = s.stream AND earliest < :until ORDER BY day DESC LIMIT 1
    ) AS latest FROM streams s INDEXED BY streams_by_user
    WHERE tenant = :tenant AND type = 'session' AND owner <> 0 AND owner = :owner
) WHERE latest >= :since AND (latest, stream) < (:time, :stream) ORDER BY 1 DESC, 2 DESC LIMIT :limit;
