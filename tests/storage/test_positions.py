"""No position is given twice, although logical replication leaves Postgres's sequence behind."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import convlog
from lib.cluster import Cluster
from lib.intruder import intrude, stream_of
from support.samples import say
from support.workers import PATIENCE, in_threads, until

LEFT_BEHIND = {"never used": "ALTER SEQUENCE positions RESTART", "copied early": "SELECT setval('positions', 4)"}


def sql(url, statement, *parameters):
    with intrude(url) as database:
        return database.sql(statement, *parameters)


def talk(log, count=3, session="chat"):
    log.session(session).append([say(f"word{number}") for number in range(count)])


def reused(url):
    return sql(url, "SELECT position FROM events GROUP BY position HAVING count(*) > 1")


def said_after(log, position):
    return [event.message["content"] for _, event in log.feed(position, kinds=["message-appended"])]


def test_a_store_that_was_moved_by_logical_replication_goes_on_where_it_stopped():
    with Cluster(fsync="off", wal_level="logical") as cluster:
        old, new, signer = cluster.new_database(), cluster.new_database(), convlog.generate_signing_key().private
        cluster.sql(f"CREATE ROLE app LOGIN PASSWORD '{cluster.password}'")
        convlog.migrate(old, app_role="app")
        with convlog.open(old) as log:
            talk(log)
            log.catch_up("search")
            position, checkpoint = log.position(), log.checkpoint(signer)
        cluster.restore(new, subprocess.check_output([cluster.programs / "pg_dump", "--schema-only", old]))
        sql(old, "CREATE PUBLICATION everything FOR ALL TABLES")
        sql(old, "SELECT pg_create_logical_replication_slot('move', 'pgoutput')")
        sql(new, f"CREATE SUBSCRIPTION move CONNECTION '{old}' PUBLICATION everything WITH (create_slot = false)")
        until(lambda: not sql(new, "SELECT 1 FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')"))
        sql(new, "ALTER SUBSCRIPTION move DISABLE")
        assert sql(new, "SELECT is_called FROM positions") == [(False,)]

        with convlog.open(new.replace("//postgres:", "//app:")) as log:
            talk(log.for_tenant("new"))
            log.session("chat").append(say("afterwards"))
            assert (reused(new), said_after(log, position)) == ([], ["afterwards"])
            assert log.catch_up("search").events == 1 and len(log.search("afterwards")) == 1
            assert log.checkpoint(signer, previous=checkpoint).size == checkpoint.size + 1
            assert log.verify().ok


@pytest.mark.parametrize("lag", LEFT_BEHIND)
def test_a_process_that_stays_open_reuses_no_position(postgres_url, app_url, lag):
    with convlog.open(app_url, pool_size=1) as log:
        talk(log, 10)
        position = log.position()
        talk(log.for_tenant("other"))
        sql(postgres_url, LEFT_BEHIND[lag])
        log.session("chat").append(say("afterwards"))
        assert (reused(postgres_url), said_after(log, position)) == ([], ["afterwards"])


@pytest.mark.parametrize("lag", LEFT_BEHIND)
def test_racing_writers_of_old_and_new_tenants_reuse_no_position(postgres_url, app_url, lag):
    with convlog.open(app_url) as log:
        for tenant in ("0", "1", "2"):
            talk(log.for_tenant(tenant), 2)
    sql(postgres_url, LEFT_BEHIND[lag])

    def write(index, together):
        with convlog.open(app_url, tenant=str(index)) as log:
            together()
            for _ in range(5):
                talk(log)
            return log.verify().problems

    assert in_threads(5, write) == [[]] * 5
    assert reused(postgres_url) == []


def test_a_repair_never_moves_the_sequence_back_under_a_writer_that_is_passing_the_highest_position(postgres_url):
    with convlog.open(postgres_url, pool_size=1) as log, ThreadPoolExecutor(1) as thread:
        quiet = log.for_tenant("quiet")
        talk(quiet, 1)
        talk(log, 10)
        sql(postgres_url, LEFT_BEHIND["copied early"])
        with convlog.open(postgres_url) as other, log._database.store.transaction():
            talk(quiet, 1)
            repairing = thread.submit(talk, other)
            until(lambda: sql(postgres_url, "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
            talk(quiet, 20)
            log._database.store.run(psycopg.Connection.commit)
            repairing.result(PATIENCE)
        assert log.position() > quiet.position()


@pytest.mark.parametrize("lag", LEFT_BEHIND)
def test_a_copy_into_a_moved_store_reuses_no_position(postgres_url, sqlite_url, lag):
    with convlog.open(postgres_url, tenant="first") as first, convlog.open(sqlite_url) as source:
        talk(first, 10)
        talk(source)
        sql(postgres_url, LEFT_BEHIND[lag])
        source.copy_to(postgres_url)
    assert reused(postgres_url) == []


def move(url, session, version, position):
    sql(url, "UPDATE events SET position = ? WHERE stream = ? AND version = ?", position, stream_of(session), version)


def test_verify_reports_a_position_that_two_sessions_share(postgres_url):
    with convlog.open(postgres_url) as log:
        talk(log)
        talk(log, session="later")
        move(postgres_url, log.session("later"), 0, 2)
        [problem] = log.verify().problems
    assert "position was reused (2 in all)" in problem.cause


def test_verify_reports_positions_that_started_again_over_another_tenants(postgres_url):
    with convlog.open(postgres_url) as log:
        talk(log.for_tenant("first"))
        talk(log)
        talk(log, session="later")
        move(postgres_url, log.session("later"), 0, 1)
        [problem] = log.verify().problems
    assert (problem.session, "position was reused" in problem.cause) == ("later", True)


@pytest.mark.parametrize(("session", "version"), [("chat", 2), ("fork", 4)])
def test_verify_reports_positions_that_run_backwards_in_a_session_or_into_its_fork(log, url, session, version):
    talk(log)
    log.session("chat").fork(id="fork")
    sql(url, "UPDATE events SET position = position + 100")
    assert log.verify().ok
    move(url, log.session(session), version, 50)
    [problem] = log.verify().problems
    assert (problem.session, problem.version, "is below" in problem.cause) == (session, version, True)
