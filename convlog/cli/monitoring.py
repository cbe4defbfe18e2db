"""The options for metrics and logs that `serve`, `proxy` and `follow` share."""

from __future__ import annotations

import functools
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

import convlog
from convlog import telemetry
from convlog.cli.options import Function, stacked
from convlog.monitoring import logs

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

_log = logging.getLogger("convlog")
_options = stacked(
    click.option("--metrics-port", type=click.IntRange(0, 65535), help="Serve Prometheus metrics here, with no token."),
    click.option("--metrics-host", default="127.0.0.1", show_default=True, help="The address for that port."),
    click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        default="text",
        envvar="CONVLOG_LOG_FORMAT",
        help="Default: CONVLOG_LOG_FORMAT, or else text.",
    ),
)


@dataclass(frozen=True)
class Monitoring:
    host: str
    port: int | None
    json: bool

    @contextmanager
    def logged(self) -> Iterator[None]:
        """Take over the process's log. A crash is logged too, since Python would print its message."""
        with logs.taken_over(self.json):
            try:
                yield
            except (convlog.Error, OSError, click.ClickException, click.Abort):
                raise
            except Exception:
                _log.exception("the process failed")
                sys.exit(1)

    def start(self, log: convlog.Log | None = None, *, all_tenants: bool = True, tables: Collection[str] = ()) -> None:
        """Open the metrics' port. With a `log`, the metrics cover its projections."""
        registry = self.start_worker()
        if registry is not None and log:
            from convlog.monitoring.metrics import Projections

            registry.register(Projections(lambda: map(log.for_tenant, log.tenants()) if all_tenants else [log], tables))
        if registry is not None:
            self._listen(registry)

    def start_supervisor(self) -> None:
        """As `start`, for workers that have yet to start. They count in files, which this process adds up."""
        if self._wanted():
            from prometheus_client import CollectorRegistry, multiprocess

            folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory(prefix="convlog-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            adding_up: Callable[..., object] = multiprocess.MultiProcessCollector
            adding_up(registry := CollectorRegistry(), folder)
            self._listen(registry)

    def start_worker(self) -> CollectorRegistry | None:
        if not self._wanted():
            return None
        from convlog.monitoring.metrics import Metrics

        metrics = Metrics()
        telemetry.meter = metrics.measure
        return metrics.registry

    def _wanted(self) -> bool:
        if self.port is not None and not find_spec("prometheus_client"):
            raise click.ClickException("metrics are an extra; in your clone of convlog, run: pip install '.[metrics]'")
        return self.port is not None

    def _listen(self, registry: CollectorRegistry) -> None:
        from prometheus_client import start_http_server

        try:
            server, _ = start_http_server(self.port or 0, self.host, registry)
        except (OSError, UnicodeError) as error:
            raise convlog.UnavailableError(
                f"cannot listen on {self.host!r}, port {self.port}: {error}; try --metrics-host or --metrics-port"
            ) from None
        server.handle_error = lambda *_: None  # type: ignore[method-assign]  # a broken connection is not news
        host = f"[{self.host}]" if ":" in self.host else self.host
        _log.info("Metrics are at http://%s:%d/metrics", host, server.server_port)


def monitored(function: Function) -> Function:
    """Adds the options to a command, which gets them as `monitoring`."""

    @functools.wraps(function)
    def run(*given: Any, metrics_host: str, metrics_port: int | None, log_format: str, **named: Any) -> None:
        monitoring = Monitoring(metrics_host, metrics_port, log_format == "json")
        with monitoring.logged():
            function(*given, monitoring=monitoring, **named)

    return _options(run)
