-- A process of the first release may outlive an upgrade. It cannot see deleted sessions, so its erasure or redaction
-- would report success and leave their text. It raises a tenant's epoch by one, and later releases raise it by two.
UPDATE convlog.tenants SET epoch = epoch + 1 WHERE epoch % 2 = 1;

ALTER TABLE convlog.tenants ADD CONSTRAINT upgrade_convlog_to_erase_or_redact CHECK (epoch % 2 = 0);

-- As in 006, but for the step of the tenant's epoch.
CREATE OR REPLACE FUNCTION convlog.file_as_deleted(_tenant bigint, _stream bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    _owner bigint;
    _root bigint;
BEGIN
    UPDATE convlog.streams s SET type = 'deleted', epoch = epoch + 1
    WHERE tenant = _tenant AND stream = _stream AND type || '' = 'session' AND 'deleted' = (
        SELECT kind FROM convlog.events e WHERE e.tenant = _tenant AND e.stream = _stream AND e.version = s.version
    ) RETURNING owner, root INTO _owner, _root;
    IF NOT FOUND THEN RETURN false; END IF;
    UPDATE convlog.names SET name = name || int8send(_stream) WHERE tenant = _tenant AND stream = _stream;
    UPDATE convlog.streams SET epoch = epoch + 1 WHERE tenant = _tenant AND stream = _owner;
    UPDATE convlog.streams SET epoch = epoch + 1 WHERE tenant = _tenant AND root = _root AND parent <> 0 AND EXISTS (
        SELECT FROM convlog.streams f WHERE f.tenant = _tenant AND f.root = _root AND f.parent <> 0 AND f.parent = _stream
    );
    DELETE FROM convlog.snapshots WHERE tenant = _tenant AND stream = _owner;
    UPDATE convlog.tenants SET epoch = epoch + 2 WHERE tenant = _tenant;
    RETURN true;
END $$;
