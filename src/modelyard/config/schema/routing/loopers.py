"""The algorithms that make several model calls for one answer."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from modelyard.config.report import Report, choices
from modelyard.config.schema.routing.graphs import MOST_CALLS, Graph, SignalName, TemplateText
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.schema.section import EMPTY, Fraction, NoEffect, Section, Switch


class Looper(Section):
    """In every looper's limits, 0 means no limit."""

    on_error: Literal["skip", "fail"] = "skip"
    """When a call fails, `skip` goes on without it and `fail` fails the request."""

    def named_models(self) -> list[str | None]:
        return []

    def check(self, report: Report) -> None:
        for name in dict.fromkeys(filter(None, self.named_models())):
            report.check_model_name(name)


class HybridWeights(Section):
    logprob_weight: NonNegativeFloat = 0.5
    """The weight of the `avg_logprob` confidence."""
    margin_weight: NonNegativeFloat = 0.5
    """The weight of the `margin` confidence."""

    def check(self, report: Report) -> None:
        if not self.logprob_weight + self.margin_weight:
            report.error("both weights are 0", "Raise one.")


class ConfidenceSettings(Looper):
    confidence_method: Literal["avg_logprob", "margin", "hybrid", "self_verify", "automix_entailment"] = (
        "avg_logprob"
    )
    """`avg_logprob` is (mean log probability + 3) / 3. `margin` is 1 - exp(-mean gap between the two
    likeliest tokens / 3). `hybrid` blends both. `self_verify` has the model grade itself in a second call;
    use it for backends that give no log probabilities. `automix_entailment` acts as `self_verify`, with a
    warning."""
    threshold: float | None = Field(default=None, le=1)
    """The confidence that an answer needs. Default: 0.5 for `margin` and `hybrid`, and 0.7 for `self_verify`.
    For `avg_logprob`, unset lets every answer pass, and a negative value is compared with the mean log
    probability itself."""
    hybrid_weights: HybridWeights = EMPTY
    """How the `hybrid` method blends its two measures."""
    escalation_order: Literal["size", "small_to_large", "declared", "cost", "automix"] = "size"
    """The order of asking: by the cards' `param_size` (`size` or `small_to_large`), as listed (`declared`),
    by price (`cost`), or by size against price (`automix`)."""
    cost_quality_tradeoff: Fraction = 0.3
    """For the `automix` order, how much price counts against size."""
    token_filter: Literal["all", "tool_call_args"] = "all"
    """`tool_call_args` scores a tool call by its arguments alone."""
    verifier_server_url: str = ""
    """A separate verifier server. Not supported: setting it gives a warning."""
    verifier_timeout_seconds: NonNegativeFloat = 0
    """The timeout of a verifier server. Not supported: setting it gives a warning."""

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
    """How many models are asked at once; 0 is all."""


class SamplingSettings(Section):
    temperature: NonNegativeFloat | None = None
    """The sampling temperature of the calls. Unset, the request's own applies."""
    max_completion_tokens: NonNegativeInt = 0
    """The output cap of the calls, in tokens; 0 sets none of its own."""


class Rounds(Looper, SamplingSettings):
    max_concurrent: NonNegativeInt = 0
    """How many calls of a round run at once; 0 is all."""
    round_timeout_seconds: NonNegativeFloat = 0
    """How long a round waits for its calls; 0 is no limit."""
    min_successful_responses: NonNegativeInt = 0
    """End a round once it has this many answers, and cancel its other calls. With fewer, `fusion` and
    `workflows` fail. With 0, a round waits for every call; `fusion` then needs all the answers, and the
    others need one."""
    include_intermediate_responses: bool = False
    """Give the client the earlier answers, as the reply's reasoning."""


