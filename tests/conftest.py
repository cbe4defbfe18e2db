import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import convlog
from convlog.cli import main
from lib.citus import CITUS_URL, Citus
from lib.cluster import Cluster, vector_bin_folder
from support import not_on_citus

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_settings_from_the_environment(monkeypatch):
    for name in ("URL", "TENANT", "KEY", "PRICES", "MASK", "EMBEDDING_URL", "EMBEDDING_MODEL", "EMBEDDING_DIMENSIONS"):
        monkeypatch.delenv(f"CONVLOG_{name}", raising=False)


def pytest_runtest_setup(item):
    for part, reason in not_on_citus.REASONS.items() if CITUS_URL else ():
        if part in item.nodeid:
            pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _no_other_server_beside_citus():
    with pytest.MonkeyPatch.context() as patch:
        if CITUS_URL:
            patch.setattr(Cluster, "__init__", lambda *_, **__: pytest.skip("it needs a server of its own"))
        yield


@pytest.fixture(scope="session")
def cluster():
    """Shared by many tests. One that stops or crashes a server starts its own.

    With CONVLOG_TEST_CITUS, it is the Citus cluster at that URL, and each new database holds a distributed store.
    """
    with Citus(CITUS_URL) if CITUS_URL else Cluster(fsync="off") as started:
        yield started


@pytest.fixture(scope="session")
def vector_cluster():
    """The same, with pgvector. A module takes it in place of `cluster`."""
    with Citus(CITUS_URL) if CITUS_URL else Cluster(vector_bin_folder(), fsync="off") as started:
        yield started


@pytest.fixture
def postgres_url(cluster):
    url = cluster.new_database()
    yield url
    cluster.drop_database(url)


@pytest.fixture
def app_url(cluster, postgres_url):
    """The same database, migrated, as the restricted role of an application."""
    role = f"app_{postgres_url.rpartition('/')[2]}"
    cluster.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{cluster.password}'")
    convlog.migrate(postgres_url, app_role=role)
    return postgres_url.replace("//postgres:", f"//{role}:")


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/log.db"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    """An empty store of each kind."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def key():
    """Parametrise `key` to run a test with one too."""
    return


@pytest.fixture
def open_log(url, key):
    """Opens the store again, with an empty cache, as another process would."""
    with ExitStack() as logs:
        yield lambda **options: logs.enter_context(convlog.open(url, **{"key": key, **options}))


@pytest.fixture
def log(open_log):
    return open_log()


@pytest.fixture(scope="session")
def corpus():
    """The folder of public conversations, which is not part of the project."""
    if not os.environ.get("CONVLOG_CORPUS"):
        pytest.skip("CONVLOG_CORPUS is not set")
    return Path(os.environ["CONVLOG_CORPUS"])


@pytest.fixture
def chat(log):
    return log.session("chat", user="alice")


@pytest.fixture
def model():
    """A scripted model on loopback."""
    from lib.model import Model  # openai is slow to import, and most tests do without

    with Model() as started:
        yield started


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def bare_cli(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder and with no URL set."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Result(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def cli(bare_cli, url, monkeypatch):
    monkeypatch.setenv("CONVLOG_URL", url)
    return bare_cli


@pytest.fixture
def spans(monkeypatch):
    """Gives the finished spans whose names start so. The public setter of a provider works only once in a process."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)
    monkeypatch.delenv("CONVLOG_TRACE_CONTENT", raising=False)
    return lambda name="": [span for span in exporter.get_finished_spans() if span.name.startswith(name)]
