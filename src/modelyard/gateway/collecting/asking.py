"""Asks a config's models on the operator's behalf, through the delivery that serves requests."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs

from modelyard.accounting.prices import cost_of
from modelyard.base.problems import UserError, did_you_mean
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.schema.routing.recipes import DEFAULT_RECIPE
from modelyard.config.specs import Config
from modelyard.delivery.deliver import deliver
from modelyard.delivery.plan import Candidate, Plan
from modelyard.delivery.replies.sink import Collector
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.body import decode_json
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.questions import as_call, capped, read_answer, was_cut_short
from modelyard.protocols.trace import Trace
from modelyard.routing.decisions.private_choice import binding_decision
from modelyard.routing.decisions.ranking import decide
from modelyard.routing.decisions.recipe import CompiledDecision
from modelyard.routing.names import ModelNames
from modelyard.routing.qualification import Demands, qualify, refusal
from modelyard.routing.signals.view import View
from modelyard.telemetry.record import HUNG_UP

_OPERATOR = Caller(key_name="(collect)")
_PAUSES = (1, 4, 15, 45)  # seconds, after each 429
_LONGEST_PAUSE = 120


class CollectedAnswer(NamedTuple):
    text: str
    cost: float
    is_cut_short: bool


class Asker:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._router = gateway.snapshot.router
        self._names = ModelNames(gateway.snapshot.config, gateway.snapshot.models)
        self.spent = 0.0  # with what failed calls were billed

    def find(self, name: str, ref: ModelRef | None = None) -> Candidate:
        if candidate := self._names.find(name, "text", ref):
            return candidate
        if name in self._router.routed_names():
            raise UserError(f'"{name}" is not one model. Name a model, or give a group with --decision.')
        hint = did_you_mean(
            name,
            [each.name for each in self._gateway.snapshot.models.listed("text")],
            "Name the document that has it with --config.",
        )
        raise UserError(f'There is no model "{name}". {hint}')

    def decisions(self) -> list[CompiledDecision]:
        return [each for recipe in self._router.recipes.values() for each in recipe.decisions]

    async def is_private(self, call: Call) -> bool:
        """Whether a private decision of any recipe binds it, or `auto` would keep it private.

        A rule that cannot be judged counts as a match.
        """
        for name, recipe in self._router.recipes.items():
            if recipe.private_rules and not call.caller.private_only:
                routing = await self._router.begin(recipe, call)
                try:
                    if await binding_decision(routing):
                        return True
                    if name == DEFAULT_RECIPE:
                        await decide(routing)
                except GatewayError:
                    return True
                if routing.decision and routing.decision.settings.private_only:
                    return True
        return call.caller.private_only

    async def ask(self, candidate: Candidate, call: Call) -> CollectedAnswer:
        """Raises GatewayError. Delivery refuses a private call to a backend that is not private."""
        candidate = structs.replace(candidate)  # qualifying gives it edits that fit this call
        if objection := qualify(candidate, View(call), Demands(is_only_choice=True)):
            raise refusal([(candidate.name, objection)])
        for pause in _PAUSES:
            try:
                return await self._send(candidate, call)
            except GatewayError as error:
                if error.status != 429:
                    raise
                asked = dict(error.headers).get(b"retry-after", b"")
                await asyncio.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdigit() else pause)
        return await self._send(candidate, call)

    async def _send(self, candidate: Candidate, call: Call) -> CollectedAnswer:
        call, sink, recorder = call.changed(trace=Trace()), Collector(), self._gateway.recorder
        call.request_id = f"collect-{secrets.token_hex(6)}".encode()
        status, failure, began = HUNG_UP, None, recorder.now()
        try:
            await deliver(call, Plan([candidate]), sink)
            status = 200
        except GatewayError as error:
            status, failure = error.status, error
            raise
        finally:
            cost = sum(cost_of(call.trace).values())
            self.spent += cost
            recorder.note(call.request_id, "router:collect", call.caller, call, status, failure, began)
        try:
            reply = decode_json(bytes(sink.body))
            is_cut_short = was_cut_short(reply)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise GatewayError(502, None, "Its reply holds no answer.") from None
        try:
            return CollectedAnswer(read_answer(reply).strip(), cost, is_cut_short)
        except (LookupError, TypeError):
            return CollectedAnswer("", cost, is_cut_short)  # it refused, or only reasoned


def chat_call(question: dict[str, Any], to: Candidate, most_tokens: int, *, is_private: bool) -> Call:
    most_tokens = min(most_tokens, to.model.card.max_output_tokens or most_tokens)
    caller = _OPERATOR.as_private() if is_private else _OPERATOR
    return as_call({"model": to.name, **question, **capped(most_tokens)}, caller)


def takes_private(candidate: Candidate) -> bool:
    return any(replica.backend.is_private for replica in candidate.model.replicas)


@asynccontextmanager
async def started_asker(config: Config) -> AsyncIterator[Asker]:
    """A gateway with no listener, which joins no cluster and loads a model only when it is asked."""
    document = config.document
    alone = {
        "models": document.models.model_copy(update={"startup_model": None}),
        "cluster": document.cluster.model_copy(update={"role": "standalone"}),
    }
    gateway = Gateway()
    try:
        await gateway.apply(replace(config, document=document.model_copy(update=alone)))
        while gateway.yard.catalog.awaits_headers:
            await gateway.yard.refresh()
        yield Asker(gateway)
    finally:
        await gateway.stop()
