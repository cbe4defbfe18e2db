-- name: keep_writers_out
-- A transaction already does.
SELECT 1;

-- name: stamp_streams
UPDATE streams SET link = CAST(substr(link, 1, 32) || :key_id AS BLOB), epoch = epoch + 1
WHERE tenant = :tenant AND type <> 'erased';
