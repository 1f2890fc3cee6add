"""The inference routes, one file for each family of clients."""

from dataclasses import replace

from modelyard.server.route import RouteTable
from modelyard.server.routes import (
    dashboard,
    gemini,
    media,
    metrics,
    models,
    ollama,
    own_key,
    status,
    upstream,
)
from modelyard.server.routes.conversation import handlers as conversation
from modelyard.server.routes.kobold import handlers as kobold

# LiteLLM's clients leave out `/v1`. These come first, so that a route with the same path replaces them.
_WITHOUT_VERSION = [
    replace(route, path=route.path.removeprefix("/v1"))
    for family in (conversation, media, models)
    for route in family.ROUTES
    if route.path.startswith("/v1/")
]
FAMILIES = (
    conversation,
    dashboard,
    gemini,
    kobold,
    media,
    metrics,
    models,
    ollama,
    own_key,
    status,
    upstream,
)

ROUTES = RouteTable([*_WITHOUT_VERSION, *(route for family in FAMILIES for route in family.ROUTES)])
