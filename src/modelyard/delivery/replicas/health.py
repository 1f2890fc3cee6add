"""Active health checks."""

import asyncio
import logging

from modelyard.config.schema.models.reliability import Reliability
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.prepare import request_head
from modelyard.delivery.replicas.replica import Replica

log = logging.getLogger(__name__)


async def check_forever(model: str, replica: Replica, pool: ConnectionPool, settings: Reliability) -> None:
    while True:
        fault = await _check(pool, settings)
        if fault is None and not replica.passes_checks:
            log.info('Backend "%s" of "%s" passes its health check again.', replica.backend.name, model)
        elif fault is not None and replica.passes_checks:
            log.warning(
                'Backend "%s" of "%s" failed its health check: %s.', replica.backend.name, model, fault
            )
        replica.passes_checks = fault is None
        await asyncio.sleep(settings.health_check_interval)


async def _check(pool: ConnectionPool, settings: Reliability) -> str | None:
    head = request_head("GET", settings.health_check_path or "/", pool.host_header, {}, 0)
    try:
        async with asyncio.timeout(settings.health_check_timeout):
            connection = await pool.request(
                head, b"", settings.connect_timeout, asyncio.get_running_loop().time()
            )
    except TimeoutError:
        return f"no answer within {settings.health_check_timeout:g}s"
    except AttemptFailed as failure:
        return failure.error.message
    pool.release(connection)
    return None if connection.status == 200 else f"status {connection.status}"
