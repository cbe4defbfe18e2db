-- name: positions_of
SELECT (
    SELECT position FROM convlog.events
    WHERE tenant = :tenant AND stream = (pair -> 0)::bigint AND version = (pair -> 1)::integer
) FROM jsonb_array_elements(:events) WITH ORDINALITY AS listed(pair, place) ORDER BY place;

-- name: words_in_streams
-- With no hashes to look for, the one pattern matches any row.
SELECT {columns}, _position, _stream, version FROM {table}
WHERE _stream convlog.among(:ids) AND _tenant + 0 = :tenant AND _position + 0 <= :last
  AND {columns} COLLATE "C" LIKE ANY ((
      SELECT coalesce(array_agg('% ' || hash || ' %'), ARRAY['%']) FROM jsonb_array_elements_text(:any_of) AS listed(hash)
  )::text[]);

-- name: matching
WITH terms AS MATERIALIZED (
    SELECT 1::bigint << (place::integer - 1) AS bit, ' ' || term || ' ' AS needle
    FROM jsonb_array_elements_text(:terms) WITH ORDINALITY AS listed(term, place)
), found AS MATERIALIZED (
    SELECT (SELECT bit_or(bit) FROM terms WHERE strpos(t.{columns} COLLATE "C", needle) > 0) AS mask,
           CASE WHEN :width::integer > 0 THEN (octet_length(t.{columns}) - 1) / (:width::integer + 1)
                ELSE octet_length(t.{columns}) - octet_length(replace(t.{columns}, ' ', '')) - 1 END AS size,
           _position, _stream, version
    FROM {table} t
    WHERE convlog_views.lexemes(t.{columns}) @@ :query::text::tsquery
      AND _tenant = :tenant AND _position + 0 <= :last AND _stream NOT IN (SELECT id FROM convlog.ids(:but))
)
SELECT total, mask, size, _position, _stream, version FROM (
    SELECT *, count(*) OVER (PARTITION BY mask) AS total,
           row_number() OVER (PARTITION BY mask ORDER BY size, _position DESC) AS place
    FROM found WHERE mask > 0 AND (NOT :every OR mask = (SELECT bit_or(bit) FROM terms))
) ranked WHERE place <= :limit;

-- name: vector_schema
SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector';

-- name: nearest
-- A function, unlike an operator, uses no approximate index, which could lose rows to the filters.
SELECT {schema}.inner_product({column}, (SELECT :vector::text::{schema}.vector)), _position, _stream, version, _row FROM {table}
WHERE _tenant = :tenant AND _position <= :last AND _stream NOT IN (SELECT id FROM convlog.ids(:but))
  AND {column} IS NOT NULL
ORDER BY 1 DESC, 2 DESC, 5 DESC LIMIT :limit;

-- name: nearest_in_streams
SELECT {schema}.inner_product({column}, (SELECT :vector::text::{schema}.vector)), _position, _stream, version, _row FROM {table}
WHERE _stream convlog.among(:ids) AND _tenant + 0 = :tenant AND _position + 0 <= :last AND {column} IS NOT NULL
ORDER BY 1 DESC, 2 DESC, 5 DESC LIMIT :limit;
