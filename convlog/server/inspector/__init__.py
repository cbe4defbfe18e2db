"""Pages for people, rendered on the server."""

from litestar import Router

from convlog.server.inspector import (
    approvals,
    downloads,
    experiments,
    forks,
    oversight,
    people,
    session,
    signing_in,
    status,
)
from convlog.server.inspector.failing import failure

__all__ = ["failure", "router"]


def router() -> Router:
    modules = (signing_in, people, session, downloads, forks, approvals, experiments, status, oversight)
    return Router("/", route_handlers=[r for module in modules for r in module.ROUTES], include_in_schema=False)
