"""The gateway's own calls to a model. They skip routing, and keep the privacy of the caller they are for."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from modelyard.delivery.deliver import deliver
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate, Plan
from modelyard.delivery.replies.sink import Collector
from modelyard.protocols.body import Body, decode_json
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.errors import GatewayError
from modelyard.telemetry.record import HUNG_UP

# Puts a JSON question to a model for a caller, and gives the decoded reply.
Ask = Callable[[Model, Dialect, dict[str, Any], Caller], Awaitable[Any]]
# Is told of a call that has ended, with its status and when it began on the event loop's clock.
NoteEndedCall = Callable[[Call, int, float], None]
# Raises GatewayError for models whose cost a caller's budget could not count.
CheckCountable = Callable[[list[Candidate], Call], None]


async def collect(model: Model, call: Call) -> bytes:
    """The whole reply. Raises GatewayError."""
    reply = Collector()
    await deliver(call, Plan([Candidate(model)]), reply)
    return bytes(reply.body)


def follow_up(call: Call, dialect: Dialect, method: str, target: str, body: dict[str, Any] | None) -> Call:
    """A call about an earlier one, on behalf of the same caller."""
    members = None if body is None else Body(body)
    return Call(dialect, method, target, {}, b"", members, call.model, caller=call.caller)


async def ask(
    model: Model,
    dialect: Dialect,
    body: dict[str, Any],
    caller: Caller,
    account: NoteEndedCall | None = None,
    admit: CheckCountable | None = None,
) -> Any:
    """The decoded reply, or GatewayError. `caller` is whose text this is, so that `private_only` holds."""
    call = Call(dialect, "POST", f"/{dialect.name}", {}, b"", Body(body), model.name, caller=caller)
    call.request_id = f"router-{secrets.token_hex(6)}".encode()
    status, began = HUNG_UP, asyncio.get_running_loop().time()
    try:
        if admit is not None and caller.budgets:
            admit([Candidate(model)], call)
        reply = await collect(model, call)
        status = 200
    except GatewayError as error:
        status, call.trace.error = error.status, error
        raise
    finally:
        if account is not None:
            account(call, status, began)
    return decode_json(reply)
