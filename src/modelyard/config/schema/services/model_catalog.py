"""`global.model_catalog`: the small models behind signals."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SecretStr

from modelyard.config.report import Report
from modelyard.config.schema.routing.knowledge_bases import KnowledgeBase, PrototypeScoring
from modelyard.config.schema.section import EMPTY, NoEffect, Section, Url
from modelyard.config.schema.services.task_modules import (
    Artifact,
    ModalityModule,
    ModelFileSettings,
    Module,
    Modules,
)


class EmbeddingConfig(Section):
    backend: str = ""
    """`openai_compatible` gets embeddings from `endpoint`. With any other value, the model runs in this
    process."""
    model_type: str = ""
    """Which `*_model_path` to use: `mmbert`, `qwen3`, `gemma` or `bert`. Default: the first of those that is
    set."""
    preload_embeddings: bool = True
    """Embed the rules' example phrases when the config loads, instead of at their first use. It does not
    apply to a remote embedder."""
    target_dimension: Annotated[int | None, NoEffect()] = None
    """Has no effect, and gives a warning."""
    target_layer: Annotated[int | None, NoEffect()] = None
    """Has no effect, and gives a warning."""
    top_k: int = Field(default=1, ge=0)
    """How many embedding rules may match one request, best first; 0 is all."""
    enable_soft_matching: bool = True
    """When no embedding rule reaches its own threshold, let those that reach `min_score_threshold` match."""
    min_score_threshold: float = 0.5
    """The similarity that a soft match needs."""
    prototype_scoring: PrototypeScoring | None = None
    """How example phrases are scored, for rules that do not say."""


class EmbeddingEndpoint(Section):
    base_url: Url = ""
    """The OpenAI-compatible API to call, such as `https://api.openai.com/v1`. Unset, `model` is one of this
    gateway's own."""
    model: str = ""
    """The name of the embedding model. Required with `backend: openai_compatible`."""
    api_key_env: str = ""
    """The name of the environment variable that holds the API key."""
    timeout_seconds: float = Field(default=10, gt=0)
    """The time limit for a call to the embedder."""
    max_retries: int = Field(default=1, ge=0, le=5)
    """How many times a call is retried after a 5xx, a reset or a connect failure."""
    dimensions: int | None = None
    """The vector length to ask for. Default: the model's own."""
    private: bool = False
    """The server is yours, so it may be sent the text of private requests."""


class SemanticEmbeddings(ModelFileSettings):
    mmbert_model_path: Artifact = ""
    """The embedder for `model_type: mmbert`. Give a folder or a Hugging Face repository; unset, the built-in
    model is used."""
    qwen3_model_path: Artifact = ""
    """The embedder for `model_type: qwen3`. Give a folder or a Hugging Face repository; unset, the built-in
    model is used."""
    gemma_model_path: Artifact = ""
    """The embedder for `model_type: gemma`. Give a folder or a Hugging Face repository; unset, the built-in
    model is used."""
    bert_model_path: Artifact = ""
    """The embedder for `model_type: bert`. Give a folder or a Hugging Face repository; unset, the built-in
    model is used."""
    multimodal_model_path: Annotated[Artifact, NoEffect()] = ""
    """Has no effect, and gives a warning."""
    embedding_config: EmbeddingConfig = EMPTY
    """Which embedder is used, and how embedding rules match."""
    endpoint: EmbeddingEndpoint = EMPTY
    """The remote embedder, for `embedding_config.backend: openai_compatible`."""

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
    """The text embedder behind similarity signals, the semantic cache and tool selection."""


class LlmEndpoint(Section):
    address: str
    """The server's host, or a whole URL, which makes `port` and `protocol` unnecessary."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """The server's TCP port. Default: the usual one for the protocol."""
    protocol: Literal["http", "https"] = "http"
    """The scheme for an address that has none."""
    name: str = ""
    """A label for people who read the document."""


