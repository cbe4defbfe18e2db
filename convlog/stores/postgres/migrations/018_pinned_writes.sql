-- These are the other functions that rely on row locks. Each now starts as `lock` does.

-- `_rows` is [[kind, schema, micros, revision, replaces, offset, body size], ...]; at each offset, `_bytes` holds that
-- row's digest, link and body. `_more` is null for a plain append. No check fails after the first change, so that
-- returning false leaves nothing behind. The last two arguments are settings for the rest of the transaction: Citus
-- sends a worker the call, and none of its caller's settings.
CREATE OR REPLACE FUNCTION convlog.append(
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
            -- The checks below hold only while their row locks do, and a shard's move would leave those behind.
            IF convlog.sharded() THEN PERFORM convlog.pin_shard(_tenant); END IF;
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

-- `_snapshots` is [[snapshot, epoch], ...]. A stream that is locked is skipped: snapshots only make reads faster.
CREATE OR REPLACE FUNCTION convlog.put_snapshots(_tenant bigint, _snapshots jsonb) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    _row jsonb;
BEGIN
    IF convlog.sharded() THEN PERFORM convlog.pin_shard(_tenant); END IF;
    FOR i IN 0 .. jsonb_array_length(_snapshots) - 1 LOOP
        _row := _snapshots -> i -> 0;
        PERFORM FROM convlog.streams
        WHERE tenant = _tenant AND stream = (_row -> 'stream')::bigint AND epoch = (_snapshots -> i -> 1)::integer
        FOR KEY SHARE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        INSERT INTO convlog.snapshots (tenant, stream, version, fold, sealed)
        VALUES (_tenant, (_row -> 'stream')::bigint, (_row -> 'version')::integer, _row ->> 'fold',
                decode(_row ->> 'sealed', 'base64'))
        ON CONFLICT DO NOTHING;
    END LOOP;
END $$;

-- It comes before `put_said` in a transaction. Sharing the tenant's row waits out an erasure that is under way.
CREATE OR REPLACE FUNCTION convlog.put_said_end(_tenant bigint, _position bigint) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF convlog.sharded() THEN PERFORM convlog.pin_shard(_tenant); END IF;
    PERFORM FROM convlog.tenants WHERE tenant = _tenant FOR SHARE;
    INSERT INTO convlog.said_ends AS old VALUES (_tenant, _position)
    ON CONFLICT (tenant) DO UPDATE SET position = greatest(old.position, excluded.position);
END $$;
