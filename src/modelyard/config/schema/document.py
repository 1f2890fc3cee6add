"""The whole document: the keys of a v0.3 routing document and those of the local router, side by side."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from modelyard.config.report import Report
from modelyard.config.schema.access import Auth, Listener, Security, ServerSettings
from modelyard.config.schema.cluster import Cluster
from modelyard.config.schema.local import (
    BackendChoice,
    EngineSettings,
    KoboldSettings,
    Limits,
    LocalModels,
    VllmSettings,
)
from modelyard.config.schema.models.evaluation import EvaluationSettings
from modelyard.config.schema.models.providers import ProviderSettings
from modelyard.config.schema.routing.groups import ModelGroup, check_groups
from modelyard.config.schema.routing.loopers import LooperDefaults
from modelyard.config.schema.routing.plugins import ToolDefaults
from modelyard.config.schema.routing.recipes import DefaultRouting, Entrypoint, Recipe, RouterSettings
from modelyard.config.schema.section import EMPTY, Name, Section, Switch
from modelyard.config.schema.services.global_section import Services
from modelyard.config.schema.services.model_catalog import ModelCatalog
from modelyard.config.schema.services.observability import Logging
from modelyard.config.schema.services.stores import Stores


def _normalize_version(version: Any) -> Any:
    return "v0.3" if str(version).lower() in ("0.3", "v0.3") else version


class Integrations(Section):
    tools: ToolDefaults = EMPTY
    """Defaults for the `tool_selection` plugins of all decisions."""
    looper: LooperDefaults = EMPTY
    """Settings shared by request graphs and loopers, the algorithms that make several calls for one
    answer."""


class Global(Section):
    router: RouterSettings = EMPTY
    """Routing defaults for all recipes: the names that mean automatic routing, fallback, and
    conversations."""
    model_catalog: ModelCatalog = EMPTY
    """The small embedding and classifier models behind signals. The built-in ones need no settings."""
    services: Services = EMPTY
    """Stored responses, rate limits, per-user provider keys, budget alerts, metrics, traces and replays."""
    stores: Stores = EMPTY
    """The response cache, and the Valkey server that replicas share."""
    integrations: Integrations = EMPTY
    """Defaults for tool selection and request graphs."""


class Document(Section):
    guarding_keys = ("auth", "security", "listeners")

    version: Annotated[Literal["v0.3"], BeforeValidator(_normalize_version)] = "v0.3"
    """The version of the document format. It may be left out."""
    listeners: tuple[Listener, ...] = ()
    """Addresses to serve on, each with its own keys, models and TLS. They replace `server.bind`, and `--host`
    and `--port` change the first. Adding one, or changing its address or port, needs a restart."""
    providers: ProviderSettings = EMPTY
    """Models that are called over HTTP, such as hosted APIs and your own servers, and the default model."""
    model_groups: dict[Name, ModelGroup] = Field(default_factory=dict)
    """Names that each spread requests over several models, with fallbacks."""
    evaluation: EvaluationSettings = EMPTY
    """Your own benchmark results, which selectors read as a model's quality."""
    routing: DefaultRouting = EMPTY
    """The signals and decisions that choose a model when a request asks for `auto`, and the model cards. This
    is the recipe `default`."""
    entrypoints: tuple[Entrypoint, ...] = ()
    """Model names that lead to a recipe."""
    recipes: tuple[Recipe, ...] = ()
    """Further sets of signals and decisions, reached through `entrypoints`. All recipes share the models and
    their cards."""
    global_: Global = Field(default={}, validate_default=True, alias="global")
    """Routing defaults, classifier models, services and stores."""

    server: ServerSettings = EMPTY
    """The address to serve on, and the networks, host names and browser origins that may use it."""
    security: Security = EMPTY
    """Whether clients on your network need a key."""
    auth: Auth = EMPTY
    """The keys that clients and admins present. With no keys, only this machine is served."""
    models: LocalModels = EMPTY
    """Local models: where their `.kcpps` files are, and which stay loaded."""
    backend: BackendChoice = EMPTY
    """Which engines run local models by default."""
    kobold: KoboldSettings = EMPTY
    """How KoboldCpp is started."""
    llama: EngineSettings = EMPTY
    """How llama-server is started."""
    sdcpp: EngineSettings = EMPTY
    """How sd-server, the image engine, is started."""
    whispercpp: EngineSettings = EMPTY
    """How whisper-server, the transcription engine, is started."""
    onnx: EngineSettings = EMPTY
    """How the engine for ONNX rerankers and Piper voices is started. Its `binary_path` is a Python
    interpreter that has modelyard installed."""
    vllm: VllmSettings = EMPTY
    """How vLLM is started, and what a `.kcpps` may ask of it. Its `binary_path` is the `vllm` program, or the
    Python interpreter of its environment."""
    limits: Limits = EMPTY
    """Request sizes, and the queue and timeouts of local models."""
    logging: Logging = EMPTY
    """The log, the usage database and kept prompts."""
    cluster: Cluster = EMPTY
    """This machine's role among several that serve models at one address."""
    updates: Switch | None = None
    """Automatic updates. Not supported: enabling it gives a warning."""
    downloader: Switch | None = None
    """A separate download service. Not supported: enabling it gives a warning. Use `modelyard pull`."""
    analytics: Switch | None = None
    """A separate analytics service. Not supported: enabling it gives a warning. Usage is recorded under
    `logging.usage`."""
    mcp: Switch | None = None
    """MCP servers. Not supported: enabling it gives a warning."""

    def check(self, report: Report) -> None:
        check_groups(self.model_groups, report.at("model_groups"))

    @property
    def knows_users(self) -> bool:
        return any(each.knows_users for each in self.listeners)
