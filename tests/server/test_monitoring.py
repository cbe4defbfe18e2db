"""Metrics and logs: what they measure, who may see them, and that they name nobody."""

import json
import logging
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from serving import started

import convlog
from convlog import failures, telemetry, waiting
from convlog.monitoring.logs import Formatter
from lib.intruder import intrude
from support.messages import user
from support.proxying import eventually

PAGES = [Path(__file__).parents[2] / "docs" / folder / "monitoring.md" for folder in ("guides", "reference")]
WATCHED = ("--metrics-port", "0", "--log-format", "json")


@pytest.fixture
def metrics(monkeypatch):
    from convlog.monitoring.metrics import Metrics

    monkeypatch.setattr(telemetry, "meter", (made := Metrics()).measure)
    return made


def value(text, series):
    found = re.search(rf"^convlog_{re.escape(series)} (\S+)$", text, re.MULTILINE)
    return found and float(found[1])


def address_in(process):
    return re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]


def test_an_admin_sees_its_own_tenant_and_no_others_load(tenant, api, connect):
    other = connect(tenant.for_tenant(tenant.tenant + "2").create_token("other", "admin"))
    assert [client.get("/metrics").status_code for client in (api, other)] == [200, 200]
    api.get("/sessions/private-session"), api.get("/v1/sessions")
    ours, theirs = (client.get("/metrics").text for client in (api, other))
    assert value(ours, 'requests_total{route="GET /sessions/{key}",status="404"}') == 1
    assert value(ours, 'request_seconds_count{route="GET /v1/sessions"}') == 1
    assert value(ours, 'errors_total{code="not-found"}') == 1
    assert "sessions" not in theirs and not re.search("private|pool_wait|conflicts", ours)


def test_what_a_client_makes_up_adds_no_label(api, metrics):
    for n in range(3):
        api.get(f"/private{n}"), api.get(f"/v1/private{n}"), api.request("PATCH", f"/users/private{n}")
    text = metrics.text().decode()
    assert "private" not in text and value(text, 'requests_total{route="other",status="405"}') == 3


def test_conflicts_and_waits_are_counted(postgres_url, metrics):
    with convlog.open(postgres_url) as one, convlog.open(postgres_url) as two:
        for log in (one, two, one):
            log.session("s").append(user("Hi"))
    lock, waits = waiting.FairLock(), threading.Event()
    lock.take()
    job = (workers := waiting.Workers(1)).submit(lock.take, waits.set)
    waits.wait(), lock.release(), job.result(), workers.shutdown()
    text = metrics.text().decode()
    assert value(text, "write_conflicts_total") == 1
    assert all(value(text, f'pool_wait_seconds_sum{{pool="{pool}"}}') for pool in ("threads", "connections", "locks"))


def test_the_guide_and_its_alerts_name_the_metrics_that_exist(tenant, metrics):
    from convlog.monitoring.metrics import Projections

    metrics.registry.register(Projections(lambda: [tenant]))
    text, guide = metrics.text().decode(), "".join(page.read_text("utf-8") for page in PAGES)
    kinds = {name: kind for name, kind in re.findall(r"# TYPE (\S+) (\w+)", text) if not name.endswith("_created")}
    assert set(re.findall(r"`(convlog_\w+)`", guide)) == kinds.keys()
    series = {name + ("_sum" if kind == "histogram" else "") for name, kind in kinds.items()}
    alerts = " ".join(re.findall("expr: (.*)", guide))
    assert set() < set(re.findall(r"convlog_\w+", alerts)) <= series
    for code in "|".join(re.findall(r'code=~?"(.*?)"', alerts)).split("|"):
        assert value(text, f'errors_total{{code="{code}"}}') == 0


