-- The writes and the feed, in a form that serves one server and a Citus cluster alike.
--
-- On a cluster, a function whose first argument is `_tenant` runs on the node that holds that tenant. Each node has a
-- sequence of positions and advisory locks of its own, so a tenant's feed works there as it does on one server.

-- `convlog distribute` replaces this. The planner folds it into a constant, so asking costs nothing.
CREATE FUNCTION convlog.sharded() RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT false';

-- Citus cannot keep a column unique across shards. On a cluster this table does that for the tenants' names, from the
-- coordinator. On one server it stays empty.
CREATE TABLE convlog.tenant_names (name bytea PRIMARY KEY, id bigint NOT NULL UNIQUE);

ALTER TABLE convlog.tenant_names ALTER name SET STATISTICS 0;

-- Makes this transaction's commit wait for the disk. A cluster's nodes share no WAL, so no later commit does it for them.
CREATE FUNCTION convlog.commit_durably() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION convlog.put_secret(_secret bytea) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM convlog.commit_durably();
    INSERT INTO convlog.store (secret) VALUES (_secret) ON CONFLICT DO NOTHING;
    DELETE FROM convlog.seed;
END $$;

DROP FUNCTION convlog.put_tenant;

-- False if the id or the name is taken. The insert waits for a key change, so that the check after it sees the outcome.
CREATE FUNCTION convlog.put_tenant(_id bigint, _name bytea, _sealed bytea, _key_id bytea DEFAULT '') RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _free boolean := true;
BEGIN
    PERFORM convlog.commit_durably();
    IF convlog.sharded() THEN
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

-- For a key change. It runs with its caller's rights, so only the store's owner can use it.
CREATE FUNCTION convlog.replace_tenant(_id bigint, _name bytea, _sealed bytea, _key_id bytea) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE convlog.tenant_names SET name = _name WHERE id = _id;
    UPDATE convlog.tenants SET name = _name, sealed = _sealed, key_id = _key_id, epoch = epoch + 2 WHERE tenant = _id;
END $$;

-- A name commits on the coordinator just before its record does on a worker, so a missing record is worth a retry.
CREATE FUNCTION convlog.tenant_named(_name bytea) RETURNS SETOF convlog.tenants LANGUAGE plpgsql STABLE AS $$
DECLARE
    _id bigint;
BEGIN
    IF NOT convlog.sharded() THEN
        RETURN QUERY SELECT * FROM convlog.tenants WHERE name = _name;
        RETURN;
    END IF;
    SELECT id INTO _id FROM convlog.tenant_names WHERE name = _name;
    IF NOT FOUND THEN RETURN; END IF;
    RETURN QUERY SELECT * FROM convlog.tenants WHERE tenant = _id;
    IF NOT FOUND THEN
        RAISE serialization_failure USING MESSAGE = 'the tenant''s record is gone, or its worker has yet to commit it';
    END IF;
END $$;

-- Opening a store asks this, and must work while a worker is down.
CREATE FUNCTION convlog.has_tenants() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF convlog.sharded() THEN
        PERFORM FROM convlog.tenant_names LIMIT 1;
    ELSE
        PERFORM FROM convlog.tenants LIMIT 1;
    END IF;
    RETURN FOUND;
END $$;

