"""The listener from which Envoy fetches the replies that the gateway delivers itself.

It starts no work. A request's ticket claims, once, an answer that the processor has already begun.
"""

import asyncio
import sys
from dataclasses import dataclass, field

from modelyard.envoy.return_path import ReturnPath
from modelyard.envoy.wiring import TICKET_HEADER
from modelyard.protocols.errors import JSON_HEADER, GatewayError, Headers
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.http.body_memory import BodyMemory
from modelyard.server.http.response import Response

_SECONDS_TO_CLAIM = 30


@dataclass
class _Claim:
    return_path: ReturnPath
    answering: asyncio.Task[None]
    expiry: asyncio.TimerHandle
    reply_headers: Headers
    largest_body: int = sys.maxsize  # the processor has measured it
    refusal: GatewayError | None = None

    def refuse_size(self) -> None:
        pass

    async def answer(self, body: bytes, response: Response) -> None:
        self.expiry.cancel()
        if not self.return_path.claim.done():
            self.return_path.claim.set_result(response)
        await self.answering  # a hang-up cancels this, and so the answer


@dataclass
class _Refused:
    refusal: GatewayError | None
    largest_body: int = 0
    reply_headers: Headers = field(default_factory=list)

    def refuse_size(self) -> None:
        pass

    async def answer(self, body: bytes, response: Response) -> None:
        assert self.refusal is not None
        body = CHAT.error_body(self.refusal)
        await response.send(self.refusal.status, [JSON_HEADER], body)


class Tickets:
    """The reply listener's door."""

    def __init__(self) -> None:
        self._unclaimed: dict[bytes, _Claim] = {}
        self.bodies = BodyMemory()
        self.bodies.limit = sys.maxsize  # the processor has made room for each

    def issue(self, ticket: bytes, return_path: ReturnPath, answering: asyncio.Task[None]) -> None:
        def expire() -> None:  # the client left before Envoy came
            self._unclaimed.pop(ticket, None)
            answering.cancel()

        expiry = asyncio.get_running_loop().call_later(_SECONDS_TO_CLAIM, expire)
        self._unclaimed[ticket] = _Claim(return_path, answering, expiry, return_path.reply_headers)

    def admit(self, peer: str, method: str, target: str, headers: dict[bytes, bytes]) -> _Claim | _Refused:
        if claim := self._unclaimed.pop(headers.get(TICKET_HEADER.encode(), b""), None):
            return claim
        return self.refuse(GatewayError(403, "forbidden", "This address is Envoy's. Send requests to Envoy."))

    def refuse(self, error: GatewayError) -> _Refused:
        return _Refused(error)
