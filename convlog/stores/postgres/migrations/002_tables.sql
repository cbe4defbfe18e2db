-- Stored tables hold plain text, so they get a schema that can be granted to a dashboard on its own.
CREATE SCHEMA IF NOT EXISTS convlog_views;

CREATE TABLE convlog.layouts (
    name text NOT NULL,
    version integer NOT NULL,
    layout text NOT NULL,
    live boolean NOT NULL,
    obstacle text,  -- what last kept it from being swapped in
    PRIMARY KEY (name, version)
);

CREATE TABLE convlog.cursors (
    name text NOT NULL,
    version integer NOT NULL,
    tenant bigint NOT NULL,
    position bigint NOT NULL,
    ready boolean NOT NULL,
    repaired bigint,
    failed_position bigint,
    failure text,
    PRIMARY KEY (name, version, tenant)
);

CREATE FUNCTION convlog.feed(_tenant bigint, _after bigint, _last bigint, _kinds jsonb, _limit integer, _budget bigint)
RETURNS TABLE (
    stream bigint, version integer, kind text, body bytea, schema smallint, micros bigint,
    owner bigint, revision integer, replaces integer, digest bytea, link bytea, "position" bigint
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    FOR stream, version, kind, body, schema, micros, owner, revision, replaces, digest, link, "position" IN
        SELECT e.stream, e.version, e.kind, e.body, e.schema, e.micros, e.owner, e.revision, e.replaces,
               e.digest, e.link, e.position
        FROM convlog.events e
        WHERE e.tenant = _tenant AND e.position > 0 AND e.position BETWEEN _after + 1 AND _last
          AND (_kinds IS NULL OR _kinds ? e.kind)
        ORDER BY e.position LIMIT _limit
    LOOP
        RETURN NEXT;
        _budget := _budget - octet_length(body);
        EXIT WHEN _budget <= 0;
    END LOOP;
END $$;

-- The last position that was taken, whether or not it has committed.
CREATE FUNCTION convlog.last_position() RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM convlog.positions
$$;

-- Erasure and redaction update this row first, so they wait for rows that are being stored, and then delete them.
CREATE FUNCTION convlog.share_tenant(_tenant bigint) RETURNS integer
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT epoch FROM convlog.tenants WHERE tenant = _tenant FOR SHARE
$$;

-- What the full-text index holds of a column of words. A tsvector is limited to 1 MB, so a longer list is filed under
-- '_', which every query also asks for.
CREATE FUNCTION convlog_views.lexemes(_words text) RETURNS tsvector
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 2000 AS $$
BEGIN
    RETURN CASE WHEN pg_catalog.octet_length(_words) > 1000000 THEN '_'
                ELSE pg_catalog.array_to_tsvector(pg_catalog.string_to_array(pg_catalog.btrim(_words), ' ')) END;
END $$;

-- pgvector's type, from whichever schema has it. The extension is installed when a table first needs it.
CREATE FUNCTION convlog.vector_type(_dimensions integer) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    CREATE EXTENSION IF NOT EXISTS vector SCHEMA public;
    RETURN format('%s.vector(%s)', extnamespace::regnamespace, _dimensions) FROM pg_extension WHERE extname = 'vector';
EXCEPTION WHEN feature_not_supported OR undefined_file OR insufficient_privilege OR invalid_schema_name THEN
    RAISE EXCEPTION 'search by meaning needs pgvector (%); install it on the server, and as a superuser run CREATE EXTENSION vector',
        SQLERRM;
END $$;

-- The store's owner owns every stored table, so that erasure can reach it and the application can add no trigger to it.
-- `_columns` is [[name, type], ...], and a vector adds its dimensions. No column or index keeps statistics, which would
-- hold samples of erased text.
CREATE FUNCTION convlog.create_table(_table text, _columns jsonb, _indexes jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _types constant jsonb := '{"text": "text", "integer": "bigint", "float": "double precision", "boolean": "boolean",
        "date": "date", "time": "timestamptz", "bytes": "bytea", "json": "jsonb", "decimal": "numeric",
        "words": "text", "passage": "text"}';
    _item jsonb;
    _index text;
BEGIN
    EXECUTE format('CREATE TABLE convlog_views.%I (%s, PRIMARY KEY (_tenant, _position, _row))', _table, (
        SELECT string_agg(format('%I %s', c ->> 0, CASE c ->> 1
            WHEN 'vector' THEN convlog.vector_type((c ->> 2)::integer) ELSE _types ->> (c ->> 1)
        END), ', ' ORDER BY place)
        FROM jsonb_array_elements(_columns) WITH ORDINALITY AS listed(c, place)
    ));
    FOR _item IN SELECT * FROM jsonb_array_elements(_columns) c WHERE NOT starts_with(c ->> 0, '_') OR c ->> 1 = 'vector' LOOP
        EXECUTE format('ALTER TABLE convlog_views.%I ALTER %I SET STATISTICS 0', _table, _item ->> 0);
        IF _item ->> 1 = 'words' THEN
            _index := '_words_' || replace(gen_random_uuid()::text, '-', '');
            EXECUTE format('CREATE INDEX %I ON convlog_views.%I USING gin (convlog_views.lexemes(%I))', _index, _table, _item ->> 0);
            EXECUTE format('ALTER INDEX convlog_views.%I ALTER 1 SET STATISTICS 0', _index);
        END IF;
    END LOOP;
    FOR _item IN SELECT * FROM jsonb_array_elements('[["_stream"]]' || _indexes) LOOP
        EXECUTE format('CREATE INDEX ON convlog_views.%I (%s)', _table, (
            SELECT string_agg(quote_ident(name), ', ' ORDER BY place)
            FROM jsonb_array_elements_text(_item) WITH ORDINALITY AS listed(name, place)
        ));
    END LOOP;
END $$;

-- A SQL view is someone's work, so it is never dropped with its table. `_name` is what its users know the table as.
CREATE FUNCTION convlog.drop_unless_used(_table text, _name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _users text;
BEGIN
    EXECUTE format('DROP TABLE IF EXISTS convlog_views.%I', _table);
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS _users = PG_EXCEPTION_DETAIL;
    RAISE EXCEPTION '%; drop what depends on it, try again, and then create it again',
        replace(replace(_users, E'\n', ', '), 'convlog_views.' || _table, 'convlog_views.' || _name);
END $$;

-- For each SQL view on a table, the statement that makes it again from its names. Only the views of the table's owner
-- are listed, since reading another role's SQL with the owner's rights could run that role's code.
CREATE FUNCTION convlog.views_on(_table regclass) RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_object_agg(v.oid::regclass::text, format(
        'CREATE OR REPLACE VIEW %s %s AS %s',
        v.oid::regclass, 'WITH (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid)
    ))
    FROM pg_class v WHERE v.relkind = 'v' AND v.relowner = (SELECT relowner FROM pg_class WHERE oid = _table) AND v.oid IN (
        SELECT r.ev_class FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid
        WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = _table
    )
$$;

-- A view that is replaced keeps its grants, and the views on it.
CREATE FUNCTION convlog.replace_views(_views jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _view record;
BEGIN
    FOR _view IN SELECT * FROM jsonb_each_text(_views) LOOP
        EXECUTE _view.value;
    END LOOP;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported THEN
    RAISE EXCEPTION 'view % cannot move to it (%); drop the view, try again, and then create it again', _view.key, SQLERRM;
END $$;

-- Returns 'done', 'busy', or what someone must change first. A waiting lock holds up every reader behind it, so this
-- gives way quickly, and the caller tries again.
CREATE FUNCTION convlog.publish_table(_table text, _name text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    _old regclass := to_regclass(format('convlog_views.%I', _name));
    _new regclass := format('convlog_views.%I', _table);
    _grant record;
    _views jsonb;
BEGIN
    IF EXISTS (SELECT FROM pg_class WHERE oid = _old AND relrowsecurity) THEN
        RAISE EXCEPTION 'table % has row security, which its new version % would lack; give that its policies and grants, DROP TABLE the old one, and try again',
            _old, _new;
    END IF;
    FOR _grant IN
        SELECT '' AS columns, a.* FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = _old
        UNION ALL
        SELECT format('(%I)', c.attname), a.* FROM pg_attribute c, aclexplode(c.attacl) a
        WHERE c.attrelid = _old AND c.attname IN (SELECT attname FROM pg_attribute WHERE attrelid = _new)
    LOOP
        EXECUTE format('GRANT %s %s ON %s TO %s %s', _grant.privilege_type, _grant.columns, _new,
                       CASE _grant.grantee WHEN 0 THEN 'PUBLIC' ELSE _grant.grantee::regrole::text END,
                       CASE WHEN _grant.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;
    _views := convlog.views_on(_old);
    PERFORM convlog.replace_views(_views);  -- changes nothing, but locks the views before the table, as their readers do
    EXECUTE format('ALTER TABLE IF EXISTS convlog_views.%I RENAME TO _replaced', _name);
    EXECUTE format('ALTER TABLE %s RENAME TO %I', _new, _name);
    PERFORM convlog.replace_views(_views);
    PERFORM convlog.drop_unless_used('_replaced', _name);
    RETURN 'done';
EXCEPTION
    WHEN lock_not_available THEN RETURN 'busy';
    WHEN raise_exception THEN RETURN SQLERRM;
END $$;

CREATE FUNCTION convlog.drop_table(_table text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM convlog.drop_unless_used(_table, _table);
END $$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA convlog FROM PUBLIC;
