"""Settings for the models and engines on this machine."""

import ipaddress
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator

from modelyard.base.folders import store_folder
from modelyard.base.task import Task
from modelyard.config.origin import split_url
from modelyard.config.report import Report
from modelyard.config.schema.models.parameters import ModelParameters
from modelyard.config.schema.section import DocumentPath, Duration, Name, Section, shaped
from modelyard.kcpps.unload_policy import Family

PORT_PLACEHOLDER = "${PORT}"
NO_HEALTH_PATH = "none"
_LOCAL_DOMAINS = (".localhost", ".local", ".lan", ".internal", ".home.arpa")
_SIZE_PATTERN = r"^([0-9]{1,9}(?:\.[0-9]+)?) ?([KkMmGgTt])(?:i?[Bb])?$"
_LISTENER_FLAGS = {"--host", "--port", "--listen-ip", "--listen-port", "--uds"}


def parse_size(value: object) -> int:
    """Units are binary: GB and GiB both mean 2**30 bytes, as for graphics memory."""
    text = str(value).strip()
    if text == "0":
        return 0
    if not (match := re.match(_SIZE_PATTERN, text)):
        raise ValueError(f'"{text}" is not a size. Write a number and a unit, such as 512MB or 24GB')
    return int(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2].upper())))


def _parse_budget(value: object) -> object:
    return value if value in ("auto", None) else parse_size(value)


def _refuse_listener_flags(arguments: tuple[str, ...]) -> tuple[str, ...]:
    for argument in arguments:
        if argument.partition("=")[0] in _LISTENER_FLAGS:
            raise ValueError(f"{argument} cannot be set: modelyard chooses where engines listen. Remove it")
    return arguments


def _require_list(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('no shell reads this. Write a list of arguments, such as [serve, --port, "${PORT}"]')
    return value


def check_engine_url(url: str) -> str:
    """A declared model counts as private, so its address must not be on the internet."""
    if not url.startswith(("http://", "https://")):
        raise ValueError("this is not a URL. Write one such as http://127.0.0.1:8999")
    host = split_url(url.replace(PORT_PLACEHOLDER, "1"))[0].host
    try:
        is_near = not ipaddress.ip_address(host).is_global
    except ValueError:
        is_near = "." not in host or host.endswith(_LOCAL_DOMAINS)
    if not is_near:
        raise ValueError(
            "an engine must be on this machine or its network. List others under providers.models"
        )
    return url


# In bytes.
Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema({"type": "string"})]
Budget = Annotated[
    Literal["auto"] | int | None, BeforeValidator(_parse_budget), WithJsonSchema({"type": "string"})
]
Arguments = Annotated[tuple[str, ...], BeforeValidator(_require_list)]
ExtraArguments = Annotated[Arguments, AfterValidator(_refuse_listener_flags)]


class DeclaredModel(Section):
    """A model on an engine that modelyard does not know, which speaks OpenAI's API."""

    command: Arguments = Field(min_length=1)
    env: dict[str, str] = Field(default_factory=dict)
    working_dir: DocumentPath = Field(default=Path(), validate_default=True)
    health_path: Annotated[str, shaped(r"^(/\S*|none)$", "this is not a path. Write one such as /health")] = (
        "/health"
    )
    stop_command: Arguments = ()
    memory: Size | None = None
    serves: tuple[Literal["text", "embeddings", "rerank", "image", "transcription", "speech"], ...] = Field(
        default=("text",), min_length=1, alias="tasks"
    )
    served_as: str | None = None  # what the engine calls the model, if it checks
    context_size: int | None = Field(default=None, gt=0)
    idle_unload: Duration | None = Field(
        default=None, description="Its own idle time, in place of models.idle_unload; 0 is never."
    )
    url: Annotated[str, AfterValidator(check_engine_url)] | None = Field(
        default=None, description="Where it listens, if that is not ${PORT} on 127.0.0.1."
    )
    stop_timeout: Duration | None = Field(
        default=None, description="How long it may take to stop before it is killed."
    )
    swap_group: Name | None = Field(
        default=None, description="It swaps with the models of this group alone, and runs beside all others."
    )
    unloads: tuple[Name, ...] = Field(
        default=(), description="Models and swap groups that are unloaded before it loads."
    )
    unlisted: bool = Field(default=False, description="Whether to leave it out of lists of models.")
    parameters: ModelParameters | None = Field(
        default=None, description="Request parameters to remove, fill in or set for this model."
    )

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Reranking is served on the embeddings lane."""
        return tuple("embeddings" if each == "rerank" else each for each in self.serves)

    @property
    def has_fixed_port(self) -> bool:
        return self.url is not None and PORT_PLACEHOLDER not in self.url

    def check(self, report: Report) -> None:
        groups = report.section(LocalModels).swap_groups if self.unloads else {}
        for index, name in enumerate(self.unloads):
            if name not in groups and name not in report.findings.local_ids:
                report.at("unloads", index).warning(
                    f'there is no local model or swap group "{name}"', "Correct the name, or remove it."
                )
        if not self.has_fixed_port and not any(
            PORT_PLACEHOLDER in text for text in (*self.command, *self.env.values())
        ):
            report.at("command").error(
                "the engine is never told which port to listen on",
                f"Put {PORT_PLACEHOLDER} in the command or in env, or set url to where it listens.",
            )
        if self.memory is None and report.section(LocalModels).memory_budget is not None:
            report.error("models.memory_budget needs to know this model's size", "Set memory, such as 8GB.")


class ModelOverride(Section):
    """The operator's settings for one `.kcpps`. The file itself may not name a program."""

    binary_path: DocumentPath | None = None
    extra_args: ExtraArguments = ()
    env: dict[str, str] = Field(default_factory=dict)
    memory: Size | None = None


