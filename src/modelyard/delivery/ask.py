"""The router's own questions to a model: embeddings, verdicts and choices. They skip routing."""

import asyncio
import secrets
from collections.abc import Callable
from contextvars import ContextVar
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

# Is told of each call that has ended: its status, its error, and when it began on the loop's clock.
# A gateway sets it as it starts, and its listeners and tasks inherit it.
accountant: ContextVar[Callable[[Call, int, GatewayError | None, float], None]] = ContextVar("accountant")


async def ask(model: Model, dialect: Dialect, body: dict[str, Any], caller: Caller) -> Any:
    """The decoded reply, or GatewayError. `caller` is whose text this is, so that `private_only` holds."""
    call = Call(dialect, "POST", f"/{dialect.name}", {}, b"", Body(body), model.name, caller=caller)
    call.request_id = f"router-{secrets.token_hex(6)}".encode()
    collector, status, began = Collector(), HUNG_UP, asyncio.get_running_loop().time()
    try:
        await deliver(call, Plan([Candidate(model)]), collector)
        status = 200
    except GatewayError as error:
        status, call.trace.error = error.status, error
        raise
    finally:
        if account := accountant.get(None):
            account(call, status, call.trace.error, began)
    return decode_json(collector.body)
