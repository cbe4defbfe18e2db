"""Pages for people, rendered on the server."""

from litestar import Router

from convlog.server.inspector import downloads, forks, oversight, people, session, signing_in
from convlog.server.inspector.notes import Notes
from convlog.server.inspector.rendering import failure

__all__ = ["Notes", "failure", "router"]


def router() -> Router:
    modules = (signing_in, people, session, downloads, forks, oversight)
    return Router("/", route_handlers=[r for module in modules for r in module.ROUTES], include_in_schema=False)
