"""The algorithms that make several model calls for one answer."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from modelyard.config.report import Report, choices
from modelyard.config.schema.routing.graphs import MOST_CALLS, Graph, SignalName, TemplateText
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.schema.section import EMPTY, Fraction, Section, Switch


class Looper(Section):
    """In every looper's limits, 0 means no limit."""

    on_error: Literal["skip", "fail"] = "skip"

    def named_models(self) -> list[str | None]:
        return []

    def check(self, report: Report) -> None:
        for name in dict.fromkeys(filter(None, self.named_models())):
            report.check_model_name(name)


class HybridWeights(Section):
    logprob_weight: NonNegativeFloat = 0.5
    margin_weight: NonNegativeFloat = 0.5

    def check(self, report: Report) -> None:
        if not self.logprob_weight + self.margin_weight:
            report.error("both weights are 0", "Raise one.")


class ConfidenceSettings(Looper):
    confidence_method: Literal["avg_logprob", "margin", "hybrid", "self_verify", "automix_entailment"] = (
        "avg_logprob"
    )
    threshold: float | None = Field(default=None, le=1)  # below 0, a mean log probability
    hybrid_weights: HybridWeights = EMPTY
    escalation_order: Literal["size", "small_to_large", "declared", "cost", "automix"] = "size"
    cost_quality_tradeoff: Fraction = 0.3
    token_filter: Literal["all", "tool_call_args"] = "all"
    verifier_server_url: str = ""
    verifier_timeout_seconds: NonNegativeFloat = 0

    def check(self, report: Report) -> None:
        if self.confidence_method == "automix_entailment":
            report.at("confidence_method").warning(
                "an entailment server is not supported, so each model grades itself", "Write self_verify."
            )
        if self.verifier_server_url or self.verifier_timeout_seconds:
            report.at("verifier_server_url").not_built("A verifier server")
        if self.confidence_method == "avg_logprob" and not self.threshold:
            report.warning("with no threshold, the first answer always passes", "Add one, such as 0.8.")
        elif self.confidence_method != "avg_logprob" and (self.threshold or 0) < 0:
            report.at("threshold").error("only avg_logprob takes a negative threshold", "Write 0 to 1.")


class RatingsSettings(Looper):
    max_concurrent: NonNegativeInt = 0


class SamplingSettings(Section):
    temperature: NonNegativeFloat | None = None
    max_completion_tokens: NonNegativeInt = 0


class Rounds(Looper, SamplingSettings):
    max_concurrent: NonNegativeInt = 0
    round_timeout_seconds: NonNegativeFloat = 0
    min_successful_responses: NonNegativeInt = 0
    include_intermediate_responses: bool = False


class RemomSettings(Rounds):
    breadth_schedule: tuple[PositiveInt, ...] = Field(min_length=1)
    model_distribution: Literal["weighted", "equal", "round_robin", "first_only"] = "weighted"
    temperature: NonNegativeFloat | None = 1.0
    compaction_strategy: Literal["full", "last_n_tokens"] = "full"
    compaction_tokens: PositiveInt = 1000
    synthesis_model: str | None = None
    synthesis_template: TemplateText = ""
    shuffle_seed: int = 42
    include_reasoning: bool = False
    max_responses_per_round: NonNegativeInt = 0  # limits only what the reply includes

    def named_models(self) -> list[str | None]:
        return [self.synthesis_model]

    def check(self, report: Report) -> None:
        super().check(report)
        if sum(self.breadth_schedule) >= MOST_CALLS:
            report.at("breadth_schedule").error(f"a graph makes at most {MOST_CALLS} calls", "Lower these.")


class AnalysisOverride(SamplingSettings):
    model: str

    def check(self, report: Report) -> None:
        report.at("model").check_model_name(self.model)


class FusionSettings(Rounds):
    model: str | None = None
    analysis_models: tuple[str, ...] = Field(default=(), max_length=MOST_CALLS - 2)
    analysis_mode: Literal["separate", "one_call", "none"] = "separate"
    analysis_overrides: tuple[AnalysisOverride, ...] = ()
    analysis_template: TemplateText = ""
    synthesis_template: TemplateText = ""
    include_analysis: bool = False
    quorum_failure_policy: Literal["fail", "fallback"] = "fail"
    quorum_fallback_target: str | None = None
    judge_prompt_version: str = "fusion-v1"
    grounding: Switch | None = None

    def named_models(self) -> list[str | None]:
        return [*self.analysis_models, self.model, self.quorum_fallback_target]

    def check(self, report: Report) -> None:
        super().check(report)
        if (self.quorum_failure_policy == "fallback") != bool(self.quorum_fallback_target):
            report.error(
                "quorum_failure_policy: fallback and quorum_fallback_target go together",
                "Set both or neither.",
            )
        if self.judge_prompt_version != "fusion-v1":
            report.at("judge_prompt_version").not_built("Another version of the judge's prompt")
        if self.analysis_mode != "separate" and (self.analysis_template or self.include_analysis):
            report.at("analysis_mode").warning("there is no analysis to prompt or include", "Write separate.")


