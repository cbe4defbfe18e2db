-- These name their index: without statistics, SQLite would rather read all of a tenant's streams.

-- name: forks_of
SELECT stream FROM streams INDEXED BY streams_by_family
WHERE tenant = :tenant AND root convlog.among(:ids) AND parent <> 0;

-- name: inactive_users
SELECT u.stream FROM streams u
WHERE u.tenant = :tenant AND u.stream > :after AND u.type = 'user' AND u.updated < :until AND NOT EXISTS (
    SELECT 1 FROM streams s INDEXED BY streams_by_user
    WHERE s.tenant = :tenant AND s.type = 'session' AND s.owner <> 0 AND s.owner = u.stream AND s.updated >= :until
) ORDER BY u.stream LIMIT :limit;
