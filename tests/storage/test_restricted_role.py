import psycopg
import pytest

import convlog
from lib.intruder import contents, intrude
from support.samples import read_everything, say, use_everything
from support.workers import in_threads


@pytest.fixture
def role(cluster, postgres_url):
    name = f'Shop "app" {postgres_url.rpartition("/")[2]}'
    quoted = psycopg.sql.Identifier(name).as_string()
    cluster.sql(f"CREATE ROLE {quoted} LOGIN PASSWORD '{cluster.password}'")
    return name


@pytest.fixture
def app_url(postgres_url, role):
    """Not yet migrated, and with a name that needs quoting."""
    return postgres_url.replace("//postgres:", f"//{role.replace(' ', '%20')}:")


def test_everything_works_as_the_restricted_role(postgres_url, sqlite_url, role, app_url):
    convlog.migrate(postgres_url, app_role=role)
    with convlog.open(app_url, key=convlog.generate_key()) as log, convlog.open(sqlite_url) as plain:
        use_everything(log)
        use_everything(plain)
        for name in log.projections:
            log.rebuild(name)
        assert read_everything(log) == read_everything(plain)
        in_threads(4, lambda _, together: (together(), [log.session("busy").append(say("hi")) for _ in range(5)]))
        assert log.session("busy").version == 20
        assert log.verify().ok


def test_the_restricted_role_can_change_no_table_and_lift_no_guard(postgres_url, role, app_url):
    convlog.migrate(postgres_url, app_role=role)
    with convlog.open(app_url) as log:
        use_everything(log)
    before = contents(postgres_url)
    with intrude(app_url, triggers=True) as app:
        for table, rows in before.items():
            column = next(iter(rows[0]))
            changes = [f"UPDATE {table} SET {column} = {column}", f"INSERT INTO {table} SELECT * FROM {table}"]
            for statement in [*changes, f"DELETE FROM {table}", f"TRUNCATE {table}"]:
                with pytest.raises(psycopg.errors.InsufficientPrivilege, match="permission denied"):
                    app.sql(statement)
        for statement in (
            "ALTER TABLE events DISABLE TRIGGER USER",
            "DROP TABLE events",
            "SET session_replication_role = replica",
            "SELECT setval('positions', 1)",
            "CREATE TABLE convlog.mine ()",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                app.sql(statement)
    assert contents(postgres_url) == before


@pytest.mark.parametrize("migrated", [False, True])
def test_a_role_that_was_granted_nothing_is_told_what_to_run(postgres_url, app_url, migrated):
    if migrated:
        convlog.migrate(postgres_url)
    with pytest.raises(convlog.UnavailableError, match="convlog migrate --app-role"):
        convlog.open(app_url)


def test_a_role_that_cannot_be_restricted_is_refused(postgres_url, sqlite_url):
    with pytest.raises(convlog.NotFoundError, match="no role 'nobody'"):
        convlog.migrate(postgres_url, app_role="nobody")
    with pytest.raises(convlog.InvalidInputError, match="owner"):
        convlog.migrate(postgres_url, app_role="postgres")
    with pytest.raises(convlog.InvalidInputError, match="no roles"):
        convlog.migrate(sqlite_url, app_role="app")
