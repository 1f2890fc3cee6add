"""The rule lists of `routing.signals` that need a model."""

from typing import Annotated, Literal

from pydantic import AliasChoices, Field

from modelyard.config.report import Report
from modelyard.config.schema.routing.conditions import Condition
from modelyard.config.schema.routing.knowledge_bases import PrototypeScoring, find_knowledge_base
from modelyard.config.schema.section import Fraction, NoEffect, Section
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
    """The name by which conditions refer to this rule."""
    description: str = ""
    """A note for people. `preferences` rules also match against it, and `classifiers` rules use it in place
    of missing `instructions`."""


class Phrases(Section):
    candidates: tuple[str, ...] = ()
    """Example phrases to compare the request with."""
    image_candidates: tuple[str, ...] = ()
    """Example images. Not supported: setting it gives a warning."""

    def check(self, report: Report) -> None:
        if self.image_candidates:
            report.at("image_candidates").not_built("Comparing images")
        elif not self.candidates:
            report.error("there are no candidates to compare with", "List some example phrases.")


class EmbeddingRule(LearnedRule, Phrases):
    threshold: float
    """The similarity at which the rule matches. With the built-in embedder, about one unrelated prompt in 300
    passes 0.75."""
    aggregation_method: Literal["max", "any", "mean"] = Field(
        default="max", validation_alias=AliasChoices("aggregation_method", "aggregationMethod")
    )
    """`max` and `any` go by the nearest phrases. `mean` averages over all of them."""
    negative_candidates: tuple[str, ...] = ()
    """Counter-examples. The request's similarity to them is subtracted."""
    negative_image_candidates: tuple[str, ...] = ()
    """Counter-example images. Not supported: setting it gives a warning."""
    query_modality: Literal["text", "image", "audio"] = "text"
    """Only `text` is supported. With any other value the rule never matches, and gives a warning."""
    prototype_scoring: PrototypeScoring | None = None
    """How this rule's phrases are scored."""

    def check(self, report: Report) -> None:
        super().check(report)
        if self.query_modality != "text":
            report.at("query_modality").not_built(f"Embedding {self.query_modality}")
        if self.negative_image_candidates:
            report.at("negative_image_candidates").not_built("Comparing images")


class ComplexityRule(LearnedRule):
    hard: Phrases | None = None
    """Examples of hard requests. The margin is the similarity to these minus that to the easy ones. Required
    unless a model scores complexity."""
    easy: Phrases | None = None
    """Examples of easy requests. Required unless a model scores complexity."""
    threshold: float = Field(default=0.1, ge=0)
    """A margin above this is `hard`, one below its negative is `easy`, and the rest are `medium`."""
    hard_above: float | None = None
    """The margin above which a request is `hard`. Default: `threshold`."""
    easy_below: float | None = None
    """The margin below which a request is `easy`. Default: the negative of `threshold`."""
    hard_below: float | None = None
    """For a model whose low scores mean hard, the score below which a request is `hard`. It needs
    `easy_above`."""
    easy_above: float | None = None
    """For a model whose high scores mean easy, the score above which a request is `easy`. It needs
    `hard_below`."""
    composer: Condition | None = None
    """A condition on other signals that must also hold for this rule to match."""
    prototype_scoring: PrototypeScoring | None = None
    """How this rule's phrases are scored. Default: as `global.model_catalog.modules.complexity` says."""


class ReaskRule(LearnedRule):
    threshold: float = 0.8
    """How similar each earlier turn must be to the latest."""
    lookback_turns: int = Field(default=1, ge=1, le=32)
    """How many user turns in a row before the latest must be that similar. Of the rules that pass, only those
    with the longest streak match."""


class KbTarget(Section):
    kind: Literal["label", "group"]
    """Whether `value` names one label or a group of labels."""
    value: str
    """The name of the label or group in the knowledge base."""


