-- name: tip
SELECT version, link, updated, revision, revision_link, epoch FROM streams WHERE tenant = :tenant AND stream = :stream;

-- name: find
SELECT n.tenant, n.stream, s.type, n.name, n.sealed, s.parent, s.base, s.root, s.owner,
       max(s.version, coalesce((SELECT max(version) FROM events WHERE tenant = n.tenant AND stream = n.stream), -1)),
       s.link, s.updated, max(s.revision, CASE s.type WHEN 'user' THEN coalesce((
           SELECT max(revision) FROM events WHERE tenant = n.tenant AND owner = n.stream AND revision <> 0
       ), 0) ELSE 0 END), s.revision_link, s.epoch, p.version, p.sealed
FROM names n
LEFT JOIN streams s ON s.tenant = n.tenant AND s.stream = n.stream
LEFT JOIN snapshots p ON p.rowid = (
    SELECT rowid FROM snapshots WHERE tenant = n.tenant AND stream = n.stream AND fold = :fold ORDER BY version DESC LIMIT 1
)
WHERE n.tenant = :tenant AND n.name = :name;

-- name: select
-- With no ORDER BY, which would sort the bodies: CROSS JOIN fixes the order of the loops, and the index that of versions.
SELECT stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link
FROM json_each(:spans) s CROSS JOIN events INDEXED BY events_by_version
WHERE tenant = :tenant AND stream = json_extract(s.value, '$[0]')
  AND version BETWEEN json_extract(s.value, '$[1]') AND json_extract(s.value, '$[2]');

-- name: snapshot
SELECT p.stream, p.fold, p.version, p.sealed FROM json_each(:spans) s CROSS JOIN snapshots p ON p.rowid = (
    SELECT rowid FROM snapshots
    WHERE tenant = :tenant AND stream = json_extract(s.value, '$[0]') AND fold = :fold
      AND version BETWEEN json_extract(s.value, '$[1]') AND json_extract(s.value, '$[2]')
    ORDER BY version DESC LIMIT 1
) ORDER BY s.key DESC LIMIT 1;

-- name: ancestors
WITH RECURSIVE line(id) AS (
    SELECT :parent UNION SELECT s.parent FROM line CROSS JOIN streams s WHERE s.tenant = :tenant AND s.stream = line.id
)
SELECT d.* FROM line CROSS JOIN directory d WHERE d.tenant = :tenant AND d.stream = line.id;

-- name: family
-- This and the next two name their index: without statistics, SQLite would rather read all of a tenant's streams.
SELECT * FROM directory WHERE tenant = :tenant AND stream IN (
    SELECT stream FROM streams INDEXED BY streams_by_family WHERE tenant = :tenant AND root = :root AND parent <> 0
    UNION ALL SELECT :root
) ORDER BY parent <> 0;

-- name: sessions_of
SELECT stream FROM streams INDEXED BY streams_by_user
WHERE tenant = :tenant AND type = 'session' AND owner <> 0 AND owner = :owner
UNION ALL
SELECT stream FROM streams INDEXED BY deleted_sessions WHERE tenant = :tenant AND type = 'deleted' AND owner = :owner;

-- name: started_by
SELECT s.stream FROM streams s INDEXED BY streams_by_user
WHERE s.tenant = :tenant AND s.type = 'session' AND s.owner <> 0 AND s.owner = :owner
ORDER BY (SELECT position FROM events WHERE tenant = s.tenant AND stream = s.stream AND version = s.base + 1);

-- name: landmarks
SELECT stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link
FROM json_each(:spans) s CROSS JOIN events INDEXED BY landmarks
WHERE tenant = :tenant AND stream = json_extract(s.value, '$[0]')
  AND version BETWEEN json_extract(s.value, '$[1]') AND json_extract(s.value, '$[2]')
  AND kind IN ('started', 'forked', 'assigned', 'labelled', 'retracted') AND (kind = 'retracted') = :retractions
ORDER BY s.key, version;

-- name: marks
SELECT scope, name, stream, version FROM json_each(:marks) wanted CROSS JOIN marks
WHERE tenant = :tenant AND scope = json_extract(wanted.value, '$[0]') AND name = json_extract(wanted.value, '$[1]');

