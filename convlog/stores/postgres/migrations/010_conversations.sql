CREATE INDEX users ON convlog.streams (tenant, stream) WHERE type = 'user';

-- For each session and day in UTC, the first and last time at which something was said. An imported message's time is
-- sealed, so readers fill this in from the feed, and `said_ends` has the position that they have reached.
CREATE TABLE convlog.said (
    tenant bigint NOT NULL,
    stream bigint NOT NULL,
    day integer NOT NULL,
    earliest bigint NOT NULL,
    latest bigint NOT NULL,
    PRIMARY KEY (tenant, stream, day)
);

CREATE INDEX said_by_time ON convlog.said (tenant, latest, stream) WHERE latest >= earliest;

CREATE TABLE convlog.said_ends (tenant bigint PRIMARY KEY, position bigint NOT NULL);

-- It comes before `put_said` in a transaction. Sharing the tenant's row waits out an erasure that is under way.
CREATE FUNCTION convlog.put_said_end(_tenant bigint, _position bigint) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM convlog.tenants WHERE tenant = _tenant FOR SHARE;
    INSERT INTO convlog.said_ends AS old VALUES (_tenant, _position)
    ON CONFLICT (tenant) DO UPDATE SET position = greatest(old.position, excluded.position);
END $$;

-- `_days` is [[stream, day, earliest, latest], ...].
CREATE FUNCTION convlog.put_said(_tenant bigint, _days jsonb) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO convlog.said AS old
    SELECT s.tenant, s.stream, (d -> 1)::integer, (d -> 2)::bigint, (d -> 3)::bigint
    FROM jsonb_array_elements(_days) d, LATERAL (
        SELECT tenant, stream, type FROM convlog.streams WHERE tenant = _tenant AND stream = (d -> 0)::bigint OFFSET 0
    ) s WHERE s.tenant = _tenant AND s.type <> 'erased'
    ON CONFLICT (tenant, stream, day)
    DO UPDATE SET earliest = least(old.earliest, excluded.earliest), latest = greatest(old.latest, excluded.latest);
END $$;

-- Each function below reads one page along an index, whatever the planner's statistics say.
CREATE FUNCTION convlog.said_before(
    _tenant bigint, _since bigint, _until bigint, _time bigint, _stream bigint, _limit integer
) RETURNS SETOF convlog.said LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM convlog.said d
    WHERE tenant = _tenant AND latest >= earliest AND (latest, stream) < (_time, _stream)
      AND latest >= _since AND earliest < _until AND coalesce((
          SELECT n.earliest >= _until FROM convlog.said n
          WHERE n.tenant = _tenant AND n.stream = d.stream AND n.day > d.day ORDER BY n.day LIMIT 1
      ), true)
    ORDER BY latest DESC, stream DESC LIMIT _limit;
END $$;

CREATE FUNCTION convlog.said_by_user(
    _tenant bigint, _owner bigint, _since bigint, _until bigint, _time bigint, _stream bigint, _limit integer
) RETURNS SETOF convlog.said LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT d.* FROM (
        SELECT stream FROM convlog.streams
        WHERE tenant = _tenant AND type = 'session' AND owner <> 0 AND owner BETWEEN _owner AND _owner ORDER BY owner
    ) s, LATERAL (
        SELECT * FROM convlog.said n WHERE n.tenant = _tenant AND n.stream = s.stream AND n.earliest < _until
        ORDER BY n.day DESC LIMIT 1
    ) d WHERE d.latest >= _since AND (d.latest, d.stream) < (_time, _stream)
    ORDER BY d.latest DESC, d.stream DESC LIMIT _limit;
END $$;

CREATE FUNCTION convlog.users_after(_tenant bigint, _after bigint, _limit integer) RETURNS SETOF convlog.streams
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM convlog.streams WHERE tenant = _tenant AND type = 'user' AND stream > _after
    ORDER BY stream LIMIT _limit;
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA convlog FROM PUBLIC;
