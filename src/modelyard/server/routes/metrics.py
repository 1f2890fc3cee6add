"""`/metrics`, for Prometheus."""

import asyncio

from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.gauges import read_gauges
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.route import HttpRequest, Need, Route
from modelyard.telemetry.metrics import MEDIA_TYPE, render


async def _metrics(incoming: HttpRequest, sink: Sink) -> None:
    gateway = incoming.gateway
    settings = gateway.snapshot.config.document.global_.services.observability
    if settings is not None and not settings.metrics.enabled:
        message = "Metrics are off. Set global.services.observability.metrics.enabled to true."
        raise GatewayError(404, "not_found", message)
    gateway.recorder.count()
    families = gateway.metrics.families() + await read_gauges(gateway)
    await sink.send(200, [(b"content-type", MEDIA_TYPE)], await asyncio.to_thread(render, families))


ROUTES = [Route("GET", "/metrics", CHAT, _metrics, need=Need.OPERATE)]
