"""A throwaway Postgres server on a free loopback port, for the tests and the benchmark."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

import psycopg

# Postgres and PgBouncer refuse to run as root.
SERVER_USER: dict[str, Any] = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
# Where scripts/test puts a second server if the system has no pgvector. The server's user cannot enter root's home.
VECTOR_PREFIX = Path("/opt/convlog-pgvector") if SERVER_USER else Path(__file__).parents[2] / ".venv" / "pgvector"


def bin_folder() -> Path:
    """Where the server's programs are: `POSTGRES_BIN`, the PATH, or Debian's newest."""
    if chosen := os.environ.get("POSTGRES_BIN"):
        return Path(chosen)
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not installed:
        raise RuntimeError("no Postgres server is installed; scripts/test installs one")
    return installed[-1].parent


def vector_bin_folder() -> Path:
    """The programs of a server that has pgvector: the usual ones if they do."""
    for folder in (bin_folder(), VECTOR_PREFIX / "bin"):
        if (folder / "pg_config").exists():
            shared = subprocess.check_output([folder / "pg_config", "--sharedir"], text=True).strip()
            if Path(shared, "extension", "vector.control").exists():
                return folder
    raise RuntimeError(
        f"the Postgres in {bin_folder()} has no pgvector. Install it there, set POSTGRES_BIN to a server that has it, "
        "or put micromamba on the PATH and run scripts/test, which then installs one"
    )


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def server_folder() -> Path:
    """A temporary folder that the server's user owns."""
    folder = Path(tempfile.mkdtemp(prefix="convlog-"))
    if SERVER_USER:
        os.chown(folder, SERVER_USER["user"], SERVER_USER["group"])
    return folder


def load_dump(programs: Path, url: str, dump: bytes) -> None:
    subprocess.run([programs / "psql", "-X", "-v", "ON_ERROR_STOP=1", url], input=dump, check=True, capture_output=True)


class Cluster:
    """Starts on entering and is deleted on leaving. `programs` is their folder, and the rest are server settings."""

    password = "throwaway"

    def __init__(self, programs: Path | None = None, **settings: object) -> None:
        self.programs = programs or bin_folder()
        self.port, self.folder, self._settings = free_port(), server_folder(), settings
        self.data = self.folder / "data"
        self._numbers = itertools.count(1)

    def __enter__(self) -> Self:
        (self.folder / "password").write_text(self.password)
        (self.folder / "password").chmod(0o644)
        options = [
            "-U",
            "postgres",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ]
        self._server("initdb", "-D", "data", *options)
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **self._settings}
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self) -> None:
        self._server("pg_ctl", "-D", "data", "-l", "server.log", "-w", "start")

    def stop(self, mode: str = "fast") -> None:
        """Mode "immediate" is a crash."""
        self._server("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")

    def url(self, database: str = "postgres", user: str = "postgres") -> str:
        return f"postgresql://{user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def sql(self, statement: Any) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"db{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def restore(self, url: str, dump: bytes) -> None:
        """Fill a new database from a plain dump."""
        load_dump(self.programs, url, dump)

    def drop_database(self, url: str) -> None:
        self.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _server(self, program: str, *arguments: str) -> None:
        command = [self.programs / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **SERVER_USER)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")
