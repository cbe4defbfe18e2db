-- A name commits on the coordinator just before its record does on a worker. So a missing record is worth a retry while
-- a worker has a prepared transaction. Otherwise it was deleted, which `verify` reports.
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
    RETURN QUERY SELECT * FROM convlog.tenants WHERE tenant = _id;
    IF FOUND THEN RETURN; END IF;
    SELECT bool_and(success AND result = '0') INTO _settled
    FROM run_command_on_workers('SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()');
    RETURN QUERY SELECT * FROM convlog.tenants WHERE tenant = _id;
    IF NOT FOUND AND NOT _settled THEN
        RAISE serialization_failure USING MESSAGE = 'a worker has yet to commit the tenant''s record';
    END IF;
END $$;

-- False if the id or the name is taken. The insert waits for a key change, so that the check after it sees the outcome.
CREATE OR REPLACE FUNCTION convlog.put_tenant(_id bigint, _name bytea, _sealed bytea, _key_id bytea DEFAULT '') RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _free boolean := true;
    _holder bigint;
BEGIN
    PERFORM convlog.commit_durably();
    IF convlog.sharded() THEN
        -- As on one server, a name is free again if its record is gone.
        SELECT id INTO _holder FROM convlog.tenant_names WHERE name = _name;
        PERFORM FROM convlog.tenant_named(_name);
        IF NOT FOUND THEN DELETE FROM convlog.tenant_names WHERE id = _holder; END IF;
        INSERT INTO convlog.tenant_names (name, id) VALUES (_name, _id) ON CONFLICT DO NOTHING;
        _free := FOUND;
    END IF;
    IF _free THEN
        INSERT INTO convlog.tenants (tenant, name, sealed, key_id) VALUES (_id, _name, _sealed, _key_id)
        ON CONFLICT DO NOTHING;
        _free := FOUND;
    END IF;
    PERFORM convlog.check_key((SELECT key_id FROM convlog.store), _name);
    RETURN _free;
END $$;
