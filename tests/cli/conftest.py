import json
from typing import NamedTuple

import pytest

from convlog.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def url(request):
    """The commands are thin, so only the tests marked `on_both_stores` run on Postgres too."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def bare_cli(capsys, monkeypatch, tmp_path):
    """In an empty folder, with no URL set."""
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
