-- For each fork family, when its newest message was said or, until it has one (`spoken`), when it began. Readers fill
-- this in together with `said`. `position` is how far they had come when the time last changed.
CREATE TABLE convlog.family_times (
    tenant bigint NOT NULL,
    root bigint NOT NULL,
    owner bigint NOT NULL,
    latest bigint NOT NULL,
    position bigint NOT NULL,
    spoken boolean NOT NULL,
    PRIMARY KEY (tenant, root)
);

-- Each has a condition of its own, so that the planner has one index to choose for each query.
CREATE INDEX families_by_time ON convlog.family_times (tenant, latest, root) WHERE owner >= 0;

CREATE INDEX families_by_user ON convlog.family_times (tenant, owner, latest, root) WHERE owner <> 0;

CREATE INDEX families_by_change ON convlog.family_times (tenant, position) WHERE position > 0;

DELETE FROM convlog.said;

DELETE FROM convlog.said_ends;

-- The events by which a fork's transcript can differ from its parent's before the fork point.
DROP INDEX IF EXISTS convlog.rewrites;

CREATE INDEX rewrites ON convlog.events (tenant, position)
WHERE kind IN ('retracted', 'message-removed') OR (kind = 'message-appended' AND schema = 2);

-- The sessions that have such an event, by family. Readers fill it in, and it is complete up to its highest position.
CREATE TABLE convlog.rewriters (
    tenant bigint NOT NULL,
    root bigint NOT NULL,
    stream bigint NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (tenant, root, stream)
);

CREATE INDEX rewriters_by_position ON convlog.rewriters (tenant, position) WHERE position > 0;

DROP INDEX convlog.streams_by_family;

CREATE INDEX streams_by_family ON convlog.streams (tenant, root, base) WHERE parent <> 0;

DROP FUNCTION IF EXISTS convlog.active;

DROP FUNCTION IF EXISTS convlog.active_of_user;

-- `_times` is [[root, spoken, time], ...]. A family's time only moves forward.
CREATE FUNCTION convlog.put_family_times(_tenant bigint, _position bigint, _times jsonb) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    _time jsonb;
    _owner bigint;
BEGIN
    FOR _time IN SELECT jsonb_array_elements(_times) LOOP
        SELECT owner INTO _owner FROM convlog.streams
        WHERE tenant = _tenant AND stream = (_time -> 0)::bigint AND type <> 'erased';
        CONTINUE WHEN NOT FOUND;
        INSERT INTO convlog.family_times AS old
        VALUES (_tenant, (_time -> 0)::bigint, _owner, (_time -> 2)::bigint, _position, (_time -> 1)::boolean)
        ON CONFLICT (tenant, root)
        DO UPDATE SET spoken = excluded.spoken, latest = excluded.latest, position = excluded.position
        WHERE (excluded.spoken, excluded.latest) > (old.spoken, old.latest);
    END LOOP;
END $$;

-- Drops the rows of the families that these streams belong to.
CREATE FUNCTION convlog.drop_family_times(_tenant bigint, _streams jsonb) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    _stream bigint;
    _root bigint;
BEGIN
    FOR _stream IN SELECT id FROM convlog.ids(_streams) LOOP
        SELECT root INTO _root FROM convlog.streams WHERE tenant = _tenant AND stream = _stream;
        DELETE FROM convlog.family_times WHERE tenant = _tenant AND root = _root;
    END LOOP;
END $$;

-- `_rows` is [[root, stream, position], ...].
CREATE FUNCTION convlog.put_rewriters(_tenant bigint, _rows jsonb) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _row jsonb;
BEGIN
    FOR _row IN SELECT jsonb_array_elements(_rows) LOOP
        INSERT INTO convlog.rewriters AS old VALUES (_tenant, (_row -> 0)::bigint, (_row -> 1)::bigint, (_row -> 2)::bigint)
        ON CONFLICT (tenant, root, stream) DO UPDATE SET position = greatest(old.position, excluded.position);
    END LOOP;
END $$;

-- Each function below reads along an index, whatever the planner's statistics say.
-- A family's rows of `rewriters`, with the position 0, and then the tenant's first rewrites that the table lacks.
CREATE FUNCTION convlog.rewriters_of(_tenant bigint, _root bigint, _limit integer) RETURNS SETOF convlog.rewriters
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _end bigint;
BEGIN
    SELECT position INTO _end FROM convlog.rewriters WHERE tenant = _tenant AND position > 0 ORDER BY position DESC LIMIT 1;
    RETURN QUERY SELECT tenant, root, stream, 0::bigint FROM convlog.rewriters WHERE tenant = _tenant AND root = _root;
    _end := coalesce(_end, 0);
    RETURN QUERY SELECT e.tenant, (
        SELECT s.root FROM convlog.streams s WHERE s.tenant = _tenant AND s.stream = e.stream
    ), e.stream, e.position FROM convlog.events e
    WHERE e.tenant = _tenant AND e.position > (SELECT _end)  -- as a constant, it would let the planner walk the feed
      AND (e.kind IN ('retracted', 'message-removed') OR (e.kind = 'message-appended' AND e.schema = 2))
    ORDER BY e.position LIMIT _limit;
END $$;

-- An `_owner` of 0 stands for any.
CREATE FUNCTION convlog.changed_families(_tenant bigint, _owner bigint, _position bigint) RETURNS SETOF convlog.family_times
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM convlog.family_times
    WHERE tenant = _tenant AND position > 0 AND position > _position AND _owner IN (0, owner + 0) ORDER BY position;
END $$;

-- Both leave out a family that changed after the position `_began` and, unless `_deleted`, one with no session left.
CREATE FUNCTION convlog.families(_tenant bigint, _began bigint, _deleted boolean, _time bigint, _root bigint, _limit integer)
RETURNS SETOF convlog.family_times LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM convlog.family_times f
    WHERE tenant = _tenant AND owner >= 0 AND (latest, root) < (_time, _root) AND position <= _began AND (
        _deleted OR (SELECT s.type FROM convlog.streams s WHERE s.tenant = _tenant AND s.stream = f.root) = 'session' OR (
            SELECT true FROM convlog.streams s
            WHERE s.tenant = _tenant AND s.root = f.root AND s.parent <> 0 AND s.type NOT IN ('deleted', 'erased') LIMIT 1
        )
    ) ORDER BY latest DESC, root DESC LIMIT _limit;
END $$;

CREATE FUNCTION convlog.families_of_user(
    _tenant bigint, _owner bigint, _began bigint, _deleted boolean, _time bigint, _root bigint, _limit integer
) RETURNS SETOF convlog.family_times LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM convlog.family_times f
    WHERE tenant = _tenant AND owner <> 0 AND owner >= (SELECT _owner) AND (owner, latest, root) < (_owner, _time, _root)
      AND position <= _began AND (
        _deleted OR (SELECT s.type FROM convlog.streams s WHERE s.tenant = _tenant AND s.stream = f.root) = 'session' OR (
            SELECT true FROM convlog.streams s
            WHERE s.tenant = _tenant AND s.root = f.root AND s.parent <> 0 AND s.type NOT IN ('deleted', 'erased') LIMIT 1
        )
    ) ORDER BY owner DESC, latest DESC, root DESC LIMIT _limit;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA convlog FROM PUBLIC;
