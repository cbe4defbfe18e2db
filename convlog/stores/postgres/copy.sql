-- name: begin_frozen
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0;

-- name: repair_positions
SELECT convlog.repair_positions();

-- name: take_positions
SELECT * FROM convlog.take_positions(:tenant, :count);

-- name: column_types
SELECT attname::text, atttypid::integer FROM pg_attribute WHERE attrelid = :table::text::regclass;
