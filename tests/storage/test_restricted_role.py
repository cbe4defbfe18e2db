from contextlib import nullcontext

import psycopg
import pytest

import convlog
from convlog.stores import sql
from lib.intruder import contents, intrude
from support.samples import read_everything, say, use_everything
from support.workers import in_threads

FIRST_COLUMN = "SELECT attname FROM pg_attribute WHERE attrelid = ?::regclass AND attnum = 1"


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
        for table in before:
            [(column,)] = app.sql(FIRST_COLUMN, table)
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


EXCESS_RIGHTS = {
    "GRANT pg_write_all_data TO {role}": "member of 'pg_write_all_data', which has DELETE on convlog.events",
    "ALTER ROLE {role} NOINHERIT; GRANT pg_write_all_data TO {group}; GRANT {group} TO {role}": "'pg_write_all_data'",
    "ALTER ROLE {role} SUPERUSER": "it is a superuser",
    "ALTER ROLE {group} SUPERUSER; GRANT {group} TO {role}": "member of 'group.*is a superuser",
    "ALTER DATABASE {database} OWNER TO {role}": "it owns the database",
    "ALTER SCHEMA convlog OWNER TO {role}": "it owns the schema convlog",
    "ALTER TABLE names OWNER TO {group}; GRANT {group} TO {role}": "which owns convlog.names",
    "ALTER FUNCTION refuse OWNER TO {role}": "it owns the function convlog.refuse",
    "GRANT UPDATE (body) ON events TO {role}": "it has UPDATE on convlog.events",
    "GRANT DELETE ON names TO PUBLIC": "PUBLIC.*has DELETE on convlog.names",
    "GRANT TRUNCATE ON marks TO {group}; GRANT {group} TO {role}": "which has TRUNCATE on convlog.marks",
    "GRANT TRIGGER ON cursors TO {role}": "it has TRIGGER on convlog.cursors",
    "GRANT UPDATE ON positions TO {role}": "it has UPDATE on convlog.positions",
    "GRANT CREATE ON SCHEMA convlog_views TO {role}": "it has CREATE on the schema convlog_views",
    "GRANT pg_execute_server_program TO {role}": "'pg_execute_server_program', which can reach the server's files",
    "GRANT pg_write_server_files TO {role}": "'pg_write_server_files', which can reach the server's files",
    "GRANT ALTER SYSTEM ON PARAMETER archive_command TO {role}": "it has ALTER SYSTEM on archive_command",
}


def give(url, role, statements):
    database = url.rpartition("/")[2]
    names = {"role": role, "group": f"group {database}", "database": database}
    with psycopg.connect(url, options="-c search_path=convlog") as admin:
        text = psycopg.sql.SQL("CREATE ROLE {group}; " + statements)
        admin.execute(text.format(**{key: psycopg.sql.Identifier(name) for key, name in names.items()}))
        return admin.info.server_version


@pytest.mark.parametrize("statements", EXCESS_RIGHTS)
def test_a_role_that_could_change_the_log_is_refused_with_the_cause(postgres_url, role, statements):
    convlog.migrate(postgres_url)
    give(postgres_url, role, statements)
    with pytest.raises(convlog.InvalidInputError, match=f"cannot be restricted: .*{EXCESS_RIGHTS[statements]}"):
        convlog.migrate(postgres_url, app_role=role)


def test_createrole_is_refused_where_it_lets_a_role_join_others(postgres_url, role):
    version = give(postgres_url, role, "ALTER ROLE {role} CREATEROLE")
    with pytest.raises(convlog.InvalidInputError, match="CREATEROLE") if version < 160000 else nullcontext():
        convlog.migrate(postgres_url, app_role=role)


def test_a_role_that_can_only_read_more_is_accepted_and_accepted_again(postgres_url, role, app_url):
    give(postgres_url, role, "GRANT pg_read_all_data, pg_monitor, {group} TO {role}; ALTER ROLE {role} CREATEDB")
    convlog.migrate(postgres_url, app_role=role)
    with convlog.open(app_url) as log:
        log.session("chat").append(say("hello"))
        log.catch_up("search")
    convlog.migrate(postgres_url, app_role=role)


@pytest.mark.parametrize("by_superuser", [False, True])
def test_an_upgrade_carries_the_roles_grants_over(cluster, postgres_url, role, app_url, monkeypatch, by_superuser):
    login = f"LOGIN PASSWORD '{cluster.password}'"
    give(postgres_url, role, "ALTER DATABASE {database} OWNER TO {group}; ALTER ROLE {group} " + login)
    owner_url = postgres_url.replace("//postgres:", f"//group%20{postgres_url.rpartition('/')[2]}:")
    every = sql.pending_migrations
    with monkeypatch.context() as released:
        released.setattr(sql, "pending_migrations", lambda *given: [step for step in every(*given) if step[0] <= 3])
        convlog.migrate(owner_url, app_role=role)
    with pytest.raises(convlog.UnavailableError, match=r"needs an upgrade.*run `convlog migrate` as role 'group"):
        convlog.open(app_url)

    with monkeypatch.context() as later:
        add_table = (0, ["CREATE TABLE convlog.later (id integer)"])
        later.setattr(sql, "pending_migrations", lambda *given: [add_table, *every(*given)])
        convlog.migrate(postgres_url if by_superuser else owner_url)
    with convlog.open(app_url) as log, intrude(app_url, triggers=True) as app:
        use_everything(log)
        assert read_everything(log) and log.verify().ok
        assert app.sql("SELECT * FROM later") == []
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            app.sql("INSERT INTO later VALUES (1)")