-- name: landed
SELECT 1 FROM events WHERE tenant = :tenant AND stream = :stream AND version = :version AND link = :link;

-- name: may_start
SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM streams WHERE tenant = :tenant AND stream = :stream)
  AND NOT EXISTS (SELECT 1 FROM names WHERE tenant = :tenant AND name = :name)
  AND NOT EXISTS (SELECT 1 FROM tenants WHERE tenant = :tenant AND hex(key_id) <> hex(substr(:name, 17)))
  AND (:owner IN (0, :stream) OR EXISTS (SELECT 1 FROM names WHERE tenant = :tenant AND stream = :owner))
  AND (:parent = 0 OR EXISTS (
      SELECT 1 FROM directory
      WHERE tenant = :tenant AND stream = :parent AND owner = :owner AND version >= :after AND name IS NOT NULL
        AND epoch = :epoch
  ));

-- name: put_name
INSERT INTO names (tenant, stream, name, sealed) VALUES (:tenant, :stream, :name, :sealed);

-- name: put_stream
INSERT INTO streams (tenant, stream, parent, root, owner, updated, base, version, type, link)
VALUES (:tenant, :stream, :parent, :root, :owner, :updated, :after, :after, :type, :previous);

-- name: may_advance
SELECT 1 FROM streams WHERE tenant = :tenant AND stream = :stream AND version = :after AND link = :previous;

-- name: advance
UPDATE streams SET version = :version, link = :link, updated = :updated, owner = :owner
WHERE tenant = :tenant AND stream = :stream AND version = :after AND link = :previous;

-- name: revise
UPDATE streams SET revision = :last, revision_link = :link
WHERE tenant = :tenant AND stream = :owner AND revision = :first - 1 AND epoch = :epoch RETURNING 1;

-- name: put_mark
INSERT INTO marks (tenant, scope, stream, version, name) VALUES (:tenant, :scope, :stream, :version, :name);

-- name: put_event
INSERT INTO events (tenant, stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?);

-- name: put_snapshot
INSERT OR REPLACE INTO snapshots (tenant, stream, fold, version, sealed)
SELECT :tenant, :stream, :fold, :version, :sealed FROM streams
WHERE tenant = :tenant AND stream = :stream AND epoch = coalesce(:epoch, epoch);

-- name: drop_snapshots
DELETE FROM snapshots
WHERE tenant = :tenant AND stream BETWEEN :first AND :last AND substr(fold, 1, length(:prefix)) = :prefix;

-- name: put_secret
INSERT INTO store (one, secret) VALUES (1, :secret) ON CONFLICT DO NOTHING;

-- name: put_tenant
INSERT INTO tenants (tenant, name, sealed) VALUES (:tenant, :name, :sealed) ON CONFLICT DO NOTHING;

-- name: survey
SELECT (SELECT application_id FROM pragma_application_id), (SELECT user_version FROM pragma_user_version),
       (SELECT count(*) FROM sqlite_schema);

-- name: feed
SELECT stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link, position
FROM events INDEXED BY events_by_position
WHERE tenant = :tenant AND position BETWEEN :after + 1 AND :last AND position > 0
  AND (:kinds IS NULL OR kind IN (SELECT value FROM json_each(:kinds)))
ORDER BY position LIMIT :limit;

-- name: appends_under_way
-- SQLite has one writer at a time, so positions commit in order.
SELECT 0, '' WHERE false;

-- name: share_tenant
SELECT epoch FROM tenants WHERE tenant = :tenant;

-- name: share_layouts
SELECT 1;

-- name: lock_layouts
SELECT 1;

-- name: tables
SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB :pattern;

-- name: shrink_table
DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} LIMIT 2000) RETURNING 1;

-- name: stored_tables
SELECT substr(t.name, 6) FROM sqlite_schema t, pragma_table_info(t.name) c
WHERE t.type = 'table' AND t.name GLOB 'view_*' AND c.name = '_stream';

-- name: is_owner
SELECT true;

-- name: vacuum
VACUUM;

-- name: empty_wal
PRAGMA wal_checkpoint(TRUNCATE);
