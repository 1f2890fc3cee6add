"""The Ollama API."""

from modelyard.server.routes.ollama import handlers, management

ROUTES = [*handlers.ROUTES, *management.ROUTES]
