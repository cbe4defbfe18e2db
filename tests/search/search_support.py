import subprocess
from pathlib import Path

import psycopg

from lib.intruder import sqlite_path


def say(*texts):
    return [{"role": "user", "content": text} for text in texts]


def texts(hits):
    return [hit.message["content"] for hit in hits]


def analyse(url):
    if not sqlite_path(url):
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("ANALYZE")


def everything(url, cluster):
    """All the bytes of a SQLite store's files; on Postgres, a dump and the planner's statistics."""
    if path := sqlite_path(url):  # in another process, since closing the file here would drop SQLite's locks
        return subprocess.check_output(["cat", *Path(path.parent).glob(f"{path.name}*")])
    with psycopg.connect(url) as connection:
        statistics = connection.execute("SELECT s::text FROM pg_stats s WHERE schemaname LIKE 'convlog%'").fetchall()
    return subprocess.check_output([cluster.programs / "pg_dump", url]) + str(statistics).encode()
