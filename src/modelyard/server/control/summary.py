"""Counts for whoever may look at the gateway but not read its document."""

from typing import Any

from fastapi import APIRouter

from modelyard.server.control.dependencies import RunningGateway, RunningService

router = APIRouter(tags=["config"])


@router.get("/summary")
async def summary(gateway: RunningGateway, service: RunningService) -> dict[str, Any]:
    """The gateway's role, how many models and config warnings it has, and whether it refused its file."""
    config = gateway.snapshot.config
    return {
        "role": config.document.cluster.role,
        "provider_models": len(config.models),
        "local_models": len(gateway.yard.catalog.entries),
        "warnings": len(config.warnings),
        "is_config_refused": service.refusal is not None,
    }