def test_serve_gives_lag_on_its_own_port_and_logs_a_failure_without_the_name(sqlite_url, connect):
    with convlog.open(sqlite_url) as log:
        secret, other = log.create_token("bot"), log.for_tenant("private-tenant")
        for each in (log, other):
            each.session("private-session", user="private-user").append(user("Hi"))
            each.catch_up("audit")
            each.session("private-session").append(user("Hi"))
    with started(sqlite_url, "serve", "--port", "0", *WATCHED) as process:
        scraper, api = connect(address=address_in(process)), connect(secret, address_in(process))
        assert value(scraper.get("/metrics").text, 'projection_lag_events{projection="audit"}') == 2
        with intrude(sqlite_url) as intruder:
            intruder.sql("UPDATE events SET micros = 1 WHERE kind = 'message-appended'")
        assert "private-session" in api.get("/v1/messages?session=private-session").json()["detail"]
        line, text = process.stdout.readline(), scraper.get("/metrics").text
    assert (json.loads(line)["level"], "TamperedError" in line, "private" in line + text) == ("error", True, False)
    assert value(text, 'errors_total{code="tampered"}') == 1


def test_follow_counts_what_it_applies(sqlite_url, connect):
    with convlog.open(sqlite_url) as log:
        log.session("s").append(user("Hi"))
    with started(sqlite_url, "follow", "audit", *WATCHED) as process:
        scraper = connect(address=address_in(process))
        assert json.loads(process.stdout.readline())["message"].startswith("Following audit")
        eventually(lambda: value(scraper.get("/metrics").text, 'projected_events_total{projection="audit"}') == 2)


def test_the_proxy_adds_up_its_workers_and_keeps_a_token_to_its_user(sqlite_url, connect):
    with convlog.open(sqlite_url) as log, socket.socket() as closed:
        log.session("theirs", user="alice").append(user("Hi"))
        secret = log.create_token("app", "write", user="bob")
        closed.bind(("127.0.0.1", 0))  # it does not listen, so a call that is let through fails at once
        upstream = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with started(sqlite_url, "proxy", "--upstream", upstream, "--port", "0", "--workers", "2", *WATCHED) as process:
            scraper, proxy = connect(address=address_in(process)), address_in(process)

            def call(session, **more):
                headers = {"Convlog-Token": secret, "Convlog-Session": session} | more
                body = {"model": "m", "messages": [user("Hi")]}
                return connect(address=proxy).post("/v1/chat/completions", json=body, headers=headers).status_code

            assert [call("theirs"), call("new", **{"Convlog-User": "alice"}), call("new")] == [409, 403, 502]
            text = scraper.get("/metrics").text
            process.terminate(), process.wait()
        assert (log.session("theirs").version, log.session("new").user) == (1, "bob")
    assert value(text, 'request_seconds_count{route="proxy"}') == 3
    assert value(text, 'errors_total{code="upstream"}') == 1


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("logger", ["convlog", "uvicorn.error", "asyncio", "convlog_plugin"])
def test_a_traceback_has_places_and_types_but_no_message(as_json, logger):
    name = "pri" + "vate"
    try:
        try:
            {}[name]
        except KeyError as error:
            raise convlog.UnavailableError(f"the store's reply about {name!r:.5} {name} was lost") from error
    except convlog.Error:
        message = ("failed", ()) if logger == "convlog" else ("failed at %s", (name,))
        text = Formatter(as_json).format(logging.LogRecord(logger, logging.ERROR, "a.py", 1, *message, sys.exc_info()))
    assert "priv" not in text and all(part in text for part in ("KeyError", "the store's reply", "test_monitoring.py"))
    assert not as_json or json.loads(text).keys() == {"time", "level", "logger", "message", "trace"}


def test_a_log_says_why_the_store_cannot_be_reached():
    assert failures.summary(convlog.UnavailableError('cannot connect to Postgres: "db": refused')).endswith("refused")


def test_a_process_without_metrics_does_not_load_their_library():
    code = "import sys, convlog.server, convlog.cli.commands.serving; sys.exit('prometheus_client' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
