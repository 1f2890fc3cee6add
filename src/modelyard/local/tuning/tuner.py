"""Tunes one model on its own engine processes. It prints nothing, and cancelling it stops the engine."""

import asyncio
import copy
import math
from dataclasses import dataclass
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.delivery.failure import AttemptFailed
from modelyard.local.catalog import Entry
from modelyard.local.engines.llama.server import LlamaText
from modelyard.local.engines.llama.speed import SETTINGS, Situation, SpeedChoices, open_options
from modelyard.local.machine.memory import Estimate
from modelyard.local.process_specs import KcppsSpec
from modelyard.local.processes.workspace import Workspace
from modelyard.local.running.engine_process import EngineLog, EngineProcess, check
from modelyard.local.running.prompt_cache import PromptCacheFiles
from modelyard.local.tuning import stored
from modelyard.local.tuning.search import Announce, Speeds, TrialFailed, TuningResult, search
from modelyard.local.tuning.workload import Workload
from modelyard.protocols.errors import GatewayError

_SHARE_OF_A_TRIAL = 1 / 25  # of the time limit, loading aside


@dataclass(frozen=True)
class _Plan:
    start: SpeedChoices
    options: dict[str, list[str]]
    users_settings: tuple[str, ...]
    file: Path


class _Planner(LlamaText):
    """Records which settings a launch leaves open to tuning."""

    plan: _Plan | None = None

    def choices(self, situation: Situation, model: Path) -> SpeedChoices:
        start, command = super().choices(situation, model), situation.command
        users = tuple(each.name for each in SETTINGS if each.is_users(command))
        self.plan = _Plan(start, open_options(situation), users, stored.file_for(command, model))
        return start


class _Trying(LlamaText):
    def __init__(self, choices: SpeedChoices) -> None:
        self._choices = choices

    def choices(self, situation: Situation, model: Path) -> SpeedChoices:
        return self._choices


class Tuner:
    def __init__(self, entry: Entry, workspace: Workspace) -> None:
        """Blocks. Raises UserError."""
        spec = entry.specs.get("text")
        if not (isinstance(spec, KcppsSpec) and isinstance(spec.engine, LlamaText)):
            raise UserError(
                f'"{entry.id}" is not a text model on llama.cpp, and only those can be tuned. '
                'A .kcpps file chooses llama.cpp with "backend_mode": "llama_sdcpp".'
            )
        self._part, self._workspace, planner = spec, workspace, _Planner()
        try:
            self._estimate: Estimate = check(self._on(planner), workspace)[0]
        except GatewayError as error:
            raise UserError(error.message) from error
        if planner.plan is None:
            raise UserError(f'"{entry.id}" cannot be tuned, since its model file is not a readable GGUF.')
        self._plan = planner.plan
        self.users_settings = self._plan.users_settings

    async def tune(self, seconds: float, report: Announce) -> TuningResult:
        """Finds and saves the best settings, which apply from the model's next load. Raises UserError."""
        plan, workload, name = self._plan, Workload(seconds * _SHARE_OF_A_TRIAL), self._part.config.id
        try:
            outcome = await search(
                plan.start, plan.options, lambda choices: self._measure(choices, workload), seconds, report
            )
        except TrialFailed as error:
            raise UserError(str(error)) from error
        except TimeoutError:
            raise UserError(f'{seconds:g}s is too short to measure "{name}" once. Allow more time.') from None
        if outcome.choices != plan.start:
            await asyncio.to_thread(stored.keep, plan.file, dict(outcome.choices))
        return outcome

    def forget(self) -> None:
        """Blocks."""
        self._plan.file.unlink(missing_ok=True)

    def _on(self, engine: LlamaText) -> KcppsSpec:
        spec = copy.copy(self._part)
        spec.engine = engine
        return spec

    async def _measure(self, choices: SpeedChoices, workload: Workload) -> Speeds:
        run = EngineProcess(
            self._on(_Trying(choices)), self._estimate, self._workspace, PromptCacheFiles(), EngineLog()
        )
        loading = asyncio.ensure_future(run.load(math.inf))
        try:
            await asyncio.shield(loading)  # cancelling it mid-spawn would leak the process
            return await workload.time_on(run.client)
        except GatewayError as error:
            raise TrialFailed(error.message + run.output_of_failed_load()) from error
        except (AttemptFailed, ValueError, LookupError, TypeError) as error:
            raise TrialFailed(f"llama-server could not be timed: {error}.") from error
        finally:
            closing = asyncio.create_task(_close(run, loading))
            try:
                await asyncio.shield(closing)
            finally:  # cancelled between trials, it still waits for the engine's exit
                await asyncio.wait([closing])


async def _close(run: EngineProcess, loading: asyncio.Future[bool]) -> None:
    run.ask_to_stop()
    await asyncio.gather(loading, return_exceptions=True)
    await run.close()
