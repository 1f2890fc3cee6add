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
    """When another model answers, load the first listed one in the background. If a local model answers, the
    load starts afterwards."""


class Weights(Section):
    quality: Amount = 0
    """The weight of the model's quality index."""
    latency: Amount = 0
    """The weight of measured latency, which includes the wait for a local model's queue and load."""
    cost: Amount = 0
    """The weight of the request's estimated cost."""
    load: Amount = 0
    """The weight of the number of requests in flight."""


class Slo(Section):
    """0 is no limit."""

    max_ttft_ms: Amount = 0
    """The longest time to the first token, including any wait for a queue or load; 0 is no limit."""
    max_tpot_ms: Amount = 0
    """The longest time for each output token; 0 is no limit."""
    max_cost_per_1m: Amount = 0
    """The highest price of a million input tokens; 0 is no limit."""
    max_inflight: Amount = 0
    """The most requests that a model may have in flight; 0 is no limit."""


class QualityEvidence(PartlyBuilt):
    unbuilt = ("min_coverage",)

    index: str | None = None
    """The ID of the quality index to read, such as `vllm-sr/coding@1.0.0`. Default: the index that rates the
    most candidates."""
    on_missing: Literal["exclude", "disable_quality"] | None = None
    """When a model has no rating, `exclude` drops it, and `disable_quality` ignores quality for all. Unset,
    it stays a candidate."""
    min_score: float | None = None
    """Drop models that are rated below this. The built-in indices run from 0 to 100."""
    min_coverage: float | None = None
    """Not supported: setting it gives a warning."""


class Priority(Section):
    factor: Factor
    """What to compare at this step."""
    tolerance: Amount = 0
    """Models within this share of the best value tie, and the next priority decides. 0.1 is 10%."""


class Objective(Section):
    strategy: Literal["weighted", "lexicographic"] = "weighted"
    """`weighted` blends the factors by `weights`. `lexicographic` compares them one at a time."""
    priorities: tuple[Priority, ...] = ()
    """For `lexicographic`, the factors in order of importance."""

    def check(self, report: Report) -> None:
        if self.strategy == "lexicographic" and not self.priorities:
            report.error("a lexicographic objective needs priorities", "List them, such as [{factor: cost}].")


class MultiFactorSettings(Section):
    weights: Weights = EMPTY
    """How much each factor counts. With none set they count equally; once one is set, the others are 0."""
    slo: Slo = EMPTY
    """Limits that drop a model, also as a fallback. Its measured times are forgotten after 5 minutes without
    an answer, so that it is tried again."""
    latency_percentile: Percentile = 95
    """The percentile of recent times used for ranking and for the limits in `slo`."""
    latency_metric: Literal["tpot", "ttft"] | None = None
    """Rank by time per output token (`tpot`) or time to the first token (`ttft`). Default: `tpot`, once it
    has been measured."""
    expected_output_tokens: Annotated[int, Field(ge=1)] | None = None
    """The length of answer to assume when estimating cost and latency. A request's lower cap is used
    instead."""
    on_no_candidates: Literal["cheapest", "first", "fail"] = "cheapest"
    """When every model is dropped, take the cheapest, take the first listed, or answer 503."""
    quality: QualityEvidence = EMPTY
    """Which rating stands for quality, and the least that a model needs."""
    objective: Objective = EMPTY
    """Whether the factors are blended or compared in order."""


class LatencyAwareSettings(Section):
    ttft_percentile: Percentile | None = None
    """Compare this percentile of the time to the first token. With neither percentile set, both are 95."""
    tpot_percentile: Percentile | None = None
    """Compare this percentile of the time per output token. With neither percentile set, both are 95."""
    description: str = ""
    """A note for people who read the config."""


class RouterDcSettings(PartlyBuilt):
    unbuilt = ("dimension_size", "use_query_contrastive", "use_model_contrastive")

    temperature: float = Field(default=0.07, gt=0)
    """The softmax temperature that turns similarities into scores. A lower one favours the best match more,
    which matters in `hybrid`."""
    min_similarity: float = 0.3
    """Models whose description is less similar to the request than this rank last."""
    use_capabilities: bool = True
    """Add the card's capabilities and tags to its description."""
    require_descriptions: bool = False
    """Refuse the config if a candidate's card has no description."""
    dimension_size: int | None = None
    """Not supported: setting it gives a warning."""
    use_query_contrastive: bool = False
    """Not supported: enabling it gives a warning."""
    use_model_contrastive: bool = False
    """Not supported: enabling it gives a warning."""


