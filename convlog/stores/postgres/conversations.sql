-- name: families
SELECT latest, root FROM convlog.families(:tenant, :began, :deleted, :time, :root, :limit);

-- name: families_of_user
SELECT latest, root FROM convlog.families_of_user(:tenant, :owner, :began, :deleted, :time, :root, :limit);

-- name: changed_families
SELECT root FROM convlog.changed_families(:tenant, :owner, :position);

-- name: put_family_times
SELECT convlog.put_family_times(:tenant, :position, :times);

-- name: drop_family_times
SELECT convlog.drop_family_times(:tenant, :ids);

-- name: forks_between
SELECT stream, parent, base FROM convlog.streams
WHERE tenant = :tenant AND root = :root AND parent <> 0 AND base >= :first AND base < :until AND type <> 'erased';

-- name: rewriters
SELECT root, stream, position FROM convlog.rewriters_of(:tenant, :root, :limit);

-- name: put_rewriters
SELECT convlog.put_rewriters(:tenant, :rows);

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
