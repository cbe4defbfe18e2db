-- The reads, in the form that lets Citus send each statement to one shard. Every table is compared with `_tenant` itself,
-- and the functions are PL/pgSQL, since a SQL function hides its arguments' values from the planner.

-- The subquery makes each name a look-up by key. A planner without statistics would read all the tenant's names instead.
-- DISTINCT ON keeps it apart, as OFFSET 0 would, and yet lets a condition on the tenant reach inside.
CREATE OR REPLACE VIEW convlog.directory AS
SELECT s.tenant, s.stream, s.type, n.name, n.sealed, s.parent, s.base, s.root, s.owner,
       s.version, s.link, s.updated, s.revision, s.revision_link, s.epoch
FROM convlog.streams s LEFT JOIN LATERAL (
    SELECT DISTINCT ON (tenant) tenant, name, sealed FROM convlog.names WHERE tenant = s.tenant AND stream = s.stream
) n ON n.tenant = s.tenant;

CREATE OR REPLACE FUNCTION convlog.find(_tenant bigint, _name bytea, _fold text)
RETURNS TABLE (
    tenant bigint, stream bigint, type text, name bytea, sealed bytea, parent bigint, base integer, root bigint,
    owner bigint, version integer, link bytea, updated bigint, revision integer, revision_link bytea, epoch integer,
    snapshot_version integer, snapshot bytea
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- The name is compared as a range and ordered by, which leaves its index as the only choice.
    SELECT n.tenant, n.stream, n.name, n.sealed INTO tenant, stream, name, sealed
    FROM convlog.names n WHERE n.tenant = _tenant AND n.name BETWEEN _name AND _name AND n.name <> ''
    ORDER BY n.name LIMIT 1;
    IF NOT FOUND THEN
        PERFORM convlog.check_key((SELECT t.key_id FROM convlog.tenants t WHERE t.tenant = _tenant), _name);
        RETURN;
    END IF;
    SELECT s.type, s.parent, s.base, s.root, s.owner, s.link, s.updated, s.revision, s.revision_link, s.epoch,
           greatest(s.version, (SELECT e.version FROM convlog.events e WHERE e.tenant = _tenant AND e.stream = s.stream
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

-- What it takes to load a session, in one call. Give its hashed `_name` to load it as it is now, or the `_spans` of its
-- history up to some version. There are three sorts of row:
--   with a `type`, an entry of the directory: the session and then its ancestors or, if no session has that name, `_user`
--   with neither `type` nor `kind`, the newest snapshot of `_fold`, sealed in `body`
--   with a `kind`, an event: newest first, back to the snapshot and far enough for `_messages` messages; then version 1
-- The events stop short of `_rows` rows and `_budget` bytes. The caller fetches whatever else it turns out to need.
CREATE OR REPLACE FUNCTION convlog.load(
    _tenant bigint, _name bytea, _user bytea, _spans jsonb, _fold text, _messages integer, _rows integer, _budget bigint
) RETURNS TABLE (
    stream bigint, version integer, kind text, body bytea, schema smallint, micros bigint,
    owner bigint, revision integer, replaces integer, digest bytea, link bytea,
    type text, name bytea, parent bigint, base integer, root bigint
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _streams bigint[] := '{}';  -- these three describe the spans, newest first
    _firsts integer[] := '{}';
    _lasts integer[] := '{}';
    _last integer;
    _snapshot integer := 0;
    _wants_first boolean := _messages > 0;
BEGIN
    IF _name IS NOT NULL THEN
        -- An entry has its sealed name in `body`, its epoch in `replaces`, and its `revision_link` in `digest`.
        -- The name is compared as a range and ordered by, which leaves its index as the only choice.
        SELECT n.stream, n.name, n.sealed INTO stream, name, body
        FROM convlog.names n WHERE n.tenant = _tenant AND n.name BETWEEN _name AND _name AND n.name <> ''
        ORDER BY n.name LIMIT 1;
        IF NOT FOUND THEN
            RETURN QUERY SELECT f.stream, f.version, NULL::text, f.sealed, NULL::smallint, f.updated, f.owner, f.revision,
                                f.epoch, f.revision_link, f.link, coalesce(f.type, ''), f.name, f.parent, f.base, f.root
            FROM convlog.find(_tenant, _user, '') f WHERE _user IS NOT NULL;
            RETURN;
        END IF;
        SELECT s.type, s.parent, s.base, s.root, s.owner, s.link, s.updated, s.revision, s.revision_link, s.epoch,
               greatest(s.version, (SELECT e.version FROM convlog.events e WHERE e.tenant = _tenant AND e.stream = s.stream
                                    ORDER BY e.version DESC LIMIT 1))
        INTO type, parent, base, root, owner, link, micros, revision, digest, replaces, version
        FROM convlog.streams s WHERE s.tenant = _tenant AND s.stream = load.stream;
        type := coalesce(type, '');
        _last := version;
        LOOP
            RETURN NEXT;
            _streams := _streams || stream;
            _firsts := _firsts || (base + 1);
            _lasts := _lasts || _last;
            EXIT WHEN coalesce(parent, 0) = 0 OR parent = ANY (_streams);
            _last := least(_last, base);
            SELECT d.stream, d.type, d.name, d.sealed, d.parent, d.base, d.root, d.owner, d.version, d.link, d.updated,
                   d.revision, d.revision_link, d.epoch
            INTO stream, type, name, body, parent, base, root, owner, version, link, micros, revision, digest, replaces
            FROM convlog.directory d WHERE d.tenant = _tenant AND d.stream = load.parent;
            EXIT WHEN NOT FOUND;
        END LOOP;
        type := NULL; name := NULL; parent := NULL; base := NULL; root := NULL;
    ELSE
        FOR i IN REVERSE jsonb_array_length(_spans) - 1 .. 0 LOOP
            _streams := _streams || (_spans -> i -> 0)::bigint;
            _firsts := _firsts || (_spans -> i -> 1)::integer;
            _lasts := _lasts || (_spans -> i -> 2)::integer;
        END LOOP;
    END IF;

    FOR i IN 1 .. cardinality(_streams) LOOP
        SELECT p.stream, p.version, p.sealed INTO stream, version, body FROM convlog.snapshots p
        WHERE p.tenant = _tenant AND p.stream = _streams[i] AND p.fold = _fold AND p.version >= _firsts[i]
          AND p.version <= CASE WHEN i = 1 AND _name IS NOT NULL THEN 2147483647 ELSE _lasts[i] END
        ORDER BY p.version DESC LIMIT 1;
        CONTINUE WHEN NOT FOUND;
        _snapshot := version;
        RETURN NEXT;
        EXIT;
    END LOOP;

    <<spans>> FOR i IN 1 .. cardinality(_streams) LOOP
        FOR stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link IN
            SELECT e.stream, e.version, e.kind, e.body, e.schema, e.micros, e.owner, e.revision, e.replaces, e.digest, e.link
            FROM convlog.events e
            WHERE e.tenant = _tenant AND e.stream = _streams[i] AND e.version BETWEEN _firsts[i] AND _lasts[i]
            ORDER BY e.version DESC LIMIT _rows
        LOOP
            _budget := _budget - octet_length(body);
            EXIT spans WHEN _budget < 0;
            RETURN NEXT;
            _rows := _rows - 1;
            _messages := _messages - (kind = 'message-appended')::integer;
            EXIT spans WHEN _rows = 0 OR (_messages <= 0 AND version <= _snapshot);
        END LOOP;
    END LOOP;

    IF _wants_first AND version > 1 THEN
        FOR i IN REVERSE cardinality(_streams) .. 1 LOOP
            CONTINUE WHEN 1 NOT BETWEEN _firsts[i] AND _lasts[i];
            SELECT e.stream, e.version, e.kind, e.body, e.schema, e.micros, e.owner, e.revision, e.replaces, e.digest, e.link
            INTO stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link
            FROM convlog.events e WHERE e.tenant = _tenant AND e.stream = _streams[i] AND e.version = 1;
            IF kind = 'message-appended' AND octet_length(body) <= _budget THEN RETURN NEXT; END IF;
            EXIT;
        END LOOP;
    END IF;
END $$;

-- Each function below reads one page along an index. Until a table is analysed, the planner takes a tenant for a few
-- rows, and would read and sort all that remain for every page. Only a function can forbid that for one query.
CREATE OR REPLACE FUNCTION convlog.streams_after(_tenant bigint, _after bigint, _limit integer) RETURNS SETOF convlog.directory
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM convlog.directory WHERE tenant = _tenant AND stream > _after ORDER BY stream LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION convlog.newest(_tenant bigint, _since bigint, _until bigint, _stream bigint, _limit integer)
RETURNS SETOF convlog.directory
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM convlog.directory
    WHERE tenant = _tenant AND type = 'session' AND (updated, stream) < (_until, _stream) AND updated >= _since
    ORDER BY updated DESC, stream DESC LIMIT _limit;
END $$;

-- The next three compare the owner as a range and order by it, which leaves the user's index as the only choice.
CREATE OR REPLACE FUNCTION convlog.newest_of_user(
    _tenant bigint, _owner bigint, _since bigint, _until bigint, _stream bigint, _limit integer
) RETURNS SETOF convlog.directory
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM convlog.directory
    WHERE tenant = _tenant AND type = 'session' AND owner <> 0 AND owner >= _owner
      AND (owner, updated, stream) < (_owner, _until, _stream) AND updated >= _since
    ORDER BY owner DESC, updated DESC, stream DESC LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION convlog.sessions_of(_tenant bigint, _owner bigint) RETURNS SETOF convlog.streams
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM convlog.streams
    WHERE tenant = _tenant AND type = 'session' AND owner <> 0 AND owner BETWEEN _owner AND _owner ORDER BY owner;
END $$;

CREATE OR REPLACE FUNCTION convlog.inactive_users(_tenant bigint, _until bigint, _after bigint, _limit integer) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT u.stream FROM convlog.streams u
    WHERE u.tenant = _tenant AND u.stream > _after AND u.type = 'user' AND u.updated < _until AND coalesce((
        SELECT s.updated < _until FROM convlog.streams s
        WHERE s.tenant = _tenant AND s.type = 'session' AND s.owner <> 0 AND s.owner BETWEEN u.stream AND u.stream
        ORDER BY s.owner DESC, s.updated DESC LIMIT 1
    ), true) ORDER BY u.stream LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION convlog.marks_after(_tenant bigint, _scope bigint, _name bigint, _limit integer)
RETURNS SETOF convlog.marks
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM convlog.marks WHERE tenant = _tenant AND (scope, name) > (_scope, _name) ORDER BY scope, name LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION convlog.snapshots_after(
    _tenant bigint, _stream bigint, _fold text, _version integer, _last bigint, _limit integer
) RETURNS SETOF convlog.snapshots
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM convlog.snapshots
    WHERE tenant = _tenant AND (stream, fold, version) > (_stream, _fold, _version) AND stream <= _last
    ORDER BY stream, fold, version LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION convlog.deleted_after(_tenant bigint, _owner bigint, _stream bigint, _last bigint, _limit integer)
RETURNS SETOF convlog.streams
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM convlog.streams
    WHERE tenant = _tenant AND type = 'deleted' AND (owner, stream) > (_owner, _stream) AND owner <= _last
    ORDER BY owner, stream LIMIT _limit;
END $$;

CREATE OR REPLACE FUNCTION convlog.links(_tenant bigint, _after bigint, _limit integer) RETURNS TABLE ("position" bigint, link bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT e.position, e.link FROM convlog.events e
    WHERE e.tenant = _tenant AND e.position > 0 AND e.position > _after ORDER BY e.position LIMIT _limit;
END $$;

-- A user's sessions, with those that are deleted.
CREATE FUNCTION convlog.all_sessions_of(_tenant bigint, _owner bigint) RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT stream FROM convlog.sessions_of(_tenant, _owner);
    RETURN QUERY SELECT stream FROM convlog.deleted_after(_tenant, _owner, 0, _owner, NULL);
END $$;

-- A user's sessions, each with the position of its first event.
CREATE FUNCTION convlog.started_by(_tenant bigint, _owner bigint) RETURNS TABLE (stream bigint, "position" bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT s.stream, (
        SELECT e.position FROM convlog.events e WHERE e.tenant = _tenant AND e.stream = s.stream AND e.version = s.base + 1
    ) FROM convlog.streams s
    WHERE s.tenant = _tenant AND s.type = 'session' AND s.owner <> 0 AND s.owner BETWEEN _owner AND _owner ORDER BY s.owner;
END $$;

-- A JSON list as an array that the planner can see, so that Citus asks only the shards of those tenants.
CREATE FUNCTION convlog.id_array(_list jsonb) RETURNS bigint[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT item::bigint FROM jsonb_array_elements(_list) item);
END $$;

-- The tenants that have events and no record. It hops along the index, one step a tenant.
CREATE FUNCTION convlog.lost_tenants() RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _id bigint;
BEGIN
    SELECT min(tenant) INTO _id FROM convlog.events;
    WHILE _id IS NOT NULL LOOP
        PERFORM FROM convlog.tenants WHERE tenant = _id;
        IF NOT FOUND THEN RETURN NEXT _id; END IF;
        SELECT min(tenant) INTO _id FROM convlog.events WHERE tenant > _id;
    END LOOP;
END $$;

-- The first of a tenant's events that shares its position, and how many do. Comparing with other tenants means reading
-- them all, so that is done only if the store's lowest position was given twice, as by a sequence that started again.
-- On a cluster each node has a sequence, so tenants do share positions.
CREATE FUNCTION convlog.reused_positions(_tenant bigint) RETURNS TABLE (stream bigint, version integer, count bigint)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
BEGIN
    IF NOT convlog.sharded() THEN
        IF (SELECT count(DISTINCT position) < count(*) FROM (
            SELECT l.position FROM convlog.tenants t, convlog.links(t.tenant, 0, 2) l ORDER BY l.position LIMIT 2
        ) lowest) THEN
            RETURN QUERY SELECT stream, version, count(*) OVER () FROM (
                SELECT tenant, stream, version, position, count(*) OVER (PARTITION BY position) AS sharers FROM convlog.events
            ) counted WHERE tenant = _tenant AND sharers > 1 ORDER BY position, version DESC LIMIT 1;
            RETURN;
        END IF;
    END IF;
    RETURN QUERY SELECT stream, version, count(*) OVER () FROM (
        SELECT stream, version, position, count(*) OVER (PARTITION BY position) AS sharers
        FROM convlog.events WHERE tenant = _tenant
    ) counted WHERE sharers > 1 ORDER BY position, version DESC LIMIT 1;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA convlog FROM PUBLIC;
