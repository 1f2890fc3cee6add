"""A decision's `algorithm`: how its candidates are ranked."""

from typing import Annotated, Any, Literal

from pydantic import Field

from modelyard.config.report import Report, choices
from modelyard.config.schema.routing.loopers import LOOPERS, LooperSettings
from modelyard.config.schema.section import EMPTY, DocumentPath, Fraction, PartlyBuilt, Section

Factor = Literal["quality", "latency", "cost", "load"]
Amount = Annotated[float, Field(ge=0)]
Percentile = Annotated[int, Field(ge=1, le=100)]

_NOT_BUILT = ("knn", "kmeans", "svm", "mlp", "decision")


class WarmFirstSettings(Section):
    load_preferred: bool = True


class Weights(Section):
    quality: Amount = 0
    latency: Amount = 0
    cost: Amount = 0
    load: Amount = 0


class Slo(Section):
    """0 is no limit."""

    max_ttft_ms: Amount = 0
    max_tpot_ms: Amount = 0
    max_cost_per_1m: Amount = 0
    max_inflight: Amount = 0


class QualityEvidence(PartlyBuilt):
    unbuilt = ("min_coverage",)

    index: str | None = None
    on_missing: Literal["exclude", "disable_quality"] | None = None
    min_score: float | None = None
    min_coverage: float | None = None


class Priority(Section):
    factor: Factor
    tolerance: Amount = 0


class Objective(Section):
    strategy: Literal["weighted", "lexicographic"] = "weighted"
    priorities: tuple[Priority, ...] = ()

    def check(self, report: Report) -> None:
        if self.strategy == "lexicographic" and not self.priorities:
            report.error("a lexicographic objective needs priorities", "List them, such as [{factor: cost}].")


class MultiFactorSettings(Section):
    weights: Weights = EMPTY
    slo: Slo = EMPTY
    latency_percentile: Percentile = 95
    latency_metric: Literal["tpot", "ttft"] | None = None
    expected_output_tokens: Annotated[int, Field(ge=1)] | None = None
    on_no_candidates: Literal["cheapest", "first", "fail"] = "cheapest"
    quality: QualityEvidence = EMPTY
    objective: Objective = EMPTY


class LatencyAwareSettings(Section):
    ttft_percentile: Percentile | None = None
    tpot_percentile: Percentile | None = None
    description: str = ""


class RouterDcSettings(PartlyBuilt):
    unbuilt = ("dimension_size", "use_query_contrastive", "use_model_contrastive")

    temperature: float = Field(default=0.07, gt=0)
    min_similarity: float = 0.3
    use_capabilities: bool = True
    require_descriptions: bool = False
    dimension_size: int | None = None
    use_query_contrastive: bool = False
    use_model_contrastive: bool = False


class AutomixSettings(PartlyBuilt):
    unbuilt = ("verification_threshold", "discount_factor", "max_escalations", "use_logprob_verification")

    cost_quality_tradeoff: Fraction = 0.3
    cost_aware_routing: bool = True
    verification_threshold: float | None = None
    discount_factor: float | None = None
    max_escalations: int | None = None
    use_logprob_verification: bool = False


class HybridSettings(PartlyBuilt):
    unbuilt = ("quality_gap_threshold",)

    experience_weight: Amount = 0.3
    router_dc_weight: Amount = 0.3
    automix_weight: Amount = 0.2
    cost_weight: Amount = 0.2
    normalize_scores: bool = True
    quality_gap_threshold: float | None = None


class PromptSettings(Section):
    model: str
    instructions: str = ""
    timeout_seconds: float = Field(default=10, gt=0)

    def check(self, report: Report) -> None:
        report.at("model").check_model_name(self.model)


class LearnedSettings(Section):
    file: DocumentPath = Field(description="The router that `modelyard route fit` wrote.")
    keep_quality: Fraction = Field(
        default=0.99, description="Spend the least that keeps this share of the best model's score."
    )
    share: Fraction | None = Field(
        default=None, description="In place of keep_quality: the share of requests that the best model gets."
    )
    cost: Fraction | None = Field(
        default=None, description="In place of keep_quality: spend this share of what the best model would."
    )

    def check(self, report: Report) -> None:
        aims = [key for key in ("keep_quality", "share", "cost") if key in self.model_fields_set]
        if len(aims := [key for key in aims if getattr(self, key) is not None]) > 1:
            report.at(aims[1]).error(f"{aims[0]} and {aims[1]} cannot both be met", "Keep one of them.")
        if not self.file.is_file():
            report.at("file").error(f"there is no file {self.file}", "Make it with `modelyard route fit`.")


class ModelSelection(PartlyBuilt):
    """`global.router.model_selection`: settings for the decisions that set none of their own."""

    unbuilt = ("method", "ml", "momentum")

    enabled: bool = True
    router_dc: RouterDcSettings = EMPTY
    automix: AutomixSettings = EMPTY
    hybrid: HybridSettings = EMPTY
    method: str = ""
    ml: dict[str, Any] | None = None
    momentum: dict[str, Any] | None = None

    def check(self, report: Report) -> None:
        super().check(report)
        if not self.enabled:
            report.at("enabled").not_built("Switching off the decisions' algorithms")


class SelectorSettings(Section):
    """The list of selectors, each with its settings. `routing/selection/table.py` has the implementations."""

    warm_first: WarmFirstSettings | None = None
    multi_factor: MultiFactorSettings | None = None
    latency_aware: LatencyAwareSettings | None = None
    router_dc: RouterDcSettings | None = None
    automix: AutomixSettings | None = None
    hybrid: HybridSettings | None = None
    prompt: PromptSettings | None = None
    learned: LearnedSettings | None = Field(
        default=None, description="Ranks by each model's predicted score and cost for the prompt."
    )


SELECTORS = ("static", *SelectorSettings.model_fields)


class Algorithm(SelectorSettings, LooperSettings):
    type: str = Field(default="static", json_schema_extra={"enum": [*SELECTORS, *LOOPERS, *_NOT_BUILT]})
    minimum_candidates: int = Field(default=1, ge=0)
    on_error: Literal["fallback", "skip", "fail"] = "fallback"
    decision: dict[str, Any] | None = None

    def check(self, report: Report) -> None:
        if self.type in LOOPERS:
            if self.lacks_settings(self.type):
                report.at(self.type).error(f"the {self.type} algorithm needs its settings", "Add them.")
        elif self.type in _NOT_BUILT:
            report.at("type").not_built(f"The {self.type} algorithm")
        elif self.type not in SELECTORS:
            remedy = choices(self.type, [*SELECTORS, *LOOPERS])
            report.at("type").strict(f'there is no algorithm "{self.type}"', remedy)
        elif self.type == "prompt" and self.prompt is None:
            report.error("the prompt algorithm needs a model to ask", "Add prompt: {model: NAME}.")
        elif self.type == "learned" and self.learned is None:
            report.error("the learned algorithm needs a fitted router", "Add learned: {file: FILE}.")
        read = (self.type, "router_dc", "automix") if self.type == "hybrid" else (self.type,)
        for other in (*SELECTORS, *LOOPERS):
            if other not in read and getattr(self, other, None) is not None:
                report.at(other).warning(f"the algorithm is {self.type}, so this has no effect", "Remove it.")
