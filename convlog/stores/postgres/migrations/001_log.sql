CREATE TABLE convlog.store (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    secret bytea NOT NULL
);

CREATE TABLE convlog.tenants (
    tenant bigint PRIMARY KEY,
    epoch integer NOT NULL DEFAULT 0,
    name bytea NOT NULL UNIQUE,
    sealed bytea NOT NULL
);

-- Each stream's place among forks, and its end. Updating this row is the compare-and-swap of an append.
CREATE TABLE convlog.streams (
    tenant bigint NOT NULL REFERENCES convlog.tenants,
    stream bigint NOT NULL,
    parent bigint NOT NULL,
    root bigint NOT NULL,
    owner bigint NOT NULL,
    updated bigint NOT NULL,
    base integer NOT NULL,
    version integer NOT NULL,
    revision integer NOT NULL DEFAULT 0,
    epoch integer NOT NULL DEFAULT 0,
    type text NOT NULL,
    link bytea NOT NULL,
    revision_link bytea NOT NULL DEFAULT '',
    PRIMARY KEY (tenant, stream)
);

-- Every secondary index is partial. That keeps the planner from choosing one for a look-up by primary key while
-- the table is still small, and then caching that plan.
CREATE INDEX streams_by_activity ON convlog.streams (tenant, updated, stream) WHERE type = 'session';

CREATE INDEX streams_by_user ON convlog.streams (tenant, owner, updated, stream) WHERE type = 'session' AND owner <> 0;

CREATE INDEX streams_by_family ON convlog.streams (tenant, root) WHERE parent <> 0;

-- A stream's name and key, sealed, found by a keyed hash of the name. Without this row its events cannot be read.
CREATE TABLE convlog.names (
    tenant bigint NOT NULL,
    stream bigint NOT NULL,
    name bytea NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (tenant, stream)
);

CREATE UNIQUE INDEX names_by_name ON convlog.names (name, tenant) WHERE name <> '';

CREATE SEQUENCE convlog.positions;

CREATE TABLE convlog.events (
    tenant bigint NOT NULL,
    stream bigint NOT NULL,
    position bigint NOT NULL,
    micros bigint NOT NULL,
    owner bigint NOT NULL,
    version integer NOT NULL,
    revision integer NOT NULL,
    replaces integer NOT NULL,
    schema smallint NOT NULL,
    kind text NOT NULL,
    digest bytea NOT NULL,
    link bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (tenant, stream, version)
) WITH (toast_tuple_target = 4080);

-- Ciphertext does not compress, and has no statistics worth keeping.
ALTER TABLE convlog.events ALTER body SET STORAGE EXTERNAL, ALTER body SET STATISTICS 0;

ALTER TABLE convlog.names ALTER name SET STATISTICS 0, ALTER sealed SET STATISTICS 0;

ALTER TABLE convlog.tenants ALTER name SET STATISTICS 0, ALTER sealed SET STATISTICS 0;

CREATE INDEX events_by_position ON convlog.events (tenant, position) WHERE position > 0;

CREATE UNIQUE INDEX facts_by_revision ON convlog.events (tenant, owner, revision) WHERE revision <> 0;

CREATE INDEX facts_by_time ON convlog.events (tenant, owner, micros) WHERE owner <> 0;

CREATE INDEX landmarks ON convlog.events (tenant, stream, version)
WHERE kind IN ('started', 'forked', 'assigned', 'labelled', 'retracted');

CREATE INDEX approvals ON convlog.events (tenant, stream, kind) WHERE kind IN ('approval-requested', 'approval-decided');

CREATE TABLE convlog.marks (
    tenant bigint NOT NULL,
    scope bigint NOT NULL,
    name bigint NOT NULL,
    stream bigint NOT NULL,
    version integer NOT NULL,
    PRIMARY KEY (tenant, scope, name)
);

CREATE TABLE convlog.snapshots (
    tenant bigint NOT NULL,
    stream bigint NOT NULL,
    version integer NOT NULL,
    fold text COLLATE "C" NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (tenant, stream, fold, version)
);

ALTER TABLE convlog.snapshots ALTER sealed SET STORAGE EXTERNAL, ALTER sealed SET STATISTICS 0;