class ExternalModel(Section):
    name: str = ""
    """The name by which modules, deployments and rules refer to this model."""
    model_role: str = ""
    """A second name for the model. `preference` makes it choose among the `preferences` rules, and
    `guardrail` makes it serve modules that set `protocol`."""
    llm_provider: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning."""
    llm_endpoint: LlmEndpoint
    """Where the model is served."""
    llm_model_name: str = ""
    """The `model` value that the server is sent."""
    llm_timeout_seconds: float = Field(default=30, gt=0)
    """The time limit for a call to the model."""
    access_key: SecretStr | None = None
    """The API key sent to the server."""
    max_tokens: int = Field(default=128, ge=1)
    """The output cap when the model is asked for a label by chat."""
    temperature: float = 0
    """The sampling temperature when the model is asked for a label by chat."""
    parser_type: Literal["json"] = "json"
    """How its replies are read. There is only this way."""
    private: bool = False
    """The server is yours, so it may be sent the text of private requests. Otherwise its signal fails for
    those."""


class DeploymentInput(Section):
    max_tokens: int | None = Field(default=None, ge=16)
    """The most tokens that the model reads at once. Default: taken from the model's files."""
    overflow: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning."""


class Deployment(Section):
    provider: Literal["model_runtime", "candle", "ort", "openvino", "http"] = "model_runtime"
    """`http` requires `external_model` or `endpoint`. The other values all mean the same: `artifact` runs in
    this process, unless one of those two is set."""
    artifact: Artifact = ""
    """The model to run in this process. Give a folder or a Hugging Face repository; unset, the built-in model
    is used."""
    revision: str | None = None
    """The branch, tag or commit of the Hugging Face repository. Default: its main branch."""
    device: str = "cpu"
    """These models run on the CPU. Any value but `cpu` or `auto` gives a warning."""
    endpoint: Url = ""
    """The URL of a server that runs the model."""
    external_model: str = ""
    """The model to call: a name under `external`, a provider model or a `.kcpps` ID."""
    input: DeploymentInput = EMPTY
    """Limits on what the model reads."""

    def check(self, report: Report) -> None:
        if self.device not in ("cpu", "auto"):
            report.at("device").not_built("Running a signal's model on a GPU")
        if self.provider == "http" and not (self.external_model or self.endpoint):
            report.error("an http deployment needs a model", "Set external_model.")
        elif self.external_model:
            check_external(self.external_model, report.at("external_model"))


class Binding(Section):
    deployment: str
    """The model for this task: a name under `deployments`, or a key of `system`."""
    contract: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning."""
    adapter: str = ""
    """How an outside model is asked: `http_chat` for Chat Completions, else `POST /classify`. This gateway's
    own models are always asked by chat."""
    operating_point: dict[str, Any] | None = None
    """Stored thresholds for the model. Not supported: setting it gives a warning."""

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
    """The model for `domains` rules. Give a folder or a Hugging Face repository; unset, the built-in model is
    used."""
    pii_classifier: Artifact = ""
    """The model for `pii` rules. Give a folder or a Hugging Face repository; unset, the built-in model is
    used."""
    prompt_guard: Artifact = ""
    """The model for `jailbreak` rules. Give a folder or a Hugging Face repository; unset, the built-in model
    is used."""
    fact_check_classifier: Artifact = ""
    """The model for `fact_check` rules. Give a folder or a Hugging Face repository; unset, the built-in model
    is used."""
    feedback_detector: Artifact = ""
    """The model for `user_feedbacks` rules. Give a folder or a Hugging Face repository; unset, the built-in
    model is used."""
    safety: Artifact = ""
    """The model for `safety` rules. Give a folder or a Hugging Face repository; unset, the built-in model is
    used."""
    hazard: Artifact = ""
    """The model for the `hazard` check of `safety` rules. Give a folder or a Hugging Face repository; unset,
    the built-in model is used."""
    hallucination_detector: Annotated[Artifact, NoEffect()] = ""
    """Has no effect, and gives a warning. Hallucination detection is not supported."""
    hallucination_explainer: Annotated[Artifact, NoEffect()] = ""
    """Has no effect, and gives a warning. Hallucination detection is not supported."""


class Admission(Section):
    max_concurrency: int | None = Field(default=None, ge=1)
    """How many threads, or calls to an outside model, run at once. Default: half the cores, at most 4; 16 for
    an outside model."""
    max_queue: int = Field(default=256, ge=0)
    """How many requests may wait for the model."""
    queue_timeout_ms: int = Field(default=10_000, gt=0)
    """The longest wait for a turn at a model in this process."""
    on_overflow: Literal["shed", "reject", "wait"] = "shed"
    """When the queue is full, `shed` and `reject` make the signal fail, and `wait` lets more requests
    wait."""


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
    multilingual: bool = False
    """Give embeddings and every built-in classifier but `pii` a model that reads 50 languages. It is a 470 MB
    download, and less accurate in English."""
    embeddings: EmbeddingSettings = EMPTY
    """The embedding model, in this process or remote."""
    system: SystemModels = EMPTY
    """Your own model for each classifier task. A binding or the task's module overrides it."""
    modules: Modules = EMPTY
    """Each classifier task's threshold, model and behaviour on failure."""
    external: tuple[ExternalModel, ...] = ()
    """Classifier and chat models on other servers, which modules, deployments and rules can name."""
    kbs: tuple[KnowledgeBase, ...] = ()
    """Knowledge bases of labelled example phrases, for `kb` rules. `privacy_kb` and `mmlu_kb` are built
    in."""
    deployments: dict[str, Deployment] = Field(default_factory=dict)
    """Named models, in this process or remote, that `bindings` assign to tasks."""
    bindings: ModelBindings = Field(default_factory=dict)
    """The deployment for each task: `embedding`, `domain_classifier`, `pii_classifier`, `prompt_guard`,
    `safety`, `fact_check_classifier`, `feedback_detector`, `modality_detector`, `complexity`,
    `classifier.RULE` or `safety.RULE`. It overrides `modules` and `system`."""
    admission: dict[str, Admission] = Field(default_factory=dict)
    """Concurrency and queue limits, by task or deployment name. The built-in classifiers share
    `embedding`."""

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