class Role(Section):
    name: str
    models: tuple[str, ...] = Field(min_length=1)
    prompt: str = ""
    access_list: tuple[str, ...] | None = None  # the earlier roles that it sees; all, if not set


class Planner(Section):
    model: str | None = None
    max_completion_tokens: NonNegativeInt = 0


class Final(Section):
    model: str | None = None
    prompt: str = ""


class WorkflowsSettings(Rounds):
    on_error: Literal["skip", "fail"] = "fail"
    mode: Literal["static", "dynamic"] = "static"
    template: str = "micro_agent"
    roles: tuple[Role, ...] = ()
    final: Final = EMPTY
    planner: Planner = EMPTY
    max_steps: PositiveInt = 3
    max_parallel: PositiveInt = 2

    def named_models(self) -> list[str | None]:
        return [*(name for role in self.roles for name in role.models), self.planner.model, self.final.model]

    def check(self, report: Report) -> None:
        super().check(report)
        if self.template != "micro_agent":
            report.at("template").not_built("A workflow template other than micro_agent")
        if self.mode == "static" and not self.roles:
            report.error("a static workflow needs roles", "Add them, or write mode: dynamic.")
        for key in ("planner", "max_steps") if self.mode == "static" else ("roles",):
            if key in self.model_fields_set:
                report.at(key).warning(f"a {self.mode} workflow does not read this", "Remove it.")
        for index, role in enumerate(self.roles):
            earlier = [each.name for each in self.roles[:index]]
            if role.name in earlier:
                report.at("roles", index, "name").error(f'"{role.name}" is used twice', "Rename one.")
            for name in role.access_list or ():
                if name not in earlier:
                    report.at("roles", index, "access_list").error(
                        f'no earlier role is named "{name}"', choices(name, earlier)
                    )


class LooperSettings(Section):
    """The list of loopers, each with its settings in a decision's `algorithm`."""

    confidence: ConfidenceSettings | None = None
    ratings: RatingsSettings | None = None
    remom: RemomSettings | None = None
    fusion: FusionSettings | None = None
    workflows: WorkflowsSettings | None = None
    graph: Graph | None = None

    def named_refs(self, kind: str) -> tuple[ModelRef, ...]:
        """The models that the looper's settings name, used when the decision has no modelRefs."""
        settings = getattr(self, kind) if kind in LOOPERS else None
        names = dict.fromkeys(filter(None, settings.named_models() if settings else ()))
        return tuple(ModelRef(model=name) for name in names)

    def signals_read(self) -> list[SignalName]:
        return [test.signal for test in self.graph.tests() if test.signal] if self.graph else []

    def lacks_settings(self, kind: str) -> bool:
        return kind in ("remom", "workflows", "graph") and getattr(self, kind) is None


LOOPERS = tuple(LooperSettings.model_fields)


class LooperNames(Section):
    model_names: tuple[str, ...] | None = None


class FlowState(Section):
    store_backend: str = "memory"
    ttl_seconds: PositiveInt = 1800
    file: dict[str, Any] | None = None
    redis: dict[str, Any] | None = Field(default=None, repr=False)

    def check(self, report: Report) -> None:
        if self.store_backend != "memory":
            report.at("store_backend").warning(
                f"{self.store_backend} is not supported: paused workflows are kept in memory", "Remove it."
            )


class FlowNames(LooperNames):
    state: FlowState = EMPTY


class LooperDefaults(Section):
    """`global.integrations.looper`. It switches nothing on: a decision's algorithm does."""

    timeout_seconds: NonNegativeFloat = 0
    remom: LooperNames = EMPTY
    fusion: LooperNames = EMPTY
    flow: FlowNames = EMPTY
    # These describe a loop back through Envoy, which calls do not take here.
    endpoint: str = ""
    grpc_max_msg_size_mb: float = 0
    max_response_bytes_mb: float = 0
    retry_count: int = 0
    headers: dict[str, Any] = Field(default_factory=dict, repr=False)

    def model_names(self) -> dict[str, str]:
        """The names that route among the decisions of one algorithm, each with that algorithm."""
        kinds = (("remom", "remom"), ("fusion", "fusion"), ("flow", "workflows"))
        return {
            name: algorithm
            for key, algorithm in kinds
            for name in getattr(self, key).model_names or [f"vllm-sr/{key}"]
        }

    def check(self, report: Report) -> None:
        for key, remedy in (
            ("endpoint", "Remove it."),
            ("grpc_max_msg_size_mb", "Remove it."),
            ("max_response_bytes_mb", "Remove it."),
            ("retry_count", "Set it in the decision's reliability."),
            ("headers", "Use the decision's header_mutation plugin."),
        ):
            if getattr(self, key):
                report.at(key).warning("loopers call backends directly, so this has no effect", remedy)
