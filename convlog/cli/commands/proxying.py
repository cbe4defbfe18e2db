"""proxy."""

import logging
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import click

import convlog
from convlog.cli import exits, stopping
from convlog.cli.monitoring import Monitoring, monitored
from convlog.cli.options import Settings, command

_log = logging.getLogger("convlog")


@command
@click.option(
    "--upstream",
    "upstreams",
    multiple=True,
    required=True,
    metavar="[NAME=]URL",
    help="A provider. A request's path is added to its URL. With a NAME, it serves the paths under /NAME.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8701, show_default=True, help="0 takes a free one.")
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True, help="How many processes to run.")
@click.option(
    "--grace", type=click.IntRange(0), default=20, show_default=True, help="Seconds that open calls get after SIGTERM."
)
@click.option("--max-body", type=click.IntRange(1, 128), default=128, show_default=True, help="A request's most MiB.")
@monitored
def proxy(
    settings: Settings,
    upstreams: tuple[str, ...],
    host: str,
    port: int,
    workers: int,
    grace: int,
    max_body: int,
    monitoring: Monitoring,
) -> None:
    """Give its address to a client as the base URL, with the headers Convlog-Token, -Session and -User."""
    if not all(map(find_spec, ("aiohttp", "zstandard", "litestar", "uvicorn", "jinja2"))):
        raise click.ClickException("the proxy is an extra; in your clone of convlog, run: pip install '.[proxy]'")
    from convlog import server
    from convlog.proxy import Upstreams, supervise

    Upstreams(upstreams)  # a bad upstream or store is reported here, once, and not by every worker
    store = settings.store_url()
    convlog.open(store).close()
    with server.listen(host, port) as listener:
        url = f"http://{server.host_names(host, listener.getsockname()[1])[0]}"
        if workers == 1:
            monitoring.start()
        else:
            monitoring.start_supervisor()
        if not server.is_loopback(listener):
            _log.warning("This is plain HTTP, and providers' keys pass through it: put TLS in front of it.")
        work = partial(_work, store, upstreams, grace, max_body)
        with stopping.on_signal():
            settings.report({"url": url}, url)
            sys.stdout.flush()
            if workers == 1:
                work(listener)
            elif supervise(partial(_in_worker, monitoring, work), listener, workers, grace) == signal.SIGINT:
                raise KeyboardInterrupt


def _in_worker(monitoring: Monitoring, work: Callable[[socket.socket], None], listener: socket.socket) -> None:
    with monitoring.logged():
        monitoring.start_worker()
        work(listener)


def _work(store: str, upstreams: tuple[str, ...], grace: int, max_body: int, listener: socket.socket) -> None:
    from convlog.proxy import Proxy, Server, Upstreams

    with exits.reported(), stopping.on_signal(), convlog.open(store) as log:
        Server(Proxy(log, Upstreams(upstreams), max_body << 20), grace).run([listener])