-- Readies a cluster's node to give positions to a tenant. The caller has written to the tenant's shard, which therefore
-- cannot move before the commit. A call that was routed just before a move arrives on the wrong node, and is refused.
CREATE FUNCTION convlog.ready_node(_id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _holder record;
BEGIN
    SELECT pg_backend_pid() AS pid, pg_postmaster_start_time() AS started INTO _holder
    FROM convlog.tenants WHERE tenant = _id;
    IF (_holder.pid, _holder.started) IS DISTINCT FROM (pg_backend_pid(), pg_postmaster_start_time()) THEN
        RAISE serialization_failure USING MESSAGE = 'the write reached a node that does not hold its tenant';
    END IF;
    -- Citus gives a new worker the tables and the functions, but not this.
    IF to_regclass('convlog.positions') IS NULL THEN
        PERFORM pg_advisory_xact_lock(1668247158, 3);
        CREATE SEQUENCE IF NOT EXISTS convlog.positions;
    END IF;
END $$;

-- Logical replication and a shard's move copy rows and leave the sequence behind. This moves the sequence up to
-- `_highest` and, on one server, past every stored position. Whoever takes positions shares the advisory lock, so none
-- is taken between the last check and `setval`, which could otherwise move the sequence backwards.
CREATE FUNCTION convlog.advance_positions(_highest bigint) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    IF NOT convlog.sharded() THEN
        _highest := (
            SELECT max((SELECT e.position FROM convlog.events e WHERE e.tenant = t.tenant AND e.position > 0
                        ORDER BY e.position DESC LIMIT 1))
            FROM convlog.tenants t
        );
    END IF;
    PERFORM set_config('convlog.positions_checked', 'yes', false);
    IF _highest > coalesce(pg_sequence_last_value('convlog.positions'), 0) THEN
        BEGIN
            PERFORM pg_advisory_xact_lock(1668247158, 2);
            IF _highest > coalesce(pg_sequence_last_value('convlog.positions'), 0) THEN
                PERFORM setval('convlog.positions', _highest);
            END IF;
            RAISE EXCEPTION 'done';  -- rolling back this block frees the lock at once, and does not undo `setval`
        EXCEPTION WHEN raise_exception THEN
            NULL;
        END;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION convlog.repair_positions() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT convlog.sharded() THEN PERFORM convlog.advance_positions(0); END IF;
END $$;

-- Positions for the events of a tenant that is being copied in. No reader sees that tenant before the commit.
CREATE FUNCTION convlog.take_positions(_tenant bigint, _count integer) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
BEGIN
    IF convlog.sharded() THEN PERFORM convlog.ready_node(_tenant); END IF;
    PERFORM pg_advisory_xact_lock_shared(1668247158, 2);
    RETURN QUERY SELECT nextval('convlog.positions') FROM generate_series(1, _count) ORDER BY 1;
END $$;

-- A commit whose wait for the standby was cut short is visible all the same, and a failover can still lose it. So
-- whoever finds their work already done calls this before saying so. Writing to the WAL makes this transaction wait
-- until this node's standby has all that came before.
CREATE OR REPLACE FUNCTION convlog.confirm() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('synchronous_standby_names') = '' THEN RETURN false; END IF;
    PERFORM convlog.commit_durably();
    IF convlog.sharded() THEN
        PERFORM pg_logical_emit_message(true, 'convlog', '');  -- a worker has no row that is sure to be its own
    ELSE
        PERFORM FROM convlog.store FOR KEY SHARE;
    END IF;
    RETURN true;
END $$;

DROP FUNCTION convlog.append;

-- `_rows` is [[kind, schema, micros, revision, replaces, offset, body size], ...]; at each offset, `_bytes` holds that
-- row's digest, link and body. `_more` is null for a plain append. No check fails after the first change, so that
-- returning false leaves nothing behind. The last two arguments are settings for the rest of the transaction: Citus
-- sends a worker the call, and none of its caller's settings.
CREATE FUNCTION convlog.append(
    _tenant bigint, _stream bigint, _owner bigint, _after integer, _previous bytea,
    _version integer, _link bytea, _updated bigint, _rows jsonb, _bytes bytea, _more jsonb,
    _lock_timeout text DEFAULT NULL, _synchronous_commit text DEFAULT NULL
) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _highest bigint;
    _row jsonb;
    _unused text;  -- an assignment costs far less than PERFORM, which starts the executor
BEGIN
    IF _lock_timeout IS NOT NULL THEN
        _unused := set_config('lock_timeout', _lock_timeout, true);
    END IF;
    IF _synchronous_commit IS NOT NULL OR current_setting('synchronous_commit') = 'off' THEN
        _unused := set_config('synchronous_commit', coalesce(nullif(_synchronous_commit, 'off'), 'on'), true);
    END IF;
    <<checks>> BEGIN
        EXIT checks WHEN _version <= _after OR _version <> _after + jsonb_array_length(_rows);
        IF _more IS NOT NULL THEN
            IF _more ? 'facts' THEN
                PERFORM FROM convlog.streams
                WHERE tenant = _tenant AND stream = _owner AND revision = (_more -> 'facts' -> 0)::integer - 1
                  AND epoch = coalesce((_more -> 'epoch')::integer, 0)
                FOR NO KEY UPDATE;
                EXIT checks WHEN NOT FOUND;
            END IF;
            IF _more ? 'new' THEN
                -- Asking for a lock waits for a key change, so that the check after it sees the outcome.
                PERFORM FROM convlog.streams WHERE tenant = _tenant AND stream = _stream FOR KEY SHARE;
                PERFORM FROM convlog.tenants
                WHERE tenant = _tenant AND key_id <> substr(decode(_more #>> '{new,name}', 'base64'), 17);
                EXIT checks WHEN FOUND;
                -- Whoever assigns or erases a family or a user locks these rows first, and so sees every member.
                IF _owner NOT IN (0, _stream) THEN
                    PERFORM FROM convlog.streams WHERE tenant = _tenant AND stream = _owner FOR KEY SHARE;
                    PERFORM FROM convlog.names WHERE tenant = _tenant AND stream = _owner;
                    EXIT checks WHEN NOT FOUND;
                END IF;
                IF _after >= 0 THEN
                    PERFORM FROM convlog.streams
                    WHERE tenant = _tenant AND stream = (_more #> '{new,root}')::bigint FOR KEY SHARE;
                    PERFORM FROM convlog.directory
                    WHERE tenant = _tenant AND stream = (_more #> '{new,parent}')::bigint
                      AND owner = _owner AND version >= _after AND name IS NOT NULL
                      AND epoch = coalesce((_more -> 'epoch')::integer, 0);
                    EXIT checks WHEN NOT FOUND;
                END IF;
                INSERT INTO convlog.names (tenant, stream, name, sealed)
                VALUES (_tenant, _stream, decode(_more #>> '{new,name}', 'base64'),
                        decode(_more #>> '{new,sealed}', 'base64'))
                ON CONFLICT DO NOTHING;
                EXIT checks WHEN NOT FOUND;
                INSERT INTO convlog.streams (tenant, stream, parent, root, owner, updated, base, version, type, link)
                VALUES (_tenant, _stream, (_more #> '{new,parent}')::bigint, (_more #> '{new,root}')::bigint, _owner,
                        _updated, _after, _after, _more #>> '{new,type}', _previous);
            ELSE
                PERFORM FROM convlog.streams
                WHERE tenant = _tenant AND stream = _stream AND version = _after AND link = _previous FOR NO KEY UPDATE;
                EXIT checks WHEN NOT FOUND;
            END IF;
            IF _more ? 'mark' THEN  -- a new stream is alone in its mark's scope, so for one this cannot fail
                INSERT INTO convlog.marks (tenant, scope, name, stream, version)
                VALUES (_tenant, (_more #> '{mark,scope}')::bigint, (_more #> '{mark,name}')::bigint,
                        _stream, (_more #> '{mark,version}')::integer)
                ON CONFLICT DO NOTHING;
                EXIT checks WHEN NOT FOUND;
            END IF;
            IF _more ? 'facts' THEN
                UPDATE convlog.streams SET revision = (_more -> 'facts' -> 1)::integer,
                       revision_link = coalesce(decode(_more -> 'facts' ->> 2, 'base64'), _link)
                WHERE tenant = _tenant AND stream = _owner;
            END IF;
            FOR i IN 0 .. coalesce(jsonb_array_length(_more -> 'snapshots'), 0) - 1 LOOP
                _row := _more -> 'snapshots' -> i;
                INSERT INTO convlog.snapshots (tenant, stream, version, fold, sealed)
                VALUES (_tenant, (_row -> 'stream')::bigint, (_row -> 'version')::integer, _row ->> 'fold',
                        decode(_row ->> 'sealed', 'base64'))
                ON CONFLICT (tenant, stream, fold, version) DO UPDATE SET sealed = excluded.sealed;
            END LOOP;
        END IF;
        UPDATE convlog.streams SET version = _version, link = _link, updated = _updated, owner = _owner
        WHERE tenant = _tenant AND stream = _stream AND version = _after AND link = _previous;
        EXIT checks WHEN NOT FOUND;
        IF convlog.sharded() THEN PERFORM convlog.ready_node(_tenant); END IF;
        -- A sequence that is behind is repaired: every connection checks once, and every append checks its own tenant.
        SELECT position INTO _highest FROM convlog.events WHERE tenant = _tenant AND position > 0
        ORDER BY position DESC LIMIT 1;
        IF (current_setting('convlog.positions_checked', true) = 'yes'
            AND pg_sequence_last_value('convlog.positions') >= coalesce(_highest, 0)) IS NOT TRUE THEN
            PERFORM convlog.advance_positions(_highest);
        END IF;
        -- The first lock keeps off repairs. A reader of the feed waits for the holders of the second, and then knows
        -- that no lower position is still to come.
        _unused := pg_advisory_xact_lock_shared(1668247158, 2)::text || pg_advisory_xact_lock_shared(_tenant)::text;
        IF _version = _after + 1 THEN  -- the usual case, and much the cheaper statement
            _row := _rows -> 0;
            INSERT INTO convlog.events
                (tenant, stream, position, micros, owner, version, revision, replaces, schema, kind, digest, link, body)
            VALUES (_tenant, _stream, nextval('convlog.positions'), (_row -> 2)::bigint,
                    CASE WHEN _row -> 3 = '0' THEN 0 ELSE _owner END, _version, (_row -> 3)::integer,
                    (_row -> 4)::integer, (_row -> 1)::smallint, _row ->> 0, substr(_bytes, 1, 32), substr(_bytes, 33, 32),
                    substr(_bytes, 65));
        ELSE
            INSERT INTO convlog.events
                (tenant, stream, position, micros, owner, version, revision, replaces, schema, kind, digest, link, body)
            SELECT _tenant, _stream, nextval('convlog.positions'), (r -> 2)::bigint,
                   CASE WHEN r -> 3 = '0' THEN 0 ELSE _owner END, _after + place + 1, (r -> 3)::integer, (r -> 4)::integer,
                   (r -> 1)::smallint, r ->> 0, substr(_bytes, (r -> 5)::integer, 32),
                   substr(_bytes, (r -> 5)::integer + 32, 32), substr(_bytes, (r -> 5)::integer + 64, (r -> 6)::integer)
            FROM (  -- unlike a function in FROM, this sets up no store for its rows
                SELECT place, _rows -> place AS r
                FROM (SELECT generate_series(0, _version - _after - 1) AS place) counted OFFSET 0
            ) listed;
        END IF;
        RETURN true;
    END checks;
    PERFORM FROM convlog.events WHERE tenant = _tenant AND stream = _stream AND version = _version AND link = _link;
    IF NOT FOUND THEN RETURN false; END IF;
    IF convlog.sharded() THEN PERFORM convlog.ready_node(_tenant); END IF;
    PERFORM convlog.confirm();
    RETURN true;
END $$;

DROP FUNCTION convlog.lock, convlog.share_tenant;

-- Here and in the next function, `_lock_timeout` holds for this call alone.
CREATE FUNCTION convlog.lock(_tenant bigint, _streams jsonb, _lock_timeout text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    _usual constant text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', coalesce(_lock_timeout, _usual), true);
    FOR i IN 0 .. jsonb_array_length(_streams) - 1 LOOP
        PERFORM FROM convlog.streams WHERE tenant = _tenant AND stream = (_streams -> i)::bigint FOR UPDATE;
    END LOOP;
    PERFORM set_config('lock_timeout', _usual, true);
END $$;

-- Erasure and redaction update this row first, so they wait for rows that are being stored, and then delete them.
CREATE FUNCTION convlog.share_tenant(_tenant bigint, _lock_timeout text DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _usual constant text := current_setting('lock_timeout');
    _epoch integer;
BEGIN
    PERFORM set_config('lock_timeout', coalesce(_lock_timeout, _usual), true);
    SELECT epoch INTO _epoch FROM convlog.tenants WHERE tenant = _tenant FOR SHARE;
    PERFORM set_config('lock_timeout', _usual, true);
    RETURN _epoch;
END $$;

-- One tenant from each shard that holds any of these, or any tenant at all if the list is null. A query of their
-- records runs once on each of those shards. It waits for a move that is being committed: until the coordinator has
-- told every connection of the move, a later query could still go to the old copy, which lacks the newest events.
CREATE FUNCTION convlog.one_per_shard(_tenants jsonb) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _share constant integer := 5;
    _ids bigint[] := ARRAY(SELECT convlog.ids(_tenants));
    _chosen bigint[];
    _shards bigint[];
    _locked bigint[] := '{}';
BEGIN
    IF _tenants IS NULL THEN
        SELECT array_agg(id) INTO _ids FROM convlog.tenant_names;
    END IF;
    LOOP  -- a shard may have been split while this waited
        SELECT array_agg(first), array_agg(shard ORDER BY shard) INTO _chosen, _shards FROM (
            SELECT min(id), get_shard_id_for_distribution_column('convlog.events', id) FROM unnest(_ids) id GROUP BY 2
        ) grouped(first, shard);
        EXIT WHEN _shards IS NULL OR _shards = _locked;
        PERFORM lock_shard_metadata(_share, _shards);
        _locked := _shards;
    END LOOP;
    RETURN coalesce(_chosen, '{}');
END $$;

-- The appends that are under way on this node, as [[tenant, transaction], ...]. Each holds a shared advisory lock on
-- its tenant's id from before it takes a position until it has ended. A prepared transaction keeps the lock through
-- a crash, which changes its virtual id. Its real id stays, and an append has one since it has updated a row.
CREATE FUNCTION convlog.appends_on_node() RETURNS jsonb LANGUAGE sql AS $$
    WITH held AS MATERIALIZED (SELECT * FROM pg_catalog.pg_locks WHERE granted)
    SELECT jsonb_agg(jsonb_build_array((a.classid::bigint << 32) | a.objid::bigint, coalesce((
        SELECT x.transactionid::text FROM held x
        WHERE x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock' AND x.virtualtransaction = a.virtualtransaction
        ORDER BY age(x.transactionid) DESC LIMIT 1
    ), a.virtualtransaction)))
    FROM held a WHERE a.locktype = 'advisory' AND a.objsubid = 1 AND a.mode = 'ShareLock'
      AND a.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
$$;

CREATE OR REPLACE FUNCTION convlog.last_position() RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(pg_sequence_last_value(to_regclass('convlog.positions')), 0)
$$;

-- The next three ask this server or, on a cluster, each node that holds one of the tenants. A null list means all.
CREATE FUNCTION convlog.appends_under_way(_tenants jsonb) RETURNS SETOF jsonb LANGUAGE plpgsql AS $$
DECLARE
    _asked bigint[];
BEGIN
    IF NOT convlog.sharded() THEN
        RETURN NEXT convlog.appends_on_node();
        RETURN;
    END IF;
    _asked := convlog.one_per_shard(_tenants);
    RETURN QUERY SELECT convlog.appends_on_node() FROM convlog.tenants WHERE tenant = ANY (_asked);
END $$;

CREATE FUNCTION convlog.last_positions(_tenants jsonb) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    _asked bigint[];
BEGIN
    IF NOT convlog.sharded() THEN
        RETURN NEXT convlog.last_position();
        RETURN;
    END IF;
    _asked := convlog.one_per_shard(_tenants);
    RETURN QUERY SELECT convlog.last_position() FROM convlog.tenants WHERE tenant = ANY (_asked);
END $$;

CREATE FUNCTION convlog.confirm_nodes(_tenants jsonb) RETURNS SETOF boolean LANGUAGE plpgsql AS $$
DECLARE
    _asked bigint[];
BEGIN
    RETURN NEXT convlog.confirm();
    IF NOT convlog.sharded() THEN RETURN; END IF;
    _asked := convlog.one_per_shard(_tenants);
    RETURN QUERY SELECT convlog.confirm() FROM convlog.tenants WHERE tenant = ANY (_asked);
END $$;

-- On a cluster, shards a stored table beside the events that its rows come from.
CREATE FUNCTION convlog.shard_table(_table text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF convlog.sharded() THEN
        PERFORM create_distributed_table(format('convlog_views.%I', _table), '_tenant', colocate_with => 'convlog.events');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION convlog.drop_snapshots(_tenant bigint, _first bigint, _last bigint, _prefix text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM convlog.snapshots WHERE tenant = _tenant AND stream BETWEEN _first AND _last AND starts_with(fold, _prefix);
END $$;

CREATE OR REPLACE FUNCTION convlog.put_tile(_tenant bigint, _start bigint, _size bigint, _position bigint, _sealed bytea)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO convlog.tiles (tenant, start, size, position, sealed) VALUES (_tenant, _start, _size, _position, _sealed)
    ON CONFLICT (tenant, start) DO UPDATE SET size = _size, position = _position, sealed = _sealed WHERE tiles.size < _size;
END $$;

CREATE OR REPLACE FUNCTION convlog.drop_tiles(_tenant bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM convlog.tiles WHERE tenant = _tenant;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA convlog FROM PUBLIC;
