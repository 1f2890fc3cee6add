"""Getting models from Hugging Face in the background.

Each pull is a process of its own: converting weights here would hold up streams, and keep the memory.
"""

import asyncio
import contextlib
import itertools
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE
from dataclasses import dataclass, field
from typing import Literal

from modelyard.gateway.gateway import Gateway
from modelyard.protocols.errors import GatewayError

_MOST_KEPT = 20
_MOST_AT_ONCE = 3
_SECONDS_TO_STOP = 1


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
    notes: list[str] = field(default_factory=list)  # such as the repository chosen for a short name
    error: str | None = None


class Pulls:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._numbers = itertools.count(1)
        self.jobs: dict[int, tuple[PullJob, asyncio.Task[None]]] = {}

    def start(self, reference: str, name: str | None, *, install_engine: bool = True) -> PullJob:
        running = [pull for pull, _ in self.jobs.values() if pull.state == "running"]
        if same := next((pull for pull in running if pull.reference == reference), None):
            if same.name != name:
                message = f"{same.reference} is being pulled under another name. Ask again when that ends."
                raise GatewayError(409, "pull_running", message)
            return same
        if len(running) >= _MOST_AT_ONCE:
            raise GatewayError(
                429, "too_many_pulls", f"{len(running)} pulls are running. Wait for one to end."
            )
        for number in [number for number, (_, task) in self.jobs.items() if task.done()][:-_MOST_KEPT]:
            del self.jobs[number]
        pull = PullJob(next(self._numbers), reference, name)
        self.jobs[pull.id] = pull, asyncio.create_task(self._run(pull, install_engine))
        return pull

    async def end(self, number: int) -> None:
        pull, task = self.jobs.pop(number)
        if pull.state == "running":
            pull.state, pull.error = "failed", "The pull was cancelled."
        task.cancel()
        await asyncio.wait([task])

    async def close(self) -> None:
        for number in list(self.jobs):
            await self.end(number)

    async def _run(self, pull: PullJob, install_engine: bool) -> None:
        config = self._gateway.snapshot.config
        job = {
            "reference": pull.reference,
            "name": pull.name,
            "install_engine": install_engine,
            "file": config.file,
            "folder": config.document.models.folder_for_new(),
        }
        # -P keeps the working folder, which may hold anyone's files, off the import path.
        command = (
            sys.executable,
            "-P",
            "-m",
            "modelyard.local.weights.getting.pull_job",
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
