"""A model whose backends come and go with the machines that hold it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from modelyard.cluster.host import HostedBackend, with_fewest_swaps
from modelyard.cluster.messages import CHANGED_HEADER
from modelyard.cluster.naming.registry import Registry
from modelyard.config.specs import Card
from modelyard.delivery.backend import Backend, LoadState
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.model import Model
from modelyard.delivery.replicas.replica import Replica
from modelyard.delivery.replicas.rotation import Rotation
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError

_SPARES = 3  # nodes that would have to load the model, considered beside those that hold it
_MOST_RETRIES = 3
# When a node dies, all of its requests need a retry at once.
_UNLESS_WRITTEN: dict[str, Any] = {
    "retry_on": "gateway-error",
    "retry_budget_percent": 100.0,
    "consecutive_5xx": 5,
    "base_ejection_time": 3.0,  # short, since heartbeats already keep a dead node out
}


class NodeShare(NamedTuple):
    """The backends that stand for one name, and a replica whose weight and reasoning each of them gets."""

    backends: Callable[[], Sequence[HostedBackend]]
    pattern: Replica | None = None


class ClusterModel(Model):
    """Keeps a short list of replicas, so that a request costs the same with a hundred nodes as with three."""

    def __init__(
        self,
        name: str,
        registry: Registry,
        shares: Sequence[NodeShare],
        card: Callable[[], Card],
        remote: Sequence[Replica] = (),
        **options: Any,
    ) -> None:
        self._registry, self._shares, self._read_card, self._remote = registry, shares, card, remote
        self._epoch = self._version = -1
        self._members: list[dict[HostedBackend, Replica]] = [{} for _ in shares]
        super().__init__(name, (), Card(), **options)
        self._written = self.reliability

    @property
    def rotation(self) -> Rotation:
        if self._epoch != self._registry.epoch:
            self._epoch = self._registry.epoch
            self._shorten()
        return self._rotation

    @rotation.setter
    def rotation(self, rotation: Rotation) -> None:
        self._rotation = rotation

    @property
    def card(self) -> Card:
        if self._version != self._registry.version:
            self._follow_registry()
        return self._card

    @card.setter
    def card(self, card: Card) -> None:
        self._card = card

    @property
    def state(self) -> LoadState:
        """Does not rank the nodes, since a listing asks this of every model."""
        if self._version != self._registry.version:
            self._follow_registry()
        states = {backend.state for members in self._members for backend in members}
        if self._remote or "loaded" in states:
            return "loaded"
        return "loading" if "loading" in states else "unloaded"

    async def catch_up(self, replica: Replica, failure: AttemptFailed) -> bool:
        backend = replica.backend
        has_changed = CHANGED_HEADER in failure.headers or CHANGED_HEADER in dict(failure.error.headers)
        if not (has_changed and isinstance(backend, HostedBackend)):
            return False
        await backend.host.check()
        await asyncio.shield(self._registry.settle())  # a client that leaves must not cut a write short
        return True

    def _follow_registry(self) -> None:
        self._version, self._card = self._registry.version, self._read_card()
        self._members = [
            {backend: known.get(backend) or _replica(backend, share.pattern) for backend in share.backends()}
            for share, known in zip(self._shares, self._members, strict=True)
        ]

    def _shorten(self) -> None:
        if self._version != self._registry.version:
            self._follow_registry()
        replicas = [replica for members in self._members for replica in _worth_asking(members)]
        if not replicas and not self._remote:  # one of them will say why it cannot answer
            replicas = [replica for members in self._members for replica in members.values()][:1]
        self._set_reliability(len(replicas) + len(self._remote))
        is_balanced_as_written = self._remote or "lb_policy" in self._written.model_fields_set
        balancer = None if is_balanced_as_written else with_fewest_swaps
        self._rotation = Rotation(self.name, [*replicas, *self._remote], self.reliability, balancer)

    def _set_reliability(self, replicas: int) -> None:
        others = min(max(replicas - 1, 0), _MOST_RETRIES)
        usual = {**_UNLESS_WRITTEN, "retry_count": others}
        written = self._written.model_fields_set
        reliability = self._written.model_copy(update={k: v for k, v in usual.items() if k not in written})
        if reliability != self.reliability:
            self.reliability = reliability
            self._policies.clear()


class _Awaited(Backend):
    is_private = is_local = True

    def __init__(self, name: str) -> None:
        self.name = name

    def contract(self, call: Call) -> NoReturn:
        message = f'Model "{self.name}" gets its ID once its files are hashed. Try again shortly.'
        raise GatewayError(503, "model_not_loaded", message)

    async def lease(self, call: Call) -> NoReturn:
        self.contract(call)


def awaited_model(name: str) -> Model:
    """Refuses every request, so that none goes to a provider whose pattern matches the name."""
    return Model(name, [Replica(_Awaited(name))], Card(), owner="local")


def _replica(backend: HostedBackend, pattern: Replica | None) -> Replica:
    return Replica(backend, pattern.weight, pattern.reasoning) if pattern else Replica(backend)


def _worth_asking(members: dict[HostedBackend, Replica]) -> list[Replica]:
    """The best first. This machine is always among them, since nobody is told when its state changes."""
    warm, cold, home, now = [], [], [], time.monotonic()
    for backend, replica in members.items():
        if not backend.host.is_available:
            continue
        if backend.state != "unloaded":
            warm.append(replica)
        elif backend.host.is_home:
            home.append(replica)
        else:
            cold.append(((not replica.is_healthy(now), backend.rank()), replica))
    cold.sort(key=lambda it: it[0])
    return [*warm, *home, *(replica for _, replica in cold[:_SPARES])]
