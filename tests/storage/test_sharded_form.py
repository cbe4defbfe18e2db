"""Every key, function and query has the form that Citus needs. Postgres's own catalogue and planner are the judges.

Citus sends a statement to one shard if each table in it is compared with the tenant's value.
"""

import re

import psycopg
import pytest

import convlog
from convlog.stores import postgres
from lib.citus import CITUS_URL
from support.samples import say

pytestmark = pytest.mark.skipif(bool(CITUS_URL), reason="it reads the plans of one server")

# These run on the coordinator, and read every tenant on purpose or pick the tenants themselves.
QUERIES_OF_ALL = {"tenants", "tenant_ids", "feed_ends", "servers_started", "cursors_of"}
TABLES = """
SELECT c.relname::text, a.attnum IS NOT NULL FROM pg_class c
LEFT JOIN pg_attribute a ON a.attrelid = c.oid
      AND a.attname = CASE c.relnamespace WHEN 'convlog'::regnamespace THEN 'tenant' ELSE '_tenant' END
WHERE c.relnamespace IN ('convlog'::regnamespace, 'convlog_views'::regnamespace) AND c.relkind IN ('r', 'v')
"""
KEYS_WITHOUT_TENANT = """
SELECT i.indexrelid::regclass::text FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid
JOIN pg_attribute a ON a.attrelid = c.oid
 AND a.attname = CASE c.relnamespace WHEN 'convlog'::regnamespace THEN 'tenant' ELSE '_tenant' END
WHERE i.indisunique AND a.attnum <> ALL (i.indkey)
"""
ROUTED_FUNCTIONS = """
SELECT proname::text, lanname::text, prosrc FROM pg_proc JOIN pg_language l ON l.oid = prolang
WHERE pronamespace = 'convlog'::regnamespace AND proargnames[1] = '_tenant'
"""


@pytest.fixture(scope="module")
def database(cluster):
    url = cluster.new_database()
    with convlog.open(url) as log:
        log.session("chat").append(say("hello"))
        log.catch_up("search")
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
        connection.execute("SET plan_cache_mode = force_generic_plan")
        yield connection
    cluster.drop_database(url)


def nodes(plan):
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes(child)


def unrouted_scans(database, text):
    """The sharded tables that a query's plan reads without comparing their tenant with the parameter `:tenant`."""
    sharded = {name for name, has_tenant in database.execute(TABLES) if has_tenant}
    numbered, names = postgres._numbered(text)
    database.execute(b"DEALLOCATE ALL; PREPARE checked AS " + numbered)
    nulls = f"({', '.join(['NULL'] * len(names))})" if names else ""
    [([explained],)] = database.execute(f"EXPLAIN (FORMAT JSON) EXECUTE checked {nulls}")
    number = names.index("tenant") + 1 if "tenant" in names else 0
    compared = re.compile(rf"tenant(\)::numeric)? = \(*\${number}\b")
    return [
        node["Relation Name"]
        for node in nodes(explained["Plan"])
        if "Scan" in node["Node Type"] and node.get("Relation Name") in sharded
        if not compared.search(" ".join(node.get(part, "") for part in ("Index Cond", "Recheck Cond", "Filter")))
    ]


def function_faults(database):
    """A function that runs on a worker may touch only its own tenant's rows, and must show the planner that tenant."""
    tables, faults = dict(database.execute(TABLES).fetchall()), []
    for name, language, body in database.execute(ROUTED_FUNCTIONS).fetchall():
        if name == "reused_positions":  # it compares tenants with each other, but only on one server
            continue
        for statement in re.split(r";|\bLOOP\b", re.sub(r"--.*", "", body)):
            read = [each for each in re.findall(r"(?:FROM|JOIN|UPDATE|,) convlog\.(\w+)", statement) if each in tables]
            routed = len(re.findall(r"\btenant = _tenant\b", statement)) >= len(read)
            routed &= "INSERT INTO" not in statement  # Citus cannot route an insert from a table inside such a function
            if read and not (routed and language == "plpgsql" and all(map(tables.get, read))):
                faults.append(name)
    return faults


def test_every_unique_key_has_the_tenant_but_the_one_that_distributing_replaces(database):
    assert database.execute(KEYS_WITHOUT_TENANT).fetchall() == [("convlog.tenants_name_key",)]


def test_every_query_goes_to_one_shard(database):
    faults = {}
    for name, text in postgres._TEXTS.items():
        reads = re.match(r"SELECT|WITH|UPDATE|DELETE", text) and re.search(
            r"(FROM|UPDATE) (convlog\.\w+\b(?!\()|{table})", text
        )
        if reads and name not in QUERIES_OF_ALL:
            text = re.sub(r"{schema}\.inner_product\(.*?vector\)\)", "0", text)
            text = text.format_map({"table": "convlog_views.search", "columns": "session", "column": "session"})
            faults[name] = unrouted_scans(
                database, text.replace("pairs (day, amount)", "pairs (day)").replace("sum(amount)", "1")
            )
    assert len(faults) > 50
    assert {name: tables for name, tables in faults.items() if tables} == {}


def test_a_query_that_calls_a_routed_function_does_nothing_else(database):
    routed = "|".join(name for name, _, _ in database.execute(ROUTED_FUNCTIONS))
    calls = {name: text for name, text in postgres._TEXTS.items() if re.search(rf"convlog\.({routed})\(", text)}
    alone = re.compile(r"SELECT ([\w*, ]+ FROM )?convlog\.\w+\(\s*:tenant[\w\s:,]*\)( ORDER BY \w+)?")
    assert len(calls) > 20
    assert [name for name, text in calls.items() if not alone.fullmatch(text)] == []


def test_every_routed_function_keeps_to_its_tenant(database):
    assert function_faults(database) == []


def test_the_checks_notice_sql_that_citus_cannot_route(database):
    joined = "SELECT (SELECT 1 FROM convlog.names n WHERE n.tenant = s.tenant LIMIT 1)"
    joined += " FROM convlog.streams s WHERE tenant = :tenant"
    assert unrouted_scans(database, joined) == ["names"]
    assert unrouted_scans(database, "DELETE FROM convlog.marks WHERE tenant + 0 = :tenant") == ["marks"]
    with database.transaction(force_rollback=True):
        database.execute("""
            CREATE UNIQUE INDEX by_link ON convlog.events (link);
            CREATE FUNCTION convlog.in_sql(_tenant bigint) RETURNS bigint LANGUAGE sql
            AS 'SELECT count(*) FROM convlog.marks WHERE tenant = _tenant';
            CREATE FUNCTION convlog.of_all(_tenant bigint) RETURNS void LANGUAGE plpgsql
            AS 'BEGIN PERFORM FROM convlog.marks; END'""")
        assert sorted(function_faults(database)) == ["in_sql", "of_all"]
        assert ("convlog.by_link",) in database.execute(KEYS_WITHOUT_TENANT).fetchall()
