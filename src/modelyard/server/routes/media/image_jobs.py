"""sd-server's jobs, which outlive the requests that submit them.

A job holds its engine until it ends. Its result is then kept here, so a swap cannot lose it.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass

from modelyard.base.background import BackgroundTasks
from modelyard.config.specs import Card
from modelyard.delivery.ask import collect, follow_up
from modelyard.delivery.backend import Backend, Contract, Lease
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.model import Model
from modelyard.delivery.remote_engine import RemoteEngine
from modelyard.delivery.replicas.replica import Replica
from modelyard.gateway.loading import best_backend
from modelyard.protocols.body import BAD_JSON, Body
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.errors import GatewayError, unreadable_reply
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.media.images import SDCPP_JOB
from modelyard.protocols.media.sd_server import job_path, lost_job, read_job
from modelyard.protocols.trace import Trace

POLL_SECONDS = 0.25
KEPT_SECONDS = 600
MOST_KEPT_BYTES = 512 * 1024 * 1024


class _SharedLease(Lease):
    """Sends under a lease without releasing it."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    def send(self, request: OutgoingRequest, exchange: Exchange, trace: Trace) -> Awaitable[BackendReply]:
        return self._lease.send(request, exchange, trace)


class _Held(Backend):
    """An engine under one lease, which a job's calls share whatever happens to its config meanwhile."""

    def __init__(self, backend: Backend, contract: Contract, lease: Lease) -> None:
        self.name, self.is_private = backend.name, backend.is_private
        self.is_local, self.longest_silence = backend.is_local, backend.longest_silence
        self.release = lease.release
        self._backend, self._contract = backend, contract
        self._shared = _SharedLease(lease)

    def contract(self, call: Call) -> Contract:
        # A node keeps the job itself, at paths that differ from call to call.
        return self._backend.contract(call) if isinstance(self._backend, RemoteEngine) else self._contract

    async def lease(self, call: Call) -> Lease:
        return self._shared

    async def report_on(self, call: Call) -> Body:
        try:
            return Body.parse(await collect(Model(self.name, [Replica(self)], Card()), call))
        except BAD_JSON as error:
            raise unreadable_reply(error) from error


@dataclass(slots=True)
class _Job:
    id: str  # ours, since an engine's own can be guessed, and repeats after a restart
    path: str  # at the engine
    call: Call
    engine: _Held
    report: bytes = b""
    is_over: bool = False

    def note(self, report: Body) -> None:
        if not self.is_over:
            self.report, self.is_over = read_job(report, self.id)

    async def ask(self, method: str, action: str = "") -> None:
        call = follow_up(self.call, SDCPP_JOB, method, self.path + action, None)
        self.note(await self.engine.report_on(call))


class ImageJobs:
    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}  # oldest first
        self._watchers = BackgroundTasks()

    async def submit(self, model: Model, call: Call) -> bytes:
        best = [best_backend(model, call)] if model.replicas else []
        backends = (*best, *(replica.backend for replica in model.replicas))
        backend = next((each for each in backends if call.dialect.name in each.contract(call).paths), None)
        if backend is None:
            message = f'Model "{model.name}" does not run on sd-server. Use /sdapi/v1/txt2img instead.'
            raise GatewayError(400, "unsupported_capability", message)
        engine = _Held(backend, backend.contract(call), await backend.lease(call))
        try:
            report = await engine.report_on(call)
        except BaseException:
            engine.release()
            raise
        path = job_path(report)
        # The job keeps a call without the submitted images.
        job = _Job(
            f"job_{secrets.token_hex(12)}", path, follow_up(call, SDCPP_JOB, "GET", path, None), engine
        )
        job.note(report)
        self._jobs[job.id] = job
        self._watchers.start(self._watch(job))
        return job.report

    def report(self, job_id: str, caller: Caller) -> bytes:
        return self._find(job_id, caller).report

    async def cancel(self, job_id: str, caller: Caller) -> bytes:
        job = self._find(job_id, caller)
        if not job.is_over:
            await job.ask("POST", "/cancel")
        return job.report

    async def close(self) -> None:
        await self._watchers.cancel()

    def _find(self, job_id: str, caller: Caller) -> _Job:
        job = self._jobs.get(job_id)
        if job is None or job.call.caller != caller:
            message = f"There is no such job. One is kept for {KEPT_SECONDS // 60} minutes after it ends."
            raise GatewayError(404, "job_not_found", message)
        return job

    async def _watch(self, job: _Job) -> None:
        try:
            while not job.is_over:
                await asyncio.sleep(POLL_SECONDS)
                await job.ask("GET")
        except GatewayError as error:
            job.note(lost_job(error.message))
        finally:
            job.engine.release()
        asyncio.get_running_loop().call_later(KEPT_SECONDS, self._jobs.pop, job.id, None)
        self._make_room(job)

    def _make_room(self, newest: _Job) -> None:
        """Evicts the oldest result of the key that has most, so one key cannot push out another's."""
        while True:
            held: Counter[str] = Counter()
            for job in self._jobs.values():
                held[job.call.caller.key_id] += len(job.report)
            ended = [job for job in self._jobs.values() if job.is_over and job is not newest]
            if held.total() <= MOST_KEPT_BYTES or not ended:
                return
            del self._jobs[max(ended, key=lambda job: held[job.call.caller.key_id]).id]
