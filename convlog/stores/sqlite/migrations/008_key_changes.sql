-- The same columns as on Postgres, whose migration explains them.
ALTER TABLE store ADD COLUMN key_id BLOB NOT NULL DEFAULT x'';

ALTER TABLE tenants ADD COLUMN key_id BLOB NOT NULL DEFAULT x'';

CREATE TRIGGER tenant_under_old_key BEFORE INSERT ON tenants
WHEN hex(substr(NEW.name, 17)) <> (SELECT hex(key_id) FROM store)
BEGIN SELECT RAISE(ABORT, 'the store''s key was changed; open the store again with the new key'); END;

-- The append checks this itself, but that of a process which was started before this migration does not.
CREATE TRIGGER name_under_old_key BEFORE INSERT ON names
WHEN length(NEW.name) = 16 AND (SELECT length(key_id) FROM tenants WHERE tenant = NEW.tenant) > 0
BEGIN SELECT RAISE(ABORT, 'the store''s key was changed; open the store again with the new key'); END;
