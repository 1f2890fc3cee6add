"""Puts the control API together, with errors in the same shape as the inference routes'."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from modelyard.base.files import is_disk_full
from modelyard.base.problems import UserError
from modelyard.config.editing.document_file import ChangedMeanwhile
from modelyard.gateway.tunings import Tunings
from modelyard.protocols.errors import GatewayError, invalid_request
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.control import access, config, keys, owner, summary, usage
from modelyard.server.control.controlled import Controlled
from modelyard.server.control.models import (
    backends,
    engines,
    library,
    loading,
    nodes,
    providers,
    pulls,
    sharing,
    tunings,
)
from modelyard.server.control.needs import CONTROL_PREFIX
from modelyard.server.control.routing import decisions, dials, preview, replays
from modelyard.stores.access.keys import NotStored
from modelyard.stores.database import StoreError


def build_app(service: Controlled, owner_token: str, tuning_jobs: Tunings) -> FastAPI:
    app = FastAPI(
        title="modelyard control API",
        description=(
            "Everything that the dashboard does. Send an admin key, or what `modelyard dashboard --token` "
            "prints, as a bearer token or as x-api-key. With no keys set, this machine needs neither "
            "to look, load or unload."
        ),
        version=version("modelyard"),
        openapi_url=f"{CONTROL_PREFIX}openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.service, app.state.gateway, app.state.owner_token = service, service.gateway, owner_token
    app.state.tunings = tuning_jobs
    areas = (config, providers, backends, decisions, pulls, nodes, loading, replays, preview, sharing)
    for area in (*areas, dials, library, engines, tunings, keys, access, usage, summary, owner):
        name = area.__name__.rpartition(".")[2]
        app.include_router(
            area.router, prefix=CONTROL_PREFIX.rstrip("/"), tags=None if area.router.tags else [name]
        )
    app.add_route(f"{CONTROL_PREFIX}docs", _docs, include_in_schema=False)
    for kind in (GatewayError, UserError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _error_response)
    return app


async def _docs(request: Request) -> Response:
    """FastAPI's own pages come from a CDN."""
    return RedirectResponse("../../dashboard/#/api")


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        error = invalid_request("; ".join(faults))
    elif isinstance(error, HTTPException):
        headers = [(name.encode(), value.encode()) for name, value in (error.headers or {}).items()]
        error = GatewayError(error.status_code, None, error.detail, headers=headers)
    elif isinstance(error, NotStored):
        error = GatewayError(404, "not_found", str(error))
    elif isinstance(error, ChangedMeanwhile):
        error = GatewayError(409, "config_changed", str(error))
    elif isinstance(error, OSError) and is_disk_full(error):
        error = GatewayError(507, "disk_full", f"{error.strerror}. Free some space, and try again.")
    elif isinstance(error, StoreError | OSError):
        error = GatewayError(503, "store_unavailable", str(error))
    elif not isinstance(error, GatewayError):
        error = invalid_request(str(error))
    response = Response(CHAT.error_body(error), error.status, media_type="application/json")
    response.raw_headers += error.headers
    return response
