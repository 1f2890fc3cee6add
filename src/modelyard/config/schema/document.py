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
    looper: LooperDefaults = EMPTY


class Global(Section):
    router: RouterSettings = EMPTY
    model_catalog: ModelCatalog = EMPTY
    services: Services = EMPTY
    stores: Stores = EMPTY
    integrations: Integrations = EMPTY


class Document(Section):
    guarding_keys = ("auth", "security", "listeners")

    version: Annotated[Literal["v0.3"], BeforeValidator(_normalize_version)] = "v0.3"
    listeners: tuple[Listener, ...] = ()
    providers: ProviderSettings = EMPTY
    model_groups: dict[Name, ModelGroup] = Field(
        default_factory=dict, description="Names that each spread requests over several models."
    )
    evaluation: EvaluationSettings = EMPTY
    routing: DefaultRouting = EMPTY
    entrypoints: tuple[Entrypoint, ...] = ()
    recipes: tuple[Recipe, ...] = ()
    global_: Global = Field(default={}, validate_default=True, alias="global")

    server: ServerSettings = EMPTY
    security: Security = EMPTY
    auth: Auth = EMPTY
    models: LocalModels = EMPTY
    backend: BackendChoice = EMPTY
    kobold: KoboldSettings = EMPTY
    llama: EngineSettings = EMPTY
    sdcpp: EngineSettings = EMPTY
    whispercpp: EngineSettings = EMPTY
    onnx: EngineSettings = Field(
        default={},
        validate_default=True,
        description="For ONNX rerankers and Piper voices; its binary_path is a Python that has modelyard.",
    )
    vllm: VllmSettings = EMPTY
    limits: Limits = EMPTY
    logging: Logging = EMPTY
    cluster: Cluster = EMPTY
    updates: Switch | None = None
    downloader: Switch | None = None
    analytics: Switch | None = None
    mcp: Switch | None = None

    def check(self, report: Report) -> None:
        check_groups(self.model_groups, report.at("model_groups"))

    @property
    def knows_users(self) -> bool:
        return any(each.knows_users for each in self.listeners)
