-- A process of the first release may outlive an upgrade. It cannot see deleted sessions, so its erasure or redaction
-- would report success and leave their text. It raises a tenant's epoch by one, and later releases raise it by two.
CREATE TRIGGER no_old_removal BEFORE UPDATE OF epoch ON tenants WHEN NEW.epoch = OLD.epoch + 1
BEGIN SELECT RAISE(ABORT, 'a newer convlog has upgraded this store; upgrade convlog to erase or redact'); END;
