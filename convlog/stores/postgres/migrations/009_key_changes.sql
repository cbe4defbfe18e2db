-- After a key change, a hashed name ends with the id of the secret that hashed it. These hold the newest such id, so
-- that a process with an older secret cannot take a name for free, or start a stream or a tenant under that secret.
-- A stream that exists needs no check: the key change adds the id to its `link`, which every append compares.
ALTER TABLE convlog.store ADD COLUMN key_id bytea NOT NULL DEFAULT '';

ALTER TABLE convlog.tenants ADD COLUMN key_id bytea NOT NULL DEFAULT '';

CREATE FUNCTION convlog.check_key(_key_id bytea, _name bytea) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _key_id <> substr(_name, 17) THEN
        RAISE EXCEPTION 'the store''s key was changed; open the store again with the new key' USING ERRCODE = 'CLKEY';
    END IF;
END $$;

-- The insert waits for a key change, so that the check after it sees the outcome.
CREATE OR REPLACE FUNCTION convlog.put_tenant(_tenant bigint, _name bytea, _sealed bytea) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO convlog.tenants (tenant, name, sealed) VALUES (_tenant, _name, _sealed) ON CONFLICT DO NOTHING;
    PERFORM convlog.check_key((SELECT key_id FROM convlog.store), _name);
END $$;

CREATE OR REPLACE FUNCTION convlog.find(_tenant bigint, _name bytea, _fold text)
RETURNS TABLE (
    tenant bigint, stream bigint, type text, name bytea, sealed bytea, parent bigint, base integer, root bigint,
    owner bigint, version integer, link bytea, updated bigint, revision integer, revision_link bytea, epoch integer,
    snapshot_version integer, snapshot bytea
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- The tenant is compared in a form that no index serves, so that the name's index is the only choice.
    SELECT n.tenant, n.stream, n.name, n.sealed INTO tenant, stream, name, sealed
    FROM convlog.names n WHERE n.name = _name AND n.name <> '' AND n.tenant + 0 = _tenant;
    IF NOT FOUND THEN
        PERFORM convlog.check_key((SELECT t.key_id FROM convlog.tenants t WHERE t.tenant = _tenant), _name);
        RETURN;
    END IF;
    SELECT s.type, s.parent, s.base, s.root, s.owner, s.link, s.updated, s.revision, s.revision_link, s.epoch,
           greatest(s.version, (SELECT e.version FROM convlog.events e WHERE e.tenant = s.tenant AND e.stream = s.stream
                                ORDER BY e.version DESC LIMIT 1))
    INTO type, parent, base, root, owner, link, updated, revision, revision_link, epoch, version
    FROM convlog.streams s WHERE s.tenant = _tenant AND s.stream = find.stream;
    IF type = 'user' THEN
        revision := greatest(revision, (SELECT max(e.revision) FROM convlog.events e
                                        WHERE e.tenant = _tenant AND e.owner = find.stream AND e.revision <> 0));
    END IF;
    SELECT p.version, p.sealed INTO snapshot_version, snapshot
    FROM convlog.snapshots p WHERE p.tenant = _tenant AND p.stream = find.stream AND p.fold = _fold
    ORDER BY p.version DESC LIMIT 1;
    RETURN NEXT;
END $$;

-- As before, except that a new stream's name must be hashed under the tenant's newest secret.
CREATE OR REPLACE FUNCTION convlog.append(
    _tenant bigint, _stream bigint, _owner bigint, _after integer, _previous bytea,
    _version integer, _link bytea, _updated bigint, _rows jsonb, _bytes bytea, _more jsonb
) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    <<checks>> BEGIN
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
            IF _more ? 'snapshots' THEN
                INSERT INTO convlog.snapshots (tenant, stream, version, fold, sealed)
                SELECT _tenant, (s -> 'stream')::bigint, (s -> 'version')::integer, s ->> 'fold',
                       decode(s ->> 'sealed', 'base64')
                FROM jsonb_array_elements(_more -> 'snapshots') s
                ON CONFLICT (tenant, stream, fold, version) DO UPDATE SET sealed = excluded.sealed;
            END IF;
        END IF;
        -- RETURNING does three things before any position is taken. It repairs a sequence that is behind: every
        -- connection checks the whole store once, and every append checks its own tenant. It then keeps off other
        -- repairs. Last, it shares the tenant's lock until the commit: a reader of the feed waits for that lock's
        -- holders, and then knows that no lower position is still to come.
        WITH moved AS (
            UPDATE convlog.streams SET version = _version, link = _link, updated = _updated, owner = _owner
            WHERE tenant = _tenant AND stream = _stream AND version = _after AND link = _previous
              AND _version > _after AND _version = _after + jsonb_array_length(_rows)
            RETURNING CASE WHEN current_setting('convlog.positions_checked', true) = 'yes'
                            AND pg_sequence_last_value('convlog.positions') >= coalesce((
                                SELECT e.position FROM convlog.events e WHERE e.tenant = _tenant AND e.position > 0
                                ORDER BY e.position DESC LIMIT 1
                            ), 0) THEN NULL ELSE convlog.repair_positions() END,
                      pg_advisory_xact_lock_shared(1668247158, 2) AS repairs, pg_advisory_xact_lock_shared(_tenant),
                      _rows AS list
        )
        INSERT INTO convlog.events
            (tenant, stream, position, micros, owner, version, revision, replaces, schema, kind, digest, link, body)
        SELECT _tenant, _stream, nextval('convlog.positions'), (r -> 2)::bigint,
               CASE WHEN r -> 3 = '0' THEN 0 ELSE _owner END, _after + place, (r -> 3)::integer, (r -> 4)::integer,
               (r -> 1)::smallint, r ->> 0, substr(_bytes, (r -> 5)::integer, 32),
               substr(_bytes, (r -> 5)::integer + 32, 32), substr(_bytes, (r -> 5)::integer + 64, (r -> 6)::integer)
        FROM moved, jsonb_array_elements(moved.list) WITH ORDINALITY AS listed(r, place);
        EXIT checks WHEN NOT FOUND;
        RETURN true;
    END checks;
    PERFORM FROM convlog.events WHERE tenant = _tenant AND stream = _stream AND version = _version AND link = _link;
    IF NOT FOUND THEN RETURN false; END IF;
    PERFORM convlog.confirm();
    RETURN true;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA convlog FROM PUBLIC;
