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
    """With `declared`, a model's card must also declare the text, tools, structured output or reasoning that
    the request uses."""
    context: Literal["known_limits"] | None = None
    """With `known_limits`, a model is dropped if its context window or output limit is unknown or too small,
    or nothing bounds the output."""


class DataPolicy(Section):
    replay: bool = True
    """With false, no replay of this recipe's requests is recorded, whatever the plugins and services say."""


class RecipeRouting(Section):
    signals: Signals = EMPTY
    """Named rules that measure a request, for decisions to test."""
    projections: Projections = EMPTY
    """Scores that combine several signals, and named bands of those scores."""
    decisions: tuple[Decision, ...] = ()
    """Rules that each send matching requests to a list of models. If none matches, `providers.defaults.model`
    answers."""
    strategy: Strategy | None = None
    """Whether priority or confidence is compared first among matching decisions. Default:
    `global.router.strategy`."""
    fallback: Fallback | None = None
    """The fallback policy of this recipe's decisions. Keys that are unset come from
    `global.router.fallback`."""
    candidate_requirements: CandidateRequirements = EMPTY
    """Stricter checks that a model's card must pass for it to be chosen."""
    data_policy: DataPolicy = EMPTY
    """What may be recorded about this recipe's requests."""
    model_bindings: ModelBindings = Field(default_factory=dict)
    """The deployment for each classifier task in this recipe. It overrides
    `global.model_catalog.bindings`."""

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
    """What each model can do: context window, capabilities and the like. A card overrides the catalog's, or a
    local model's own, field by field."""


class Recipe(Section):
    name: str
    """The unique name by which entrypoints refer to this recipe."""
    description: str = ""
    """A note for people who read the config."""
    routing: RecipeRouting = EMPTY
    """The recipe's own signals and decisions."""

    def check(self, report: Report) -> None:
        if any(each.name == self.name for each in report.sections(Recipe)[: int(report.location[-1])]):
            report.at("name").error(f'the name "{self.name}" is used twice', "Rename or remove one.")
        if self.name == DEFAULT_RECIPE and report.section(DefaultRouting).decisions:
            report.at("name").error("the top-level routing is already the recipe default", "Rename this one.")
        if self.name not in (DEFAULT_RECIPE, *(each.recipe for each in report.sections(Entrypoint))):
            report.warning("no entrypoint leads to this recipe", "Give it a name under entrypoints.")


class Entrypoint(Section):
    model_names: tuple[str, ...] = Field(min_length=1)
    """The names that clients put in `model`. `*` stands for any text."""
    recipe: str
    """The recipe that routes those requests. `default` is the top-level `routing`."""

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
    """The request header that carries a conversation's ID."""
    session: str = "x-session-id"
    """The request header that carries a session's ID."""


class ConversationIdentity(Section):
    headers: ConversationHeaders = EMPTY
    """The headers that name a conversation. Without either, it is recognised by its turns."""


class ProtectionTuning(PartlyBuilt):
    unbuilt = ("min_turns_before_switch", "switch_margin", "stability_weight")

    idle_timeout_seconds: float = Field(default=1800, gt=0)
    """A conversation's model is forgotten after this long without a request."""
    min_turns_before_switch: int | None = None
    """Not supported: setting it gives a warning."""
    switch_margin: float | None = None
    """Not supported: setting it gives a warning."""
    stability_weight: float | None = None
    """Not supported: setting it gives a warning."""


class Protection(Section):
    """Keeping a conversation on its model."""

    enabled: bool = True
    """Keep a conversation on the model that last answered it, as long as the winning decision offers that
    model, unless it moves up to a stronger one."""
    scope: Literal["conversation", "session"] = "conversation"
    """Which ID counts when a request has both headers."""
    identity: ConversationIdentity = EMPTY
    """How a conversation is recognised."""
    tuning: ProtectionTuning = EMPTY
    """How long a conversation is remembered."""


class Learning(Section):
    enabled: bool = True
    """With false, conversations do not stay on their model, whatever `protection` says."""
    protection: Protection = EMPTY
    """Keeping a conversation on one model, which preserves its prompt cache."""
    adaptation: dict[str, Any] = Field(default_factory=dict)
    """Learning from outcomes while serving. Not supported: enabling it gives a warning."""
    state_store: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Conversations are always remembered in memory. Any other `backend` here gives a warning."""

    def check(self, report: Report) -> None:
        if self.enabled and self.adaptation.get("enabled"):
            report.at("adaptation").not_built("Learning from outcomes")
        if self.enabled and self.state_store.get("backend", "memory") != "memory":
            report.at("state_store").not_built("A shared store of conversations")


class RouterSettings(Section):
    strategy: Strategy = "priority"
    """Whether priority or confidence is compared first among matching decisions, for recipes that do not
    say."""
    auto_model_name: str = "MoM"
    """A model name that asks for automatic routing, besides `auto` and `vllm-sr/auto`."""
    auto_model_names: tuple[str, ...] | None = None
    """All the names that ask for automatic routing. They replace `auto`, `vllm-sr/auto` and
    `auto_model_name`."""
    include_config_models_in_list: bool = True
    """List provider models in `/v1/models`. They are served either way."""
    fallback: Fallback | None = None
    """The default fallback policy. A recipe, a decision or a graph step overrides it key by key. A request
    that names a model does not fall back."""
    model_selection: ModelSelection = EMPTY
    """Default settings for the `router_dc`, `automix` and `hybrid` selectors."""
    learning: Learning = EMPTY
    """How conversations stay on one model."""
    config_source: Literal["file", "kubernetes"] = "file"
    """`kubernetes` also takes models and routing from IntelligentPool and IntelligentRoute resources.
    Changing it needs a restart."""
    clear_route_cache: bool = True
    """Envoy always picks its route again after routing. Setting this to false gives a warning."""
    streamed_body: dict[str, Any] = Field(default_factory=dict)
    """Routing before the whole body has arrived. Not supported: enabling it gives a warning."""
    skip_processing: dict[str, Any] = Field(default_factory=dict)
    """Letting a client skip routing. Not supported: enabling it gives a warning."""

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
