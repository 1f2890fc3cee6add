"""Which bodies are worked on in a thread, so that the event loop is not held for all of it."""

import asyncio
from contextlib import suppress

from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError

LARGEST_INLINE = 1024 * 1024


async def read_ahead(call: Call) -> None:
    """Parse a large body in a thread, before `call.request` is used on the event loop."""
    if len(call.raw) > LARGEST_INLINE:
        with suppress(GatewayError):  # a backend may understand what we cannot read
            await asyncio.to_thread(lambda: call.request)
