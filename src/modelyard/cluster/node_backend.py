"""A model on another machine, as a backend. The queue, the load and the `.kcpps`'s edits are over there."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from urllib.parse import quote

from modelyard.base.task import Task
from modelyard.cluster.host import HostedBackend
from modelyard.cluster.messages import (
    EXPECTS_HEADER,
    IF_LOADED_HEADER,
    INFERENCE_PATHS,
    MODEL_HEADER,
    ModelOffer,
    read_traits,
    write_identity,
)
from modelyard.cluster.node import Node
from modelyard.delivery.backend import Backend, Contract, Lease, LoadState, PoolLease
from modelyard.delivery.remote_engine import RemoteEngine
from modelyard.kcpps.unload_policy import LANES
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.template_kwargs import check_kwargs
from modelyard.protocols.errors import GatewayError


class _NodeLease(PoolLease):
    def __init__(self, node: Node) -> None:
        super().__init__(node.link.pool)
        self._node = node

    async def explain_loss(self) -> None:
        self._node.check_soon()


class _LoadingLease(_NodeLease):
    """Counts the model as loading from now on, so that the next choice need not wait for a heartbeat."""

    def __init__(self, node: Node, local_id: str, task: Task) -> None:
        super().__init__(node)
        self._load = local_id, task
        node.expect_load(local_id, task)

    def release(self) -> None:
        self._node.note_load_over(*self._load)


class NodeBackend(HostedBackend, RemoteEngine):
    host: Node
    is_local = True

    def __init__(self, node: Node, record: ModelOffer, local_name: str, *, may_load: bool = True) -> None:
        self.name = f"{local_name}@{node.id}"
        self.host, self.record, self.local_name = node, record, local_name
        self.task = record.main_task(local_name)
        self.size = record.size
        self.config_filename, self.image_filename = record.filename, record.image_filename
        self._may_load = may_load
        self._lease = _NodeLease(node)
        self._contracts: dict[Task, Contract] = {}

    @property
    def longest_silence(self) -> float:  # type: ignore[override]
        return self.host.longest_silence

    @property
    def state(self) -> LoadState:
        return self.host.state_of(self.record.local_id, self.task)

    async def revision(self) -> str:
        return f"{self.record.revision} {self.record.config_hash}"  # an older node sends no revision

    def expected_wait(self) -> float:
        return self.host.wait_for(self.record.local_id, self.task)

    def contract(self, call: Call) -> Contract:
        if self.record.problem and not self.record.dialects:
            message = f'Model "{self.name}" cannot be loaded: {self.record.problem}'
            raise GatewayError(503, "model_load_failed", message)
        task = self._task_for(call)
        if self.record.merges_kwargs:  # the node gets a rewritten body, which has no key twice
            check_kwargs(call)
        contract = self._contracts.get(task) or self._contracts.setdefault(task, self._contract(task))
        if contract.paths.get(call.dialect.name) == "":
            own_path = f"{self.host.link.base}inference{call.target}"
            return replace(contract, paths={**contract.paths, call.dialect.name: own_path})
        return contract

    async def lease(self, call: Call) -> Lease:
        node, local_id, task = self.host, self.record.local_id, self._task_for(call)
        if not node.is_available:
            raise GatewayError(
                503, "node_unavailable", f'Model "{self.name}" is out of reach. {node.problem}'
            )
        if self._may_load and node.state_of(local_id, task) != "loaded":
            return _LoadingLease(node, local_id, task)
        return self._lease

    def warm(self) -> None:
        if self.host.is_available and self.state == "unloaded":
            self.host.load_in_background(self.local_name, self.task)

    async def load(self, call: Call) -> None:
        await self.host.load(self.local_name, task=self._task_for(call))

    async def unload(self) -> None:
        if self.host.is_available and self.record.local_id in self.host.residents():
            await self.host.unload(LANES, self.local_name)

    def running(self, task: Task) -> Backend | None:
        if self.host.state_of(self.record.local_id, task) != "loaded":
            return None
        return NodeBackend(self.host, self.record, self.local_name, may_load=False)

    def _task_for(self, call: Call) -> Task:
        offered, task = self.record.dialects, call.dialect.task
        if task in offered:
            return task
        if self.record.backend_mode in ("llama_sdcpp", "vllm"):  # an embedding model tokenizes too
            for other, dialects in offered.items():
                if call.dialect.name in dialects.split():
                    return other
        message = f'Model "{self.name}" does not serve {task}. Choose one that does.'
        raise GatewayError(400, "unsupported_capability", message)

    def _contract(self, task: Task) -> Contract:
        link = self.host.link
        headers = {**link.credentials, MODEL_HEADER: quote(self.local_name).encode()}
        if self._may_load:
            headers[EXPECTS_HEADER] = write_identity(self.record.identity)
        else:
            headers[IF_LOADED_HEADER] = b"1"
        dialects = self.record.dialects[task]
        paths, traits = _paths(link.base, dialects), read_traits(dialects)
        return Contract(
            self.local_name, paths, headers, secret=link.token, takes_stream_options=True, traits=traits
        )


@lru_cache(maxsize=256)
def _paths(base: str, dialects: str) -> Mapping[str, str]:
    """A node reports only its dialects. Their paths come from our own table, never from the node."""
    known = {name: INFERENCE_PATHS[name] for name in dialects.split() if name in INFERENCE_PATHS}
    return {name: path and f"{base}inference{path}" for name, path in known.items()}
