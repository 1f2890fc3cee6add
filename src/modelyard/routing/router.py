"""From a call to the model that it names, or through a recipe to ranked candidates."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from modelyard.base.patterns import closest_pattern
from modelyard.base.problems import did_you_mean
from modelyard.base.task import Task
from modelyard.config.schema.routing.recipes import DEFAULT_RECIPE, RecipeRouting
from modelyard.config.specs import Config
from modelyard.delivery.ask import Ask, ask
from modelyard.delivery.model import ModelSource
from modelyard.delivery.plan import Candidate
from modelyard.delivery.preparing.large_bodies import LARGEST_INLINE
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError, invalid_request
from modelyard.routing.conversations import Conversations, Memory
from modelyard.routing.decisions.agent_sessions import continue_session, mark_session
from modelyard.routing.decisions.evaluation import Evaluation
from modelyard.routing.decisions.private_choice import binding_decision, keep_private
from modelyard.routing.decisions.private_evaluation import PrivateEvaluation
from modelyard.routing.decisions.ranking import decide
from modelyard.routing.decisions.recipe import CompiledRecipe, compile_recipe
from modelyard.routing.headers import debug_headers, routing_headers
from modelyard.routing.moving_up import placing_decision
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutingOutcome
from modelyard.routing.qualification import Demands, qualify, refusal, task_objection
from modelyard.routing.resources import Resources
from modelyard.routing.shortlist import as_recorded, rank, shortlist
from modelyard.routing.signals.view import View

_LISTS = {"text": "/v1/models", "embeddings": "/api/tags", "image": "/sdapi/v1/sd-models"}
_DIRECT = Demands(is_only_choice=True)


class Router:
    """Compiled from one config, and replaced whole at a reload."""

    def __init__(
        self,
        config: Config,
        models: ModelSource,
        recipes: Mapping[str, CompiledRecipe],
        resources: Resources,
        previous: "Router | None",
        memory: Memory,
    ) -> None:
        document, settings = config.document, config.document.global_.router
        self.recipes = recipes
        self.resources = resources
        self._models = models
        self._names = ModelNames(config, models)
        self._version: int = previous._version + 1 if previous else 1
        self._default_model = document.providers.defaults.model
        learning = settings.learning
        self._keeps_conversations = learning.enabled and learning.protection.enabled
        self._conversations = Conversations(learning.protection, memory)
        default = recipes[DEFAULT_RECIPE]
        self._default = default if default.decisions or self._default_model else None
        self._for_named_models = default if default.private_rules else None
        self._auto_names = settings.auto_names
        entrypoints = {
            name: recipes[each.recipe] for each in document.entrypoints for name in each.model_names
        }
        self._entrypoints = entrypoints
        self._groups = {name: entrypoints[name] for name in document.model_groups if name in entrypoints}
        self._patterns = {name: recipe for name, recipe in entrypoints.items() if "*" in name}
        self._by_name = (dict.fromkeys(self._auto_names, default) if self._default else {}) | entrypoints
        for name, algorithm in document.global_.integrations.looper.model_names().items():
            own = [each for each in default.decisions if each.settings.algorithm.type == algorithm]
            if own and name not in config.models:
                self._by_name.setdefault(name, replace(default, decisions=own))
        listed = [*(self._auto_names if default.decisions else ()), *entrypoints]
        self._listed = [name for name in dict.fromkeys(listed) if "*" not in name]

    def routed_names(self, task: Task | None = None) -> Iterable[str]:
        """The auto, entrypoint and group names to advertise: all, or those for a task."""
        return [name for name in self._listed if self._serves(name, task)] if task else self._listed

    def _serves(self, name: str, task: Task) -> bool:
        if task == "text" and name not in self._groups:
            return True
        decisions = self._entrypoints[name].decisions if name in self._entrypoints else ()
        found = (self._names.find(ref.model, task) for decision in decisions for ref in decision.refs)
        return any(each and task in each.model.tasks for each in found)

    def context_window(self, name: str, caller: Caller) -> int | None:
        """The longest conversation that a routed name takes whatever is said in it, if that is known."""
        recipe = self._by_name.get(name)
        if recipe is None:
            return None
        wanted = recipe.ordinary_models(self._default_model)
        windows = [
            each.model.card.context_window or 0
            for each in filter(None, map(self._names.find, wanted))
            if not caller.private_only or any(it.backend.is_private for it in each.model.replicas)
        ]
        return max(windows) if windows and all(windows) else None

    def first_recipe(self) -> CompiledRecipe:
        """The one to preview when no model is named: the default, unless only others have decisions."""
        return next((it for it in self.recipes.values() if it.decisions), self.recipes[DEFAULT_RECIPE])

    async def route(self, call: Call) -> Candidate | RoutingOutcome:
        """The model that the call names, or else what its recipe makes of it. Raises GatewayError."""
        target = self.resolve(call)
        if isinstance(target, Candidate):
            if self._for_named_models:
                await self.check_privacy(target, call)
            card = target.model.card
            if card.capabilities or card.max_output_tokens or card.stated_window:
                await self.check_direct(target, call)
            return target
        began = time.perf_counter()
        routing = await self.begin(target, call)
        try:
            await self.complete(routing)
        except GatewayError as error:
            error.headers += [*target.headers, (b"x-vsr-response-path", b"error")]
            raise
        routing.headers = routing_headers(routing, self._version, time.perf_counter() - began)
        if call.headers.get(b"x-vsr-debug", b"").lower() == b"true":
            routing.headers += await debug_headers(routing)
        return routing

    def resolve(self, call: Call) -> Candidate | CompiledRecipe:
        name, task = call.model, call.dialect.task
        if name is not None:
            if name in self._by_name and (task == "text" or name in self._entrypoints):
                return self._by_name[name]
            candidate = self._names.find(name, task)
            if self._patterns and task == "text" and (candidate is None or "*" in candidate.model.name):
                pattern = closest_pattern(
                    name, [*self._patterns, *([candidate.model.name] if candidate else ())]
                )
                if pattern in self._patterns:
                    return self._patterns[pattern]
            if candidate is not None:
                return candidate
        if model := self._models.find_unnamed(call):
            return Candidate(model)
        if name is not None and (pattern := closest_pattern(name, self._patterns)):
            return self._patterns[pattern]
        if name is None and task == "text" and self._default and not call.dialect.requires_model:
            return self._default
        if name is None:
            raise invalid_request(f"model is required. {_where_listed(task)}", "model", "model_required")
        if name in self._auto_names and task == "text":
            return self.recipes[DEFAULT_RECIPE]  # which will say that it has no route
        known = [*self.routed_names(task), *(each.name for each in self._models.listed(task))]
        raise model_not_found(name, known, task)

    async def check_privacy(self, candidate: Candidate, call: Call, *, is_preview: bool = False) -> None:
        """Hold a call that names a model to the top-level private decisions. Raises GatewayError."""
        binding = await self._check_privacy(candidate.model.name, [candidate], call, is_preview)
        if binding and not is_preview:
            await mark_session(call, binding, self.resources)

    async def _check_privacy(
        self, asked: str, candidates: Iterable[Candidate], call: Call, is_preview: bool
    ) -> str | None:
        """Returns the decision that makes the call private, if one does."""
        recipe = self._for_named_models
        are_private = [replica.backend.is_private for each in candidates for replica in each.model.replicas]
        if recipe is None or call.caller.private_only or all(are_private):
            return None
        if name := await continue_session(call, self.resources):
            reason = "for something earlier in its session"
        elif decision := await binding_decision(await self.begin(recipe, call, is_preview=is_preview)):
            name, reason = decision.settings.name, "for its text or for a part that is not text"
        else:
            return None
        call.make_private()
        call.trace.decision = name
        if not any(are_private):
            message = (
                f'Decision "{name}" keeps this request private, {reason}. '
                f'"{asked}" is not a private model, so ask for one that is.'
            )
            raise GatewayError(403, "private_only", message, param="model")
        return name

    async def check_direct(self, candidate: Candidate, call: Call) -> None:
        try:
            if isinstance(call.dialect, Conversation):
                objection = qualify(candidate, await _view(call), _DIRECT)
            else:
                objection = task_objection(candidate.model, call, _DIRECT)
        except GatewayError:
            return  # a backend may understand what we cannot read; a translation will report it
        if objection:
            raise refusal([(candidate.model.name, objection)])

    async def begin(self, recipe: CompiledRecipe, call: Call, *, is_preview: bool = False) -> RoutingOutcome:
        view, rules = await _view(call, is_preview), recipe.private_rules
        if rules:
            private = PrivateEvaluation(recipe.book, recipe.signals, view, rules, recipe.private_signals)
            return RoutingOutcome(recipe, private)
        return RoutingOutcome(recipe, Evaluation(recipe.book, recipe.signals, view))

    async def complete(self, routing: RoutingOutcome) -> None:
        """Decide, qualify and select. After a GatewayError `routing` holds the reasons so far."""
        view, recipe = routing.evaluation.view, routing.recipe
        binding = None
        if recipe.private_rules:
            await continue_session(view.call, self.resources)
        was_private = view.call.caller.private_only
        if self._for_named_models and recipe in self._groups.values():
            # A group stands in for a model, so it is no way round the top-level private decisions.
            [group], task = recipe.decisions, view.call.dialect.task
            members = filter(None, (self._names.find(ref.model, task) for ref in group.refs))
            binding = await self._check_privacy(group.settings.name, members, view.call, view.is_preview)
        await decide(routing)
        if recipe.private_rules or view.caller.private_only:
            await keep_private(routing, self._names, self._default_model)
        if decision := routing.decision:
            view.call.trace.decision = decision.settings.name
            if decision.settings.private_only:
                view.call.make_private()
        if decision and decision.answers_itself:
            return
        options = await shortlist(routing, self._names, self._default_model)
        place, remembering, now = None, None, time.monotonic()
        is_followed = (
            self._keeps_conversations
            and recipe.offers_choices
            and isinstance(view.call.dialect, Conversation)
        )
        if is_followed and decision and decision.keeps_conversations:
            place = self._conversations.place_of(recipe.name, view, now)
        ranked = await rank(routing, options, place)
        # Not before now: the user can take back a request that no model has seen.
        if view.call.caller.private_only and not was_private and not view.is_preview:
            matched = await binding_decision(routing)
            if binding := matched.settings.name if matched else binding:
                await mark_session(view.call, binding, self.resources)
        if is_followed and not view.is_preview:
            placed_by = placing_decision(routing, ranked[0], place)
            remembering = self._conversations.note(recipe.name, view, now, placed_by)
        view.call.trace.candidates = as_recorded(routing.options, ranked)
        routing.candidates = [each.candidate for each in ranked if each.candidate]
        routing.stages = tuple(filter(None, (remembering, ranked[0].stage)))

    async def close(self) -> None:
        """Called when the gateway stops, on the last router only."""
        await self.resources.close()


async def _view(call: Call, is_preview: bool = False) -> View:
    view = View(call, is_preview=is_preview)
    if len(call.raw) > LARGEST_INLINE:
        await asyncio.to_thread(lambda: (view.input_tokens, view.parts_by_kind, view.text, view.texts))
    return view


def _where_listed(task: Task) -> str:
    return f"GET {_LISTS.get(task, '/router/v1/models')} lists them."


def model_not_found(name: str, known: Iterable[str], task: Task = "text") -> GatewayError:
    hint = did_you_mean(name, known, _where_listed(task))
    return GatewayError(404, "model_not_found", f'Model "{name[:200]}" was not found. {hint}', param="model")


async def build_router(
    config: Config, models: ModelSource, previous: Router | None, memory: Memory | None = None, ask: Ask = ask
) -> Router:
    """`previous` is still serving; what is costly to load is taken over from it. Raises UserError."""
    document = config.document
    resources = Resources(config, models, previous.resources if previous else None, ask)
    written: dict[str, RecipeRouting] = {DEFAULT_RECIPE: document.routing}
    written |= {recipe.name: recipe.routing for recipe in document.recipes}
    reachable = {DEFAULT_RECIPE, *(entrypoint.recipe for entrypoint in document.entrypoints)}
    recipes = {
        name: await compile_recipe(name, routing, config, models, resources)
        for name, routing in written.items()
        if name in reachable
    }
    return Router(
        config,
        models,
        recipes,
        resources,
        previous,
        memory or Memory(),
    )
