-- name: lock_for_upgrade
-- Takes every table before a migration starts. Taken one by one, they would deadlock with a writer that holds one and
-- waits for another, and after a long index build Postgres would roll back the migration. So a wait here is short, and
-- gives back what it took.
DO $$
DECLARE
    _tables text;
    _usual text = current_setting('lock_timeout');
BEGIN
    SELECT string_agg(format('convlog.%I', tablename), ', ' ORDER BY tablename <> 'streams', tablename) INTO _tables
    FROM pg_tables WHERE schemaname = 'convlog' AND tablename <> 'migrations';
    IF _tables IS NULL THEN RETURN; END IF;
    FOR _try IN 1..150 LOOP
        BEGIN
            PERFORM set_config('lock_timeout', '200ms', true);
            EXECUTE 'LOCK TABLE ' || _tables;
            PERFORM set_config('lock_timeout', _usual, true);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2 * random());
        END;
    END LOOP;
    RAISE EXCEPTION 'a long transaction, such as a backup, keeps the store from being upgraded; try again when it ends';
END $$;
