"""Tunes a local model in the background. It takes the memory that a load would, and gives way to any load."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from modelyard.base.problems import UserError
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.jobs import Jobs, JobState
from modelyard.local.scheduling.state import Footprint
from modelyard.protocols.errors import GatewayError

if TYPE_CHECKING:
    from modelyard.local.tuning.tuner import Tuner

log = logging.getLogger(__name__)


@dataclass
class SpeedChange:
    """In tokens a second."""

    work: str
    before: float
    after: float


@dataclass
class TuningJob:
    id: int
    model: str
    seconds: int  # its time limit
    state: JobState = "running"
    began_at: float | None = None  # Unix time, once the engines in its way have exited
    steps: list[str] = field(default_factory=list)
    speeds: list[SpeedChange] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # the settings that were kept
    untried: list[str] = field(default_factory=list)  # the settings that there was no time for
    error: str | None = None


class Tunings(Jobs[TuningJob]):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__("tuning")
        self._gateway = gateway

    async def start(self, name: str, seconds: int) -> TuningJob:
        """Raises UserError and GatewayError."""
        yard = self._gateway.yard
        entry = yard.entry(name)

        def plan() -> "Tuner":
            from modelyard.local.tuning.tuner import Tuner

            return Tuner(entry, yard.supervisor.workspace)

        tuner, spec = await asyncio.to_thread(plan), entry.specs["text"]
        await yard.supervisor.examine(spec)
        if running := self.running:
            message = f'"{running[0].model}" is being tuned. Wait for that to end, or cancel it.'
            raise GatewayError(409, "tuning_running", message)
        if yard.supervisor.waiting:
            message = "Requests are waiting for local models. Tune when the machine is idle."
            raise GatewayError(409, "engines_busy", message)
        job = TuningJob(next(self._numbers), entry.id, seconds)
        yard.supervisor.before_any_load = self._give_way
        return self._begin(job, self._run(job, tuner, spec.footprint))

    async def _give_way(self) -> None:
        reason = "A model had to be loaded, so tuning stopped. Tune when the machine is idle."
        for job in self.running:
            await self._stop(job.id, reason)

    async def _run(self, job: TuningJob, tuner: "Tuner", footprint: Footprint) -> None:
        supervisor = self._gateway.yard.supervisor
        if tuner.users_settings:
            job.steps.append(f"Left as you set them: {', '.join(tuner.users_settings)}")
        if in_the_way := supervisor.displaced_by(footprint):
            job.steps.append(f"Unloading {', '.join(each.footprint.config_id for each in in_the_way)}")
            await supervisor.unload(in_the_way)
        job.began_at = time.time()
        try:
            result = await tuner.tune(job.seconds, job.steps.append)
        except Exception as error:  # or it would be shown as running for ever
            if not isinstance(error, UserError | OSError):
                log.exception("Tuning failed unexpectedly.")
            job.state, job.error = "failed", str(error) or repr(error)
            return
        job.speeds = [SpeedChange(*each) for each in result.speeds]
        job.state, job.changes, job.untried = "done", result.changes, list(result.untried)
