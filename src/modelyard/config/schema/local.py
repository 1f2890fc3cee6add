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
    """The program and its arguments; no shell reads them. `${PORT}` stands for a free port, which the engine
    should open on 127.0.0.1."""
    env: dict[str, str] = Field(default_factory=dict)
    """Environment variables to add. The gateway's own are inherited, except those named like keys, tokens and
    passwords."""
    working_dir: DocumentPath = Field(default=Path(), validate_default=True)
    """The folder that the command runs in. Default: the document's folder."""
    health_path: Annotated[str, shaped(r"^(/\S*|none)$", "this is not a path. Write one such as /health")] = (
        "/health"
    )
    """The engine is ready once this path answers 200. With `none`, any answer will do."""
    stop_command: Arguments = ()
    """A command to run in place of SIGTERM, such as `[docker, stop, "engine-${PORT}"]`."""
    memory: Size | None = None
    """How much memory the model takes, such as `8GB`. Required when `models.memory_budget` is set."""
    serves: tuple[Literal["text", "embeddings", "rerank", "image", "transcription", "speech"], ...] = Field(
        default=("text",), min_length=1, alias="tasks"
    )
    """The kinds of request that the model serves."""
    served_as: str | None = None
    """The `model` value that the engine is sent. Default: the model's name here."""
    context_size: int | None = Field(default=None, gt=0)
    """The context window in tokens, for model lists and routing. It is not passed to the engine."""
    idle_unload: Duration | None = None
    """Unload the model after it has been idle this long; `0` is never. Default: `models.idle_unload`."""
    url: Annotated[str, AfterValidator(check_engine_url)] | None = None
    """Where the engine listens, on this machine or its network. Default: `http://127.0.0.1:${PORT}`. Models
    with the same fixed address take turns."""
    stop_timeout: Duration | None = None
    """How long the engine may take to stop before it is killed. Default: `9s`."""
    swap_group: Name | None = None
    """A group that holds one model at a time, even under a memory budget. The model swaps only with that
    group, and runs beside all others."""
    unloads: tuple[Name, ...] = ()
    """Local models and swap groups to unload before this model loads."""
    unlisted: bool = False
    """Serve the model, but leave it out of model lists."""
    parameters: ModelParameters | None = None
    """Parameters to remove, fill in or set in every request to this model. Write them as for Chat
    Completions; a dot reaches into an object, as in `chat_template_kwargs.enable_thinking`."""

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
    """The engine program for this model, such as a fork of llama-server. Default: the engine's usual one."""
    extra_args: ExtraArguments = ()
    """Arguments to add to the engine's command line for this model. Flags that choose a host or port are
    refused."""
    env: dict[str, str] = Field(default_factory=dict)
    """Environment variables to add for this model's engine, such as `CUDA_VISIBLE_DEVICES`."""
    memory: Size | None = None
    """How much memory the model takes, such as `8GB`. Default: an estimate from its files and settings."""


class LocalModels(Section):
    config_dir: DocumentPath = Field(default=Path("kcpps"), validate_default=True)
    """The folder in which each top-level `NAME.kcpps` is the model `NAME`. It is watched for changes, and
    need not exist yet."""
    use_store: bool = True
    """Also serve the models in your own store, where `modelyard pull` and `add` put them when there is no
    `config_dir`. For an ID in both, `config_dir` wins."""
    startup_model: str | tuple[str, ...] | None = None
    """A model to load in the background at start-up, or a list to load in turn."""
    trust_configs: bool = False
    """Let `.kcpps` files run tools, join worker pools, use RPC servers and name files to be written. Leave it
    off for files from strangers."""
    inject_request_defaults: bool = True
    """On llama-server, apply a `.kcpps` file's `gendefaults` to each request."""
    share_runtime_by_launch_arguments: bool = False
    """Sharing one process between configs that differ in more than their Jinja values. Not supported:
    enabling it gives a warning."""
    memory_budget: Budget = None
    """Keep as many models loaded as fit, unloading the least recently used. Either a size for RAM and VRAM
    together, such as `24GB`, or `auto`: 75% of RAM and 95% of VRAM. Unset, one text model and one image model
    are loaded at a time."""
    pinned: tuple[str, ...] = ()
    """Models that are not unloaded for the memory budget, for lack of memory or for being idle. Without a
    budget, a model that needs the same backend still replaces one."""
    idle_unload: Duration = 0.0
    """Unload a model after it has been idle this long; `0` is never. A model's own idle time overrides it."""
    prompt_cache_size: Size = 8 * 2**30
    """Disk space for llama-server's prompt caches, which are saved at an unload and restored at the next
    load. They hold conversations. `0` keeps none."""
    declared: dict[str, DeclaredModel] = Field(default_factory=dict)
    """Models by name, each with the command that starts it. Any engine that speaks OpenAI's API will do."""
    overrides: dict[str, ModelOverride] = Field(default_factory=dict)
    """Settings by `.kcpps` ID that the file itself may not set, such as the engine program."""
    file_roots: tuple[DocumentPath, ...] = ()
    """Folders to search, with their subfolders, for the files that a portable `.kcpps` names by hash."""
    shared_dir: DocumentPath | None = None
    """The folder for the downloads of portable configs, which `modelyard prune` clears. Hugging Face's small
    text files, and those over 50 GB, go to its own cache. Default: `model-assets` in `cluster.store_dir` if
    that is set, else `shared` in modelyard's models folder."""
    hash_workers: int = Field(default=1, ge=1)
    """How many model files are hashed at once in the background."""
    concurrent_asset_transfers: int = Field(default=2, ge=1)
    """How many files of portable configs are downloaded at once."""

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
    """The engine family for a `.kcpps` that sets no `backend_mode`. Default: `kobold` if KoboldCpp is found,
    else `llama_sdcpp`."""


