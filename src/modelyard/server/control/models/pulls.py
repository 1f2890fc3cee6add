"""Starting, watching and ending pulls."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from modelyard.gateway.pulls import PullJob, Pulls
from modelyard.local.weights.getting.pull import parse_reference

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


@router.post("", status_code=202)
async def start_pull(order: PullOrder, pulls: RunningPulls) -> PullJob:
    """Download a model and write its .kcpps. It goes on after this answer."""
    parse_reference(order.reference)
    return pulls.start(order.reference, order.name, install_engine=order.install_engine)


@router.get("")
async def list_pulls(pulls: RunningPulls) -> dict[str, list[PullJob]]:
    """Running and recent pulls with their progress, oldest first."""
    return {"data": pulls.recent}


@router.delete("/{number}", status_code=204)
async def end_pull(number: int, pulls: RunningPulls) -> None:
    """Cancel a pull, or forget one that has ended."""
    await pulls.end(number)
