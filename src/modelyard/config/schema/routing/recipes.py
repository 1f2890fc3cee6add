"""`routing`, `recipes` and `entrypoints`, and `global.router`."""

from typing import Any, Literal

from pydantic import Field

from modelyard.config.report import Report, choices
from modelyard.config.schema.models.cards import ModelCard
from modelyard.config.schema.models.reliability import Fallback, check_fallback_layers
from modelyard.config.schema.routing.algorithms import ModelSelection
from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.schema.routing.graphs import AsksModel
from modelyard.config.schema.routing.projections import Projections
from modelyard.config.schema.routing.references import check_references
from modelyard.config.schema.routing.signals import Signals
from modelyard.config.schema.section import EMPTY, PartlyBuilt, Section, check_unique, walk
from modelyard.config.schema.services.model_catalog import ModelBindings

DEFAULT_RECIPE = "default"
Strategy = Literal["priority", "confidence"]


class CandidateRequirements(Section):
    capabilities: Literal["declared"] | None = None
    context: Literal["known_limits"] | None = None


class DataPolicy(Section):
    replay: bool = True


class RecipeRouting(Section):
    signals: Signals = EMPTY
    projections: Projections = EMPTY
    decisions: tuple[Decision, ...] = ()
    strategy: Strategy | None = None
    fallback: Fallback | None = None
    candidate_requirements: CandidateRequirements = EMPTY
    data_policy: DataPolicy = EMPTY
    model_bindings: ModelBindings = Field(default_factory=dict)

    def check(self, report: Report) -> None:
        check_unique([decision.name for decision in self.decisions], report.at("decisions"))
        check_references(self.signals, self.projections, self.decisions, report)
        below = (self.fallback, report.section(RouterSettings).fallback)
        if self.fallback:
            check_fallback_layers(report.at("fallback"), *below)
        for index, decision in enumerate(self.decisions):
            place = report.at("decisions", index)
            if decision.fallback:
                check_fallback_layers(place.at("fallback"), decision.fallback, *below)
            for step, step_place in walk(decision.algorithm.graph or (), place.at("algorithm", "graph")):
                if isinstance(step, AsksModel) and step.fallback:
                    check_fallback_layers(step_place.at("fallback"), step.fallback, decision.fallback, *below)


class DefaultRouting(RecipeRouting):
    """The recipe `default`, and the cards that all recipes share."""

    model_cards: tuple[ModelCard, ...] = Field(default=(), alias="modelCards")


class Recipe(Section):
    name: str
    description: str = ""
    routing: RecipeRouting = EMPTY

    def check(self, report: Report) -> None:
        if any(each.name == self.name for each in report.sections(Recipe)[: int(report.location[-1])]):
            report.at("name").error(f'the name "{self.name}" is used twice', "Rename or remove one.")
        if self.name == DEFAULT_RECIPE and report.section(DefaultRouting).decisions:
            report.at("name").error("the top-level routing is already the recipe default", "Rename this one.")
        if self.name not in (DEFAULT_RECIPE, *(each.recipe for each in report.sections(Entrypoint))):
            report.warning("no entrypoint leads to this recipe", "Give it a name under entrypoints.")


class Entrypoint(Section):
    model_names: tuple[str, ...] = Field(min_length=1)  # `*` stands for any text
    recipe: str

    def check(self, report: Report) -> None:
        recipes = [DEFAULT_RECIPE, *(recipe.name for recipe in report.sections(Recipe))]
        if self.recipe not in recipes:
            report.at("recipe").error(f'there is no recipe "{self.recipe}"', choices(self.recipe, recipes))
        taken = {
            name
            for each in report.sections(Entrypoint)[: int(report.location[-1])]
            for name in each.model_names
        }
        for index, name in enumerate(self.model_names):
            place = report.at("model_names", index)
            if name in taken:
                place.error(f'"{name}" is mapped twice', "Remove one.")
            elif name in report.findings.models or name in report.findings.local_ids:
                place.error(f'"{name}" is also the name of a model', "Rename one of the two.")
            taken.add(name)


class ConversationHeaders(Section):
    conversation: str = "x-conversation-id"
    session: str = "x-session-id"


class ConversationIdentity(Section):
    headers: ConversationHeaders = EMPTY


class ProtectionTuning(PartlyBuilt):
    unbuilt = ("min_turns_before_switch", "switch_margin", "stability_weight")

    idle_timeout_seconds: float = Field(default=1800, gt=0)
    min_turns_before_switch: int | None = None
    switch_margin: float | None = None
    stability_weight: float | None = None


class Protection(Section):
    """Keeping a conversation on its model."""

    enabled: bool = True
    scope: Literal["conversation", "session"] = "conversation"
    identity: ConversationIdentity = EMPTY
    tuning: ProtectionTuning = EMPTY


class Learning(Section):
    enabled: bool = True
    protection: Protection = EMPTY
    adaptation: dict[str, Any] = Field(default_factory=dict)
    state_store: dict[str, Any] = Field(default_factory=dict, repr=False)

    def check(self, report: Report) -> None:
        if self.enabled and self.adaptation.get("enabled"):
            report.at("adaptation").not_built("Learning from outcomes")
        if self.enabled and self.state_store.get("backend", "memory") != "memory":
            report.at("state_store").not_built("A shared store of conversations")


class RouterSettings(Section):
    strategy: Strategy = "priority"
    auto_model_name: str = "MoM"
    auto_model_names: tuple[str, ...] | None = None
    include_config_models_in_list: bool = True
    fallback: Fallback | None = None
    model_selection: ModelSelection = EMPTY
    learning: Learning = EMPTY
    config_source: Literal["file", "kubernetes"] = "file"
    # These two concern a router that sits behind Envoy.
    clear_route_cache: bool = True
    streamed_body: dict[str, Any] = Field(default_factory=dict)
    skip_processing: dict[str, Any] = Field(default_factory=dict)

    @property
    def auto_names(self) -> tuple[str, ...]:
        if self.auto_model_names is not None:
            return self.auto_model_names
        return ("vllm-sr/auto", "auto", self.auto_model_name or "MoM")

    def check(self, report: Report) -> None:
        if self.fallback:
            check_fallback_layers(report.at("fallback"), self.fallback)
        if not self.clear_route_cache:
            report.at("clear_route_cache").not_built("Keeping the route that Envoy first chose")
        if self.streamed_body.get("enabled"):
            report.at("streamed_body").not_built("Routing before the whole body has come")
        if self.skip_processing.get("enabled"):
            report.at("skip_processing").not_built("Letting a client skip routing")
