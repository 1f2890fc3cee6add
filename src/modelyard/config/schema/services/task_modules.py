"""`global.model_catalog.modules`: each task's settings, and how a document names a model."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from modelyard.base.folders import with_home
from modelyard.config.report import Report
from modelyard.config.schema.routing.knowledge_bases import PrototypeScoring
from modelyard.config.schema.section import EMPTY, Fraction, NoEffect, Section

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# Names of another router's bundled models. Here they mean the built-in ones.
_BUILT_IN_NAME = re.compile(r"models/.*|((mm|modern)?bert|qwen3|gemma|multimodal|mom-|vela)[^/]*|", re.I)


def _located(name: str, info: ValidationInfo) -> str:
    """A folder's absolute path, a huggingface repository, or "" for a name that means the built-in model."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    path = folder / with_home(name)
    if _BUILT_IN_NAME.fullmatch(name):
        return str(path) if name and any([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")]) else ""
    return name if _REPOSITORY.fullmatch(name) and not path.is_dir() else str(path)


Artifact = Annotated[str, AfterValidator(_located)]


class ModelFileSettings(Section):
    """Keys that describe model files for another runtime. Here that is read from the files."""

    use_cpu: bool = True
    """These models run on the CPU. Setting this to false gives a warning."""
    use_modernbert: Annotated[bool, NoEffect()] = False
    """Has no effect, and gives a warning. The model's own files say this."""
    use_mmbert_32k: Annotated[bool, NoEffect()] = False
    """Has no effect, and gives a warning. The model's own files say this."""
    variant: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning. The model's own files say this."""
    category_mapping_path: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning. The model's own files say this."""
    pii_mapping_path: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning. The model's own files say this."""
    jailbreak_mapping_path: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning. The model's own files say this."""
    feedback_mapping_path: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning. The model's own files say this."""

    def check(self, report: Report) -> None:
        if not self.use_cpu:
            report.at("use_cpu").not_built("Running a signal's model on a GPU")


class RemoteBackend(Section):
    protocol: Literal["http_classify", "http_chat"] = "http_classify"
    """`http_classify` posts `{"inputs": TEXT}` to `/classify`. `http_chat` asks for one label through Chat
    Completions, as this gateway's own models always are."""
    contract: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning."""
    model: str
    """The model to ask: a name under `external`, a provider model or a `.kcpps` ID."""
    deadline_ms: int | None = Field(default=None, gt=0)
    """The time limit for a call. Default: an external model's `llm_timeout_seconds`."""


class Module(ModelFileSettings):
    """One task's settings."""

    enabled: bool = True
    """With false, the model is not loaded and the task's rules never match."""
    model_id: Artifact = ""
    """Your own model for this task. Give a folder or a Hugging Face repository; unset, the built-in model is
    used."""
    model_ref: str = ""
    """The key of `system` to take the model from. Default: the task's own."""
    threshold: Fraction | None = None
    """The probability that a verdict needs, for rules that set none. Default: 0.5 for domains and safety, 0.6
    for fact checks, 0.7 for jailbreaks and feedback, and 0.9 for PII."""
    positive_labels: tuple[str, ...] = ()
    """For your own jailbreak or safety model, the labels that mean harm. It is needed if the model has no
    label such as `SAFE` or `BENIGN`."""
    on_error: Literal["allow", "block"] | None = None
    """When a guard's model fails or cannot read the text, `allow` matches no rule and `block` matches all.
    Unset, the signal is unknown, and a failure gives 503 unless the decision says otherwise."""
    backend: RemoteBackend | None = None
    """A model on another server, or one of this gateway's own, to use for this task."""
    protocol: Literal["http_classify", "http_chat"] | None = None
    """The older form of `backend`: ask the external model that has `model_role: guardrail`, by this
    protocol."""


class DomainModule(Module):
    fallback_category: str = ""
    """The subject to assume when the classifier is unsure or cannot read the language. Unset, no rule matches
    then."""


class PreferenceModule(Section):
    use_contrastive: bool | None = None
    """Match by embedding similarity even when an external model has `model_role: preference`."""
    embedding_model: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning. The embedder under `embeddings` is used."""
    prototype_scoring: PrototypeScoring | None = None
    """How the examples of `preferences` rules are scored."""


class ComplexityModule(Module):
    prototype_scoring: PrototypeScoring | None = None
    """How example phrases are scored, for `complexity` rules that do not say."""


class ModalityClassifier(ModelFileSettings):
    model_path: Artifact = ""
    """Your own modality classifier. Give a folder or a Hugging Face repository; unset, the built-in model is
    used."""


class ModalityModule(Module):
    method: Literal["classifier", "keyword", "hybrid"] = "classifier"
    """Decide by the classifier, by keywords alone, or by keywords when the classifier is unsure
    (`hybrid`)."""
    classifier: ModalityClassifier = EMPTY
    """The model that tells requests for text from requests for images."""
    keywords: tuple[str, ...] = ()
    """Phrases that mark a request for an image (`DIFFUSION`), in any case."""
    both_keywords: tuple[str, ...] = ()
    """Phrases that mark a request for both text and an image (`BOTH`), in any case."""
    confidence_threshold: Fraction = 0.6
    """The probability that the classifier's verdict needs. `threshold` overrides it."""


class ClassifierModules(Section):
    domain: DomainModule = EMPTY
    """The classifier behind `domains` rules."""
    pii: Module = EMPTY
    """The detector behind `pii` rules."""
    preference: PreferenceModule = EMPTY
    """How `preferences` rules are matched."""
    mcp: dict[str, Any] = Field(default_factory=dict)
    """Classifying through an MCP server. Not supported: enabling it gives a warning."""

    def check(self, report: Report) -> None:
        if self.mcp.get("enabled"):
            report.at("mcp").not_built("Classifying through an MCP server")


class HallucinationModules(Section):
    enabled: bool = False
    """Detecting hallucinations in replies is not supported: true gives a warning if `detector` is set. Fact
    checks work either way."""
    fact_check: Module = EMPTY
    """The classifier behind `fact_check` rules."""
    on_hallucination_detected: Annotated[str, NoEffect()] = ""
    """Has no effect, and gives a warning."""
    detector: dict[str, Any] = Field(default_factory=dict)
    """A model that checks replies. It is not supported, and gives a warning when `enabled` is true."""
    explainer: Annotated[dict[str, Any], NoEffect()] = Field(default_factory=dict)
    """Has no effect, and gives a warning."""

    def check(self, report: Report) -> None:
        if self.enabled and self.detector:
            report.at("detector").not_built("Detecting hallucinations in replies")


class Modules(Section):
    classifier: ClassifierModules = EMPTY
    """The domain, PII and preference classifiers."""
    prompt_guard: Module = EMPTY
    """The classifier behind `jailbreak` rules."""
    safety: Module = EMPTY
    """The classifier behind `safety` rules."""
    feedback_detector: Module = EMPTY
    """The classifier behind `user_feedbacks` rules."""
    modality_detector: ModalityModule = EMPTY
    """The classifier and keywords behind `modality` rules."""
    hallucination_mitigation: HallucinationModules = EMPTY
    """Holds the classifier behind `fact_check` rules."""
    complexity: ComplexityModule = EMPTY
    """How `complexity` rules are scored: by their example phrases, or by a model named here."""
    prompt_compression: dict[str, Any] = Field(default_factory=dict)
    """Compressing prompts before signals read them. Not supported: enabling it gives a warning."""

    def check(self, report: Report) -> None:
        if self.prompt_compression.get("enabled"):
            report.at("prompt_compression").not_built("Compressing prompts for signals")
