-- Queries that are run once for each page of a tenant. Their plans must not depend on the planner's statistics.

-- name: streams
SELECT d.* FROM convlog.ids(:ids) i, LATERAL (
    SELECT * FROM convlog.directory WHERE tenant = :tenant AND stream = i.id OFFSET 0
) d;

-- name: streams_after
SELECT * FROM convlog.streams_after(:tenant, :after, 200);

-- name: newest
SELECT * FROM convlog.newest(:tenant, :since, :until, :stream, :limit);

-- name: newest_of_user
SELECT * FROM convlog.newest_of_user(:tenant, :owner, :since, :until, :stream, :limit);

-- name: sessions_of
SELECT * FROM convlog.all_sessions_of(:tenant, :owner);

-- name: started_by
SELECT stream FROM convlog.started_by(:tenant, :owner) ORDER BY position;

-- name: inactive_users
SELECT * FROM convlog.inactive_users(:tenant, :until, :after, :limit);

-- name: marks_after
SELECT scope, name, stream, version FROM convlog.marks_after(:tenant, :scope, :name, 500);

-- name: snapshots_after
SELECT stream, fold, version, sealed FROM convlog.snapshots_after(:tenant, :stream, :fold, :version, :last, 500);
