"""The rule lists of `routing.signals` that need a model."""

from typing import Literal

from pydantic import AliasChoices, Field

from modelyard.config.report import Report
from modelyard.config.schema.routing.conditions import Condition
from modelyard.config.schema.routing.knowledge_bases import PrototypeScoring, find_knowledge_base
from modelyard.config.schema.section import Fraction, Section
from modelyard.config.schema.services.model_catalog import ModelCatalog, check_external
from modelyard.config.schema.services.task_modules import Artifact, ModelFileSettings

DOMAINS = (
    *("biology", "business", "chemistry", "computer science", "economics", "engineering", "health"),
    *("history", "law", "math", "other", "philosophy", "physics", "psychology"),
)
HARMS = (
    *("violence", "criminal_activity", "sexual_content", "child_exploitation", "hate", "harassment_abuse"),
    *("regulated_substances", "weapons", "self_harm", "privacy", "misinformation"),
)


def _check_enabled(task: str, report: Report) -> None:
    catalog = report.section(ModelCatalog)
    if not catalog.module(task).enabled:
        report.warning(
            "this rule never matches, because its module is switched off",
            f"Set global.model_catalog.modules.{catalog.tasks[task]}.enabled, or remove the rule.",
        )


class LearnedRule(Section):
    name: str
    description: str = ""


class Phrases(Section):
    candidates: tuple[str, ...] = ()
    image_candidates: tuple[str, ...] = ()

    def check(self, report: Report) -> None:
        if self.image_candidates:
            report.at("image_candidates").not_built("Comparing images")
        elif not self.candidates:
            report.error("there are no candidates to compare with", "List some example phrases.")


class EmbeddingRule(LearnedRule, Phrases):
    threshold: float
    aggregation_method: Literal["max", "any", "mean"] = Field(
        default="max", validation_alias=AliasChoices("aggregation_method", "aggregationMethod")
    )
    negative_candidates: tuple[str, ...] = ()
    negative_image_candidates: tuple[str, ...] = ()
    query_modality: Literal["text", "image", "audio"] = "text"
    prototype_scoring: PrototypeScoring | None = None

    def check(self, report: Report) -> None:
        super().check(report)
        if self.query_modality != "text":
            report.at("query_modality").not_built(f"Embedding {self.query_modality}")
        if self.negative_image_candidates:
            report.at("negative_image_candidates").not_built("Comparing images")


class ComplexityRule(LearnedRule):
    hard: Phrases | None = None
    easy: Phrases | None = None
    threshold: float = Field(default=0.1, ge=0)
    hard_above: float | None = None
    easy_below: float | None = None
    hard_below: float | None = None
    easy_above: float | None = None
    composer: Condition | None = None
    prototype_scoring: PrototypeScoring | None = None


class ReaskRule(LearnedRule):
    threshold: float = 0.8
    lookback_turns: int = Field(default=1, ge=1, le=32)


class KbTarget(Section):
    kind: Literal["label", "group"]
    value: str


class KbRule(LearnedRule):
    kb: str
    target: KbTarget
    match: Literal["threshold", "best"] = "threshold"

    def check(self, report: Report) -> None:
        base = find_knowledge_base(self.kb, report.section(ModelCatalog).kbs)
        if base is None:
            report.at("kb").error(
                f'there is no knowledge base "{self.kb}"', "Add it to global.model_catalog.kbs."
            )
        elif self.target.kind == "group" and self.target.value not in base.groups:
            report.at("target", "value").error(
                f'"{self.kb}" has no group "{self.target.value}"', f"Use one of: {', '.join(base.groups)}."
            )


class PreferenceRule(LearnedRule):
    examples: tuple[str, ...] = ()
    threshold: float = 0


