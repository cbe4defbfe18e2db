-- name: active
SELECT updated, stream, root FROM convlog.active(:tenant, :since, :time, :stream, :ids, :limit);

-- name: active_of_user
SELECT updated, stream, root FROM convlog.active_of_user(:tenant, :owner, :since, :time, :stream, :ids, :limit);

-- name: deleted_branches
SELECT updated, stream, root FROM convlog.deleted_after(:tenant, :first, 0, :last, NULL);

-- name: branches_since
SELECT b.* FROM convlog.ids(:ids) i, LATERAL (
    SELECT updated, stream, root, type FROM convlog.streams WHERE tenant = :tenant AND stream = i.id
    UNION ALL
    SELECT updated, stream, root, type FROM convlog.streams WHERE tenant = :tenant AND root = i.id AND parent <> 0
    OFFSET 0
) b WHERE updated >= :since AND type <> 'erased';

-- name: forks_from
SELECT stream, parent, base, (
    SELECT true FROM convlog.events WHERE tenant = :tenant AND stream = s.stream
      AND (kind IN ('retracted', 'message-removed') OR (kind = 'message-appended' AND schema = 2)) LIMIT 1
) IS NOT NULL FROM convlog.streams s
WHERE tenant = :tenant AND root = :root AND parent <> 0 AND base >= :base AND type <> 'erased';

-- name: users_after
SELECT stream FROM convlog.users_after(:tenant, :after, :limit);

-- name: put_said
SELECT convlog.put_said(:tenant, :days);

-- name: put_said_end
SELECT convlog.put_said_end(:tenant, :position);

-- name: said_before
SELECT latest, stream FROM convlog.said_before(:tenant, :since, :until, :time, :stream, :limit);

-- name: said_by_user
SELECT latest, stream FROM convlog.said_by_user(:tenant, :owner, :since, :until, :time, :stream, :limit);
