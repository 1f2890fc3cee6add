"""How many tokens a request takes. Agents ask often, so the answer loads nothing and affects no health."""

import asyncio
import contextlib

from modelyard.delivery.ask import collect
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate
from modelyard.delivery.preparing.large_bodies import read_ahead
from modelyard.delivery.replicas.replica import Replica
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.anthropic.read_reply import read_token_count
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.tokens import estimate_input_tokens

_LONGEST_WAIT = 10.0


async def count_tokens(gateway: Gateway, call: Call) -> int:
    """Exact where the named model's provider will count; otherwise an estimate."""
    await gateway.snapshot.limiter.admit(call)
    await read_ahead(call)
    estimate = estimate_input_tokens(call.request)
    if not (call.model and call.caller.may_use(call.model)):
        return estimate
    with contextlib.suppress(GatewayError):
        # A name that is routed is counted here: its decisions may keep the text from any provider.
        target = gateway.snapshot.router.resolve(call)
        if isinstance(target, Candidate):
            await gateway.snapshot.router.check_privacy(target, call)
            return await _ask_provider(target.model, call) or estimate
    return estimate


async def _ask_provider(model: Model, call: Call) -> int:
    with contextlib.suppress(GatewayError, TimeoutError):
        for replica in model.replicas:
            backend = replica.backend
            if not backend.is_local and call.dialect.name in backend.contract(call).paths:
                # A throwaway copy of the model, so that a failure does not count against its health.
                stand_in = Model(model.name, [Replica(backend)], model.card)
                async with asyncio.timeout(_LONGEST_WAIT):
                    reply = await collect(stand_in, call)
                return read_token_count(reply)
    return 0