class LocalModels(Section):
    config_dir: DocumentPath = Field(default=Path("kcpps"), validate_default=True)
    use_store: bool = Field(
        default=True, description="Also serve the models that this user pulled or added from any folder."
    )
    startup_model: str | tuple[str, ...] | None = Field(
        default=None, description="A model to load at start, or a list to load in turn."
    )
    # Whether a `.kcpps` may run tools, join a worker pool or name files to be written.
    trust_configs: bool = False
    inject_request_defaults: bool = True
    share_runtime_by_launch_arguments: bool = False
    memory_budget: Budget = None
    pinned: tuple[str, ...] = ()
    idle_unload: Duration = 0.0
    prompt_cache_size: Size = 8 * 2**30
    declared: dict[str, DeclaredModel] = Field(default_factory=dict)
    overrides: dict[str, ModelOverride] = Field(default_factory=dict)
    file_roots: tuple[DocumentPath, ...] = ()
    shared_dir: DocumentPath | None = None
    hash_workers: int = Field(default=1, ge=1)
    concurrent_asset_transfers: int = Field(default=2, ge=1)

    @property
    def folders(self) -> tuple[Path, ...]:
        """Where `.kcpps` files are read. Where two have the same ID, the first folder's is served."""
        return tuple(
            dict.fromkeys([self.config_dir, store_folder()] if self.use_store else [self.config_dir])
        )

    def folder_for_new(self) -> Path:
        """Where `pull` and `add` write."""
        is_chosen = "config_dir" in self.model_fields_set or self.config_dir.is_dir()
        return self.config_dir if is_chosen else self.folders[-1]

    @property
    def startup_models(self) -> tuple[str, ...]:
        names = self.startup_model or ()
        return (names,) if isinstance(names, str) else names

    @cached_property
    def swap_groups(self) -> dict[str, list[str]]:
        """The declared models of each."""
        groups: dict[str, list[str]] = {}
        for name, model in self.declared.items():
            if model.swap_group is not None:
                groups.setdefault(model.swap_group, []).append(name)
        return groups

    def check(self, report: Report) -> None:
        if self.share_runtime_by_launch_arguments:
            report.at("share_runtime_by_launch_arguments").not_built(
                "sharing a runtime between configs that differ in more than their Jinja values"
            )
        if self.memory_budget == 0:
            report.at("memory_budget").error(
                "no model fits in 0 bytes", "Write a size or auto, or remove it."
            )
        for name in self.overrides.keys() & self.declared.keys():
            report.at("overrides", name).error(
                "overrides apply to .kcpps files only", f"Put these settings under models.declared.{name}."
            )


class BackendChoice(Section):
    mode: Family | None = None


class EngineSettings(Section):
    binary_path: DocumentPath | None = None
    extra_args: ExtraArguments = ()
    backend_url: str | None = None
    embeddings_backend_url: str | None = None
    data_dir: DocumentPath | None = None  # the engine's working directory
    hide_window: bool = True

    @field_validator("backend_url", "embeddings_backend_url")
    @classmethod
    def _is_loopback(cls, url: str | None) -> str | None:
        if url and urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"):
            raise ValueError("engines run on this machine. List a server elsewhere under providers.models")
        return url

    def check(self, report: Report) -> None:
        for key in ("backend_url", "embeddings_backend_url"):
            if (url := getattr(self, key)) and not url.rstrip("/").endswith(":0"):
                report.at(key).warning("has no effect: each engine gets a free loopback port", "Remove it.")


class KoboldSettings(EngineSettings):
    multiuser: int = Field(default=1, ge=1)
    quiet: bool = True
    skip_launcher: bool = True
    no_model: bool = True

    def check(self, report: Report) -> None:
        super().check(report)
        if not self.skip_launcher:
            report.at("skip_launcher").not_built("opening KoboldCpp's launcher")
        if not self.no_model:
            report.at("no_model").warning(
                "has no effect: KoboldCpp starts when a model is asked for", "Use models.startup_model."
            )


class VllmSettings(EngineSettings):
    trust_remote_code: bool = False
    external_tools: bool = False
    dynamic_lora_enabled: bool = False

    def check(self, report: Report) -> None:
        super().check(report)
        if self.dynamic_lora_enabled:
            report.at("dynamic_lora_enabled").not_built("loading adapters into a running vLLM")


class Limits(Section):
    max_request_body_mb: float = Field(default=100, gt=0, le=1_000_000)
    max_control_body_mb: float = Field(default=8, gt=0, le=1_000_000)
    max_total_body_mb: float | None = Field(default=None, gt=0, le=1_000_000)  # None follows free memory
    drain_timeout: Duration = 900.0
    load_timeout: Duration = Field(default=900.0, gt=0)
    silence_timeout: Duration = Field(default=1800.0, gt=0)
    separate_runtimes: int = Field(default=5, ge=1)
    max_queued_requests: int = Field(default=1000, ge=1)
    # How long a loaded model may go on taking new requests while one for another model waits.
    max_swap_wait: Duration = 30.0
    replay_buffer_mb: float | None = None
    selector_scan_mb: float | None = None
    memory_budget_mb: float | None = None
    max_stream_request_gb: float | None = None
    max_stream_response_gb: float | None = None

    def check(self, report: Report) -> None:
        for key in ("replay_buffer_mb", "selector_scan_mb", "memory_budget_mb", "max_stream_request_gb"):
            if getattr(self, key) is not None:
                report.at(key).warning(
                    "has no effect: a request body is read whole", "Set limits.max_request_body_mb instead."
                )
        if self.max_stream_response_gb is not None:
            report.at("max_stream_response_gb").not_built("a cap on the length of a streamed reply")
