"""Runs a decision's graph, as the innermost stage of a plan."""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from modelyard.config.schema.routing import loopers as schema
from modelyard.config.schema.routing.graphs import MOST_CALLS
from modelyard.config.specs import Config
from modelyard.delivery.plan import Inner, Plan
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.graphs import loopers
from modelyard.gateway.graphs.client import Client
from modelyard.gateway.graphs.confidence import confidence
from modelyard.gateway.graphs.flow import Flow, Result
from modelyard.gateway.graphs.run import GraphRun, GraphSetup
from modelyard.gateway.graphs.steps import Respond, Step, follow
from modelyard.gateway.graphs.workflows import workflows
from modelyard.gateway.graphs.written import Compiler
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.request import ToolResult
from modelyard.routing.decisions.recipe import CompiledDecision, CompiledRecipe
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutingOutcome

_MOST_PAUSED = 1000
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
        self._paused = _Paused(defaults.flow.state.ttl_seconds)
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


class _Paused:
    """The finished calls of graphs that wait for the client to run a tool."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._waiting: dict[Hashable, tuple[float, dict[Hashable, Result]]] = {}  # oldest first

    def pause(self, run: GraphRun) -> None:
        if not (run.finished and run.client.tool_call_ids):
            return
        key, now = _key(run, run.client.tool_call_ids[0]), time.monotonic()
        self._waiting.pop(key, None)
        self._waiting[key] = now + self._lifetime, run.finished
        while len(self._waiting) > _MOST_PAUSED or next(iter(self._waiting.values()))[0] < now:
            del self._waiting[next(iter(self._waiting))]

    def resume(self, run: GraphRun) -> dict[Hashable, Result]:
        for message in reversed(run.call.request.messages if self._waiting else ()):
            if message.role == "assistant":
                break
            for part in message.parts:
                found = self._waiting.get(_key(run, part.call_id)) if type(part) is ToolResult else None
                if found and found[0] > time.monotonic():
                    return dict(found[1])
        return {}


def _key(run: GraphRun, call_id: str) -> Hashable:
    """Some engines number their calls, so an id alone could be another conversation's."""
    caller, view = run.call.caller, run.routing.evaluation.view
    return caller.key_id, caller.user, hash(tuple(view.user_turns)), call_id
