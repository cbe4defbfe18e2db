import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import convlog
from lib.cluster import Cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_settings_from_the_environment(monkeypatch):
    for name in ("URL", "TENANT", "KEY", "EMBEDDING_URL", "EMBEDDING_MODEL", "EMBEDDING_DIMENSIONS"):
        monkeypatch.delenv(f"CONVLOG_{name}", raising=False)


@pytest.fixture(scope="session")
def cluster():
    """Shared by many tests. One that stops or crashes a server starts its own."""
    with Cluster(fsync="off") as started:
        yield started


@pytest.fixture
def postgres_url(cluster):
    url = cluster.new_database()
    yield url
    cluster.drop_database(url)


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
