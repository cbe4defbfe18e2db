import subprocess

import pytest

import convlog
from lib.cluster import SERVER_USER, Cluster, bin_folder
from lib.intruder import dump, intrude
from lib.proxy import Proxy
from support.pgbouncer import pgbouncer
from support.samples import read_everything, say, texts, use_everything
from support.workers import in_threads, until

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'convlog'"


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture(scope="module")
def own_cluster():
    """One that may be stopped. A commit that is not forced to be synchronous stays in its memory for long."""
    with Cluster(fsync="off", synchronous_commit="off", wal_writer_delay="10s") as started:
        yield started


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("convlog.stores.postgres.connections._RECONNECT_SECONDS", 0.1)


def test_everything_works_behind_pgbouncer_in_transaction_mode(url, sqlite_url):
    with convlog.open(sqlite_url) as plain, pgbouncer(url) as pooled, convlog.open(pooled) as log:
        use_everything(plain)

        def work(index, together):
            together()
            use_everything(tenant := log.for_tenant(str(index)))
            for _ in range(10):
                log.session("shared").append(say("hello"))
            tenant.rebuild("window")
            return read_everything(tenant), tenant.verify().problems

        assert in_threads(4, work) == [(read_everything(plain), [])] * 4
        assert log.session("shared").version == 40


def all_idle(log):
    """The pool's size counts the connections that it is still making in the background."""
    pool = log._database.store._connections._pool
    stats = pool.get_stats()
    return stats["pool_size"] == stats["pool_available"] + len(pool._at_hand)


def test_dropped_idle_connections_are_replaced_without_a_word(log, url, caplog):
    chat = log.session("chat")
    in_threads(4, lambda _, together: (together(), chat.append(say("before"))))
    for call in (lambda: chat.append(say("after")), chat.window, lambda: chat.assign("alice")):
        until(lambda: all_idle(log))
        with intrude(url) as admin:
            assert admin.sql(f"SELECT pg_terminate_backend(pid) {OTHERS}")
        assert call()
    assert texts(chat) == ["before"] * 4 + ["after"]
    assert caplog.messages == []


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_or_crash_loses_no_acknowledged_write_and_the_next_call_reconnects(own_cluster, mode):
    with convlog.open(own_cluster.new_database()) as log:
        chat = log.session("chat")
        chat.append(say("one"))
        own_cluster.stop(mode)
        own_cluster.start()
        assert chat.append(say("two")) == 2
        assert texts(chat) == ["one", "two"]


def test_a_log_says_why_while_the_server_is_down_and_works_once_it_is_back(own_cluster, impatient):
    with convlog.open(own_cluster.new_database()) as log:
        chat = log.session("chat")
        chat.append(say("one"))
        own_cluster.stop()
        try:
            for call in (chat.messages, lambda: chat.append(say("lost")), log.verify):
                with pytest.raises(convlog.UnavailableError, match="Connection refused"):
                    call()
        finally:
            own_cluster.start()
        assert chat.append(say("two")) == 2


def test_a_replica_is_refused_at_open_and_on_reconnecting(own_cluster, impatient):
    url, signal = own_cluster.new_database(), own_cluster.data / "standby.signal"
    with convlog.open(url) as log:
        log.session("chat").append(say("one"))
        own_cluster.stop()
        signal.touch()
        own_cluster.start()
        try:
            for call in (lambda: convlog.open(url), log.session("chat").messages):
                with pytest.raises(convlog.UnavailableError, match="replica"):
                    call()
        finally:
            command = [bin_folder() / "pg_ctl", "-D", "data", "promote"]
            subprocess.run(command, cwd=own_cluster.folder, check=True, capture_output=True, **SERVER_USER)
        assert log.session("chat").append(say("two")) == 2


def test_a_dump_restored_into_a_new_cluster_takes_appends_and_verifies(url, own_cluster):
    key, restored = convlog.generate_key(), own_cluster.new_database()
    with convlog.open(url, key=key) as log:
        use_everything(log)
        before = read_everything(log)
    own_cluster.restore(restored, dump(url))
    with convlog.open(restored, key=key) as log, intrude(restored) as admin:
        assert read_everything(log) == before
        chat = log.session("chat")
        assert not chat.claim("approval")
        version = chat.append(say("after the restore"))
        assert admin.sql("SELECT version FROM events ORDER BY position DESC LIMIT 1") == [(version,)]
        assert chat.view("window")[-1] == say("after the restore")
        assert chat.view("audit")[-1]["version"] == version
        assert log.verify().ok


def test_more_threads_than_the_server_admits_take_turns(cluster, url):
    role = f"few_{url.rpartition('/')[2]}"
    cluster.sql(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 2 PASSWORD '{cluster.password}'")
    convlog.migrate(url, app_role=role)
    with convlog.open(url.replace("//postgres:", f"//{role}:")) as log:

        def work(index, together):
            together()
            return [log.session(str(index)).append(say("hello")) for _ in range(10)][-1]

        assert in_threads(6, work) == [10] * 6


def test_a_pool_of_one_serves_many_threads(url):
    with Proxy(url) as proxy, convlog.open(proxy.url, pool_size=1) as log:
        proxy.refusing = True

        def work(index, together):
            together()
            chat = log.session(str(index))
            chat.append(say("hello"))
            return chat.assign("alice")

        assert in_threads(4, work) == [2] * 4


def test_a_database_that_refuses_writes_says_so_and_still_reads(cluster, url, open_log):
    open_log().session("chat").append([say("hello")] * 20)
    with intrude(url) as admin:
        admin.sql("DELETE FROM snapshots")
    cluster.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    chat = open_log().session("chat")
    assert len(chat.window()) == 20
    for call in (lambda: chat.append(say("more")), lambda: chat.assign("alice")):
        with pytest.raises(convlog.UnavailableError, match="read-only"):
            call()


def fail_the_next_commit(url, failure):
    """A deferred trigger runs once the statement has given its result. A sequence counts even what is rolled back."""
    with intrude(url) as admin:
        admin.sql("CREATE SEQUENCE public.commits")
        body = f"BEGIN IF nextval('public.commits') = 1 THEN {failure}; END IF; RETURN NULL; END"
        admin.sql(f"CREATE FUNCTION public.fail() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
        when = "AFTER INSERT ON events DEFERRABLE INITIALLY DEFERRED FOR EACH ROW"
        admin.sql(f"CREATE CONSTRAINT TRIGGER fail {when} EXECUTE FUNCTION public.fail()")


@pytest.mark.parametrize("failure", ["RAISE serialization_failure", "PERFORM pg_terminate_backend(pg_backend_pid())"])
def test_an_append_whose_commit_is_cut_short_after_its_result_is_sent_again(chat, url, open_log, failure):
    chat.append(say("one"))
    fail_the_next_commit(url, failure)
    assert chat.append(say("two")) == 2
    assert texts(open_log().session("chat")) == ["one", "two"]


def test_an_append_whose_commit_is_refused_after_its_result_is_not_acknowledged(chat, url):
    chat.append(say("one"))
    fail_the_next_commit(url, "RAISE disk_full")
    with pytest.raises(convlog.UnavailableError, match="disk_full"):
        chat.append(say("two"))
    assert texts(chat) == ["one"]