class RemomSettings(Rounds):
    breadth_schedule: tuple[PositiveInt, ...] = Field(min_length=1)
    """The number of calls in each round. `[3, 2]` makes three calls, then two that see those answers, then
    one that writes the reply."""
    model_distribution: Literal["weighted", "equal", "round_robin", "first_only"] = "weighted"
    """How a round's calls are shared among the models: by the weights in `modelRefs`, equally, in turn, or
    all to the first."""
    temperature: NonNegativeFloat | None = 1.0
    """The sampling temperature of the calls."""
    compaction_strategy: Literal["full", "last_n_tokens"] = "full"
    """Whether later rounds see each earlier answer whole, or only its end."""
    compaction_tokens: PositiveInt = 1000
    """For `last_n_tokens`, about how many tokens of each answer are kept."""
    synthesis_model: str | None = None
    """The model of the last call, which writes the reply. Default: the first of the decision's models."""
    synthesis_template: TemplateText = ""
    """The prompt of every round after the first. It can use `{{original}}` and `{{responses}}`. Default: a
    built-in prompt."""
    shuffle_seed: int = 42
    """The seed for the order of models under `weighted` and `equal`."""
    include_reasoning: bool = False
    """Show later rounds the reasoning of earlier answers too."""
    max_responses_per_round: NonNegativeInt = 0
    """How many answers of each round are kept; 0 is all."""

    def named_models(self) -> list[str | None]:
        return [self.synthesis_model]

    def check(self, report: Report) -> None:
        super().check(report)
        if sum(self.breadth_schedule) >= MOST_CALLS:
            report.at("breadth_schedule").error(f"a graph makes at most {MOST_CALLS} calls", "Lower these.")


class AnalysisOverride(SamplingSettings):
    model: str
    """The panel model that these settings apply to."""

    def check(self, report: Report) -> None:
        report.at("model").check_model_name(self.model)


class FusionSettings(Rounds):
    model: str | None = None
    """The judge, which compares the panel's answers and writes the reply. Default: the first model."""
    analysis_models: tuple[str, ...] = Field(default=(), max_length=MOST_CALLS - 2)
    """The panel of models that answer at once. Default: the decision's models."""
    analysis_mode: Literal["separate", "one_call", "none"] = "separate"
    """The judge compares the answers in a call of its own (`separate`), in the call that writes the reply
    (`one_call`), or not at all."""
    analysis_overrides: tuple[AnalysisOverride, ...] = ()
    """Sampling settings for single models of the panel."""
    analysis_template: TemplateText = ""
    """The prompt that asks the judge for its comparison. It can use `{{original}}` and `{{responses}}`.
    Default: a built-in prompt."""
    synthesis_template: TemplateText = ""
    """The prompt that asks the judge for the reply, where `{{analysis}}` is its comparison. It can use
    `{{original}}` and `{{responses}}`. Default: a built-in prompt."""
    include_analysis: bool = False
    """Give the client the comparison, as the reply's reasoning."""
    quorum_failure_policy: Literal["fail", "fallback"] = "fail"
    """When too few of the panel answer, fail the request, or let `quorum_fallback_target` answer alone.
    `on_error: fail` comes first, except after a round's timeout."""
    quorum_fallback_target: str | None = None
    """The model that answers under `quorum_failure_policy: fallback`."""
    judge_prompt_version: str = "fusion-v1"
    """There is only `fusion-v1`. Any other value gives a warning."""
    grounding: Switch | None = None
    """Checking the panel's answers against sources. Not supported: enabling it gives a warning."""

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


class WorkflowRole(Section):
    name: str
    """A unique name, by which later roles refer to this one."""
    models: tuple[str, ...] = Field(min_length=1)
    """The models that each answer in this role."""
    prompt: str = ""
    """The instructions for this role."""
    access_list: tuple[str, ...] | None = None
    """The earlier roles whose answers this one sees. Default: all of them."""


class Planner(Section):
    model: str | None = None
    """The model that writes the plan. Default: the first of the decision's models."""
    max_completion_tokens: NonNegativeInt = 0
    """The output cap of the planning call; 0 sets none of its own."""


