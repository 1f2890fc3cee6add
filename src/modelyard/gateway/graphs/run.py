"""One request's way through a graph: its calls, and what bounds them.

No lease outlives its call, so a graph never holds one model while it waits for another.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from modelyard.config.schema.models.reliability import DecisionFallback
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.delivery.deliver import deliver
from modelyard.delivery.plan import FallbackPolicy, Plan, merge_fallback
from modelyard.delivery.replies.sink import Collector
from modelyard.gateway.graphs.client import Client
from modelyard.gateway.graphs.dialect import EngineStepDialect, StepDialect
from modelyard.gateway.graphs.flow import Result
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.samplers import EngineConversation
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.trace import Trace
from modelyard.routing.decisions.recipe import CompiledDecision
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutingOutcome
from modelyard.routing.shortlist import qualified
from modelyard.routing.signals.view import View


class OutOfCalls(GatewayError):
    """Ends the graph, whatever a step would do about a call that failed."""


@dataclass(frozen=True, slots=True)
class GraphSetup:
    """What a decision's graph runs in."""

    decision: CompiledDecision
    names: ModelNames
    fallback_layers: tuple[DecisionFallback | None, ...]  # below a step's own
    max_calls: int


@dataclass(frozen=True, slots=True)
class StepTarget:
    """Whom a step asks, and under which rules."""

    model: str
    ref: ModelRef | None = None
    decision: CompiledDecision | None = None
    fallback: DecisionFallback | None = None
    wants_tokens: bool = False


class GraphRun:
    def __init__(
        self, setup: GraphSetup, call: Call, routing: RoutingOutcome, plan: Plan, client: Client
    ) -> None:
        self.call = call
        self.routing = routing
        self.client = client
        self.finished: dict[Hashable, Result] = {}  # calls that a resumed graph does not repeat
        self._plan = plan
        self._setup = setup
        self._dialect = EngineStepDialect if isinstance(call.dialect, EngineConversation) else StepDialect

    def is_loaded(self, name: str) -> bool:
        candidate = self._setup.names.find(name)
        return candidate is None or candidate.model.state != "unloaded"

    async def ask(self, target: StepTarget, request: Request, *, answers: bool) -> Result | None:
        """None if the answer has been streamed to the client. Raises GatewayError."""
        client, setup = self.client, self._setup
        if client.calls >= setup.max_calls:
            message = f"The graph has made its {client.calls} calls, and has no answer. Raise its max_calls."
            raise OutOfCalls(500, "graph_call_limit", message)
        client.calls += 1
        fallback = setup.decision.fallback
        if target.fallback is not None:
            fallback = merge_fallback(target.fallback, *setup.fallback_layers)
        is_passed_on = answers and self.call.stream
        request = structs.replace(request, stream=is_passed_on)
        write = client.encode if is_passed_on else None
        dialect = self._dialect(self.call, request, write, target.wants_tokens)
        call = self.call.changed(dialect=dialect, model=target.model, stream=is_passed_on, trace=Trace())
        plan = await self._plan_for(target, call, fallback)
        sink, send = client if is_passed_on else Collector(), partial(deliver, call, plan)
        try:
            await (around(call, plan, sink, send) if (around := self._plan.around_steps) else send(sink))
        finally:
            self._note(call.trace, plan)
        if is_passed_on:
            self.call.trace.error = call.trace.error
            return None
        return Result(call.trace.model or target.model, dialect.answer(), dialect.tokens)

    async def _plan_for(self, target: StepTarget, call: Call, fallback: FallbackPolicy | None) -> Plan:
        setup = self._setup
        decision = target.decision or setup.decision
        wanted = [(target.model, target.ref)]
        if fallback is not None:
            wanted += [(ref.model, ref) for ref in setup.decision.refs if ref.model != target.model]
        if decision.settings.private_only:
            call.make_private()
        view, demands = await decision.apply_plugins(View(call))
        options = qualified(wanted, setup.names, view, demands, [])
        candidates = [each.candidate for each in options if each.candidate]
        return Plan(candidates, self._plan.reliability, fallback, admit=self._plan.admit)

    def _note(self, own: Trace, plan: Plan) -> None:
        trace = self.call.trace
        trace.failed_attempts += own.failed_attempts
        trace.given_up += own.given_up
        trace.lease_seconds += own.lease_seconds
        if own.model is None:
            return
        trace.model, trace.backend = own.model, own.backend
        trace.first_output_at = own.first_output_at
        if (usage := own.estimate or own.usage) is not None:
            model = next(each.model for each in plan.candidates if each.model.name == own.model)
            self.client.account(model, usage)
            if own.estimate or trace.estimate:  # one estimate makes the sum one
                trace.estimate = trace.usage