class AutomixSettings(PartlyBuilt):
    unbuilt = ("verification_threshold", "discount_factor", "max_escalations", "use_logprob_verification")

    cost_quality_tradeoff: Fraction = 0.3
    """How much cost counts. A model scores its quality from 0 to 1, minus this times its cost as a share of
    the dearest candidate's."""
    cost_aware_routing: bool = True
    """With false, models are ranked by quality alone."""
    verification_threshold: float | None = None
    """Not supported: setting it gives a warning."""
    discount_factor: float | None = None
    """Not supported: setting it gives a warning."""
    max_escalations: int | None = None
    """Not supported: setting it gives a warning."""
    use_logprob_verification: bool = False
    """Not supported: enabling it gives a warning."""


class HybridSettings(PartlyBuilt):
    unbuilt = ("quality_gap_threshold",)

    experience_weight: Amount = 0.3
    """The weight of the model's quality rating."""
    router_dc_weight: Amount = 0.3
    """The weight of the `router_dc` score. With 0, no embedder is needed."""
    automix_weight: Amount = 0.2
    """The weight of the `automix` score."""
    cost_weight: Amount = 0.2
    """The weight of a low cost."""
    normalize_scores: bool = True
    """Rescale each score to run from 0 to 1 across the candidates before weighting it."""
    quality_gap_threshold: float | None = None
    """Not supported: setting it gives a warning."""


class PromptSettings(Section):
    model: str
    """The model that is asked to choose. It sees the request, and each candidate's name and description."""
    instructions: str = ""
    """Your guidance on how to choose."""
    timeout_seconds: float = Field(default=10, gt=0)
    """The time limit for the choice. The default does not apply to a local model."""

    def check(self, report: Report) -> None:
        report.at("model").check_model_name(self.model)


class LearnedSettings(Section):
    file: DocumentPath
    """The router file that `modelyard route fit` wrote. It is reloaded when it changes."""
    keep_quality: Fraction = 0.99
    """Spend the least that keeps this share of the best model's score."""
    share: Fraction | None = None
    """In place of `keep_quality`: the share of requests that the best model gets."""
    cost: Fraction | None = None
    """In place of `keep_quality`: spend this share of what the best model alone would."""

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
    """Decisions' algorithms always run. Setting this to false gives a warning."""
    router_dc: RouterDcSettings = EMPTY
    """The `router_dc` settings of decisions that have none of their own."""
    automix: AutomixSettings = EMPTY
    """The `automix` settings of decisions that have none of their own."""
    hybrid: HybridSettings = EMPTY
    """The `hybrid` settings of decisions that have none of their own."""
    method: str = ""
    """A default algorithm. Not supported: setting it gives a warning."""
    ml: dict[str, Any] | None = None
    """Settings of trained selectors. Not supported: setting it gives a warning. Use the `learned`
    algorithm."""
    momentum: dict[str, Any] | None = None
    """Not supported: setting it gives a warning."""

    def check(self, report: Report) -> None:
        super().check(report)
        if not self.enabled:
            report.at("enabled").not_built("Switching off the decisions' algorithms")


class SelectorSettings(Section):
    """The list of selectors, each with its settings. `routing/selection/table.py` has the implementations."""

    warm_first: WarmFirstSettings | None = None
    """Settings for preferring the first model that is already loaded. A provider's model always counts as
    loaded."""
    multi_factor: MultiFactorSettings | None = None
    """Settings for ranking by quality, latency, cost and load together."""
    latency_aware: LatencyAwareSettings | None = None
    """Settings for preferring the fastest model over its last 256 replies. A model that has given none comes
    last."""
    router_dc: RouterDcSettings | None = None
    """Settings for preferring the model whose card's description is most like the request."""
    automix: AutomixSettings | None = None
    """Settings for ranking by quality minus a share of the cost."""
    hybrid: HybridSettings | None = None
    """Settings for ranking by a blend of quality, `router_dc`, `automix` and cost."""
    prompt: PromptSettings | None = None
    """Settings for letting another model choose."""
    learned: LearnedSettings | None = None
    """Settings for ranking by a fitted router's prediction of each model's score and cost for the prompt."""


SELECTORS = ("static", *SelectorSettings.model_fields)


class Algorithm(SelectorSettings, LooperSettings):
    type: str = Field(default="static", json_schema_extra={"enum": [*SELECTORS, *LOOPERS, *_NOT_BUILT]})
    """The selector or looper to use; its settings go under the key of the same name. `static` takes the first
    model listed, or shares requests by `weight`. `knn`, `kmeans`, `svm`, `mlp` and `decision` are not
    supported: they act as `static`, with a warning."""
    minimum_candidates: int = Field(default=1, ge=0)
    """Answer 503 if fewer models than this qualify for the request."""
    on_error: Literal["fallback", "skip", "fail"] = "fallback"
    """When a selector fails, `fail` returns an error and the others take the first model. For a looper,
    `skip` or `fail` is the default of its own `on_error`."""
    decision: dict[str, Any] | None = None
    """Settings of the `decision` algorithm, which is not supported."""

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