class KbRule(LearnedRule):
    kb: str
    """The knowledge base: one under `global.model_catalog.kbs`, or the built-in `privacy_kb` or `mmlu_kb`."""
    target: KbTarget
    """The label or group to look for."""
    match: Literal["threshold", "best"] = "threshold"
    """The rule matches when one of the target's labels passes its threshold, or with `best`, when it scores
    highest of all labels."""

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
    """Requests that show this preference."""
    threshold: float = 0
    """The similarity that the rule needs, besides being the closest."""


class JailbreakRule(LearnedRule):
    method: Literal["classifier", "model", "contrastive", "hybrid"] = "classifier"
    """`classifier` (or `model`) scores each sentence with the jailbreak model. `contrastive` compares it with
    the two lists of patterns. `hybrid` matches if either does."""
    threshold: Fraction | None = None
    """The probability of an attack at which the rule matches; default: the module's, else 0.7. For
    `contrastive`, how much nearer a sentence must be to an attack than to a benign pattern; default: 0.1."""
    include_history: bool = False
    """Read all text in the request, including system text, earlier turns and tool results. Otherwise only the
    last user turn is read."""
    direction: Literal["request", "response"] = "request"
    """Only requests are checked. `response` is not supported, and is an error."""
    jailbreak_patterns: tuple[str, ...] = ()
    """Examples of attacks, for `contrastive` and `hybrid`."""
    benign_patterns: tuple[str, ...] = ()
    """Examples of harmless requests, for `contrastive` and `hybrid`."""

    def check(self, report: Report) -> None:
        _check_enabled("prompt_guard", report)
        if self.direction == "response":
            report.at("direction").not_built("Checking replies for jailbreaks", guards=True)
        if self.method == "contrastive" and not (self.jailbreak_patterns and self.benign_patterns):
            report.error("a contrastive rule needs examples", "List jailbreak_patterns and benign_patterns.")


class ModelScore(Section):
    model: str
    """One of the decision's models."""
    score: float = 1
    """The highest score is ranked first. A model that is not listed scores 1."""
    use_reasoning: Annotated[bool | None, NoEffect("Set it in the decision's modelRefs.")] = None
    """Has no effect, and gives a warning. Set it in the decision's `modelRefs`."""
    reasoning_effort: Annotated[str | None, NoEffect("Set it in the decision's modelRefs.")] = None
    """Has no effect, and gives a warning. Set it in the decision's `modelRefs`."""
    reasoning_description: str = ""
    """A note for people who read the config."""


class DomainRule(LearnedRule):
    mmlu_categories: tuple[str, ...] = ()
    """The subjects that match, besides the rule's own name. The built-in ones are biology, business,
    chemistry, computer science, economics, engineering, health, history, law, math, other, philosophy,
    physics and psychology."""
    model_scores: tuple[ModelScore, ...] = ()
    """Scores that rank the models of a `static` decision with the same name as this rule."""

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
    """The verdict that this rule matches."""


class UserFeedbackRule(LearnedRule):
    name: Literal["satisfied", "need_clarification", "wrong_answer", "want_different"]
    """The reaction that this rule matches."""


class ModalityRule(LearnedRule):
    name: Literal["AR", "DIFFUSION", "BOTH"]
    """What the request must want: text (`AR`), an image (`DIFFUSION`) or both."""


class PiiRule(LearnedRule):
    threshold: Fraction | None = None
    """The confidence at which a finding counts. Default: the module's, else 0.9."""
    pii_types_allowed: tuple[str, ...] = ()
    """Types that do not make the rule match, such as `EMAIL_ADDRESS`, `PERSON`, `GPE` or `ORGANIZATION`. For
    a `private_only` decision, `ATTACHMENT` lets through files that cannot be read as text."""
    include_history: bool = True
    """Read all text in the request, including system text, earlier turns and tool results. With false, only
    the last user turn is read."""

    def check(self, report: Report) -> None:
        _check_enabled("pii_classifier", report)


class Hazard(Section):
    model: str = ""
    """The deployment or model that names hazards. Default: `global.model_catalog.system.hazard`, else the
    built-in one."""
    labels: tuple[str, ...] = ()
    """The labels that a chat model chooses from. Default: `safe` and the categories."""
    categories: tuple[str, ...] = ()
    """The hazards to look for. The built-in ones are `violence`, `criminal_activity`, `sexual_content`,
    `child_exploitation`, `hate`, `harassment_abuse`, `regulated_substances`, `weapons`, `self_harm`,
    `privacy` and `misinformation`; and `specialized_advice`, which alone is not counted as unsafe."""
    threshold: Fraction = 0.5
    """The probability at which a hazard counts as found."""


