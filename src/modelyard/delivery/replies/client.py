"""The client's side of a delivery, across all of its attempts."""

from collections.abc import Awaitable

from msgspec import Struct

from modelyard.delivery.model import Model, header_value
from modelyard.delivery.plan import Plan
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.errors import Headers
from modelyard.protocols.exchange import Exchange

STREAM_HEADERS = ((b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no"))


def cost_headers(cost: dict[str, float]) -> Headers:
    """None for a cost in several currencies."""
    if len(cost) != 1:
        return []
    [(currency, amount)] = cost.items()
    return [(b"x-vsr-cost", b"%.8f" % amount), (b"x-vsr-cost-currency", currency.encode())]


class ClientSide(Struct, eq=False):
    call: Call
    plan: Plan
    sink: Sink
    # The exchange whose stream the client is reading. Once there is one, nothing is retried.
    started_by: Exchange | None = None
    candidates_tried: int = 1
    unstreamable: Model | None = None  # a model that will not stream its reply to this call

    async def start(self, model: Model, exchange: Exchange) -> None:
        self.started_by = exchange
        model.retrying.discard(self)
        headers = self._headers(exchange.flowing_type or self.call.dialect.stream_media_type, model, exchange)
        headers += STREAM_HEADERS
        await self.sink.start(200, headers)

    def send(
        self, model: Model, exchange: Exchange, status: int, media_type: bytes, body: bytes
    ) -> Awaitable[None]:
        headers = self._headers(media_type, model, exchange)
        usage = self.call.trace.usage
        if usage is not None and usage.cost is not None:
            headers += cost_headers(usage.cost)
        return self.sink.send(status, headers, body)

    def _headers(self, media_type: bytes, model: Model, exchange: Exchange) -> Headers:
        named = model.name_header
        if (matched := self.call.trace.model) and matched != model.name:
            named = named[0], header_value(matched)
        headers = [(b"content-type", media_type), named, *exchange.reply_headers()]
        if self.plan.headers:
            fell_back = model is not self.plan.candidates[0].model or self.candidates_tried > 1
            headers += self.plan.headers
            headers.append((b"x-vsr-response-path", b"fallback" if fell_back else b"upstream"))
            if fell_back:
                headers.append((b"x-vsr-fallback-attempts", b"%d" % self.candidates_tried))
        return headers
