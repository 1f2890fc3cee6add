"""`global.model_catalog.modules`: each task's settings, and how a document names a model."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from modelyard.base.folders import with_home
from modelyard.config.report import Report
from modelyard.config.schema.routing.knowledge_bases import PrototypeScoring
from modelyard.config.schema.section import EMPTY, Fraction, Section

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
    use_modernbert: bool = False
    use_mmbert_32k: bool = False
    variant: str = ""
    category_mapping_path: str = ""
    pii_mapping_path: str = ""
    jailbreak_mapping_path: str = ""
    feedback_mapping_path: str = ""

    def check(self, report: Report) -> None:
        if not self.use_cpu:
            report.at("use_cpu").not_built("Running a signal's model on a GPU")


class RemoteBackend(Section):
    protocol: Literal["http_classify", "http_chat"] = "http_classify"
    contract: str = ""
    model: str
    deadline_ms: int | None = Field(default=None, gt=0)


class Module(ModelFileSettings):
    """One task's settings."""

    enabled: bool = True
    model_id: Artifact = ""
    model_ref: str = ""
    threshold: Fraction | None = None
    positive_labels: tuple[str, ...] = ()
    on_error: Literal["allow", "block"] | None = None
    backend: RemoteBackend | None = None
    protocol: Literal["http_classify", "http_chat"] | None = None  # older: the external `guardrail` model


class DomainModule(Module):
    fallback_category: str = ""


class PreferenceModule(Section):
    use_contrastive: bool | None = None
    embedding_model: str = ""
    prototype_scoring: PrototypeScoring | None = None


class ComplexityModule(Module):
    prototype_scoring: PrototypeScoring | None = None


class ModalityClassifier(ModelFileSettings):
    model_path: Artifact = ""


class ModalityModule(Module):
    method: Literal["classifier", "keyword", "hybrid"] = "classifier"
    classifier: ModalityClassifier = EMPTY
    keywords: tuple[str, ...] = ()
    both_keywords: tuple[str, ...] = ()
    confidence_threshold: Fraction = 0.6


class ClassifierModules(Section):
    domain: DomainModule = EMPTY
    pii: Module = EMPTY
    preference: PreferenceModule = EMPTY
    mcp: dict[str, Any] = Field(default_factory=dict)

    def check(self, report: Report) -> None:
        if self.mcp.get("enabled"):
            report.at("mcp").not_built("Classifying through an MCP server")


class HallucinationModules(Section):
    enabled: bool = False
    fact_check: Module = EMPTY
    on_hallucination_detected: str = ""
    detector: dict[str, Any] = Field(default_factory=dict)
    explainer: dict[str, Any] = Field(default_factory=dict)

    def check(self, report: Report) -> None:
        if self.enabled and self.detector:
            report.at("detector").not_built("Detecting hallucinations in replies")


class Modules(Section):
    classifier: ClassifierModules = EMPTY
    prompt_guard: Module = EMPTY
    safety: Module = EMPTY
    feedback_detector: Module = EMPTY
    modality_detector: ModalityModule = EMPTY
    hallucination_mitigation: HallucinationModules = EMPTY
    complexity: ComplexityModule = EMPTY
    prompt_compression: dict[str, Any] = Field(default_factory=dict)

    def check(self, report: Report) -> None:
        if self.prompt_compression.get("enabled"):
            report.at("prompt_compression").not_built("Compressing prompts for signals")
