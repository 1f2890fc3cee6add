"""`global.model_catalog`: the small models behind signals."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, Literal

from pydantic import Field, SecretStr

from modelyard.config.report import Report
from modelyard.config.schema.routing.knowledge_bases import KnowledgeBase, PrototypeScoring
from modelyard.config.schema.section import EMPTY, Section, Url
from modelyard.config.schema.services.task_modules import (
    Artifact,
    ModalityModule,
    ModelFileSettings,
    Module,
    Modules,
)


class EmbeddingConfig(Section):
    backend: str = ""
    model_type: str = ""
    preload_embeddings: bool = True
    target_dimension: int | None = None
    target_layer: int | None = None
    top_k: int = Field(default=1, ge=0)
    enable_soft_matching: bool = True
    min_score_threshold: float = 0.5
    prototype_scoring: PrototypeScoring | None = None


class EmbeddingEndpoint(Section):
    base_url: Url = ""
    model: str = ""
    api_key_env: str = ""
    timeout_seconds: float = Field(default=10, gt=0)
    max_retries: int = Field(default=1, ge=0, le=5)
    dimensions: int | None = None
    private: bool = False


class SemanticEmbeddings(ModelFileSettings):
    mmbert_model_path: Artifact = ""
    qwen3_model_path: Artifact = ""
    gemma_model_path: Artifact = ""
    bert_model_path: Artifact = ""
    multimodal_model_path: Artifact = ""
    embedding_config: EmbeddingConfig = EMPTY
    endpoint: EmbeddingEndpoint = EMPTY

    @property
    def is_remote(self) -> bool:
        return self.embedding_config.backend == "openai_compatible"

    @property
    def artifact(self) -> str:
        paths = {kind: getattr(self, f"{kind}_model_path") for kind in ("mmbert", "qwen3", "gemma", "bert")}
        return str(paths.get(self.embedding_config.model_type, next(filter(None, paths.values()), "")))

    def check(self, report: Report) -> None:
        super().check(report)
        if self.is_remote and not self.endpoint.base_url:
            report.findings.named_models.add(self.endpoint.model)
        if self.is_remote and not self.endpoint.model:
            report.at("endpoint").error(
                "openai_compatible embeddings need a model",
                "Set endpoint.model, and endpoint.base_url unless it is one of this gateway's own models.",
            )


class EmbeddingSettings(Section):
    semantic: SemanticEmbeddings = EMPTY


class LlmEndpoint(Section):
    address: str
    port: int | None = Field(default=None, ge=1, le=65535)
    protocol: Literal["http", "https"] = "http"
    name: str = ""


class ExternalModel(Section):
    name: str = ""
    model_role: str = ""
    llm_provider: str = ""
    llm_endpoint: LlmEndpoint
    llm_model_name: str = ""
    llm_timeout_seconds: float = Field(default=30, gt=0)
    access_key: SecretStr | None = None
    max_tokens: int = Field(default=128, ge=1)
    temperature: float = 0
    parser_type: Literal["json"] = "json"
    private: bool = False


class DeploymentInput(Section):
    max_tokens: int | None = Field(default=None, ge=16)
    overflow: str = ""


class Deployment(Section):
    provider: Literal["model_runtime", "candle", "ort", "openvino", "http"] = "model_runtime"
    artifact: Artifact = ""
    revision: str | None = None
    device: str = "cpu"
    endpoint: Url = ""
    external_model: str = ""
    input: DeploymentInput = EMPTY

    def check(self, report: Report) -> None:
        if self.device not in ("cpu", "auto"):
            report.at("device").not_built("Running a signal's model on a GPU")
        if self.provider == "http" and not (self.external_model or self.endpoint):
            report.error("an http deployment needs a model", "Set external_model.")
        elif self.external_model:
            check_external(self.external_model, report.at("external_model"))


class Binding(Section):
    deployment: str
    contract: str = ""
    adapter: str = ""
    operating_point: dict[str, Any] | None = None

    def check(self, report: Report) -> None:
        task, tasks = str(report.location[-1]), ("embedding", *ModelCatalog.tasks)
        if task in ("hallucination_detector", "rag.reranker"):
            report.not_built(f"The task {task}")
        elif task not in tasks and not task.startswith(("classifier.", "safety.", "hazard")):
            report.error(
                f'there is no task "{task}"', f"Use classifier.RULE, safety.RULE, {', '.join(tasks)}."
            )
        deployments = report.section(ModelCatalog).deployments
        if self.deployment not in deployments and self.deployment not in SystemModels.model_fields:
            report.at("deployment").error(
                f'there is no deployment "{self.deployment}"', "Add it to global.model_catalog.deployments."
            )
        if self.operating_point:
            report.at("operating_point").not_built("A stored operating point")


# By task: `embedding`, `domain_classifier`, `classifier.<rule>` and so on. A recipe has its own too.
ModelBindings = dict[str, Binding]


class SystemModels(Section):
    domain_classifier: Artifact = ""
    pii_classifier: Artifact = ""
    prompt_guard: Artifact = ""
    fact_check_classifier: Artifact = ""
    feedback_detector: Artifact = ""
    safety: Artifact = ""
    hazard: Artifact = ""
    hallucination_detector: Artifact = ""
    hallucination_explainer: Artifact = ""


class Admission(Section):
    max_concurrency: int | None = Field(default=None, ge=1)
    max_queue: int = Field(default=256, ge=0)
    queue_timeout_ms: int = Field(default=10_000, gt=0)
    on_overflow: Literal["shed", "reject", "wait"] = "shed"


@dataclass(frozen=True)
class ModelChoice:
    """Which model does a task. With nothing set, it is the built-in one."""

    artifact: str = ""
    revision: str | None = None
    max_tokens: int | None = None
    remote: str = ""  # a name in `external`, one of the gateway's own models, or a URL
    adapter: str = ""
    timeout: float | None = None
    deployment: str = ""

    @property
    def is_built_in(self) -> bool:
        return not (self.artifact or self.remote)


class ModelCatalog(Section):
    multilingual: bool = Field(
        default=False,
        description="Whether the built-in classifiers use a larger model that reads 50 languages.",
    )
    embeddings: EmbeddingSettings = EMPTY
    system: SystemModels = EMPTY
    modules: Modules = EMPTY
    external: tuple[ExternalModel, ...] = ()
    kbs: tuple[KnowledgeBase, ...] = ()
    deployments: dict[str, Deployment] = Field(default_factory=dict)
    bindings: ModelBindings = Field(default_factory=dict)
    admission: dict[str, Admission] = Field(default_factory=dict)

    tasks: ClassVar[dict[str, str]] = {
        "domain_classifier": "classifier.domain",
        "pii_classifier": "classifier.pii",
        "prompt_guard": "prompt_guard",
        "safety": "safety",
        "fact_check_classifier": "hallucination_mitigation.fact_check",
        "feedback_detector": "feedback_detector",
        "modality_detector": "modality_detector",
        "complexity": "complexity",
    }

    def module(self, task: str) -> Module:
        return attrgetter(self.tasks[task])(self.modules) if task in self.tasks else Module()

    def external_named(self, name: str) -> ExternalModel | None:
        return next((each for each in self.external if name in (each.name, each.model_role)), None)

    def choice(self, task: str, bindings: ModelBindings) -> ModelChoice:
        """A recipe's binding, else the global one, else what the task's module or `system` names."""
        if binding := bindings.get(task) or self.bindings.get(task):
            return self.named(binding.deployment, binding.adapter)
        if task == "embedding":
            semantic = self.embeddings.semantic
            if semantic.is_remote:
                return ModelChoice(remote=semantic.endpoint.base_url or semantic.endpoint.model)
            return ModelChoice(semantic.artifact)
        module = self.module(task)
        if backend := module.backend:
            timeout = backend.deadline_ms and backend.deadline_ms / 1000
            return ModelChoice(remote=backend.model, adapter=backend.protocol, timeout=timeout)
        if module.protocol:
            return ModelChoice(remote="guardrail", adapter=module.protocol)
        own = module.classifier.model_path if isinstance(module, ModalityModule) else ""
        return ModelChoice(own or module.model_id or getattr(self.system, module.model_ref or task, ""))

    def named(self, name: str, adapter: str = "") -> ModelChoice:
        """A deployment, a `system` model, an external model or one of the gateway's own."""
        if name in self.deployments:
            it = self.deployments[name]
            remote = it.external_model or it.endpoint
            return ModelChoice(it.artifact, it.revision, it.input.max_tokens, remote, adapter, None, name)
        if name in SystemModels.model_fields:
            return ModelChoice(getattr(self.system, name))
        return ModelChoice(remote=name, adapter=adapter)

    def check(self, report: Report) -> None:
        for task, path in self.tasks.items():
            module, place = self.module(task), report.at("modules", *path.split("."))
            if module.backend:
                check_external(module.backend.model, place.at("backend", "model"))
            elif module.protocol and not self.external_named("guardrail"):
                place.at("protocol").error(
                    "no external model has model_role: guardrail", "Add one to global.model_catalog.external."
                )


def check_external(name: str, report: Report) -> None:
    findings = report.findings
    catalog = report.section(ModelCatalog)
    findings.named_models.add(name)
    if not (catalog.external_named(name) or name in findings.models or name in findings.local_ids):
        report.error(
            f'there is no model "{name}"',
            "Name one of global.model_catalog.external, a provider model or a .kcpps ID.",
        )
