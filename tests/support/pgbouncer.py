"""A real PgBouncer in transaction mode, in front of a throwaway cluster."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from lib.cluster import SERVER_USER, free_port, server_folder
from lib.proxy import through

_SETTINGS = """
[databases]
* = host=127.0.0.1 port={server}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = {size}
server_round_robin = 1
log_connections = 0
log_disconnections = 0
"""


@contextmanager
def pgbouncer(url, size=2):
    """Gives a URL for the same database, whose clients take turns on `size` server connections."""
    parts, port, folder = urlsplit(url), free_port(), server_folder()
    settings = _SETTINGS.format(server=parts.port, port=port, size=size)
    for name, text in (("pgbouncer.ini", settings), ("users.txt", f'"{parts.username}" "{parts.password}"\n')):
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "PgBouncer is not installed; scripts/test installs it"
    command = [program, "pgbouncer.ini"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, **SERVER_USER) as process:
        try:
            said = ""
            while "process up" not in said:
                line = process.stderr.readline()
                assert line, f"PgBouncer did not start: {said}"
                said += line
            yield through(url, port)
        finally:
            process.kill()
            shutil.rmtree(folder)
