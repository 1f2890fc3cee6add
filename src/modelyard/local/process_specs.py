"""A `ProcessSpec` says how to run one engine process: here, for a config or one of its lanes."""

import hashlib
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.base.task import Task
from modelyard.config.origin import Origin
from modelyard.config.schema.document import Document
from modelyard.config.schema.local import EngineSettings, ModelOverride
from modelyard.delivery.backend import Contract
from modelyard.kcpps.config import LANE_OF, Kcpps
from modelyard.kcpps.unload_policy import Family, Lane
from modelyard.local.assets.needs import NeededAsset, needs_of
from modelyard.local.engines.command import checking
from modelyard.local.engines.engine import (
    LOOPBACK,
    CannotLaunch,
    Engine,
    Launch,
    Setup,
    hidden_loopback,
)
from modelyard.local.engines.flags import known_flags
from modelyard.local.engines.model_files import find_file
from modelyard.local.install.binaries import ENGINES, Binary, find_binary
from modelyard.local.machine.hardware import detect_hardware
from modelyard.local.machine.memory import Estimate, estimate_config
from modelyard.local.machine.visible_gpus import GPU_VARIABLES
from modelyard.local.running.watchdog import Probes
from modelyard.local.scheduling.eviction import backends_of
from modelyard.local.scheduling.state import Footprint, Placement, Seat
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError

GRACE_SECONDS = 9.0  # so that a swap waits under 10 s for an engine that ignores the request
_QUEUE_PATHS = {"llama.cpp": "/slots"}
_SLOT_FLAGS = ("--slot-save-path", "--metrics")


@dataclass(frozen=True)
class Startup:
    """The command and probes for one start of a process."""

    launch: Launch
    probes: Probes
    headers: Mapping[bytes, bytes]
    hides_window: bool = True
    stop_command: tuple[str, ...] = ()
    grace: float = GRACE_SECONDS
    cache_key: str | None = None  # set if its slots can be saved; equal only where they can be restored


class ProcessSpec(ABC):
    footprint: Footprint
    tasks: frozenset[Task]
    engine_name: str
    needs: tuple[NeededAsset, ...] = ()  # fetched before it joins the queue
    probe_remedy = "Update the engine."  # for an engine that lacks its health route
    is_ready_once_listening = False
    path_prefix = ""  # of all its routes

    @abstractmethod
    def contract(self, call: Call) -> Contract: ...

    @abstractmethod
    def prepare(self, port: int, scratch: Path, slots: Path | None) -> Startup:
        """Check its files and build its command. Blocks. Raises GatewayError.

        Runs before anything is stopped for a load, and again just before the process starts.
        """

    @abstractmethod
    def estimate(self) -> Estimate:
        """Blocks."""

    def read_files(self) -> None:  # noqa: B027 - not every spec has any
        """Learn what `contract` needs from its model files, as they are now. Blocks."""

    @property
    def host(self) -> str:
        return LOOPBACK

    def choose_origin(self) -> Origin:
        """Where the next process will listen. Blocks. Raises OSError and GatewayError."""
        with socket.create_server((self.host, 0)) as free:
            return Origin(self.host, free.getsockname()[1])


