-- Citus keeps a connection to a worker for each role, and refuses to change a table in a transaction where another role
-- has used its node's shards. Tables are swapped and dropped with the owner's rights, so these two have them too.
CREATE FUNCTION convlog.all_cursors(_name text, _version integer) RETURNS SETOF convlog.cursors
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM convlog.cursors WHERE name = _name AND version = _version;
END $$;

CREATE FUNCTION convlog.drop_all_cursors(_name text, _version integer) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM convlog.cursors WHERE name = _name AND version = _version;
END $$;

-- A cluster's coordinator commits just before its workers do, or up to a minute before if one of them crashes. Meanwhile
-- a worker's rows can disagree with the coordinator's, which is no sign of an edit.
CREATE FUNCTION convlog.workers_settled() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT convlog.sharded() THEN RETURN true; END IF;
    RETURN (SELECT coalesce(bool_and(success AND result = '0'), true)
            FROM run_command_on_workers('SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()'));
END $$;

CREATE OR REPLACE FUNCTION convlog.tenant_named(_name bytea) RETURNS SETOF convlog.tenants LANGUAGE plpgsql AS $$
DECLARE
    _id bigint;
    _settled boolean;
BEGIN
    IF NOT convlog.sharded() THEN
        RETURN QUERY SELECT * FROM convlog.tenants WHERE name = _name;
        RETURN;
    END IF;
    SELECT id INTO _id FROM convlog.tenant_names WHERE name = _name;
    IF NOT FOUND THEN RETURN; END IF;
    RETURN QUERY SELECT * FROM convlog.tenants WHERE tenant = _id AND name = _name;
    IF FOUND THEN RETURN; END IF;
    _settled := convlog.workers_settled();
    RETURN QUERY SELECT * FROM convlog.tenants WHERE tenant = _id AND name = _name;
    IF NOT FOUND AND NOT _settled THEN
        RAISE serialization_failure USING MESSAGE = 'a worker has yet to commit the tenant''s record';
    END IF;
END $$;

-- On a cluster the coordinator answers, so that it agrees with the store's secret, and needs no worker.
CREATE FUNCTION convlog.any_tenant_name() RETURNS SETOF bytea LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF convlog.sharded() THEN
        RETURN QUERY SELECT name FROM convlog.tenant_names ORDER BY id LIMIT 1;
    ELSE
        RETURN QUERY SELECT name FROM convlog.tenants ORDER BY tenant LIMIT 1;
    END IF;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA convlog FROM PUBLIC;