class EngineSettings(Section):
    binary_path: DocumentPath | None = None
    """The engine's program, or its folder. Unset, modelyard looks for an installed one."""
    extra_args: ExtraArguments = ()
    """Arguments to put last on the engine's command line, for every model. Flags that choose a host or port
    are refused."""
    backend_url: str | None = None
    """Has no effect, as each engine gets a free loopback port. Setting it gives a warning, or an error if the
    address is not loopback."""
    embeddings_backend_url: str | None = None
    """Has no effect, as each engine gets a free loopback port. Setting it gives a warning, or an error if the
    address is not loopback."""
    data_dir: DocumentPath | None = None
    """The engine's working directory. Default: a scratch folder. KoboldCpp also downloads models there."""
    hide_window: bool = True
    """On Windows, start the engine without a console window."""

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
    """KoboldCpp's `multiuser` setting, which sizes its request queue. A larger value in a `.kcpps` wins."""
    quiet: bool = True
    """KoboldCpp's `quiet` setting, which keeps prompts and answers out of its output."""
    skip_launcher: bool = True
    """KoboldCpp's launcher is never opened. Setting this to false gives a warning."""
    no_model: bool = True
    """KoboldCpp always starts when a model is requested. Setting this to false gives a warning; use
    `models.startup_model`."""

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
    """Honour `trust_remote_code` in a `.kcpps`, which lets a model's own Python code run."""
    external_tools: bool = False
    """Honour `external_tool_servers` in a `.kcpps`."""
    dynamic_lora_enabled: bool = False
    """Loading adapters into a running vLLM. Not supported: enabling it gives a warning."""

    def check(self, report: Report) -> None:
        super().check(report)
        if self.dynamic_lora_enabled:
            report.at("dynamic_lora_enabled").not_built("loading adapters into a running vLLM")


class Limits(Section):
    max_request_body_mb: float = Field(default=100, gt=0, le=1_000_000)
    """The largest inference request in MB, after decompression and with any stored history that it names. A
    larger one gets 413."""
    max_control_body_mb: float = Field(default=8, gt=0, le=1_000_000)
    """The largest control API request in MB. A larger one gets 413."""
    max_total_body_mb: float | None = Field(default=None, gt=0, le=1_000_000)
    """The memory in MB for all request bodies held at once. Default: a sixth of free memory. A body that does
    not fit waits up to 30 s, then gets 503."""
    drain_timeout: Duration = 900.0
    """How long an unload or a shutdown waits for running requests before it ends them."""
    load_timeout: Duration = Field(default=900.0, gt=0)
    """The longest that a local model may take to load, and that a request waits for one. Past it, the request
    gets 503."""
    silence_timeout: Duration = Field(default=1800.0, gt=0)
    """The longest that a local engine may send nothing while it answers."""
    separate_runtimes: int = Field(default=5, ge=1)
    """How many configs with `router_run_separate` stay loaded at once. The least recently used makes way."""
    max_queued_requests: int = Field(default=1000, ge=1)
    """How many requests may wait for local models in all. Further ones get 503 with `Retry-After`."""
    max_swap_wait: Duration = 30.0
    """How long a loaded model may keep taking new requests while a request for another model waits."""
    replay_buffer_mb: float | None = None
    """Has no effect, and gives a warning. Use `max_request_body_mb`."""
    selector_scan_mb: float | None = None
    """Has no effect, and gives a warning. Use `max_request_body_mb`."""
    memory_budget_mb: float | None = None
    """Has no effect, and gives a warning. Use `max_request_body_mb`."""
    max_stream_request_gb: float | None = None
    """Has no effect, and gives a warning. Use `max_request_body_mb`."""
    max_stream_response_gb: float | None = None
    """A cap on the length of a streamed reply. Not supported: setting it gives a warning."""

    def check(self, report: Report) -> None:
        for key in ("replay_buffer_mb", "selector_scan_mb", "memory_budget_mb", "max_stream_request_gb"):
            if getattr(self, key) is not None:
                report.at(key).warning(
                    "has no effect: a request body is read whole", "Set limits.max_request_body_mb instead."
                )
        if self.max_stream_response_gb is not None:
            report.at("max_stream_response_gb").not_built("a cap on the length of a streamed reply")
