"""The machines of a cluster."""

from typing import Any

from fastapi import APIRouter

from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(tags=["cluster"])


@router.get("/nodes", response_model=None)
async def nodes(gateway: RunningGateway, runtimes: bool = False) -> dict[str, Any]:
    """This machine first, then a master's nodes. With `runtimes`, each is asked what it is doing."""
    cluster, machines = gateway.cluster, []
    if cluster:
        machines = await cluster.describe_runtimes() if runtimes else cluster.describe_nodes()
    return {"object": "list", "role": gateway.snapshot.config.document.cluster.role, "data": machines}
