import pytest
from proof_support import KEYS


@pytest.fixture(autouse=True)
def _keys_in_the_environment(monkeypatch):
    monkeypatch.setenv("CONVLOG_SIGNING_KEY", KEYS.private)
    monkeypatch.setenv("CONVLOG_PUBLIC_KEY", KEYS.public)