class Final(Section):
    model: str | None = None
    """The model that writes the reply. Default: the planner's, else the first of the decision's models."""
    prompt: str = ""
    """The instructions for writing the reply from the roles' answers."""


class WorkflowsSettings(Rounds):
    on_error: Literal["skip", "fail"] = "fail"
    """When a call fails, `skip` goes on without it and `fail` fails the request. With `skip`, an unusable
    plan becomes one round in which the models answer."""
    mode: Literal["static", "dynamic"] = "static"
    """`static` runs the listed `roles`. `dynamic` has the `planner` write them, from the decision's
    models."""
    template: str = "micro_agent"
    """There is only `micro_agent`. Any other value gives a warning."""
    roles: tuple[WorkflowRole, ...] = ()
    """For a static workflow, the roles, which work in this order."""
    final: Final = EMPTY
    """The last call, which writes the reply."""
    planner: Planner = EMPTY
    """For a dynamic workflow, the call that writes the roles."""
    max_steps: PositiveInt = 3
    """For a dynamic workflow, the most roles in a plan."""
    max_parallel: PositiveInt = 2
    """The most models of one role that run at once, and that a plan may give a role."""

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
    """Settings for asking one model after another until one is sure enough. Otherwise the last answer
    stands."""
    ratings: RatingsSettings | None = None
    """Settings for asking every model at once, without tools, and returning one choice each."""
    remom: RemomSettings | None = None
    """Settings for rounds of parallel calls, each of which sees the answers of the round before."""
    fusion: FusionSettings | None = None
    """Settings for having a panel of models answer, and a judge write the reply from their answers."""
    workflows: WorkflowsSettings | None = None
    """Settings for having models work in turn in roles, which you list or a planner writes."""
    graph: Graph | None = None
    """Your own steps of calls, branches and loops."""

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
    """Model names that route among only the default recipe's decisions with this algorithm. Default:
    `vllm-sr/remom`, `vllm-sr/fusion` or `vllm-sr/flow`."""


class FlowState(Section):
    store_backend: str = "memory"
    """Paused workflows are always kept in memory. Any value but `memory` gives a warning."""
    ttl_seconds: PositiveInt = 1800
    """How long a workflow waits for the client's tool result. After that it starts again, with the result in
    the conversation."""
    file: Annotated[dict[str, Any] | None, NoEffect()] = None
    """Has no effect, and gives a warning."""
    redis: Annotated[dict[str, Any] | None, NoEffect()] = Field(default=None, repr=False)
    """Has no effect, and gives a warning."""

    def check(self, report: Report) -> None:
        if self.store_backend != "memory":
            report.at("store_backend").warning(
                f"{self.store_backend} is not supported: paused workflows are kept in memory", "Remove it."
            )


class FlowNames(LooperNames):
    state: FlowState = EMPTY
    """How a workflow is kept while the client runs a tool."""


class LooperDefaults(Section):
    """`global.integrations.looper`. It switches nothing on: a decision's algorithm does."""

    timeout_seconds: NonNegativeFloat = 0
    """The time limit of a graph or looper until its answer starts to flow. With 0, the listener's `timeout`
    applies."""
    remom: LooperNames = EMPTY
    """The model names that ask for a `remom` decision."""
    fusion: LooperNames = EMPTY
    """The model names that ask for a `fusion` decision."""
    flow: FlowNames = EMPTY
    """The model names that ask for a `workflows` decision, and how paused workflows are kept."""
    endpoint: str = ""
    """Has no effect, as loopers call backends directly. Setting it gives a warning."""
    grpc_max_msg_size_mb: float = 0
    """Has no effect, as loopers call backends directly. Setting it gives a warning."""
    max_response_bytes_mb: float = 0
    """Has no effect, as loopers call backends directly. Setting it gives a warning."""
    retry_count: int = 0
    """Has no effect, as loopers call backends directly. Setting it gives a warning. Use the decision's
    `reliability`."""
    headers: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Has no effect, as loopers call backends directly. Setting it gives a warning. Use the `header_mutation`
    plugin."""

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
