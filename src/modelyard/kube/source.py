"""`config_source: kubernetes`: keeps a gateway in step with its namespace's one pool and one route.

- Nothing is served until a pool and a route are in force.
- `Ready` does not stand while any replica refuses the resources.
- The resources never lift a guard of the file's (`file_guards.py`), nor clear a price that they do not give.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio

from modelyard.config.compat.older_shape import entries, section
from modelyard.config.specs import Config
from modelyard.kube.api import Api, ApiError, connect
from modelyard.kube.informer import Informer, pause_after, start_informers
from modelyard.kube.kinds import POOL, ROUTE, Json, Kind
from modelyard.kube.pool_and_route import PoolAndRoute
from modelyard.kube.status import StatusCondition, failure, sentences, write_status

log = logging.getLogger(__name__)

# Serves the config file with this overlay. If it raises, the old config keeps serving.
Switch = Callable[[PoolAndRoute], Awaitable[Config]]


@contextlib.asynccontextmanager
async def following_resources(switch: Switch) -> AsyncIterator[None]:
    """Waits until the resources are applied, because the file alone may lack the route's guards."""
    async with connect() as api:
        source = _Source(api, switch)
        task = asyncio.create_task(source.run())
        try:
            await source.is_in_force.wait()
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])


class _Source:
    def __init__(self, api: Api, switch: Switch) -> None:
        self.is_in_force = asyncio.Event()
        self._api, self._switch = api, switch
        self._has_changed = asyncio.Event()
        self._informers = [Informer(api, kind, lambda _: self._has_changed.set()) for kind in (POOL, ROUTE)]
        self._verdict: StatusCondition | None = None
        self._warnings: list[str] = []

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            await start_informers(tasks, self._informers)
            tasks.start_soon(self._follow)

    async def _follow(self) -> None:
        judged, reported, failures, is_retry = None, None, 0, False
        while True:
            self._has_changed.clear()
            found = {informer.kind: list(informer.objects.values()) for informer in self._informers}
            versions = {
                (each["metadata"]["uid"], each["metadata"]["generation"])
                for resources in found.values()
                for each in resources
            }
            if versions != judged:
                failures = 0
            if versions != judged or (is_retry and not self._is_ready):
                judged = versions
                await self._judge(found)
            # Each verdict is reported once, or replicas that disagree would overwrite each other for ever.
            # A refusal is repeated only over another replica's `Ready`.
            if not self._is_ready and any(_says_ready(each) for listed in found.values() for each in listed):
                reported = None
            if reported != (versions, self._verdict) and await self._report(found):
                reported = (versions, self._verdict)
            # Refused resources are tried again: the file may have gained what they need.
            is_settled = self._is_ready and reported == (versions, self._verdict)
            failures, is_retry = failures + 1, True
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if is_settled else pause_after(failures)):
                    await self._has_changed.wait()
                is_retry = False

    @property
    def _is_ready(self) -> bool:
        return self._verdict is not None and self._verdict.holds

    async def _judge(self, found: dict[Kind, list[Json]]) -> None:
        self._warnings = []
        verdict = self._miscount(found) or await self._apply(found[POOL][0], found[ROUTE][0])
        if not verdict.holds and verdict != self._verdict:
            outcome = "the old config serves on" if self.is_in_force.is_set() else "nothing is served yet"
            log.error("The pool and route cannot be used, so %s.\n%s", outcome, verdict.message)
        self._verdict = verdict

    def _miscount(self, found: dict[Kind, list[Json]]) -> StatusCondition | None:
        counts = [len(resources) for resources in found.values()]
        if counts == [1, 1]:
            return None
        message = (
            f"The namespace {self._api.namespace} has {counts[0]} {POOL.name} and {counts[1]} {ROUTE.name}. "
            "It needs exactly one of each."
        )
        return StatusCondition("Ready", False, "Conflict" if max(counts) > 1 else "Incomplete", message)

    async def _apply(self, pool: Json, route: Json) -> StatusCondition:
        try:
            overlay = PoolAndRoute(pool["spec"], route["spec"])
            config = await self._switch(overlay)
        except Exception as error:  # a bad version must not stop later ones from applying
            return failure("Ready", error)
        self._warnings = sentences([*overlay.warnings, *config.warnings])
        self.is_in_force.set()
        return StatusCondition("Ready", True, "Ready", "The gateway serves this.")

    async def _report(self, found: dict[Kind, list[Json]]) -> bool:
        assert self._verdict is not None
        try:
            for kind, resources in found.items():
                for each in resources:
                    counts = _counts(kind, each["spec"])
                    await write_status(self._api, kind, each, [self._verdict], self._warnings, counts)
        except ApiError as error:
            if error.status != 409:  # another replica was first
                log.warning("Cannot write a status, and will try again: %s", error)
            return False
        return True


def _says_ready(resource: Json) -> bool:
    return any(each.get("reason") == "Ready" for each in entries(section(resource, "status"), "conditions"))


def _counts(kind: Kind, spec: Json) -> Json:
    if kind == POOL:
        return {"modelCount": len(spec["models"])}
    signals = {
        key: len(spec.get("signals", {}).get(key, ())) for key in ("keywords", "embeddings", "domains")
    }
    return {"statistics": {"decisions": len(spec["decisions"]), **signals}}
