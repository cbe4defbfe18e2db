-- name: taken
-- The tenant is compared in a form that leaves the name's index as the only choice.
SELECT n.name FROM unnest(:names::bytea[]) wanted, LATERAL (
    SELECT name FROM convlog.names WHERE name = wanted AND name <> '' AND tenant + 0 = :tenant OFFSET 0
) n;
