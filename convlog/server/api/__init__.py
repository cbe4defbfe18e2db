"""The JSON API. Ids travel in the query, where no client or proxy tidies away a slash or a dot."""

from importlib.metadata import version

from litestar import Response, Router, route
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

from convlog.server.api import (
    conversations,
    reading,
    replaying,
    reported,
    scanning,
    tenant,
    tokens,
    tools,
    views,
    writing,
)

MAX_BODY_BYTES = 64 * 2**20

OPENAPI = OpenAPIConfig(
    title="convlog",
    version=version("convlog"),
    description="The system of record for LLM conversations. A token decides the tenant, and its name is the actor.",
    components=Components(security_schemes={"token": SecurityScheme(type="http", scheme="bearer")}),
    security=[{"token": []}],
    render_plugins=[JsonRenderPlugin()],
    openapi_router=Router("/v1", route_handlers=[], include_in_schema=False, opt={"role": "read", "limited": True}),
)


@route(
    ["/messages", "/facts", "/events", "/calls", "/feedback"],
    http_method="OPTIONS",
    status_code=204,
    include_in_schema=False,
)
async def _methods() -> Response[None]:
    """The framework's own answer lists only the first handler of a path."""
    return Response(None, headers={"allow": "GET, OPTIONS, POST"})


def router() -> Router:
    return Router(
        "/v1",
        route_handlers=[
            _methods,
            *conversations.ROUTES,
            *reading.ROUTES,
            *writing.ROUTES,
            *tools.ROUTES,
            *reported.ROUTES,
            *replaying.ROUTES,
            *tenant.ROUTES,
            *scanning.ROUTES,
            *views.ROUTES,
            *tokens.ROUTES,
        ],
        request_max_body_size=MAX_BODY_BYTES,
        opt={"exclude_from_csrf": True},
    )