class KcppsSpec(ProcessSpec):
    def __init__(
        self, config: Kcpps, family: Family, engine: Engine, tasks: frozenset[Task], document: Document
    ) -> None:
        models = document.models
        self.config, self.engine, self.engine_name, self.tasks = config, engine, engine.name, tasks
        self._settings: EngineSettings = getattr(document, ENGINES[engine.name].section)
        self._override = models.overrides.get(config.id) or _NO_OVERRIDE
        self._models = models
        self.needs = needs_of(config, document, family, tasks)
        settings, override = self._settings, self._override
        config_key = digest_of(
            config.runtime_key, family, override.binary_path, override.extra_args, override.env
        )
        is_pinned = config.id in models.pinned
        self.footprint = Footprint(
            key=digest_of(config_key, engine.scope, vars(settings), models.trust_configs),
            config_key=config_key,
            config_id=config.id,
            family=family,
            lanes=lanes_of(tasks),
            seats=seats_of(family, tasks),
            placement=_placement(config, tasks),
            policy=config.unload_policy,
            is_pinned=is_pinned,
            idle_seconds=idle_seconds_of(config.idle_unload_seconds, is_pinned, document),
        )

    def contract(self, call: Call) -> Contract:
        return self.engine.contract(self.config, call, injects_defaults=self._models.inject_request_defaults)

    def read_files(self) -> None:
        self.engine = self.engine.having_read(self.config)

    @property
    def host(self) -> str:
        return hidden_loopback() if self.engine.has_open_routes else LOOPBACK

    def estimate(self) -> Estimate:
        if (size := self._override.memory) is not None:
            estimate = Estimate(size, is_stated=True)
        else:
            with checking(self.config):
                context = self.engine.context_size(self.config)
                extra_args = (*self._settings.extra_args, *self._override.extra_args)
                estimate = estimate_config(self.config, self.tasks, context, self.engine.name, extra_args)
        return on_visible_gpus(estimate, self._override.env)

    def prepare(self, port: int, scratch: Path, slots: Path | None) -> Startup:
        with checking(self.config):
            try:
                binary = self.binary()
            except UserError as error:
                raise CannotLaunch(self.config, str(error)) from error
            extra_args = self._override.extra_args
            saves_slots = slots is not None and self._can_save_slots(binary)
            if saves_slots:
                extra_args = ("--metrics", "--slot-save-path", f"{slots}{os.sep}", *extra_args)
            trusts_config = self._models.trust_configs
            setup = Setup(binary, port, scratch, self._settings, extra_args, trusts_config, self.host)
            self.read_files()
            launch = self.engine.launch(self.config, setup)
            return Startup(
                replace(launch, environment={**launch.environment, **self._override.env}),
                Probes(self.engine.probe_path, True, _QUEUE_PATHS.get(self.engine.name)),
                self.engine.headers,
                self._settings.hide_window,
                grace=0.0 if _can_be_killed(binary) else GRACE_SECONDS,
                cache_key=self._cache_key(binary) if saves_slots else None,
            )

    @property
    def binary_path(self) -> Path | None:
        """The one that the operator named, if any."""
        return self._override.binary_path or self._settings.binary_path

    def binary(self) -> Binary:
        """Blocks. Raises UserError."""
        name, own = self.engine.name, self._override.binary_path
        section = ENGINES[name].section
        try:
            binary = find_binary(name, self.binary_path, self.config.file.parent)
        except UserError as error:
            setting = f"models.overrides.{self.config.id}" if own else section
            raise UserError(str(error).replace(section, setting, 1)) from error
        if binary is None:
            remedy = (
                f"Run `modelyard engine install {name}`" if ENGINES[name].is_installable else "Put it on PATH"
            )
            raise UserError(f"{name} was not found. {remedy}, or set {section}.binary_path.")
        return binary

    def _can_save_slots(self, binary: Binary) -> bool:
        return (
            (self.engine.name, self.engine.scope) == ("llama.cpp", "text")
            and self._models.prompt_cache_size > 0
            and "--slot-save-path" not in (*self._settings.extra_args, *self._override.extra_args)
            and all(flag in known_flags(binary) for flag in _SLOT_FLAGS)
        )

    def _cache_key(self, binary: Binary) -> str:
        """The footprint covers the flags; a file replaced under the same name shows in its size and time."""
        assets = (asset for group in self.config.assets.values() for asset in group)
        files = [binary.path, *filter(None, (find_file(self.config, asset) for asset in assets))]
        return digest_of(
            self.footprint.key, [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
        )


_NO_OVERRIDE = ModelOverride.model_construct()


def load_failed(footprint: Footprint, reason: str) -> GatewayError:
    return GatewayError(503, "model_load_failed", f'Model "{footprint.config_id}" cannot be loaded: {reason}')


def load_cancelled(footprint: Footprint) -> GatewayError:
    """It tells SDKs not to retry, as that would start the load again."""
    message = f'The load of "{footprint.config_id}" was cancelled by an unload. Ask again to load it.'
    return GatewayError(503, "load_cancelled", message, headers=[(b"x-should-retry", b"false")])


def on_visible_gpus(estimate: Estimate, variables: Mapping[str, str]) -> Estimate:
    if variables.keys().isdisjoint(GPU_VARIABLES):
        return estimate
    return replace(estimate, visible_vram=detect_hardware({**os.environ, **variables}).vram_total)


def _can_be_killed(binary: Binary) -> bool:
    """Killing a stateless engine shortens each swap. A script may have a container to stop."""
    if not ENGINES[binary.engine].is_stateless:
        return False
    with binary.path.open("rb") as program:
        return program.read(2) != b"#!"


def idle_seconds_of(own: float | None, is_pinned: bool, document: Document) -> float:
    return own if own is not None else 0.0 if is_pinned else document.models.idle_unload


def lanes_of(tasks: frozenset[Task]) -> frozenset[Lane]:
    return frozenset(LANE_OF[task] for task in tasks)


def seats_of(family: str, tasks: frozenset[Task]) -> frozenset[Seat]:
    if family == "kobold":
        return frozenset({"kobold", *backends_of(lanes_of(tasks))})
    return frozenset({"transcription"} if tasks == {"transcription"} else backends_of(lanes_of(tasks)))


def _placement(config: Kcpps, tasks: frozenset[Task]) -> Placement:
    if config.run_embed_separate and tasks == {"embeddings"}:
        return "standalone_embeddings"
    return "pool" if config.run_separate else "shared"


def digest_of(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]
