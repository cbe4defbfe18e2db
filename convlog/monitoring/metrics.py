"""Prometheus metrics. Only a process that uses them imports this module.

Every label takes its values from the code, such as a route's template or a projection's name, so their number is
bounded and none comes from a request.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import convlog

MEDIA_TYPE = "text/plain; version=0.0.4"

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120)
_COUNTERS = {
    "requests": ("Requests that were answered.", ["route", "status"]),
    "errors": ("Requests that convlog refused or failed, and failures of a follower.", ["code"]),
    "write_conflicts": ("Writes that were tried again because another writer came first.", []),
    "projected_events": ("Events that a follower applied to a stored table.", ["projection"]),
}
_HISTOGRAMS = {
    "request_seconds": ("From a request to the start of its response.", ["route"]),
    "pool_wait_seconds": ("Waits for a worker thread, a connection or a lock.", ["pool"]),
    "projection_batch_seconds": ("How long a follower took to store a batch.", ["projection"]),
}
_OF_A_TENANT = ("requests", "errors", "request_seconds")  # the others tell of every tenant's load
_SERIOUS = ("tampered", "unavailable", "internal", "projection")
_REST = 20  # the store is asked again only after this many times as long as it took to answer


class Metrics:
    """The metrics of a process or, with `one_tenant`, those that say nothing of any other tenant."""

    def __init__(self, *, one_tenant: bool = False) -> None:
        self.registry = registry = CollectorRegistry()
        self._made: dict[str, Counter | Histogram] = {}
        for name, (text, labels) in (_COUNTERS | _HISTOGRAMS).items():
            if one_tenant and name not in _OF_A_TENANT:
                continue
            if name in _COUNTERS:
                self._made[name] = Counter(f"convlog_{name}", text, labels, registry=registry)
            else:
                self._made[name] = Histogram(f"convlog_{name}", text, labels, registry=registry, buckets=_SECONDS)
        for code in _SERIOUS:  # an alert on an increase would miss a series that starts at 1
            self.measure("errors", 0, code)

    def measure(self, name: str, amount: float, *labels: str) -> None:
        metric = self._made[name].labels(*labels) if labels else self._made[name]
        if isinstance(metric, Counter):
            metric.inc(amount)
        else:
            metric.observe(amount)

    def text(self) -> bytes:
        return generate_latest(self.registry)


class Projections(Collector):
    """Asks the store, at a scrape, how its stored tables stand in some tenants. With `names`, only those tables."""

    def __init__(self, logs: Callable[[], Iterable[convlog.Log]], names: Collection[str] = ()) -> None:
        self._logs, self._names, self._lock = logs, names, threading.Lock()
        self._last, self._until = list[Metric](), 0.0

    def collect(self) -> list[Metric]:
        with self._lock:
            if (start := time.monotonic()) >= self._until:
                self._last, now = list(self._ask()), time.monotonic()
                self._until = now + min(_REST * (now - start), 60)
            return self._last

    def _ask(self) -> Iterator[Metric]:
        lag, failing, up = defaultdict[str, int](int), defaultdict[str, int](int), 1
        try:
            for status in (status for log in self._logs() for status in log.status()):
                if status.name in self._names if self._names else status.lag is not None or status.error:
                    failing[status.name] += status.error is not None
                    if status.lag is not None:
                        lag[status.name] += status.lag
        except convlog.Error:
            up = 0
        yield GaugeMetricFamily("convlog_store_up", "Whether the store answered.", up)
        for name, text, values in (
            ("convlog_projection_lag_events", "Events that a stored table has yet to apply.", lag),
            ("convlog_projection_failing", "Tenants in which a projection has an error.", failing),
        ):
            gauge = GaugeMetricFamily(name, text, labels=["projection"])
            for projection, value in values.items() if up else ():
                gauge.add_metric([projection], value)
            yield gauge
