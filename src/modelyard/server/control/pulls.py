"""Getting models from Hugging Face in the background.

Each pull is a process of its own: converting weights here would hold up streams, and keep the memory.
"""

import asyncio
import contextlib
import itertools
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from modelyard.gateway.gateway import Gateway
from modelyard.local.weights.pull import parse_reference
from modelyard.protocols.errors import GatewayError

router = APIRouter(prefix="/pulls", tags=["local models"])

_MOST_KEPT = 20
_MOST_AT_ONCE = 3
_SECONDS_TO_STOP = 1


class PullOrder(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reference: str = Field(max_length=500, examples=["OWNER/REPO:Q4_K_M"])
    name: str | None = Field(default=None, max_length=200, description="The ID that clients will ask for.")
    install_engine: bool = Field(default=True, description="Also install llama.cpp if nothing runs a GGUF.")


@dataclass
class PullJob:
    id: int
    reference: str
    name: str | None  # the ID that was asked for
    state: Literal["running", "done", "failed"] = "running"
    step: str = "Looking it up"
    done: int = 0  # bytes of this step
    total: int | None = None
    model: str | None = None
    error: str | None = None


class Pulls:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._numbers = itertools.count(1)
        self.jobs: dict[int, tuple[PullJob, asyncio.Task[None]]] = {}

    def start(self, order: PullOrder) -> PullJob:
        running = [pull for pull, _ in self.jobs.values() if pull.state == "running"]
        if same := next((pull for pull in running if pull.reference == order.reference), None):
            if same.name != order.name:
                message = f"{same.reference} is being pulled under another name. Ask again when that ends."
                raise GatewayError(409, "pull_running", message)
            return same
        if len(running) >= _MOST_AT_ONCE:
            raise GatewayError(
                429, "too_many_pulls", f"{len(running)} pulls are running. Wait for one to end."
            )
        for number in [number for number, (_, task) in self.jobs.items() if task.done()][:-_MOST_KEPT]:
            del self.jobs[number]
        pull = PullJob(next(self._numbers), order.reference, order.name)
        self.jobs[pull.id] = pull, asyncio.create_task(self._run(pull, order))
        return pull

    async def end(self, number: int) -> None:
        _, task = self.jobs.pop(number)
        task.cancel()
        await asyncio.wait([task])

    async def close(self) -> None:
        for number in list(self.jobs):
            await self.end(number)

    async def _run(self, pull: PullJob, order: PullOrder) -> None:
        config = self._gateway.snapshot.config
        job = order.model_dump() | {"file": config.file, "folder": config.document.models.folder_for_new()}
        # -P keeps the working folder, which may hold anyone's files, off the import path.
        command = (
            sys.executable,
            "-P",
            "-m",
            "modelyard.local.weights.pull_job",
            json.dumps(job, default=str),
        )
        try:
            child = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE)
        except OSError as error:
            pull.state, pull.error = "failed", f"The pull could not be started: {error.strerror}."
            return
        try:
            assert child.stdout is not None
            async for line in child.stdout:
                vars(pull).update(json.loads(line))
            await child.wait()
        finally:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                child.terminate()  # so that it can remove a half-converted file
                async with asyncio.timeout(_SECONDS_TO_STOP):
                    await child.wait()
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()
        await self._gateway.yard.refresh()
        if child.returncode and not pull.error:
            pull.error = f"The pull ended with exit code {child.returncode}. The gateway's log says why."
        pull.state = "failed" if pull.error else "done"


async def _pulls(request: Request) -> Pulls:
    pulls: Pulls = request.app.state.pulls
    return pulls


RunningPulls = Annotated[Pulls, Depends(_pulls)]


@router.post("", status_code=202)
async def start_pull(order: PullOrder, pulls: RunningPulls) -> PullJob:
    """Download a model and write its .kcpps. It goes on after this answer."""
    parse_reference(order.reference)
    return pulls.start(order)


@router.get("")
async def list_pulls(pulls: RunningPulls) -> dict[str, list[PullJob]]:
    """Running and recent pulls with their progress, oldest first."""
    return {"data": [pull for pull, _ in pulls.jobs.values()]}


@router.delete("/{number}", status_code=204)
async def end_pull(number: int, pulls: RunningPulls) -> None:
    """Cancel a pull, or forget one that has ended."""
    if number not in pulls.jobs:
        raise GatewayError(404, "not_found", "There is no such pull.")
    await pulls.end(number)
