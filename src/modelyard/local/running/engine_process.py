"""One engine process, from its start to its exit.

An engine may print prompts, so no error or event quotes its output. Admins read that in the `EngineLog`.
"""

import asyncio
import contextlib
import itertools
import logging
import re
import shutil
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any

from modelyard.base.shell import shell_words
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.local.machine.hardware import detect_hardware, this_machine
from modelyard.local.machine.memory import Estimate, VramShortage, vram_shortage
from modelyard.local.process_specs import ProcessSpec, Startup, load_failed
from modelyard.local.processes.child import Child
from modelyard.local.processes.workspace import Workspace
from modelyard.local.running.engine_client import EngineClient
from modelyard.local.running.prompt_cache import PromptCacheFiles
from modelyard.local.running.turns import Turns
from modelyard.local.running.watchdog import EngineWatchdog
from modelyard.telemetry.engine_logs import note_engine_line

log = logging.getLogger(__name__)

_LINES_IN_A_LOG = 2000
# They start from the clock, so a reader that follows a log keeps its place when the gateway restarts.
_LINE_NUMBERS = itertools.count(time.time_ns() // 1000)
_LINES_OF_A_FAILED_LOAD = 12
_GRACE_SECONDS_WHEN_HUNG = 1.0
_PROBE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 0.15
_PORT_TRIES = 3
_NO_SUCH_ROUTE = (401, 403, 404, 405)
_READY_LINE = re.compile(r"listening|model loaded|slots are idle|startup complete|please connect to", re.I)
_PORT_WAS_TAKEN = re.compile(
    r"address already in use|couldn't bind|only one usage of each socket|no socket could bind", re.I
)
_UNKNOWN_ARCHITECTURE = re.compile(r"unknown (model )?architecture", re.I)
_NOT_A_GGUF = re.compile(r"gguf_init\w*: (invalid magic|failed to read magic)")
# Once an engine is up, its output may hold prompts, so only the driver's own words count.
_GPU_RAN_OUT = re.compile(r"(CUDA|ROCm) error: (out of memory|the resource allocation failed)$")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOf(Device|Host)?Memory|(failed|unable) to alloc|cannot allocate memory|bad_alloc"
    r"|insufficient memory|not enough memory|alloc\w* .*failed"
    r"|no available memory for the cache|less than desired .*memory utilization|available KV cache memory \(",
    re.I,
)


class EngineLog:
    """A model's latest output, over all its processes. Lines are numbered, so that a reader can follow it."""

    def __init__(self) -> None:
        self._lines: deque[tuple[int, str]] = deque(maxlen=_LINES_IN_A_LOG)

    def add(self, line: str) -> None:
        self._lines.append((next(_LINE_NUMBERS), line))

    def add_error(self, message: str) -> None:
        """The gateway's own account of a failure, since the engine may have printed nothing."""
        self.add(f"[modelyard] error: {message}")

    def after(self, number: int) -> list[tuple[int, str]]:
        return [entry for entry in self._lines.copy() if entry[0] > number]


