"""Starting, watching and ending pulls."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from modelyard.base.problems import UserError
from modelyard.gateway.gateway import Snapshot
from modelyard.gateway.pulls import PullJob, Pulls
from modelyard.local.weights.getting.pull import parse_reference
from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(prefix="/pulls", tags=["local models"])


class PullOrder(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reference: str = Field(max_length=500, examples=["OWNER/REPO:Q4_K_M"])
    name: str | None = Field(default=None, max_length=200, description="The ID that clients will ask for.")
    install_engine: bool = Field(default=True, description="Also install its engine, if that is missing.")


async def _pulls(request: Request) -> Pulls:
    pulls: Pulls = request.app.state.service.state.pulls
    return pulls


RunningPulls = Annotated[Pulls, Depends(_pulls)]


def _leads_elsewhere(name: str, snapshot: Snapshot) -> bool:
    """The document's names come before those of local models."""
    if (model := snapshot.config.models.get(name)) and model.backends:
        return all(each.origin for each in model.backends)
    return name in (*snapshot.config.document.global_.router.auto_names, *snapshot.router.routed_names())


@router.post("", status_code=202)
async def start_pull(order: PullOrder, pulls: RunningPulls, gateway: RunningGateway) -> PullJob:
    """Download a model and write its .kcpps. It goes on after this answer."""
    parse_reference(order.reference)
    if order.name and _leads_elsewhere(order.name, gateway.snapshot):
        raise UserError(f'Requests for "{order.name}" already go to another model. Choose another name.')
    return pulls.start(order.reference, order.name, install_engine=order.install_engine)


@router.get("")
async def list_pulls(pulls: RunningPulls) -> dict[str, list[PullJob]]:
    """Running and recent pulls with their progress, oldest first."""
    return {"data": pulls.recent}


@router.delete("/{number}", status_code=204)
async def end_pull(number: int, pulls: RunningPulls) -> None:
    """Cancel a pull, or forget one that has ended."""
    await pulls.end(number)