CREATE VIEW convlog.directory AS
SELECT s.tenant, s.stream, s.type, n.name, n.sealed, s.parent, s.base, s.root, s.owner,
       s.version, s.link, s.updated, s.revision, s.revision_link, s.epoch
FROM convlog.streams s LEFT JOIN convlog.names n ON n.tenant = s.tenant AND n.stream = s.stream;

CREATE FUNCTION convlog.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'convlog.events is append-only' USING ERRCODE = 'insufficient_privilege';
END $$;

CREATE TRIGGER append_only BEFORE DELETE OR TRUNCATE
OR UPDATE OF tenant, stream, position, micros, owner, version, revision, replaces, schema, kind, digest, link
ON convlog.events FOR EACH STATEMENT EXECUTE FUNCTION convlog.refuse();

-- The one change allowed: a body gives way to the stand-in of a redaction (first byte 1) or an erasure (2).
CREATE TRIGGER stand_ins_only BEFORE UPDATE ON convlog.events FOR EACH ROW
WHEN (substr(NEW.body, 1, 1) NOT IN ('\x01', '\x02') OR substr(OLD.body, 1, 1) = '\x02')
EXECUTE FUNCTION convlog.refuse();

CREATE FUNCTION convlog.ids(list jsonb) RETURNS TABLE (id bigint) LANGUAGE plpgsql IMMUTABLE ROWS 10 AS $$
BEGIN
    RETURN QUERY SELECT item::bigint FROM jsonb_array_elements(list) item;
END $$;

-- The hot reads are PL/pgSQL, which caches their plans without the prepared statements that PgBouncer breaks.
CREATE FUNCTION convlog.tip(_tenant bigint, _stream bigint)
RETURNS TABLE (version integer, link bytea, updated bigint, revision integer, revision_link bytea, epoch integer)
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    SELECT s.version, s.link, s.updated, s.revision, s.revision_link, s.epoch
    INTO version, link, updated, revision, revision_link, epoch
    FROM convlog.streams s WHERE s.tenant = _tenant AND s.stream = _stream;
    IF FOUND THEN RETURN NEXT; END IF;
END $$;

