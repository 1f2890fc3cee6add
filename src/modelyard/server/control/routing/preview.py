"""Explaining where a request would go."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Header

from modelyard.protocols.call import Caller
from modelyard.routing.explain import Preview, preview
from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(tags=["routing"])


@router.post("/route/preview")
async def preview_route(
    gateway: RunningGateway,
    request: Annotated[dict[str, Any], Body(examples=[{"model": "auto", "text": "Fix this Python bug"}])],
    x_authz_user_id: Annotated[str | None, Header()] = None,
    x_authz_user_groups: Annotated[str, Header()] = "",
) -> Preview:
    """Route a Chat Completions body, or just `text`, without sending it. The headers say on whose behalf."""
    groups = frozenset(filter(None, map(str.strip, x_authz_user_groups.split(","))))
    return await preview(gateway.snapshot.router, request, Caller(user=x_authz_user_id, groups=groups))
