-- name: active
SELECT updated, stream, root FROM streams INDEXED BY streams_by_activity
WHERE tenant = :tenant AND type = 'session' AND (updated, stream) < (:time, :stream) AND updated >= :since
  AND NOT root convlog.among(:ids)
ORDER BY updated DESC, stream DESC LIMIT :limit;

-- name: active_of_user
SELECT updated, stream, root FROM streams INDEXED BY streams_by_user
WHERE tenant = :tenant AND type = 'session' AND owner <> 0 AND owner = :owner
  AND (updated, stream) < (:time, :stream) AND updated >= :since AND NOT root convlog.among(:ids)
ORDER BY updated DESC, stream DESC LIMIT :limit;

-- name: deleted_branches
SELECT updated, stream, root FROM streams INDEXED BY deleted_sessions
WHERE tenant = :tenant AND type = 'deleted' AND owner BETWEEN :first AND :last;

-- name: branches_since
SELECT updated, stream, root, type FROM convlog.ids(:ids) i CROSS JOIN streams
WHERE tenant = :tenant AND stream = i.id AND updated >= :since AND type <> 'erased'
UNION ALL
SELECT updated, stream, root, type FROM convlog.ids(:ids) i CROSS JOIN streams INDEXED BY streams_by_family
WHERE tenant = :tenant AND root = i.id AND parent <> 0 AND updated >= :since AND type <> 'erased';

-- name: forks_from
SELECT stream, parent, base, EXISTS (
    SELECT 1 FROM events INDEXED BY rewrites WHERE tenant = :tenant AND stream = s.stream
      AND (kind IN ('retracted', 'message-removed') OR (kind = 'message-appended' AND schema = 2))
) FROM streams s INDEXED BY streams_by_family
WHERE tenant = :tenant AND root = :root AND parent <> 0 AND base >= :base AND type <> 'erased';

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
