"""A recipe, compiled: its signals, its decisions in the order of their precedence, and their selectors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.schema.routing.recipes import RecipeRouting, Strategy
from modelyard.config.specs import Config
from modelyard.delivery.model import ModelSource, header_value
from modelyard.delivery.plan import FallbackPolicy, merge_fallback
from modelyard.protocols.errors import Headers
from modelyard.routing.decisions.rule_tree import RuleBook, RuleNode, each_bit
from modelyard.routing.plugins.plugin import PluginSetup
from modelyard.routing.plugins.table import DecisionPlugins, compile_plugins
from modelyard.routing.qualification import Demands
from modelyard.routing.resources import Resources
from modelyard.routing.selection.selector import Selector
from modelyard.routing.selection.table import selector_class
from modelyard.routing.signals.refusing import RefusingRules
from modelyard.routing.signals.signal import Signal, SignalScope, SignalSetup
from modelyard.routing.signals.table import signal_class
from modelyard.routing.signals.text_signal import TextSignal
from modelyard.routing.signals.view import View


@dataclass(frozen=True, slots=True, eq=False)
class CompiledDecision:
    settings: Decision
    tree: RuleNode
    refs: tuple[ModelRef, ...]  # empty where the default model answers
    selector: Selector
    demands: Demands
    fallback: FallbackPolicy | None
    answers_itself: bool
    keeps_conversations: bool
    plugins: DecisionPlugins
    headers: Headers

    async def apply_plugins(self, view: View) -> tuple[View, Demands]:
        """The request as models would be sent it, and what they must meet. Raises GatewayError."""
        if not self.plugins.editors:
            return view, self.demands
        edits, view = await self.plugins.edits(view)
        return view, replace(self.demands, edits=edits)


@dataclass(frozen=True, slots=True, eq=False)
class CompiledRecipe:
    name: str
    settings: RecipeRouting
    strategy: Strategy
    book: RuleBook
    signals: dict[str, Signal | None]  # those in use, cheapest first
    decisions: list[CompiledDecision]
    demands: Demands
    private_rules: list[RuleNode]  # of the `private_only` decisions
    private_signals: dict[str, Signal | None]  # as `signals`, for reading a whole request on their behalf
    offers_choices: bool  # whether any decision has more than one model
    headers: Headers

    def ordinary_models(self, default_model: str | None) -> set[str]:
        """The models that a request can reach by its length alone. Without a catch-all, all of them."""
        catch_all = [each for each in self.decisions if each.settings.rules.is_catch_all][:1]
        by_length = [each for each in self.decisions if self._reads_length(each)]
        decisions = [*catch_all, *by_length] if catch_all or default_model else self.decisions
        models = {ref.model for each in decisions for ref in each.refs}
        uses_default = not catch_all or not all(each.refs for each in decisions)
        return models | {default_model} if default_model and uses_default else models

    def _reads_length(self, decision: CompiledDecision) -> bool:
        return any(
            "context" in self.book.leaves[bit].needs for bit in each_bit(decision.tree.open_leaves(0, 0))
        )


async def compile_recipe(
    name: str, routing: RecipeRouting, config: Config, models: ModelSource, resources: Resources
) -> CompiledRecipe:
    book, requirements = RuleBook(routing), routing.candidate_requirements
    trees = [(each, book.tree(each.rules)) for each in sorted(routing.decisions, key=precedence)]
    for read in (signal for each in routing.decisions for signal in each.algorithm.signals_read()):
        book.match_of(read.type, read.name)
    strategy = routing.strategy or config.document.global_.router.strategy
    private = _used_by(routing, (each for each in routing.decisions if each.private_only))
    compared = _used_by(routing, _rivals(routing.decisions, strategy))
    refusing = _used_by(
        routing, (each for each in routing.decisions if each.plugin("fast_response") is not None)
    )
    setup = SignalSetup(
        config, models, name, routing, resources, book.used, private, book.measured, compared, refusing
    )
    signals: dict[str, Signal | None] = {}
    for kind in [kind for kind in book.used if kind != "kb_metric"]:
        found = signal_class(kind)
        signals[kind] = await found.compile(routing.signals.rules(kind), setup) if found else None
    signals = dict(sorted(signals.items(), key=lambda each: each[1].cost if each[1] else 0))
    private_signals = dict(signals)
    for kind, names in private.items():
        # Other decisions' keywords need not be looked for in the whole history.
        if isinstance(signal := signals.get(kind), TextSignal):
            rules = [rule for rule in routing.signals.rules(kind) if rule.name in names]
            private_signals[kind] = await signal.compile(rules, setup)
    for kind, names in refusing.items():
        if (signal := signals.get(kind)) and signal.scope is not SignalScope.REQUEST:
            signals[kind] = RefusingRules(signal, names)
    demands = Demands(
        declared_capabilities=requirements.capabilities is not None,
        known_limits=requirements.context is not None,
    )
    decisions = [await _compile_decision(each, tree, demands, setup) for each, tree in trees]
    return CompiledRecipe(
        name,
        routing,
        strategy,
        book,
        signals,
        decisions,
        demands,
        [tree for each, tree in trees if each.private_only],
        private_signals,
        any(len(each.refs) > 1 and each.keeps_conversations for each in decisions),
        [(b"x-vsr-schema-version", b"2"), (b"x-vsr-selected-recipe", header_value(name))],
    )


def precedence(decision: Decision) -> tuple[int, bool, int, str]:
    return decision.tier, decision.rules.is_catch_all, -decision.priority, decision.name


def _rivals(decisions: Sequence[Decision], strategy: Strategy) -> list[Decision]:
    """The decisions that may be ranked by their scores."""
    standings = [precedence(each)[: 3 if strategy == "priority" else 2] for each in decisions]
    sharing = Counter(standings)
    return [each for each, standing in zip(decisions, standings, strict=True) if sharing[standing] > 1]


def _used_by(routing: RecipeRouting, decisions: Iterable[Decision]) -> dict[str, set[str]]:
    book = RuleBook(routing)
    for each in decisions:
        book.tree(each.rules)
    return book.used


async def _compile_decision(
    decision: Decision, tree: RuleNode, demands: Demands, setup: SignalSetup
) -> CompiledDecision:
    algorithm = decision.algorithm.type
    selects = decision.model_refs and not decision.action
    refs = (
        (ModelRef(model=decision.action.destination),)
        if decision.action
        else decision.model_refs or decision.algorithm.named_refs(algorithm)
    )
    plugins = PluginSetup(setup.config, setup.recipe, setup.routing, decision, refs, setup.resources)
    return CompiledDecision(
        decision,
        tree,
        refs,
        await selector_class(algorithm if selects else "static").compile(decision, setup),
        demands,
        merge_fallback(
            decision.fallback, setup.routing.fallback, setup.config.document.global_.router.fallback
        ),
        decision.plugin("fast_response") is not None,
        decision.keeps_conversations,
        await compile_plugins(plugins),
        [
            (b"x-vsr-selected-decision", header_value(decision.name)),
            (b"x-vsr-selected-algorithm", header_value(algorithm)),
        ],
    )
