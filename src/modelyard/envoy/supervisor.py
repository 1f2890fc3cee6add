"""The Envoy that `serve` runs. It dies with the gateway, is started again if it exits, and follows reloads.

Envoy watches files for its listeners, routes and clusters, and applies each as it is replaced.
"""

import asyncio
import contextlib
import hashlib
import json
import logging
import os
import shutil
from pathlib import Path

from modelyard.base.files import write_atomically
from modelyard.base.problems import UserError
from modelyard.config.origin import Origin
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.envoy.clusters import Json, trusted_file, typed
from modelyard.envoy.rendering import Layout
from modelyard.local.engines.engine import Launch
from modelyard.local.processes.child import Child

log = logging.getLogger(__name__)

_SECONDS_TO_APPLY = 120  # a new cluster first waits for DNS and for one round of health checks
_LONGEST_PAUSE = 10.0
_REJECTED_CLUSTERS = "cluster_manager.cds.update_rejected"


def find_envoy() -> str:
    if (program := shutil.which("envoy")) is None:
        raise UserError("There is no `envoy` on PATH. Install Envoy, or run your own and add --no-envoy.")
    return str(Path(program).absolute())


def _digest_of(file: str) -> str:
    try:
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    except OSError:
        return ""  # Envoy reports it


class EnvoyProcess:
    _child: Child
    _launch: Launch
    _listeners: int

    def __init__(self, program: str, folder: Path, admin: Origin) -> None:
        self._program = program
        self._folder = folder
        self._admin = ConnectionPool(admin)
        self._clusters: list[Json] = []

    async def start(self, layout: Layout, drain_timeout: float) -> None:
        """Returns once Envoy serves. Raises UserError."""
        await asyncio.to_thread(self._write_all, layout)
        self._listeners = len(layout.routes())
        arguments = (
            *(self._program, "--config-path", "envoy.json", "--disable-hot-restart"),
            *("--log-level", "warn", "--log-format", "%v"),
            *("--drain-strategy", "immediate", "--drain-time-s", str(max(round(drain_timeout), 1))),
        )
        # It needs no provider's key, and those are often in the environment.
        environment = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        self._launch = Launch(arguments, environment, self._folder)
        await self._run()

    async def keep_running(self) -> None:
        pause, now = 0.1, asyncio.get_running_loop().time
        while True:
            began = now()
            await asyncio.wait([self._child.exited])
            log.error("Envoy %s. Starting it again.", await self._child.describe_exit())
            await self.stop()
            pause = 0.1 if now() - began > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)
            try:
                await self._run()
            except (UserError, OSError) as error:
                log.error("%s", error)

    async def stop(self) -> None:
        self._admin.close()
        await self._child.stop(0)

    async def publish(self, layout: Layout) -> None:
        """Clusters first, so that no route leads nowhere. Raises OSError."""
        rejected = await self._figure(_REJECTED_CLUSTERS)
        await asyncio.to_thread(self._write_clusters, layout)
        async with asyncio.timeout(_SECONDS_TO_APPLY):
            while not await self._has_clusters(layout):
                if int(await self._figure(_REJECTED_CLUSTERS) or 0) > int(rejected or 0):
                    raise OSError("Envoy rejected a backend, as it has logged")
                await asyncio.sleep(0.02)
        await asyncio.to_thread(self._write_listeners, layout)

    async def drain(self) -> None:
        """Stop accepting, and wait for running requests."""
        await self._ask("POST", "/drain_listeners")
        while await self._figure("http.modelyard.downstream_rq_active") not in ("0", ""):
            await asyncio.sleep(0.05)

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        self._child = child = Child(loop, self._launch, lambda line: log.warning("Envoy: %s", line))
        try:
            async with asyncio.timeout(_SECONDS_TO_APPLY):
                while (
                    not child.exited.done() and await self._figure("listener_manager.workers_started") != "1"
                ):
                    await asyncio.sleep(0.02)
            if await self._figure("listener_manager.total_listeners_active") != str(self._listeners):
                raise TimeoutError
        except BaseException as error:
            await self.stop()
            if isinstance(error, TimeoutError):
                said = "\n".join(line[:500] for line in child.last_lines[-3:])
                raise UserError(
                    f"Envoy did not start. It must be version 1.40 or newer. It said:\n{said}"
                ) from None
            raise

    async def _has_clusters(self, layout: Layout) -> bool:
        is_read = await self._figure("cluster_manager.cds.version_text") == f'"{layout.version}"'
        return is_read and await self._figure("cluster_manager.warming_clusters") == "0"

    async def _figure(self, name: str) -> str:
        """Empty if Envoy does not answer."""
        return (await self._ask("GET", f"/stats?filter=^{name}$")).partition(": ")[2].strip()

    async def _ask(self, method: str, target: str) -> str:
        with contextlib.suppress(AttemptFailed):
            _, body = await self._admin.fetch(OutgoingRequest(method, target, {}))
            return body.decode()
        return ""

    def _write_all(self, layout: Layout) -> None:
        self._write_clusters(layout)
        self._write_listeners(layout)
        sources = {"cds_config": self._source("clusters"), "lds_config": self._source("listeners")}
        self._write(
            "envoy", layout.bootstrap(clusters=layout.own_clusters()) | {"dynamic_resources": sources}
        )

    def _write_clusters(self, layout: Layout) -> None:
        # Envoy reads the trusted certificates again only for a cluster that has changed.
        trust = {"metadata": {"filter_metadata": {"modelyard": {"trusts": _digest_of(trusted_file())}}}}
        clusters = [each | trust if "transport_socket" in each else each for each in layout.model_clusters()]
        names = {each["name"] for each in clusters}
        # Running requests may still retry on the last config's clusters.
        retired: list[Json] = [
            each | {"health_checks": []} for each in self._clusters if each["name"] not in names
        ]
        self._clusters = clusters
        self._write_resources("clusters", "cluster.v3.Cluster", clusters + retired, layout)

    def _write_listeners(self, layout: Layout) -> None:
        listeners = []
        for number, (name, routes) in enumerate(layout.routes().items()):
            self._write_resources(f"routes-{number}", "route.v3.RouteConfiguration", [routes], layout)
            source = {"route_config_name": name, "config_source": self._source(f"routes-{number}")}
            listeners.append(layout.listener(name, {"rds": source}))
        self._write_resources("listeners", "listener.v3.Listener", listeners, layout)

    def _write_resources(self, name: str, kind: str, resources: list[Json], layout: Layout) -> None:
        wrapped = [typed(f"config.{kind}") | each for each in resources]
        self._write(name, {"version_info": layout.version, "resources": wrapped})

    def _write(self, name: str, content: Json) -> None:
        write_atomically(self._folder / f"{name}.json", json.dumps(content).encode(), private=True)

    def _source(self, name: str) -> Json:
        return {"path_config_source": {"path": str(self._folder / f"{name}.json")}}
