"""Active health checks."""

import asyncio
import logging

from modelyard.config.schema.models.reliability import Reliability
from modelyard.delivery.backend import Endpoint
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.replicas.replica import Replica
from modelyard.protocols.errors import GatewayError

log = logging.getLogger(__name__)


async def check_forever(model: str, replica: Replica, endpoint: Endpoint, settings: Reliability) -> None:
    while True:
        fault = await _check(endpoint, settings)
        if fault is None and not replica.passes_checks:
            log.info('Backend "%s" of "%s" passes its health check again.', replica.backend.name, model)
        elif fault is not None and replica.passes_checks:
            log.warning(
                'Backend "%s" of "%s" failed its health check: %s.', replica.backend.name, model, fault
            )
        replica.passes_checks, replica.check_fault = fault is None, fault or ""
        await asyncio.sleep(settings.health_check_interval)


async def _check(endpoint: Endpoint, settings: Reliability) -> str | None:
    request = OutgoingRequest("GET", settings.health_check_path or "/", {}, b"", settings.connect_timeout)
    try:
        async with asyncio.timeout(settings.health_check_timeout):
            reply = await endpoint.probe(request)
    except TimeoutError:
        return f"no answer within {settings.health_check_timeout:g}s"
    except AttemptFailed as failure:
        return failure.error.message
    except GatewayError as error:
        return error.message.removesuffix(".")
    reply.release()
    return None if reply.status == 200 else f"status {reply.status}"
