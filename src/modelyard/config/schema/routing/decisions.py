"""`routing.decisions`: which requests go to which models."""

from typing import Annotated, Any, Literal

from pydantic import Field

from modelyard.config.report import Report
from modelyard.config.schema.models.reliability import DecisionFallback, DecisionReliability
from modelyard.config.schema.routing.algorithms import SELECTORS, Algorithm
from modelyard.config.schema.routing.conditions import Rules
from modelyard.config.schema.routing.loopers import LOOPERS
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.schema.routing.plugins import PluginEntry
from modelyard.config.schema.section import EMPTY, NoEffect, PartlyBuilt, Section


class Action(Section):
    type: Literal["route"]
    """The kind of action."""
    destination: str
    """The model that gets the request."""

    def check(self, report: Report) -> None:
        report.at("destination").check_model_name(self.destination)


class Retention(PartlyBuilt):
    unbuilt = ("ttl_turns", "prefer_prefix_retention")

    drop: bool = False
    """Keep the answer out of the response cache."""
    keep_current_model: bool = True
    """With false, a conversation does not stay on its model under this decision."""
    ttl_turns: int | None = None
    """Not supported: setting it gives a warning."""
    prefer_prefix_retention: bool = False
    """Not supported: enabling it gives a warning."""


class Emission(Section):
    kind: Literal["retention"]
    """The kind of directive."""
    retention: Retention = EMPTY
    """Whether the answer is cached, and whether a conversation stays on its model."""


class Adaptations(PartlyBuilt):
    unbuilt = ("adaptation", "protection")

    mode: Literal["apply", "observe", "bypass"] = "apply"
    """`apply` keeps a conversation on the model that last answered it. With `bypass` or `observe`, each
    request is ranked afresh."""
    adaptation: dict[str, Any] | None = None
    """Learning from outcomes. Not supported: setting it gives a warning."""
    protection: dict[str, Any] | None = None
    """Conversation settings for this decision alone. Not supported: setting it gives a warning."""


class Decision(Section):
    # Without its rules a decision matches everything, and without private_only it may leak.
    guarding_keys = ("rules", "private_only")

    name: str
    """A name that is unique in the recipe. It appears in logs, usage reports and
    `x-vsr-selected-decision`."""
    description: str = ""
    """A note for people, shown in the dashboard."""
    priority: int = 0
    """Among matching decisions of one tier, the highest wins. Their order in the file never counts."""
    tier: int = Field(default=0, ge=0)
    """A matching decision in a lower tier beats all those in higher tiers, whatever their priority."""
    rules: Rules = EMPTY
    """The condition that a request must meet. Without one the decision is a catch-all, which loses to any
    real match in its tier."""
    model_refs: tuple[ModelRef, ...] = Field(default=(), alias="modelRefs")
    """The candidate models, in order of preference. With none, `providers.defaults.model` answers."""
    algorithm: Algorithm = EMPTY
    """How the candidates are ranked, or a graph that calls several of them."""
    plugins: tuple[PluginEntry, ...] = ()
    """Steps that edit, answer, cache or record the request. They run in a fixed order, whatever the order
    here."""
    reliability: DecisionReliability | None = None
    """Timeouts and retries for this decision. They replace the model's, except that `retry_on` and
    `retriable_status_codes` add to them."""
    fallback: DecisionFallback | None = None
    """Whether and when to try the next candidate. Keys that are unset come from the recipe's `fallback`, then
    from `global.router.fallback`."""
    private_only: bool = False
    """Use only local models and those marked `private`. The rules then read the whole request, and if they
    match, it stays private whatever the priority."""
    action: Action | None = None
    """Send the request to one model, with no selection."""
    output_contract: str = ""
    """For a graph or looper, instructions to add to the prompt that asks for the final answer."""
    output_contract_spec: dict[str, Any] | None = None
    """A typed contract for a looper's answer. It is not supported, and gives a warning on a looper."""
    emits: tuple[Emission, ...] = ()
    """Directives that exempt this decision from the response cache or from keeping conversations on one
    model."""
    adaptations: Adaptations = EMPTY
    """Whether conversations stay on their model under this decision."""
    candidate_iterations: Annotated[tuple[dict[str, Any], ...], NoEffect()] = Field(
        default=(), alias="candidateIterations"
    )
    """Has no effect, and gives a warning."""
    annotations: dict[str, Any] = Field(default_factory=dict)
    """Free-form notes for other tools. Routing ignores them."""

    def plugin(self, kind: str) -> PluginEntry | None:
        """The plugin of this type, if it is switched on."""
        return next((each for each in self.plugins if each.type == kind and each.configuration.enabled), None)

    @property
    def has_graph(self) -> bool:
        return self.algorithm.type in LOOPERS and self.action is None

    @property
    def keeps_conversations(self) -> bool:
        if self.has_graph:
            return False
        return self.adaptations.mode == "apply" and all(
            each.retention.keep_current_model for each in self.emits
        )

    def check(self, report: Report) -> None:
        names_none = not (self.model_refs or self.action or self.algorithm.type in LOOPERS)
        if names_none and not self.plugin("fast_response"):
            report.warning("it names no model, so providers.defaults.model answers", "Add modelRefs.")
        if self.model_refs and self.algorithm.minimum_candidates > len(self.model_refs):
            report.at("algorithm", "minimum_candidates").error(
                f"the decision has only {len(self.model_refs)} modelRefs", "Lower this, or add models."
            )
        kind = self.algorithm.type
        if kind in SELECTORS and kind != "static" and len({ref.weight for ref in self.model_refs}) > 1:
            report.at("modelRefs").warning(
                f"the algorithm is {kind}, so weights have no effect", "Remove them."
            )
        if kind in LOOPERS:
            if not (
                self.model_refs or self.algorithm.named_refs(kind) or self.algorithm.lacks_settings(kind)
            ):
                report.at("algorithm").warning(
                    "it names no model, so providers.defaults.model does all the work", "Add modelRefs."
                )
            if self.output_contract_spec:
                report.at("output_contract_spec").not_built("Checking the answer against a typed contract")
