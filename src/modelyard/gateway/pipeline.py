"""A request, from top to bottom: admit, route, edit, charge, deliver.

Invariants:

- A pipeline is compiled from one config, so a request finishes under the config that it began with.
- Whatever can refuse a caller does so before routing, which may itself call a model and cost money. Only
  the limits and the price of the model that routing chose are checked after it.
- Privacy is settled during routing, and recorded on the call alone (`Call.make_private`). Every later step
  asks on behalf of `call.caller`, and delivery enforces it before each lease.
- Tokens held against a rate limit are given back exactly once: by `plan` if it fails, and otherwise by the
  outermost stage, which replaces them with the true count.
- A `Plan` is frozen, and the order of its stages is stated here and nowhere else.
- A call that names a model, with no limit or budget on it, has no stages and goes straight to delivery.
"""

from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial

from modelyard.accounting.budgets import Budgets
from modelyard.accounting.prices import alternatives_of, check_countable
from modelyard.accounting.rate_limits import Hold, RateLimiter
from modelyard.delivery.plan import Candidate, Deliver, Plan
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.graphs.table import Graphs
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.routing.learning.keeping import PromptKeeper
from modelyard.routing.outcome import RoutingOutcome
from modelyard.routing.router import Router


@dataclass(frozen=True, slots=True)
class Pipeline:
    limiter: RateLimiter
    budgets: Budgets
    router: Router
    graphs: Graphs
    deliver: Deliver
    keeper: PromptKeeper | None = None  # only where the operator chose to keep prompts

    async def handle(self, call: Call, sink: Sink) -> None:
        """Raises GatewayError only if the sink has been given nothing."""
        plan = await self.plan(call)
        # 5. Deliver, inside the stages.
        await (self._run_stage(0, call, plan, sink) if plan.stages else self.deliver(call, plan, sink))

    async def plan(self, call: Call) -> Plan:
        """Every step before delivery. Raises GatewayError."""
        # 1. Admit: the caller's models, budget and rate limits.
        caller = call.caller
        if caller.allowed_models is not None and call.model not in caller.allowed_models:
            names = ", ".join(sorted(caller.allowed_models))
            message = f"This key or listener may use only these models: {names}."
            raise GatewayError(403, "model_not_allowed", message, param="model")
        if caller.budgets:
            await self.budgets.check(call)
        hold = await self.limiter.hold(call) if self.limiter.rules or caller.quotas else None
        try:
            # 2. Route: to the model that was named, or by a recipe's signals and decisions.
            # 3. Edit: the router applies the decision's plugins before it qualifies and ranks the models,
            # so that each is judged on what it would be sent.
            routed = await self.router.route(call)
            if self.keeper is not None:
                self.keeper.note(call, routed)
            if isinstance(routed, RoutingOutcome):
                return await self._complete(call, routed.candidates, routed, hold)
            if hold is None and not caller.budgets:
                return Plan([routed])
            return await self._complete(call, [routed], None, hold)
        except BaseException as error:
            if hold is not None:
                await hold.refund()
            is_unknown = isinstance(error, GatewayError) and error.code == "model_not_found"
            if not (is_unknown and call.model and call.model.endswith(":latest")):
                raise
        # Apps that used Ollama's OpenAI routes have saved its names. The plain name is admitted anew.
        call.model = call.model.partition(":latest")[0]
        return await self.plan(call)

    async def _complete(
        self, call: Call, candidates: list[Candidate], routing: RoutingOutcome | None, hold: Hold | None
    ) -> Plan:
        decision = routing.decision if routing else None
        fallback = decision.fallback if decision else None
        graph = self.graphs.stage(routing) if routing else None

        # 4. Charge: the limits of the model that was chosen. Those of a fallback, or of a graph's models,
        # are charged by `Plan.admit` just before each is called.
        if hold and candidates and not graph:
            await hold.add_chosen(candidates[0].name)
        budget = None
        if call.caller.budgets:
            if routing is None:  # routing has left out the models that a budget cannot count
                check_countable(candidates, call)
            budget = self.budgets.stage()
        if routing and len(routing.options) > 1 and not graph:
            call.trace.alternatives = alternatives_of(it.candidate for it in routing.options if it.candidate)

        stages = (
            hold.stage() if hold else None,  # corrects the token count, whatever happens inside
            *(routing.stages if routing else ()),  # the conversation's memory, then the selector's
            None if graph else budget,  # holds the most that the call can cost, then spends what it did
            *(decision.plugins.stages(routing.grounds) if routing and decision else ()),  # replay, the cache
            graph,  # calls its own models, in place of delivery
        )
        return Plan(
            candidates,
            reliability=decision.settings.reliability if decision else None,
            fallback=fallback,
            headers=[*(routing.headers if routing else ()), *(hold.headers() if hold else ())],
            stages=tuple(filter(None, stages)),
            admit=hold.admit if hold and self.limiter.has_model_rules else None,
            around_steps=budget if graph else None,
        )

    def _run_stage(self, depth: int, call: Call, plan: Plan, sink: Sink) -> Awaitable[None]:
        if depth == len(plan.stages):
            return self.deliver(call, plan, sink)
        return plan.stages[depth](call, plan, sink, partial(self._run_stage, depth + 1, call, plan))
