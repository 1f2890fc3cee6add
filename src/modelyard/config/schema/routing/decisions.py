"""`routing.decisions`: which requests go to which models."""

from typing import Any, Literal

from pydantic import Field

from modelyard.config.report import Report
from modelyard.config.schema.models.reliability import DecisionFallback, DecisionReliability
from modelyard.config.schema.routing.algorithms import SELECTORS, Algorithm
from modelyard.config.schema.routing.conditions import Rules
from modelyard.config.schema.routing.loopers import LOOPERS
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.schema.routing.plugins import PluginEntry
from modelyard.config.schema.section import EMPTY, PartlyBuilt, Section


class Action(Section):
    type: Literal["route"]
    destination: str

    def check(self, report: Report) -> None:
        report.at("destination").check_model_name(self.destination)


class Retention(PartlyBuilt):
    unbuilt = ("ttl_turns", "prefer_prefix_retention")

    drop: bool = False  # keep the answer out of caches
    keep_current_model: bool = True
    ttl_turns: int | None = None
    prefer_prefix_retention: bool = False


class Emission(Section):
    kind: Literal["retention"]
    retention: Retention = EMPTY


class Adaptations(PartlyBuilt):
    unbuilt = ("adaptation", "protection")

    mode: Literal["apply", "observe", "bypass"] = "apply"
    adaptation: dict[str, Any] | None = None
    protection: dict[str, Any] | None = None


class Decision(Section):
    # Without its rules a decision matches everything, and without private_only it may leak.
    guarding_keys = ("rules", "private_only")

    name: str
    description: str = ""
    priority: int = 0
    tier: int = Field(default=0, ge=0)
    rules: Rules = EMPTY
    model_refs: tuple[ModelRef, ...] = Field(default=(), alias="modelRefs")
    algorithm: Algorithm = EMPTY
    plugins: tuple[PluginEntry, ...] = ()
    reliability: DecisionReliability | None = None
    fallback: DecisionFallback | None = None
    private_only: bool = False
    action: Action | None = None
    output_contract: str = ""
    output_contract_spec: dict[str, Any] | None = None
    emits: tuple[Emission, ...] = ()
    adaptations: Adaptations = EMPTY
    candidate_iterations: tuple[dict[str, Any], ...] = Field(default=(), alias="candidateIterations")
    annotations: dict[str, Any] = Field(default_factory=dict)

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
