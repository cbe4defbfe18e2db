"""Measures each request, for the process and for the tenants whose admins ask."""

import threading
import time
from typing import TYPE_CHECKING

from litestar import Response
from litestar.types import Scope

from convlog import telemetry
from convlog.server.gate import Caller
from convlog.server.routing import ARRIVED, route

if TYPE_CHECKING:
    from convlog.monitoring.metrics import Metrics


class Meters:
    """A tenant is measured from its first scrape, so a server that nobody scrapes does no work for it."""

    def __init__(self) -> None:
        self._tenants: dict[str, Metrics] = {}
        self._lock = threading.Lock()

    def of(self, caller: Caller) -> "Metrics":
        from convlog.monitoring.metrics import Metrics, Projections

        log = caller.log
        with self._lock:
            if log.tenant not in self._tenants:
                self._tenants[log.tenant] = made = Metrics(one_tenant=True)
                made.registry.register(Projections(lambda: [log]))
            return self._tenants[log.tenant]

    def answered(self, scope: Scope, status: int) -> None:
        if telemetry.meter or self._tenants:
            arrived = scope["state"].get(ARRIVED)  # None if no route took the request
            name = f"{scope.get('method')} {scope['path_template']}" if arrived else "other"
            self.measure(scope, "requests", 1, name, str(status))
            if arrived:
                self.measure(scope, "request_seconds", time.monotonic() - arrived, name)

    def measure(self, scope: Scope, name: str, amount: float, *labels: str) -> None:
        telemetry.measure(name, amount, *labels)
        if (token := scope.get("auth")) and (own := self._tenants.get(token.tenant)):
            own.measure(name, amount, *labels)


@route("GET", "/metrics", "admin", noted=False, slow=True, include_in_schema=False)
def metrics(caller: Caller) -> Response[bytes]:
    from convlog.monitoring.metrics import MEDIA_TYPE

    return Response(caller.request.app.state.meters.of(caller).text(), media_type=MEDIA_TYPE)
