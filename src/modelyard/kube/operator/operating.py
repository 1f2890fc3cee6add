"""Decides when each SemanticRouter of a namespace is reconciled."""

import asyncio
import logging
from functools import partial

import anyio
import httpx2

from modelyard.kube.api import Api, ApiError, connect
from modelyard.kube.informer import Informer, pause_after, start_informers
from modelyard.kube.kinds import ROUTER, SERVICE, Json, name_of
from modelyard.kube.operator.pods import Ask, ask_over_http
from modelyard.kube.operator.reconcile import MANAGED_BY, OWNED, Reconciler, owner_of

log = logging.getLogger(__name__)

_RESYNC_SECONDS = 60  # to ask the pods again, and notice a deleted Secret: the operator may not watch those
_GATHER_SECONDS = 0.1  # debounces bursts of changes, including our own writes


async def operate(namespace: str | None, image: str) -> None:
    """Runs until cancelled."""
    # A connection that was kept could reach a pod that has closed its port.
    limits = httpx2.Limits(max_keepalive_connections=0)
    async with connect(namespace) as api, httpx2.AsyncClient(trust_env=False, limits=limits) as http:
        await Operator(api, image, partial(ask_over_http, http)).run()


class Operator:
    def __init__(self, api: Api, image: str, ask: Ask) -> None:
        self._api = api
        self._routers = Informer(api, ROUTER, lambda router: self._wake(name_of(router)))
        # Every Service, since backends are found among them.
        self._informers = {
            kind: Informer(api, kind, self._on_object, "" if kind == SERVICE else "=".join(MANAGED_BY))
            for kind in OWNED
        }
        self._reconciler = Reconciler(api, self._informers, image, ask)
        self._wakers: dict[str, asyncio.Event] = {}
        self._tasks = anyio.create_task_group()

    async def run(self) -> None:
        async with self._tasks:
            await start_informers(self._tasks, self._informers.values())
            log.info("Watching the SemanticRouters of the namespace %s.", self._api.namespace)
            await start_informers(self._tasks, [self._routers])

    def _on_object(self, changed: Json) -> None:
        owner = owner_of(changed)
        for name in [owner] if owner else self._routers.objects:
            self._wake(name)

    def _wake(self, name: str) -> None:
        if name in self._wakers:
            self._wakers[name].set()
        elif name in self._routers.objects:
            self._wakers[name] = asyncio.Event()
            self._tasks.start_soon(self._keep_reconciled, name)

    async def _keep_reconciled(self, name: str) -> None:
        """Reconciles a router until it is deleted. Kubernetes then garbage-collects what it owned."""
        waker, failures = self._wakers[name], 0
        while router := self._routers.objects.get(name):
            waker.clear()
            try:
                is_applied = "deletionTimestamp" in router["metadata"] or await self._reconciler.reconcile(
                    router
                )
            except ApiError as error:
                is_applied = False
                if error.status != 409:  # it changed meanwhile
                    log.warning("Cannot report on the SemanticRouter %s, and will try again: %s", name, error)
            failures = 0 if is_applied else failures + 1
            try:
                async with asyncio.timeout(pause_after(failures) if failures else _RESYNC_SECONDS):
                    await waker.wait()
            except TimeoutError:
                continue
            if self._routers.objects.get(name, router)["spec"] != router["spec"]:
                failures = 0
            await asyncio.sleep(_GATHER_SECONDS)
        del self._wakers[name]