class EngineProcess:
    pool: ConnectionPool
    startup: Startup
    client: EngineClient
    _watchdog: EngineWatchdog

    def __init__(
        self,
        spec: ProcessSpec,
        estimate: Estimate,
        workspace: Workspace,
        cache: PromptCacheFiles,
        output: EngineLog,
    ) -> None:
        self.spec = spec
        self.started_at = time.time()
        self.estimate = estimate
        self.output = output
        self.child: Child | None = None
        self.turns: Turns[Any] | None = None
        self.ran_out_of_memory = False
        self._shortage: VramShortage | None = None
        self._workspace = workspace
        self._cache = cache
        self._scratch: Path | None = None
        self._slots = Path()
        self._loop = asyncio.get_running_loop()
        self._asked_to_stop: asyncio.Future[None] = self._loop.create_future()
        self._logged_ready = asyncio.Event()
        self._is_up = False
        self._probe_problem = ""
        self._hang: str | None = None  # what the watchdog found

    @property
    def has_hung(self) -> bool:
        return self._hang is not None

    @property
    def spill_warning(self) -> str | None:
        """llama-server moves layers to the CPU without a word."""
        if not (self._shortage and self.estimate.can_spill):
            return None
        return f'Model "{self.spec.footprint.config_id}" runs partly on the CPU. {self._shortage}'

    def ask_to_stop(self) -> None:
        if not self._asked_to_stop.done():
            self._asked_to_stop.set_result(None)

    async def load(self, timeout: float) -> bool:
        """False if it was asked to stop first. Raises GatewayError. `close` must follow in any case."""
        for tries_left in reversed(range(_PORT_TRIES)):
            child = await asyncio.to_thread(self._start)
            self._watchdog = EngineWatchdog(
                child, self.client, self.startup.probes, has_gpu=bool(this_machine().gpus)
            )
            warming = asyncio.create_task(self._warm_up())
            await self._watch(self._watchdog.until_suspended(), warming, self._asked_to_stop, timeout=timeout)
            is_ready = not warming.cancel()
            await asyncio.wait([warming])
            if self._asked_to_stop.done():
                return False
            if not (child.exited.done() or self._hang):
                if not is_ready:
                    reason = f"{self.spec.engine_name} was not ready in {timeout:g}s (limits.load_timeout)."
                    raise load_failed(self.spec.footprint, reason + self.advice())
                warming.result()
                return True
            ending = await self.describe_exit()
            if not (tries_left and any(map(_PORT_WAS_TAKEN.search, child.last_lines))):
                break
            await self.close()
        self.ran_out_of_memory = child.was_killed or says_out_of_memory(child.last_lines)
        raise load_failed(self.spec.footprint, ending)

    async def serve(self, is_in_use: Callable[[], bool], others_wait: Callable[[], bool]) -> bool:
        """Wait until it is asked to stop (True), or exits or hangs by itself."""
        await self._watch(self._watchdog.until_hung(is_in_use, others_wait), self._asked_to_stop)
        return self._asked_to_stop.done()

    async def save_prompts(self) -> None:
        if (key := self.startup.cache_key) and not self._hang:
            saving = asyncio.create_task(
                self._cache.save(
                    self.client,
                    key,
                    self._slots,
                    self.estimate.cache_per_token,
                    self.startup.launch.needs_checkpoints_up_to,
                )
            )
            await self._watch(self._watchdog.until_quiet(), saving)
            saving.cancel()
            await asyncio.wait([saving])

    async def close(self) -> None:
        if self.child is not None:
            self.pool.close()
            grace = self.startup.grace
            await self.child.stop(min(grace, _GRACE_SECONDS_WHEN_HUNG) if self._hang else grace)
        if self._scratch is not None:
            await asyncio.to_thread(shutil.rmtree, self._scratch, ignore_errors=True)

    async def explain_loss(self) -> str | None:
        assert self.child is not None
        # Its sockets close a moment before it can be waited for.
        await asyncio.wait([self.child.exited], timeout=1)
        if not (self.child.exited.done() or self._hang):
            return None
        was_unloaded = self._asked_to_stop.done() and not self._hang
        return "it was unloaded" if was_unloaded else await self.describe_exit()

    async def describe_exit(self) -> str:
        assert self.child is not None
        if self._hang:
            return f"{self.spec.engine_name} {self._hang}, so it was ended. The next request starts it again."
        return f"{self.spec.engine_name} {await self.child.describe_exit()}.{self.advice()}"

    def advice(self) -> str:
        """Hints drawn from its output, which are safe to show to any client."""
        lines = self.child.last_lines if self.child else []
        advice = "" if self._is_up else self._probe_problem
        if not self._is_up and says_out_of_memory(lines):
            usual = " It ran out of memory. Lower its contextsize, or use a smaller quant."
            advice += f" It ran out of memory. {self._shortage}" if self._shortage else usual
        elif not self._is_up and any(map(_UNKNOWN_ARCHITECTURE.search, lines)):
            advice += " It does not know this kind of model. Update the engine."
        elif not self._is_up and any(map(_NOT_A_GGUF.search, lines)):
            advice += " A file of this model is empty or is not a GGUF. Download it again."
        elif any(map(_GPU_RAN_OUT.search, lines)):
            advice += " The GPU ran out of memory. Close other programs on it, or lower its contextsize."
        elif self.child and self.child.was_killed:
            advice += " If nobody killed it, memory ran out: lower its contextsize, or use a smaller quant."
        return advice + pointer_to_log(self.spec.footprint.config_id) if lines else advice

    def output_of_failed_load(self) -> str:
        """For the gateway's own log. An engine that never came up has seen no prompt."""
        lines = self.child.last_lines[-_LINES_OF_A_FAILED_LOAD:] if self.child and not self._is_up else []
        return "\n".join([" Its last lines:", *(line[:300] for line in lines)]) if lines else ""

    async def _watch(
        self, watch: Coroutine[Any, Any, str], *others: asyncio.Future[None], timeout: float | None = None
    ) -> None:
        """Wait for its exit, for the watchdog to find it hung, or for one of `others`."""
        assert self.child is not None
        watching = asyncio.create_task(watch)
        endings: list[asyncio.Future[Any]] = [watching, self.child.exited, *others]
        await asyncio.wait(endings, timeout=timeout, return_when="FIRST_COMPLETED")
        if not watching.cancel():
            self._hang = watching.result()
        await asyncio.wait([watching])

    def _start(self) -> Child:
        self.child = None
        if this_machine().vram_total:
            self._shortage = vram_shortage(self.estimate, detect_hardware())
        try:
            origin = self.spec.choose_origin()
            self._scratch, slots = self._workspace.new_scratch(), self._workspace.slots()
            self._slots = slots or Path()
            startup = self.startup = self.spec.prepare(origin.port, self._scratch, slots)
            self.pool = ConnectionPool(origin)
            self.client = EngineClient(self.pool, startup.headers)
            self.turns = startup.launch.turns(self.client) if startup.launch.turns else None
            self.child = Child(
                self._loop,
                startup.launch,
                self._on_output,
                stop_command=startup.stop_command,
                hides_window=startup.hides_window,
            )
        except (OSError, ValueError) as error:
            raise load_failed(
                self.spec.footprint, f"{self.spec.engine_name} does not start: {error}."
            ) from error
        return self.child

    def _on_output(self, line: str) -> None:
        self.output.add(line)
        note_engine_line(self.spec.footprint.config_id, line)
        if not self._is_up and _READY_LINE.search(line):
            self._loop.call_soon_threadsafe(self._logged_ready.set)

    async def _warm_up(self) -> None:
        """Probes take CPU from the load, so they are sparse, but a ready line in the log prompts one."""
        pause = _LONGEST_PAUSE_SECONDS
        while not await self._is_ready():
            try:
                async with asyncio.timeout(pause):
                    await self._logged_ready.wait()
                pause = 0.005  # some say that they listen just before they do
            except TimeoutError:
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self._logged_ready.clear()
        self._is_up = True
        if key := self.startup.cache_key:
            await self._cache.restore(self.client, key)

    async def _is_ready(self) -> bool:
        status, path = None, self.startup.probes.health_path
        with contextlib.suppress(AttemptFailed, TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                status, _ = await self.client.request("GET", path)
        if self.spec.is_ready_once_listening:
            return status is not None
        if status in _NO_SUCH_ROUTE and not self._probe_problem:
            self._probe_problem = f" It answers {status} to GET {path}. {self.spec.probe_remedy}"
            log.warning(
                'Model "%s" is not seen to be ready.%s', self.spec.footprint.config_id, self._probe_problem
            )
        return status == 200


def pointer_to_log(model: str) -> str:
    return f" `modelyard logs {shell_words(model)}` shows an admin its output."


def says_out_of_memory(last_lines: Iterable[str]) -> bool:
    # A failed mlock is only a warning, though it uses the same words.
    return any(_OUT_OF_MEMORY.search(line) for line in last_lines if "mlock" not in line)


def check(spec: ProcessSpec, workspace: Workspace) -> tuple[Estimate, tuple[str, ...]]:
    """Find what would stop a load, before anything makes way for it. Blocks. Also gives its warnings."""
    try:
        scratch = workspace.new_scratch()
    except OSError as error:
        raise load_failed(spec.footprint, f"there is no room for its working files: {error}.") from error
    try:
        warnings = spec.prepare(0, scratch, None).launch.warnings
        return spec.estimate(), warnings
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
