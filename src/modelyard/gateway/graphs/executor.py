"""Runs a decision's graph, as the innermost stage of a plan."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from modelyard.config.schema.routing import loopers as schema
from modelyard.config.schema.routing.graphs import MOST_CALLS
from modelyard.config.specs import Config
from modelyard.delivery.plan import Inner, Plan
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.graphs import loopers
from modelyard.gateway.graphs.client import Client
from modelyard.gateway.graphs.confidence import confidence
from modelyard.gateway.graphs.flow import Flow
from modelyard.gateway.graphs.paused import Paused
from modelyard.gateway.graphs.run import GraphRun, GraphSetup
from modelyard.gateway.graphs.steps import Respond, Step, follow
from modelyard.gateway.graphs.workflows import workflows
from modelyard.gateway.graphs.written import Compiler
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError
from modelyard.routing.decisions.recipe import CompiledDecision, CompiledRecipe
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutingOutcome

_LOOPERS: dict[str, tuple[type[schema.Looper], Callable[[Any, loopers.Panel], Sequence[Step]]]] = {
    "confidence": (schema.ConfidenceSettings, confidence),
    "ratings": (schema.RatingsSettings, loopers.ratings),
    "remom": (schema.RemomSettings, loopers.remom),
    "fusion": (schema.FusionSettings, loopers.fusion),
    "workflows": (schema.WorkflowsSettings, workflows),
}


class Executor:
    def __init__(
        self, config: Config, recipe: CompiledRecipe, decision: CompiledDecision, names: ModelNames
    ) -> None:
        algorithm, global_ = decision.settings.algorithm, config.document.global_
        graph = algorithm.graph if algorithm.type == "graph" else None
        defaults = global_.integrations.looper
        self._timeout = (
            graph.timeout if graph and graph.timeout is not None else defaults.timeout_seconds or None
        )
        layers = decision.settings.fallback, recipe.settings.fallback, global_.router.fallback
        self._setup = GraphSetup(decision, names, layers, graph.max_calls if graph else MOST_CALLS)
        self._paused = Paused(defaults.flow.state.ttl_seconds)
        self._steps: Callable[[RoutingOutcome], Sequence[Step]]
        if graph is not None:
            steps = Compiler(graph, recipe, decision).sequence(graph.steps, True)
            self._steps = lambda routing: steps
        else:
            # Built for each request, from the models that qualified for it.
            default, build = _LOOPERS[algorithm.type]
            settings = getattr(algorithm, algorithm.type) or default()
            if algorithm.on_error != "fallback" and "on_error" not in settings.model_fields_set:
                settings = settings.model_copy(update={"on_error": algorithm.on_error})
            self._steps = lambda routing: build(settings, loopers.Panel.of(routing))

    async def run(self, routing: RoutingOutcome, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        if not isinstance(call.dialect, Conversation):
            return await inner(sink)
        # With none written, a graph is bounded by its number of calls, and each call by its own timeouts.
        seconds = call.timeout if self._timeout is None else self._timeout
        deadline = asyncio.timeout(seconds or None)
        client = Client(call, plan, sink, deadline)
        run = GraphRun(self._setup, call, routing, plan, client)
        try:
            run.finished = self._paused.resume(run)
            async with deadline:
                flow = Flow(call.request)
                await follow([*self._steps(routing), Respond()], run, flow)
            if flow.error is not None and not client.is_answered:
                raise flow.error
        except TimeoutError:
            message = f"The graph had no answer within its deadline ({seconds:g}s). Raise its timeout."
            await client.fail(GatewayError(504, "graph_timeout", message))
        except GatewayError as error:
            await client.fail(error)
        finally:
            await client.fall_silent()
            self._paused.pause(run)
