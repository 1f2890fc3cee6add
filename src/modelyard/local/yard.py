"""The models on this machine, as the gateway sees them. Lives as long as the process."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Collection, Coroutine, Iterable, Iterator
from typing import Any

from modelyard.base.background import BackgroundTasks
from modelyard.base.problems import UserError, did_you_mean
from modelyard.base.task import Task
from modelyard.config.schema.document import Document
from modelyard.config.schema.local import Limits
from modelyard.config.specs import Card, Config
from modelyard.delivery.backend import Backend, LoadState
from modelyard.delivery.model import Model
from modelyard.delivery.replicas.replica import Replica
from modelyard.kcpps.unload_policy import LANES, Family, Lane
from modelyard.local.assets.service import Assets, TransferCancelled
from modelyard.local.backends import LocalBackend, RunningBackend
from modelyard.local.catalog import Catalog, Entry, read_catalog
from modelyard.local.last_used import LastUsed
from modelyard.local.library.listing import publish_failures
from modelyard.local.machine.hardware import this_machine
from modelyard.local.machine.memory import budget_for
from modelyard.local.process_specs import ProcessSpec, load_cancelled, load_failed
from modelyard.local.revisions import LoadedFiles, revisions_of
from modelyard.local.running.engine_process import EngineLog
from modelyard.local.running.prompt_cache import PromptCacheFiles
from modelyard.local.running.supervisor import EngineEvent, EngineLease, Supervisor
from modelyard.local.scheduling.eviction import is_on_lanes
from modelyard.local.scheduling.state import MemoryBudget, Runtime
from modelyard.local.status import YardStatus, take_status
from modelyard.local.survey import default_family, survey_engines
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_USUAL_FETCH_SECONDS = 300.0
_SECONDS_FOR_HEADERS = 0.3  # at a time, so that a large folder holds up neither start nor reload
# Clients hard-code names such as whisper-1 and tts-1.
_TASKS_THAT_IGNORE_NAMES = ("transcription", "speech", "music")


class Yard:
    _config: Config
    _family: Family
    _family_reason: str
    _last_used: LastUsed

    def __init__(self, *, runs_engines: bool = True) -> None:
        """Without `runs_engines`, as in a worker, it reads no folder and stays empty."""
        self._runs_engines = runs_engines
        self.catalog = Catalog()
        self.limits = Limits()
        self.prompt_cache = PromptCacheFiles()
        self.supervisor = Supervisor(self.prompt_cache)
        self.assets = Assets(lambda: any(each.phase == "loading" for each in list(self.supervisor.processes)))
        self._budget: MemoryBudget | None = None
        self._backends: dict[str, LocalBackend] = {}
        self._models: dict[str, tuple[Entry | None, Model]] = {}
        self._speed_warnings: list[str] = []
        self._loaded_files: dict[Runtime, LoadedFiles] = {}
        self._published_failures: dict[str, str] | None = None
        self._reading = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None
        self._background = BackgroundTasks()

    @property
    def document(self) -> Document:
        return self._config.document

    async def apply(self, config: Config) -> None:
        """Apply a config, at start and at every reload. Models that it does not change stay loaded."""
        if not self._runs_engines:
            return
        async with self._reading:
            catalog = await asyncio.to_thread(self._read_config, config)
            self.limits = config.document.limits
            self.prompt_cache.limit = config.document.models.prompt_cache_size
            self._adopt(catalog)
        if self._watcher is None:
            self._watcher = self._in_background(self._watch())
            first = (catalog.names.get(name) for name in config.document.models.startup_models)
            self._in_background(self._load_in_turn([*filter(None, first)]))

    async def stop(self) -> None:
        """Stop every engine and wait for it."""
        await self._background.cancel()
        await self.assets.stop()
        await self.supervisor.stop()
        if self._watcher is not None:
            await asyncio.to_thread(self._last_used.save)
            await self._publish_failures({})

    async def refresh(self) -> None:
        """Look at the folder now, without waiting for the watcher."""
        async with self._reading:
            arrived, self.assets.arrivals = self.assets.arrivals, set()
            catalog = await asyncio.to_thread(
                read_catalog,
                *(self._config, self._family, self.catalog),
                is_new_config=False,
                seconds=_SECONDS_FOR_HEADERS,
                arrived=arrived,
            )
            if catalog is not self.catalog:
                self._adopt(catalog)
        await self.retire_outdated()

    async def retire_outdated(self) -> None:
        """Retire the engines whose files were replaced, so that the next request loads the new ones."""
        self._loaded_files = watched = {
            runtime: self._loaded_files.get(runtime) or LoadedFiles(entry, self.document, process.started_at)
            for runtime, process in self.supervisor.processes.items()
            if runtime.phase == "ready" and not runtime.is_retired
            if (entry := self.catalog.entries.get(runtime.footprint.config_id))
        }
        if not watched:
            return
        replaced = await asyncio.to_thread(lambda: {it: files.replaced() for it, files in watched.items()})
        for runtime, file in replaced.items():
            if file and runtime.phase == "ready" and not runtime.is_retired:
                log.info('Model "%s" must load again, since %s changed.', runtime.footprint.config_id, file)
                self.supervisor.retire(runtime)

    def backend(self, config_id: str) -> Backend:
        """The backend for a `.kcpps` ID. It stays the same object while its file comes, changes and goes."""
        if config_id not in self._backends:
            self._backends[config_id] = LocalBackend(config_id, self)
        return self._backends[config_id]

    def find(self, name: str, task: Task) -> Model | None:
        """Also finds a model that lacks the task or whose file is bad, so that the caller is told why."""
        entry = self.catalog.names.get(name)
        if entry is None and name not in self.catalog.invalid:
            return None
        known = self._models.get(name)
        if known is None or known[0] is not entry:
            # A reload remakes every entry. A model that it leaves alone keeps its record of speed and health.
            if known and entry and entry.is_described_like(known[0]):
                model = known[1]
            else:
                model = _model(name, entry, self.backend(name))
            known = self._models[name] = (entry, model)
        return known[1]

    def find_unnamed(self, call: Call) -> Model | None:
        return self.current(call.dialect.task) if takes_any_model(call) else None

    def current(self, task: Task) -> Model | None:
        """The model that is active for a task, else the one last used, else the only one that could be."""
        entries = self.catalog.entries
        for name in (*self._active(task), self._last_used.by_task.get(task, "")):
            if name in entries and task in entries[name].specs:
                return self.find(entries[name].name_for(task), task)
        capable = [entry for entry in entries.values() if task in entry.specs]
        return self.find(capable[0].name_for(task), task) if len(capable) == 1 else None

    def listed(self, task: Task) -> Iterable[Model]:
        names = (name for name, entry in self.catalog.names.items() if self._is_listed(name, entry, task))
        return filter(None, (self.find(name, task) for name in sorted(names)))

    def running(self, task: Task, name: str | None = None) -> Model | None:
        """A loaded model, as one that never queues or loads: for aborts, progress and polling a job."""
        for candidate in [name] if name else self._active(task):
            entry = self.catalog.names.get(candidate)
            if entry and (spec := entry.specs.get(task)) and self.state_of(spec) == "loaded":
                return _model(name or entry.name_for(task), entry, RunningBackend(spec, self))
        return None

    async def load(
        self, name: str, unload_first: Collection[Lane] = (), *, idle_unload: float | None = None
    ) -> None:
        """Load every lane of a config, or the image lane for an image ID. It goes on if the caller leaves."""
        await self.refresh()
        entry = self.entry(name)
        is_image_id = name != entry.id and name == entry.name_for("image")
        specs = [entry.specs["image"]] if is_image_id and "image" in entry.specs else entry.processes
        if not specs:
            raise entry.refusal(min(entry.tasks, default="text"))
        in_the_way = [
            each
            for each in self.supervisor.processes
            if is_on_lanes(each.footprint, unload_first) and not entry.owns(each.footprint)
        ]
        await asyncio.shield(self._in_background(self._load(specs, in_the_way, idle_unload)))

    def load_in_background(self, specs: Collection[ProcessSpec]) -> None:
        self._in_background(self._load(specs))

    async def unload(self, lanes: Collection[Lane] = LANES, name: str | None = None) -> None:
        """Returns once they have finished their requests and exited. Loads are cancelled.

        A model that is named also leaves the queue, stops its downloads and has its failure forgotten.
        """
        runtimes = [each for each in self.supervisor.processes if is_on_lanes(each.footprint, lanes)]
        if name is not None:
            entry = self.entry(name)
            for spec in entry.processes:
                if is_on_lanes(spec.footprint, lanes):
                    self.assets.cancel(spec.needs)
                    self.supervisor.cancel_load(spec.footprint)
                    self.supervisor.failures.pop(spec.footprint.key, None)
            runtimes = [
                each for each in runtimes if entry.owns(each.footprint) or entry.id in each.config_ids
            ]
        await self.supervisor.unload(runtimes)

    async def status(self) -> YardStatus:
        await self.supervisor.measure()
        ignored_settings = (
            f'Model "{entry.id}": {warning}'
            for entry in self.catalog.entries.values()
            for spec in entry.processes
            for warning in self.supervisor.warnings.get(spec.footprint.key, ())
        )
        spills = filter(None, (each.spill_warning for each in self.supervisor.processes.values()))
        problems = (*map(str, self.catalog.problems), *self._speed_warnings, *spills, *ignored_settings)
        return take_status(self.supervisor, self.assets, self.prompt_cache, problems)

    def failure_of(self, entry: Entry) -> EngineEvent | None:
        failures = self.supervisor.failures
        return next(filter(None, (failures.get(spec.footprint.key) for spec in entry.specs.values())), None)

    def forget_failures_of(self, engine: str | None, model: str | None) -> None:
        """Once that engine has been installed, or that model pulled."""
        for entry in self.catalog.entries.values():
            for spec in entry.processes:
                if entry.id == model or (engine and spec.engine_name == engine):
                    self.supervisor.failures.pop(spec.footprint.key, None)

    def log_of(self, name: str) -> EngineLog:
        """A Jinja profile shares the log of the process that serves it."""
        entry = self.entry(name)
        live = (
            process.output
            for runtime, process in self.supervisor.processes.items()
            if entry.owns(runtime.footprint)
        )
        return next(live, None) or self.supervisor.logs[entry.id]

    def entry(self, name: str, missing_status: int = 404) -> Entry:
        """Raises GatewayError."""
        if entry := self.catalog.names.get(name):
            return entry
        if invalid := self.catalog.invalid.get(name):
            raise GatewayError(503, "model_load_failed", f'Model "{name}" cannot be loaded: {invalid}')
        hint = did_you_mean(name, self.catalog.names, "GET /router/v1/models lists them.")
        message = f'There is no local model "{name[:200]}". {hint}'
        raise GatewayError(missing_status, "model_not_found", message, param="model")

    async def fetch(self, spec: ProcessSpec) -> None:
        """Get its missing files. This is outside the queue, so a download holds up no other model."""
        if self.supervisor.runtime_of(spec) is None:
            try:
                await self.assets.require(spec.needs, self.limits.load_timeout)
            except TransferCancelled:
                raise load_cancelled(spec.footprint) from None
            except UserError as error:
                self.supervisor.logs[spec.footprint.config_id].add_error(str(error))
                raise load_failed(spec.footprint, str(error)) from None

    async def lease(
        self, spec: ProcessSpec, tasks: Iterable[Task], idle_unload: float | None = None
    ) -> EngineLease:
        """Fetch, queue and load as needed. It becomes the last used model for these tasks."""
        if spec.needs:
            await self.fetch(spec)
        lease = await self.supervisor.lease(spec)
        if idle_unload is not None:
            lease.unload_when_idle_for(idle_unload)
        for task in tasks:
            self._last_used.by_task[task] = spec.footprint.config_id
        return lease

    def borrow(self, spec: ProcessSpec) -> EngineLease | None:
        return self.supervisor.borrow(spec)

    async def revisions(self, entries: Iterable[Entry]) -> dict[Entry, str]:
        return await revisions_of(entries, self.document, self.supervisor.processes.values())

    def state_of(self, spec: ProcessSpec) -> LoadState:
        runtime = self.supervisor.runtime_of(spec)
        if runtime is not None and runtime.phase != "stopping":
            return "loaded" if runtime.phase == "ready" else "loading"
        is_queued = spec.footprint.key in self.supervisor.scheduler.batches
        return "loading" if is_queued or (spec.needs and self.assets.transfers(spec.needs)) else "unloaded"

    def expected_wait(self, spec: ProcessSpec) -> float:
        must_fetch = spec.needs and not self.supervisor.runtime_of(spec) and self.assets.lacks(spec.needs)
        return self.supervisor.expected_wait(spec.footprint) + (_USUAL_FETCH_SECONDS if must_fetch else 0.0)

    def idle_seconds(self, spec: ProcessSpec) -> float:
        runtime = self.supervisor.runtime_of(spec)
        return runtime.idle_for(asyncio.get_running_loop().time()) if runtime else 0.0

    def active_keys(self) -> list[str]:
        """The keys of the processes that are running or that requests wait for."""
        return [*self.supervisor.scheduler.runtimes, *self.supervisor.scheduler.batches]

    def request_counts(self) -> tuple[int, int]:
        """How many requests hold a lease, and how many wait for a load."""
        return sum(runtime.users for runtime in self.supervisor.processes), self.supervisor.scheduler.queued

    def _read_config(self, config: Config) -> Catalog:
        models = config.document.models
        self._config = config
        self._family, self._family_reason = default_family(config.document)
        self._budget = budget_for(models.memory_budget, this_machine()) if models.memory_budget else None
        if self._watcher is None or self._last_used.config_dir != models.config_dir:
            self._last_used = LastUsed(models.config_dir)
        return read_catalog(
            config, self._family, self.catalog, is_new_config=True, seconds=_SECONDS_FOR_HEADERS
        )

    def _adopt(self, catalog: Catalog) -> None:
        reported = set(self.catalog.problems)
        for problem in catalog.problems:
            if problem not in reported:
                log.log(logging.ERROR if problem.severity == "error" else logging.WARNING, "%s", problem)
        if catalog.entries and not self.catalog.entries:
            log.info(
                "Local models run on %s unless they name a backend_mode, %s.",
                self._family,
                self._family_reason,
            )
        self.catalog = catalog
        self._models = {name: known for name, known in self._models.items() if name in catalog.names}
        self.supervisor.configure(self.limits, self._budget, catalog.footprints)
        entries = catalog.entries.values()
        self.assets.configure(
            self.document,
            [entry.config for entry in entries if entry.config],
            (need for entry in entries for need in entry.needs),
        )

    async def _watch(self) -> None:
        """Polls, because mounts and network drives send no events, and the folder may not exist yet."""
        pause, has_surveyed = _POLL_SECONDS, False
        while True:
            if self.catalog.entries and not has_surveyed:
                has_surveyed = True
                self._in_background(self._survey())
            await asyncio.sleep(_SECONDS_FOR_HEADERS if self.catalog.awaits_headers else pause)
            began = time.monotonic()
            try:
                await self.refresh()
            except Exception:  # the next edit may mend it, so the watch goes on
                log.exception("The folder of models could not be read.")
            pause = min(max(_POLL_SECONDS, 100 * (time.monotonic() - began)), 3.0)
            await asyncio.to_thread(self._last_used.save)
            await self._publish_failures(self._failures_by_source())

    def _failures_by_source(self) -> dict[str, str]:
        return {
            str(entry.config.file) if entry.config else entry.id: f"{failure.kind}: {failure.message}"
            for entry in (self.catalog.entries.values() if self.supervisor.failures else ())
            if (failure := self.failure_of(entry))
        }

    async def _publish_failures(self, failures: dict[str, str]) -> None:
        if failures != self._published_failures:
            self._published_failures = failures
            await asyncio.to_thread(publish_failures, failures)

    async def _survey(self) -> None:
        specs = [spec for entry in self.catalog.entries.values() for spec in entry.processes]
        self._speed_warnings = await asyncio.to_thread(survey_engines, specs)

    async def _load(
        self,
        specs: Collection[ProcessSpec],
        in_the_way: Collection[Runtime] = (),
        idle_unload: float | None = None,
    ) -> None:
        for spec in specs:
            await self.fetch(spec)
            if in_the_way or len(specs) > 1:  # nothing makes way for a config that will be refused
                try:
                    await self.supervisor.examine(spec)
                except GatewayError as error:
                    raise self.supervisor.note_failure(spec.footprint, error) from None
        await self.supervisor.unload(in_the_way)
        for spec in specs:
            (await self.lease(spec, spec.tasks, idle_unload)).release()

    async def _load_in_turn(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            with contextlib.suppress(GatewayError):  # it has been logged, and the rest may yet load
                await self._load(entry.processes)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def check(task: asyncio.Task[None]) -> None:
            with contextlib.suppress(GatewayError, asyncio.CancelledError):  # a failed load has been logged
                task.result()

        task = self._background.start(work)
        task.add_done_callback(check)
        return task

    def _active(self, task: Task) -> Iterator[str]:
        """The IDs of models whose engines serve the task, the most recently used first."""
        processes = self.supervisor.processes
        for runtime in sorted(processes, key=lambda each: (each.users > 0, each.last_used), reverse=True):
            if runtime.phase != "stopping" and task in processes[runtime].spec.tasks:
                yield runtime.footprint.config_id

    def _is_listed(self, name: str, entry: Entry, task: Task) -> bool:
        config = entry.config
        if config is None:
            declared = self.document.models.declared.get(entry.id)
            return task in entry.tasks and not (declared and declared.unlisted)
        if task != "image":
            is_image_id = name != entry.id and name == config.image_id
            return not is_image_id and (config.is_listed_as_text if task == "text" else task in entry.tasks)
        spec = entry.specs.get("image")
        return (
            name == config.image_id
            and spec is not None
            and config.is_listed_as_image(
                config.backend_mode or self._family, is_loaded=self.state_of(spec) == "loaded"
            )
        )


def takes_any_model(call: Call) -> bool:
    """Whether it may leave the model out and does, or gives a name that its lane ignores."""
    if call.model is None:
        return not call.dialect.requires_model
    return call.dialect.task in _TASKS_THAT_IGNORE_NAMES


def _model(name: str, entry: Entry | None, backend: Backend) -> Model:
    if entry is None:
        return Model(name, [Replica(backend)], Card(), owner="local")
    created = int(entry.config.mtime) if entry.config else 0
    return Model(name, [Replica(backend)], entry.card, tasks=entry.tasks, owner="local", created=created)