class SafetyRule(LearnedRule):
    model: str = ""
    """The deployment, external model or gateway model that judges. Default: that of the `safety` task."""
    labels: tuple[str, ...] = ()
    """The labels that a chat model chooses from. Default: `safe` and `unsafe`."""
    unsafe_labels: tuple[str, ...] = ()
    """For your own model, the labels that mean harm. Default: the module's `positive_labels`."""
    threshold: Fraction | None = None
    """The probability of harm, in any sentence, at which the rule matches. Default: the module's, else
    0.5."""
    include_history: bool = False
    """Read all text in the request, including system text, earlier turns and tool results. Otherwise only the
    last user turn is read."""
    hazard: Hazard | None = None
    """Kinds of harm, one of which must also be found for the rule to match."""

    def check(self, report: Report) -> None:
        _check_enabled("safety", report)
        report.findings.named_models.update(it.model for it in (self, self.hazard) if it and it.model)


class ClassifierRule(LearnedRule, ModelFileSettings):
    type: Literal["local", "llm", "sequence_classifier"] = "local"
    """`llm` asks the chat model in `model` for a label. The other values use a classifier model."""
    model: str = ""
    """The deployment, external model or gateway model that classifies."""
    model_path: Artifact = ""
    """A folder or Hugging Face repository with an ONNX classifier. With no model named, the built-in one that
    has these labels is used."""
    labels: tuple[str, ...] = Field(min_length=1)
    """The labels to score. A condition tests one with `label` and `predicate`."""
    instructions: str = ""
    """What a chat model is told about how to choose a label."""

    def check(self, report: Report) -> None:
        super().check(report)
        if self.model:
            report.findings.named_models.add(self.model)
        if self.type == "llm" and self.model not in report.section(ModelCatalog).deployments:
            check_external(self.model, report.at("model"))


class LearnedSignals(Section):
    embeddings: tuple[EmbeddingRule, ...] = ()
    """Rules that match requests similar in meaning to example phrases. Condition type: `embedding`."""
    complexity: tuple[ComplexityRule, ...] = ()
    """Rules that grade a request's difficulty. Condition type: `complexity`, with the name `RULE:hard`,
    `RULE:medium` or `RULE:easy`."""
    reasks: tuple[ReaskRule, ...] = ()
    """Rules that match when the user asks the same thing again. Condition type: `reask`."""
    kb: tuple[KbRule, ...] = ()
    """Rules that match a label or group of a knowledge base. Condition type: `kb`."""
    preferences: tuple[PreferenceRule, ...] = ()
    """Rules of which only the one closest to the request matches. Condition type: `preference`."""
    jailbreak: tuple[JailbreakRule, ...] = ()
    """Guards that match jailbreaks and prompt injection. Condition type: `jailbreak`."""
    domains: tuple[DomainRule, ...] = ()
    """Rules that match the request's likeliest subject. Condition type: `domain`."""
    fact_check: tuple[FactCheckRule, ...] = ()
    """Rules that match by whether the answer will state facts that could be checked. Condition type:
    `fact_check`."""
    user_feedbacks: tuple[UserFeedbackRule, ...] = ()
    """Rules that match the user's reaction to the previous answer. Condition type: `user_feedback`."""
    modality: tuple[ModalityRule, ...] = ()
    """Rules that match by whether the request asks for text, an image or both. Condition type: `modality`."""
    pii: tuple[PiiRule, ...] = ()
    """Guards that match personal data and credentials. Condition type: `pii`."""
    safety: tuple[SafetyRule, ...] = ()
    """Guards that match harmful requests. Condition type: `safety`."""
    classifiers: tuple[ClassifierRule, ...] = ()
    """Rules that score your own labels with a classifier or a chat model. Condition type: `classifier`."""
