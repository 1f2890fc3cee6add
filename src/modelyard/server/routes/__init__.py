"""The inference routes, one file for each family of clients."""

from modelyard.server.route import RouteTable
from modelyard.server.routes import dashboard, gemini, media, metrics, models, ollama, own_key, status
from modelyard.server.routes.conversation import handlers as conversation
from modelyard.server.routes.kobold import handlers as kobold

ROUTES = RouteTable(
    route
    for family in (conversation, dashboard, gemini, kobold, media, metrics, models, ollama, own_key, status)
    for route in family.ROUTES
)
