-- name: positions_of
SELECT (
    SELECT position FROM events INDEXED BY events_by_version
    WHERE tenant = :tenant AND stream = json_extract(pair.value, '$[0]') AND version = json_extract(pair.value, '$[1]')
) FROM json_each(:events) pair ORDER BY pair.key;

-- name: create_word_index
-- The terms are already made, and the `ascii` tokenizer splits them only at the spaces.
CREATE VIRTUAL TABLE {index} USING fts5(words, content = '', detail = none, tokenize = ascii);

-- name: create_word_trigger
CREATE TRIGGER {index} AFTER DELETE ON {table}
WHEN OLD._id <= (SELECT rowid FROM {index} ORDER BY rowid DESC LIMIT 1)
BEGIN INSERT INTO {index} ({index}) VALUES ('delete-all'); END;

-- name: word_indexes
SELECT i.name, t.tbl_name FROM sqlite_schema i LEFT JOIN sqlite_schema t ON t.type = 'trigger' AND t.name = i.name
WHERE i.type = 'table' AND i.rootpage = 0 AND i.name GLOB :pattern;

-- name: fill_word_index
INSERT INTO {index} (rowid, words) SELECT _id, {column} FROM {table}
WHERE _id > coalesce((SELECT rowid FROM {index} ORDER BY rowid DESC LIMIT 1), 0) ORDER BY _id LIMIT :limit;

-- name: changes
SELECT changes();

-- name: drop_word_index
DROP TABLE IF EXISTS {index};

-- name: words_in_streams
WITH needles AS MATERIALIZED (SELECT value AS needle FROM json_each(:any_of))
SELECT t.{columns}, _position, _stream, version FROM {table} t
WHERE _stream convlog.among(:ids) AND _tenant + 0 = :tenant AND _position + 0 <= :last
  AND t.{columns} IS NOT NULL AND (:any_of = '[]' OR EXISTS (SELECT 1 FROM needles WHERE instr(t.{columns}, needle)));

-- name: matching
WITH terms AS MATERIALIZED (SELECT 1 << key AS bit, ' ' || value || ' ' AS needle FROM json_each(:terms)),
candidates(id) AS (
    SELECT rowid FROM {index}(:query)
    UNION ALL
    SELECT _id FROM {table} WHERE _id > coalesce((SELECT rowid FROM {index} ORDER BY rowid DESC LIMIT 1), 0)
), found AS MATERIALIZED (
    SELECT (SELECT sum(bit) FROM terms WHERE instr(t.{column}, needle)) AS mask,
           CASE WHEN :width > 0 THEN (length(t.{column}) - 1) / (:width + 1)
                ELSE length(t.{column}) - length(replace(t.{column}, ' ', '')) - 1 END AS size,
           _position, _stream, version
    FROM candidates CROSS JOIN {table} t ON t._id = candidates.id
    WHERE _tenant = :tenant AND _position <= :last AND _stream NOT IN (SELECT value FROM json_each(:but))
), counts AS (
    SELECT mask, count(*) AS total FROM found
    WHERE mask > 0 AND (NOT :every OR mask = (SELECT sum(bit) FROM terms)) GROUP BY mask
)
SELECT total, mask, size, _position, _stream, version FROM (
    SELECT *, row_number() OVER (PARTITION BY mask ORDER BY size, _position DESC) AS place FROM found WHERE mask > 0
) JOIN counts USING (mask) WHERE place <= :limit;

-- name: columns
SELECT name FROM pragma_table_info(:name);

-- name: row_keys_in_streams
SELECT _position, _row FROM {table}
WHERE _stream convlog.among(:ids) AND _tenant + 0 = :tenant AND _position + 0 <= :last;

-- name: vectors_after
-- A page of vectors or sketches end to end, with their keys in the same order. A row for each would be much slower.
SELECT CAST(group_concat(vector, '') AS BLOB), json_group_array(_position), json_group_array(_row) FROM (
    SELECT {columns} AS vector, _position, _row FROM {table}
    WHERE _tenant = :tenant AND (_position, _row) > (:position, :row) AND _position <= :last
      AND (:but = '[]' OR _stream NOT IN (SELECT value FROM json_each(:but))) AND {columns} <> x''
    ORDER BY _position, _row LIMIT :limit
);

-- name: vectors_at
SELECT CAST(group_concat(t.{columns}, '') AS BLOB), json_group_array(_position), json_group_array(_row)
FROM json_each(:keys) k CROSS JOIN {table} t
WHERE _tenant = :tenant AND _position = json_extract(k.value, '$[0]') AND _row = json_extract(k.value, '$[1]')
  AND t.{columns} IS NOT NULL;

-- name: row_sources
SELECT k.key, _stream, version FROM json_each(:keys) k CROSS JOIN {table} t
WHERE _tenant = :tenant AND _position = json_extract(k.value, '$[0]') AND _row = json_extract(k.value, '$[1]');
