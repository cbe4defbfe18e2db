-- On a cluster, a row's lock does not stop its shard from moving, and stays behind on the old node. The transaction would
-- go on without it. A write does stop a move until the commit, even one that changes no row, so every lock starts with one.
CREATE FUNCTION convlog.pin_shard(_id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE convlog.streams SET epoch = epoch WHERE tenant = _id AND stream = 0;
    PERFORM convlog.ready_node(_id);
END $$;

-- Here and in the next function, `_lock_timeout` holds for this call alone.
CREATE OR REPLACE FUNCTION convlog.lock(_tenant bigint, _streams jsonb, _lock_timeout text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    _usual constant text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', coalesce(_lock_timeout, _usual), true);
    IF convlog.sharded() THEN PERFORM convlog.pin_shard(_tenant); END IF;
    FOR i IN 0 .. jsonb_array_length(_streams) - 1 LOOP
        PERFORM FROM convlog.streams WHERE tenant = _tenant AND stream = (_streams -> i)::bigint FOR UPDATE;
    END LOOP;
    PERFORM set_config('lock_timeout', _usual, true);
END $$;

-- Erasure and redaction update this row first, so they wait for rows that are being stored, and then delete them.
CREATE OR REPLACE FUNCTION convlog.share_tenant(_tenant bigint, _lock_timeout text DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _usual constant text := current_setting('lock_timeout');
    _epoch integer;
BEGIN
    PERFORM set_config('lock_timeout', coalesce(_lock_timeout, _usual), true);
    IF convlog.sharded() THEN PERFORM convlog.pin_shard(_tenant); END IF;
    SELECT epoch INTO _epoch FROM convlog.tenants WHERE tenant = _tenant FOR SHARE;
    PERFORM set_config('lock_timeout', _usual, true);
    RETURN _epoch;
END $$;

REVOKE ALL ON FUNCTION convlog.pin_shard FROM PUBLIC;
