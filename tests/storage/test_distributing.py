"""A store on a Citus cluster. All but the first two tests need CONVLOG_TEST_CITUS."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import psycopg
import pytest

import convlog
from convlog.projecting import queries
from convlog.stores import sql
from convlog.stores.postgres import sharding
from convlog.stores.rekeying import Rekeying
from lib import citus
from lib.intruder import contents, intrude
from support.samples import say
from support.workers import in_threads

on_citus = pytest.mark.skipif(not citus.CITUS_URL, reason="CONVLOG_TEST_CITUS is not set")


@pytest.fixture
def plain_url(cluster):
    """A database on the coordinator, with no store and no Citus yet."""
    url = cluster.bare_database()
    yield url
    cluster.drop_database(url)


@pytest.fixture
def role_urls(cluster, plain_url):
    """The URLs of an owner and an application. Their roles are on every node, but were made in another database."""
    name = plain_url.rpartition("/")[2]
    for role in ("owner", "app"):
        cluster.sql(f"CREATE ROLE {role}_{name} LOGIN PASSWORD '{cluster.password}'")
    citus.run(plain_url, f"GRANT CREATE ON DATABASE {name} TO owner_{name}")
    return [plain_url.replace("//postgres:", f"//{role}_{name}:") for role in ("owner", "app")]


def tenant_id(log):
    return log._ref.find().id


def test_distribute_says_what_a_store_lacks(cli, url):
    if citus.CITUS_URL and url.startswith("postgres"):
        pytest.skip("it lacks nothing")
    done = cli("distribute")
    assert done.code and ("CREATE EXTENSION citus" if url.startswith("postgres") else "only a Postgres") in done.err


@pytest.mark.parametrize("shards", [0, -1, "4", True])
def test_a_bad_number_of_shards_is_refused(shards):
    with pytest.raises(convlog.InvalidInputError, match="shards must be"):
        convlog.distribute("postgresql://127.0.0.1:1/none", shards=shards)


@on_citus
def test_a_populated_store_goes_on_through_an_interruption_a_new_worker_and_a_migration(
    cluster, plain_url, role_urls, monkeypatch
):
    owner, app = role_urls
    convlog.migrate(owner, app_role=urlsplit(app).username)
    with convlog.open(app) as log:
        log.session("chat", user="alice").append(say("before"))
        log.catch_up("search")
        signer = convlog.generate_signing_key().private
        checkpoint, before = log.checkpoint(signer), contents(plain_url)
        cluster.install(plain_url, workers=1)  # only now, so that the worker has none of the store's functions

        with pytest.raises(convlog.ForbiddenError, match="owner"):
            convlog.distribute(app)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(sharding, "place", lambda *given, place=sharding.place: (place(*given), 1 / 0))
            convlog.distribute(owner)
        assert contents(plain_url) == before
        assert convlog.distribute(owner, shards=3) == convlog.distribute(owner) == convlog.Distributed(3, 1)
        with pytest.raises(convlog.InvalidInputError, match="already has 3 shards"):
            convlog.distribute(owner, shards=4)
        assert contents(plain_url) | {"tenant_names": []} == before
        assert citus.run(
            plain_url, "SELECT pg_relation_size('convlog.events'), pg_relation_size('convlog_views.search')"
        ) == [(0, 0)]

        citus.run(plain_url, "SELECT citus_add_node(%s, %s)", *cluster.workers[1])
        citus.move(plain_url, tenant_id(log), mode="block_writes")
        log.session("chat").fork(id="fork").append(say("after"))
        log.rebuild("search")
        assert len(log.search("before")) == len(log.search("after")) == 1
        assert log.checkpoint(signer, previous=checkpoint).size > checkpoint.size and log.verify().ok

    later = [
        "CREATE TABLE convlog.later (tenant bigint PRIMARY KEY)",
        "ALTER TABLE convlog.events ADD COLUMN later integer",
        "CREATE FUNCTION convlog.port(_tenant bigint) RETURNS integer LANGUAGE plpgsql "
        "AS $$BEGIN RETURN inet_server_port(); END$$",
    ]
    with convlog.open(app) as log:
        assert len(log.session("fork").window()) == 2
        monkeypatch.setattr(sql, "pending_migrations", lambda *_: [(0, later)])
        convlog.migrate(owner)
        assert citus.run(app, f"SELECT * FROM convlog.port({tenant_id(log)})") == [(cluster.workers[1][1],)]
    assert citus.run(app, "SELECT * FROM convlog.later") == []
    assert citus.run(
        app, "SELECT partmethod FROM pg_dist_partition WHERE logicalrelid = 'convlog.later'::regclass"
    ) == [("h",)]


@on_citus
def test_an_owner_who_is_no_superuser_starts_a_store_on_a_cluster(cluster, plain_url, role_urls):
    owner, app = role_urls
    cluster.install(plain_url)
    convlog.distribute(owner, shards=2)
    convlog.migrate(owner, app_role=urlsplit(app).username)
    with convlog.open(app) as log:
        log.session("chat").append(say("first"))
        log.catch_up("search")
        assert len(log.search("first")) == 1 and log.verify().ok


@on_citus
def test_the_feed_gives_each_event_once_while_writers_race_and_their_shard_moves(postgres_url):
    done = threading.Event()

    def write(name):
        chat, count = log.session(name), 0
        while not done.wait(0.01):
            chat.append([say(f"{name} {count + n}") for n in range(1 + count % 2)])
            count += 1 + count % 2
        return count

    def read():
        seen = []
        while not done.wait(0.01):
            seen += [position for position, _ in log.feed(seen[-1] if seen else 0)]
        return seen

    with convlog.open(postgres_url) as log, ThreadPoolExecutor(4) as threads:
        log.session("first").append(say("hello"))
        writers, reader = [threads.submit(write, name) for name in "abc"], threads.submit(read)
        try:
            for mode in ("force_logical", "block_writes", "force_logical"):
                citus.move(postgres_url, tenant_id(log), mode=mode)
        finally:
            done.set()
        assert [writer.result() for writer in writers] == [len(log.session(name).messages()) for name in "abc"]
        seen = reader.result()
        assert len(seen) > 20 and seen == [position for position, _ in log.feed(0) if position <= seen[-1]]
        assert log.verify().ok


@on_citus
def test_racing_processes_make_one_tenant_of_a_name(postgres_url):
    def write(index, together):
        with convlog.open(postgres_url, tenant="acme") as log:
            together()
            log.session(f"chat{index}").append(say("hello"))
            return tenant_id(log)

    assert len(set(in_threads(4, write))) == 1
    assert citus.run(postgres_url, "SELECT count(*) FROM convlog.tenants") == [(1,)]


@on_citus
def test_a_name_is_free_again_only_if_its_record_cannot_be_in_a_prepared_transaction(cluster, postgres_url, app_url):
    with convlog.open(app_url) as log:
        log.session("chat").append(say("hello"))
    with intrude(postgres_url) as intruder:
        intruder.sql("DELETE FROM tenants")
    worker = citus.on_node(postgres_url, cluster.workers[0])
    citus.run(worker, "BEGIN; PREPARE TRANSACTION 'pending'")
    with convlog.open(app_url) as log:
        try:
            with pytest.raises(convlog.UnavailableError, match="yet to commit"):
                log.session("chat").append(say("too soon"))
        finally:
            citus.run(worker, "ROLLBACK PREPARED 'pending'")
        log.session("chat").append(say("anew"))
        assert "whose record is gone" in log.verify().problems[0].cause


@on_citus
def test_a_client_is_sent_from_a_worker_to_the_coordinator(cluster, postgres_url):
    with pytest.raises(convlog.UnavailableError, match="connect to the coordinator"):
        convlog.open(citus.on_node(postgres_url, cluster.workers[0]))


@on_citus
def test_an_append_that_runs_away_from_its_shard_is_refused(postgres_url):
    with convlog.open(postgres_url) as log:
        log.session("chat").append(say("hello"))
    [row] = citus.run(postgres_url, "SELECT tenant, stream, version, link, version + 1 FROM convlog.streams")
    unrouted = "SELECT convlog.append(%s, %s, 0, %s, %s, %s, '', 0, '[[]]', '', NULL) WHERE random() < 2"
    with pytest.raises(psycopg.errors.SerializationFailure, match="does not hold its tenant"):
        citus.run(postgres_url, unrouted, *row)


@on_citus
@pytest.mark.parametrize(("asked", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_connections_durability_and_the_lock_timeout_reach_the_worker(postgres_url, asked, used):
    check = f"""ALTER TABLE convlog.events ADD CHECK (
        current_setting('synchronous_commit') = '{used}' AND current_setting('lock_timeout') IN ('100ms', '7s'))"""
    citus.run(postgres_url, check)
    with convlog.open(f"{postgres_url}?options=-csynchronous_commit%3D{asked}%20-clock_timeout%3D7s") as log:
        log.session("chat", user="alice").append(say("alone"))
        log.session("chat").delete()  # in a transaction


@on_citus
@pytest.mark.parametrize("lock", ["lock", "share_tenant"])
def test_a_shard_cannot_move_away_from_a_transactions_locks(postgres_url, lock):
    with convlog.open(postgres_url) as log:
        log.session("chat").append(say("hello"))
        store, tenant = log._database.store, tenant_id(log)
        impatient, before = f"{postgres_url}?options=-c%20statement_timeout%3D3s", citus.home(postgres_url, tenant)
        with store.transaction():
            store.query(lock, tenant=tenant, streams=f"[{log.session('chat')._ref.require().stream.id}]")
            with pytest.raises(psycopg.errors.QueryCanceled):
                citus.move(impatient, tenant, mode="block_writes")
        assert citus.home(postgres_url, tenant) == before


@on_citus
def test_a_worker_gets_a_transactions_settings_but_not_its_limit_on_idling(postgres_url):
    """A transaction over many tenants can leave one worker idle for long."""
    with convlog.open(postgres_url) as log:
        log.session("chat").append(say("hello"))
        store, warnings = log._database.store, []
        asked = "SELECT current_setting('idle_in_transaction_session_timeout') FROM convlog.tenants WHERE tenant = $1"
        with store.transaction():
            store.run(lambda connection: connection.add_notice_handler(warnings.append))
            store.lock(tenant_id(log), [])
            assert store.run(lambda connection: connection.execute(asked, [tenant_id(log)]).fetchall()) == [("0",)]
        assert warnings == []


@on_citus
def test_a_follower_asks_the_tenants_own_node_when_it_started(postgres_url):
    with convlog.open(postgres_url) as log:
        log.session("chat").append(say("hello"))
        worker = citus.on_node(postgres_url, citus.home(postgres_url, tenant := tenant_id(log))[1])
        [(started,)] = citus.run(worker, "SELECT pg_postmaster_start_time()::text")
        assert queries.servers_started(log._database.store, [tenant]) == {tenant: started}


@on_citus
def test_a_key_change_commits_on_the_connection_that_keeps_writers_out(cluster, postgres_url, monkeypatch):
    """Its locks would otherwise be freed a moment before its changes could be seen."""
    holding = """SELECT count(DISTINCT pid) FROM pg_locks JOIN pg_class c ON c.oid = relation
                 WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
                   AND relnamespace = 'convlog'::regnamespace"""
    eager, counts = f"{postgres_url}?options=-ccitus.force_max_query_parallelization%3Don", []

    def count_then_replace(*given, replace=Rekeying.replace_secret):
        counts.extend(citus.run(citus.on_node(postgres_url, node), holding)[0][0] for node in cluster.workers)
        replace(*given)

    monkeypatch.setattr(Rekeying, "replace_secret", count_then_replace)
    with convlog.open(eager, key=convlog.generate_key()) as log:
        log.session("chat").append(say("hello"))
        log.change_key(convlog.generate_key())
    assert set(counts) == {1}


@on_citus
def test_a_workers_memory_does_not_grow_with_each_turn(postgres_url):
    asked = "SELECT (pg_get_backend_memory_contexts()).total_bytes FROM convlog.tenants WHERE tenant = $1"

    def bytes_after(turns):
        for _ in range(turns):
            log.session("chat", user="alice").window(last=5)
            log.session("chat", user="alice").append(say("hello"))
        rows = log._database.store.run(lambda connection: connection.execute(asked, [tenant_id(log)]).fetchall())
        return sum(size for (size,) in rows)

    with convlog.open(postgres_url) as log:
        before = bytes_after(70)
        assert bytes_after(150) - before < 1_000_000


@on_citus
def test_a_key_change_that_a_worker_has_yet_to_commit_is_an_outage_and_no_tampering(postgres_url):
    keys, record = [convlog.generate_key(), convlog.generate_key()], "SELECT name, sealed, key_id FROM convlog.tenants"
    with convlog.open(postgres_url, key=keys) as log, convlog.open(postgres_url, key=keys) as running:
        log.session("chat").append(say("hello"))
        [old], worker = citus.run(postgres_url, record), citus.home(postgres_url, tenant_id(running))
        log.change_key(keys[1])
        [new] = citus.run(postgres_url, record)
        put, node = f"UPDATE convlog.tenants_{shard_of_tenants(postgres_url)}", citus.on_node(postgres_url, worker[1])
        put += " SET name = %s, sealed = %s, key_id = %s"
        with psycopg.connect(node, autocommit=True, options="-c citus.enable_manual_changes_to_shards=on") as direct:
            direct.execute(put, old)
            direct.execute("BEGIN")
            direct.execute(put, new)
            direct.execute("PREPARE TRANSACTION 'in doubt'")
            try:
                with convlog.open(postgres_url, key=keys) as fresh:
                    for call in (lambda: fresh.session("chat").messages(), fresh.tenants):
                        with pytest.raises(convlog.UnavailableError, match="yet to commit"):
                            call()
            finally:
                direct.execute("COMMIT PREPARED 'in doubt'")
        assert running.session("chat").messages() == [say("hello")]


def shard_of_tenants(url):
    asked = "SELECT get_shard_id_for_distribution_column('convlog.tenants', id) FROM convlog.tenant_names"
    return citus.run(url, asked)[0][0]


@on_citus
def test_facts_stay_whole_while_writers_race_and_their_shard_moves(postgres_url):
    done = threading.Event()

    def write(number):
        with convlog.open(postgres_url) as own:
            chance = random.Random(number)
            while not done.wait(0.005):
                chat = own.session(f"chat-{chance.randrange(2)}", user="alice")
                with suppress(convlog.UnavailableError):
                    chat.remember({"turn": chance.random()}) if number < 3 else chat.append(say("hello"))

    with convlog.open(postgres_url) as log, ThreadPoolExecutor(6) as threads:
        log.session("first", user="alice").append(say("hello"))
        writers = [threads.submit(write, number) for number in range(6)]
        try:
            for _ in range(30):
                done.wait(0.2)
                with suppress(psycopg.errors.DeadlockDetected):  # Citus then gives up the move
                    citus.move(postgres_url, tenant_id(log), mode="block_writes")
        finally:
            done.set()
        assert [writer.exception() for writer in writers] == [None] * 6
        assert log.verify().problems == []
