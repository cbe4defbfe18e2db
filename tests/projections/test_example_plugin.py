import json
import os
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from table_support import Said, stored

import convlog
from convlog.projecting import plugins
from support.samples import say

EXAMPLE = Path(__file__).parents[2] / "projections" / "example"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with the example installed in a folder of its own, which no other test's path has."""
    folder = tmp_path_factory.mktemp("example")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, EXAMPLE], check=True)
    return {"PATH": os.environ["PATH"], "PYTHONPATH": str(folder)}


def test_installing_the_package_is_enough_for_its_table_fold_and_upcast(installed, log, url):
    def python(*arguments):
        command, environment = [sys.executable, *arguments], installed | {"CONVLOG_URL": url}
        return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)

    chat = log.session("chat")
    chat.append(say("one"), say("two"))
    chat.emit("shop.refund", {"dollars": 5}, about=1)
    chat.emit("shop.refund", {"cents": 250}, about=2, schema=2)
    assert python("-m", "convlog", "follow", "refunds", "--once", "--json")[0]["events"] == 2
    assert stored(url, "refunds", "cents") == [500, 250]
    assert python("-c", "import convlog; print(convlog.open().session('chat').view('refunded'))") == 7.5
    assert "refunds" not in log.projections


def test_an_installed_projection_takes_the_name_of_a_built_in_one_whichever_is_found_first(monkeypatch, sqlite_url):
    own = EntryPoint("feedback", f"{__name__}:Own", plugins.GROUP)
    installed = list(plugins._entry_points(plugins.GROUP))
    for found in ([own, *installed], [*installed, own]):
        monkeypatch.setattr(plugins, "_entry_points", lambda _group, found=found: found)
        with convlog.open(sqlite_url) as log:
            assert log.columns("feedback")[3:] == ["text"]


class Own(Said):
    name = "feedback"
