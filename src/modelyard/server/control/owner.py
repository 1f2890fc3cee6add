"""How a command tells this machine's own gateway from a tunnel or another user's server."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from modelyard.base.hosts import reached_at
from modelyard.server.access.owner_token import proof
from modelyard.server.control.dependencies import RunningService

router = APIRouter(prefix="/owner")


@router.get("/proofs", include_in_schema=False)
async def proofs(
    request: Request, service: RunningService, challenge: Annotated[str, Query(max_length=128)]
) -> list[str]:
    token = request.app.state.owner_token
    return [proof(token, challenge, reached_at(host), port) for host, port in service.addresses]
