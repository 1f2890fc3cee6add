"""The engines that local models need and lack, and installing one."""

from fastapi import APIRouter

from modelyard.gateway.pulls import PullJob
from modelyard.local.install.binaries import ENGINES
from modelyard.local.survey import MissingEngine, missing_engines
from modelyard.protocols.errors import GatewayError
from modelyard.server.control.dependencies import RunningGateway, RunningService

router = APIRouter(prefix="/engines", tags=["local models"])


@router.get("/missing")
def list_missing_engines(gateway: RunningGateway) -> dict[str, list[MissingEngine]]:
    """The engines that local models need, and that are not on this machine."""
    entries = gateway.yard.catalog.entries.values()
    return {"data": missing_engines(spec for entry in entries for spec in entry.processes)}


@router.post("/{name}/install", status_code=202)
async def install_engine(name: str, service: RunningService) -> PullJob:
    """Install an engine. It goes on after this answer, and is listed and cancelled as a pull."""
    installable = [each for each, distribution in ENGINES.items() if distribution.is_installable]
    if name not in installable:
        raise GatewayError(404, "not_found", f"modelyard can install only {', '.join(installable)}.")
    return service.state.pulls.start_install(name)
