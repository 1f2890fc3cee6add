"""The machines of a cluster."""

from typing import Any

from fastapi import APIRouter

from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(tags=["cluster"])


@router.get("/nodes", response_model=None)
async def nodes(gateway: RunningGateway) -> dict[str, Any]:
    """This machine first, then a master's nodes. A standalone gateway has none."""
    role = gateway.snapshot.config.document.cluster.role
    return {
        "object": "list",
        "role": role,
        "data": gateway.cluster.describe_nodes() if gateway.cluster else [],
    }
