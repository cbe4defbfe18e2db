"""The commands that the guides give for roles and backups work as they are written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import convlog
from convlog_projections.meaning import Meaning
from lib.cluster import Cluster, vector_bin_folder
from support.samples import say

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
PAGES = "".join((GUIDES / name).read_text("utf-8") for name in ("production.md", "backups.md"))
MEANING = Meaning(convlog.Embedding(lambda texts: [[len(text), 1.0] for text in texts], "lengths", 2))


def run(cluster, heading, programs, folder):
    """Run the lines of a section that start with one of these programs. Plain `psql` is a superuser's."""
    section = PAGES.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    lines = re.findall(rf"^(?:{programs}) .*", section, re.MULTILINE)
    env = {
        "PATH": f"{cluster.programs}{os.pathsep}{os.environ['PATH']}",
        "PGHOST": "127.0.0.1",
        "PGPORT": str(cluster.port),
        "PGUSER": "postgres",
        "PGPASSWORD": cluster.password,
        "OWNER_URL": cluster.url("chats", "chat_owner"),
    }
    script = "\n".join(lines).replace("'...'", f"'{cluster.password}'")
    done = subprocess.run(["bash", "-ec", script], env=env, cwd=folder, capture_output=True, text=True)
    assert lines and (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("table", ["search", "meaning"])
def test_a_backup_is_restored_into_another_cluster(tmp_path, table):
    with Cluster(vector_bin_folder(), fsync="off") as old:
        run(old, "Roles", "psql", tmp_path)
        convlog.migrate(old.url("chats", "chat_owner"), app_role="chat_app")
        if table == "meaning":
            run(old, "Restore", "psql", tmp_path)
        with convlog.open(old.url("chats", "chat_app"), projections=[MEANING]) as log:
            log.session("chat").append(say("before"))
            log.catch_up(table)
        run(old, "Back up", "pg_dump", tmp_path)
    with Cluster(vector_bin_folder(), fsync="off") as new:
        run(new, "Roles", "psql", tmp_path)
        run(new, "Restore", "psql|pg_restore" if table == "meaning" else "pg_restore", tmp_path)
        with convlog.open(new.url("chats", "chat_app"), projections=[MEANING]) as log:
            log.session("chat").append(say("and afterwards"))
            assert log.catch_up(table).events == 1
            assert log.search("before", using=table)[0].message == say("before")
            assert log.verify().ok and log.rebuild(table, check=True).ok