CREATE FUNCTION convlog.find(_tenant bigint, _name bytea, _fold text)
RETURNS TABLE (
    tenant bigint, stream bigint, type text, name bytea, sealed bytea, parent bigint, base integer, root bigint,
    owner bigint, version integer, link bytea, updated bigint, revision integer, revision_link bytea, epoch integer,
    snapshot_version integer, snapshot bytea
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- The tenant is compared in a form that no index serves, so that the name's index is the only choice.
    SELECT n.tenant, n.stream, n.name, n.sealed INTO tenant, stream, name, sealed
    FROM convlog.names n WHERE n.name = _name AND n.name <> '' AND n.tenant + 0 = _tenant;
    IF NOT FOUND THEN RETURN; END IF;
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

CREATE FUNCTION convlog.read(_tenant bigint, _spans jsonb, _budget bigint)
RETURNS TABLE (
    stream bigint, version integer, kind text, body bytea, schema smallint, micros bigint,
    owner bigint, revision integer, replaces integer, digest bytea, link bytea
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    FOR i IN 0 .. jsonb_array_length(_spans) - 1 LOOP
        FOR stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link IN
            SELECT e.stream, e.version, e.kind, e.body, e.schema, e.micros, e.owner, e.revision, e.replaces,
                   e.digest, e.link
            FROM convlog.events e
            WHERE e.tenant = _tenant AND e.stream = (_spans -> i -> 0)::bigint
              AND e.version BETWEEN (_spans -> i -> 1)::integer AND (_spans -> i -> 2)::integer
            ORDER BY e.version
        LOOP
            RETURN NEXT;
            _budget := _budget - octet_length(body);
            IF _budget <= 0 THEN RETURN; END IF;
        END LOOP;
    END LOOP;
END $$;

CREATE FUNCTION convlog.snapshot(_tenant bigint, _spans jsonb, _fold text)
RETURNS TABLE (stream bigint, fold text, version integer, sealed bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    FOR i IN REVERSE jsonb_array_length(_spans) - 1 .. 0 LOOP
        RETURN QUERY SELECT p.stream, _fold, p.version, p.sealed FROM convlog.snapshots p
        WHERE p.tenant = _tenant AND p.stream = (_spans -> i -> 0)::bigint AND p.fold = _fold
          AND p.version BETWEEN (_spans -> i -> 1)::integer AND (_spans -> i -> 2)::integer
        ORDER BY p.version DESC LIMIT 1;
        EXIT WHEN FOUND;
    END LOOP;
END $$;

CREATE FUNCTION convlog.ancestors(_tenant bigint, _parent bigint) RETURNS SETOF convlog.directory
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ancestor convlog.directory;
    seen bigint[] := '{}';
BEGIN
    WHILE _parent <> 0 AND _parent <> ALL (seen) LOOP
        SELECT * INTO ancestor FROM convlog.directory d WHERE d.tenant = _tenant AND d.stream = _parent;
        EXIT WHEN NOT FOUND;
        RETURN NEXT ancestor;
        seen := seen || _parent;
        _parent := ancestor.parent;
    END LOOP;
END $$;

-- Everything below writes, with its owner's rights. The application's role may call these and change no table.

-- A commit whose wait for the standby was cut short, by a crash or a broken connection, is visible all the same, and a
-- failover can still lose it. So whoever finds their work already done calls this before saying so. Locking a row
-- writes to the WAL, which makes this transaction wait until the standby has all that came before.
CREATE FUNCTION convlog.confirm() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('synchronous_standby_names') = '' THEN RETURN false; END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    PERFORM FROM convlog.store FOR KEY SHARE;
    RETURN true;
END $$;

-- `_rows` is [[kind, schema, micros, revision, replaces, offset, body size], ...]; at each offset, `_bytes` holds that
-- row's digest, link and body. `_more` is null for a plain append, which is then one statement. No check fails after
-- the first change, so that returning false leaves nothing behind.
CREATE FUNCTION convlog.append(
    _tenant bigint, _stream bigint, _owner bigint, _after integer, _previous bytea,
    _version integer, _link bytea, _updated bigint, _rows jsonb, _bytes bytea, _more jsonb
) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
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
                UPDATE convlog.streams SET revision = (_more -> 'facts' -> 1)::integer, revision_link = _link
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
        -- Writers share the advisory lock from before they take a position until they commit. A reader of the feed
        -- waits for its holders, and then knows that no lower position is still to come.
        WITH moved AS (
            UPDATE convlog.streams SET version = _version, link = _link, updated = _updated, owner = _owner
            WHERE tenant = _tenant AND stream = _stream AND version = _after AND link = _previous
              AND _version > _after AND _version = _after + jsonb_array_length(_rows)
            RETURNING pg_advisory_xact_lock_shared(_tenant), _rows AS list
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

CREATE FUNCTION convlog.lock(_tenant bigint, _streams jsonb) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    FOR i IN 0 .. jsonb_array_length(_streams) - 1 LOOP
        PERFORM FROM convlog.streams WHERE tenant = _tenant AND stream = (_streams -> i)::bigint FOR UPDATE;
    END LOOP;
END $$;

-- `_snapshots` is [[snapshot, epoch], ...]. A stream that is locked is skipped: snapshots only make reads faster.
CREATE FUNCTION convlog.put_snapshots(_tenant bigint, _snapshots jsonb) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    _row jsonb;
BEGIN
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

CREATE FUNCTION convlog.drop_snapshots(_tenant bigint, _first bigint, _last bigint, _prefix text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM convlog.snapshots WHERE tenant = _tenant AND stream BETWEEN _first AND _last AND starts_with(fold, _prefix)
$$;

CREATE FUNCTION convlog.put_secret(_secret bytea) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO convlog.store (secret) VALUES (_secret) ON CONFLICT DO NOTHING
$$;

CREATE FUNCTION convlog.put_tenant(_tenant bigint, _name bytea, _sealed bytea) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO convlog.tenants (tenant, name, sealed) VALUES (_tenant, _name, _sealed) ON CONFLICT DO NOTHING
$$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA convlog FROM PUBLIC;
