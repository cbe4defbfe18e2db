import psycopg

import convlog
from convlog.stores import sql


def test_an_upgrade_holds_the_tables_before_its_first_statement(postgres_url, monkeypatch):
    """A writer that held one table and waited for another would deadlock with a later statement."""
    convlog.migrate(postgres_url)
    check = """DO $$ BEGIN ASSERT 3 = (
        SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock'
        AND relation IN ('convlog.streams'::regclass, 'convlog.events'::regclass, 'convlog.tenants'::regclass)
    ); END $$"""
    monkeypatch.setattr(sql, "pending_migrations", lambda _folder, _applied: [(999, [check])])
    convlog.migrate(postgres_url)
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT count(*) FROM convlog.migrations WHERE number = 999").fetchone() == (1,)
