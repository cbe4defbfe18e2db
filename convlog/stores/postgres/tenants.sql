-- name: tenant
SELECT tenant, name, sealed, key_id FROM convlog.tenant_named(:name);

-- name: any_tenant
SELECT 1 WHERE convlog.has_tenants();

-- name: adopt_tenant
SELECT 1 WHERE convlog.put_tenant(:tenant, :name, :sealed, :key_id);

-- name: replace_tenant
SELECT convlog.replace_tenant(:tenant, :name, :sealed, :key_id);

-- name: any_tenant_name
SELECT * FROM convlog.any_tenant_name();

-- name: workers_settled
SELECT convlog.workers_settled();