class JailbreakRule(LearnedRule):
    method: Literal["classifier", "model", "contrastive", "hybrid"] = "classifier"
    threshold: Fraction | None = None
    include_history: bool = False
    direction: Literal["request", "response"] = "request"
    jailbreak_patterns: tuple[str, ...] = ()
    benign_patterns: tuple[str, ...] = ()

    def check(self, report: Report) -> None:
        _check_enabled("prompt_guard", report)
        if self.direction == "response":
            report.at("direction").not_built("Checking replies for jailbreaks", guards=True)
        if self.method == "contrastive" and not (self.jailbreak_patterns and self.benign_patterns):
            report.error("a contrastive rule needs examples", "List jailbreak_patterns and benign_patterns.")


class ModelScore(Section):
    model: str
    score: float = 1
    use_reasoning: bool | None = None
    reasoning_effort: str | None = None
    reasoning_description: str = ""


class DomainRule(LearnedRule):
    mmlu_categories: tuple[str, ...] = ()
    model_scores: tuple[ModelScore, ...] = ()

    def check(self, report: Report) -> None:
        _check_enabled("domain_classifier", report)
        catalog = report.section(ModelCatalog)
        labels = {each.casefold().replace("_", " ") for each in (self.name, *self.mmlu_categories)}
        if (
            not catalog.deployments
            and catalog.choice("domain_classifier", {}).is_built_in
            and labels.isdisjoint(DOMAINS)
        ):
            report.warning(
                f'the built-in classifier never answers "{self.name}"',
                f"List some of these under mmlu_categories: {', '.join(DOMAINS)}.",
            )


class FactCheckRule(LearnedRule):
    name: Literal["needs_fact_check", "no_fact_check_needed"]


class UserFeedbackRule(LearnedRule):
    name: Literal["satisfied", "need_clarification", "wrong_answer", "want_different"]


class ModalityRule(LearnedRule):
    name: Literal["AR", "DIFFUSION", "BOTH"]


class PiiRule(LearnedRule):
    threshold: Fraction | None = None
    pii_types_allowed: tuple[str, ...] = ()
    include_history: bool = True

    def check(self, report: Report) -> None:
        _check_enabled("pii_classifier", report)


class Hazard(Section):
    model: str = ""
    labels: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    threshold: Fraction = 0.5


class SafetyRule(LearnedRule):
    model: str = ""
    labels: tuple[str, ...] = ()
    unsafe_labels: tuple[str, ...] = ()
    threshold: Fraction | None = None
    include_history: bool = False
    hazard: Hazard | None = None

    def check(self, report: Report) -> None:
        _check_enabled("safety", report)
        report.findings.named_models.update(it.model for it in (self, self.hazard) if it and it.model)


class ClassifierRule(LearnedRule, ModelFileSettings):
    type: Literal["local", "llm", "sequence_classifier"] = "local"
    model: str = ""
    model_path: Artifact = ""
    labels: tuple[str, ...] = Field(min_length=1)
    instructions: str = ""

    def check(self, report: Report) -> None:
        super().check(report)
        if self.model:
            report.findings.named_models.add(self.model)
        if self.type == "llm" and self.model not in report.section(ModelCatalog).deployments:
            check_external(self.model, report.at("model"))


class LearnedSignals(Section):
    embeddings: tuple[EmbeddingRule, ...] = ()
    complexity: tuple[ComplexityRule, ...] = ()
    reasks: tuple[ReaskRule, ...] = ()
    kb: tuple[KbRule, ...] = ()
    preferences: tuple[PreferenceRule, ...] = ()
    jailbreak: tuple[JailbreakRule, ...] = ()
    domains: tuple[DomainRule, ...] = ()
    fact_check: tuple[FactCheckRule, ...] = ()
    user_feedbacks: tuple[UserFeedbackRule, ...] = ()
    modality: tuple[ModalityRule, ...] = ()
    pii: tuple[PiiRule, ...] = ()
    safety: tuple[SafetyRule, ...] = ()
    classifiers: tuple[ClassifierRule, ...] = ()
