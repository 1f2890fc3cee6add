"""Starting, watching and ending tunings."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from modelyard.gateway.tunings import TuningJob, Tunings
from modelyard.local.tuning.search import USUAL_SECONDS

router = APIRouter(prefix="/tunings", tags=["local models"])


class TuningOrder(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    seconds: int = Field(default=USUAL_SECONDS, ge=1, le=86_400, description="The time limit.")


async def _tunings(request: Request) -> Tunings:
    tunings: Tunings = request.app.state.tunings
    return tunings


RunningTunings = Annotated[Tunings, Depends(_tunings)]


@router.post("", status_code=202)
async def start_tuning(order: TuningOrder, tunings: RunningTunings) -> TuningJob:
    """Find a model's fastest settings, as `modelyard tune` does. It goes on after this answer.

    It unloads what a load of the model would, and stops as soon as any model must be loaded.
    """
    return await tunings.start(order.model, order.seconds)


@router.get("")
async def list_tunings(tunings: RunningTunings) -> dict[str, list[TuningJob]]:
    """Running and recent tunings with their steps and results, oldest first."""
    return {"data": tunings.recent}


@router.delete("/{number}", status_code=204)
async def end_tuning(number: int, tunings: RunningTunings) -> None:
    """Cancel a tuning, or forget one that has ended."""
    await tunings.end(number)
