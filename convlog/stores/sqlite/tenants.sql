-- name: tenant
SELECT tenant, name, sealed, key_id FROM convlog.tenants WHERE name = :name;

-- name: any_tenant
SELECT tenant FROM convlog.tenants LIMIT 1;

-- name: adopt_tenant
INSERT INTO convlog.tenants (tenant, name, sealed, key_id) VALUES (:tenant, :name, :sealed, :key_id)
ON CONFLICT DO NOTHING RETURNING 1;

-- name: replace_tenant
UPDATE convlog.tenants SET name = :name, sealed = :sealed, key_id = :key_id, epoch = epoch + 2 WHERE tenant = :tenant;

-- name: any_tenant_name
SELECT name FROM tenants ORDER BY tenant LIMIT 1;
