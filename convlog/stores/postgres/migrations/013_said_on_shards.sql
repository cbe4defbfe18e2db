-- `_days` is [[stream, day, earliest, latest], ...]. The rows go in one at a time, since Citus refuses an upsert from a
-- query inside a function that it has routed.
CREATE OR REPLACE FUNCTION convlog.put_said(_tenant bigint, _days jsonb) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    _day jsonb;
BEGIN
    FOR _day IN
        SELECT d FROM jsonb_array_elements(_days) d
        WHERE (SELECT type FROM convlog.streams WHERE tenant = _tenant AND stream = (d -> 0)::bigint) <> 'erased'
    LOOP
        INSERT INTO convlog.said AS old
        VALUES (_tenant, (_day -> 0)::bigint, (_day -> 1)::integer, (_day -> 2)::bigint, (_day -> 3)::bigint)
        ON CONFLICT (tenant, stream, day)
        DO UPDATE SET earliest = least(old.earliest, excluded.earliest), latest = greatest(old.latest, excluded.latest);
    END LOOP;
END $$;
