"""Getting models from Hugging Face, and their engines, in the background.

Each pull is a process of its own: converting weights here would hold up streams, and keep the memory.
"""

import asyncio
import contextlib
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE
from dataclasses import dataclass, field

from modelyard.gateway.gateway import Gateway
from modelyard.gateway.jobs import Jobs, JobState
from modelyard.protocols.errors import GatewayError

_MOST_AT_ONCE = 3
_SECONDS_TO_STOP = 1


@dataclass
class PullJob:
    id: int
    reference: str  # or the name of an engine that is installed by itself
    name: str | None  # the ID that was asked for
    state: JobState = "running"
    step: str = "Looking it up"
    done: int = 0  # bytes of this step
    total: int | None = None
    model: str | None = None
    kind: str | None = None  # of the model, such as chat or embedding
    engine: str | None = None  # that it installs
    notes: list[str] = field(default_factory=list)  # such as the repository chosen for a short name
    error: str | None = None


class Pulls(Jobs[PullJob]):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__("pull")
        self._gateway = gateway

    def start(self, reference: str, name: str | None, *, install_engine: bool = True) -> PullJob:
        running = [pull for pull in self.running if pull.state == "running"]
        if same := next((pull for pull in running if pull.reference == reference), None):
            if same.name != name:
                message = f"{same.reference} is being pulled under another name. Ask again when that ends."
                raise GatewayError(409, "pull_running", message)
            return same
        if len(running) >= _MOST_AT_ONCE:
            raise GatewayError(
                429, "too_many_pulls", f"{len(running)} pulls are running. Wait for one to end."
            )
        pull = PullJob(next(self._numbers), reference, name)
        return self._begin(pull, self._run(pull, install_engine))

    def start_install(self, engine: str) -> PullJob:
        if same := next((it for it in self.running if it.engine == engine and it.state == "running"), None):
            return same
        pull = PullJob(next(self._numbers), engine, None, step=f"Installing {engine}", engine=engine)
        return self._begin(pull, self._run(pull, install_engine=True))

    async def forget(self, model: str) -> None:
        """Drop the finished pulls of a model that is gone, which would still offer it."""
        await asyncio.gather(
            *(self.end(it.id) for it in self.recent if it.model == model and it.state == "done")
        )

    async def _run(self, pull: PullJob, install_engine: bool) -> None:
        config = self._gateway.snapshot.config
        job = {
            "reference": pull.reference,
            "name": pull.name,
            "engine": pull.engine,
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
        if not pull.error:
            self._gateway.yard.forget_failures_of(pull.engine, pull.model)
        pull.state = "failed" if pull.error else "done"
