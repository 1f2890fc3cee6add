"""A model: a name that requests can ask for, and the backends that answer to it."""

from collections.abc import Iterable, Sequence
from typing import Protocol
from urllib.parse import quote

from modelyard.base.task import Task
from modelyard.config.prices.model_pricing import ModelPricing
from modelyard.config.schema.models.reliability import DecisionReliability, Reliability
from modelyard.config.specs import Card
from modelyard.delivery.backend import LoadState
from modelyard.delivery.capacity import Capacity
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.policy import Policy, merge_policy
from modelyard.delivery.replicas.balancing import Balancer
from modelyard.delivery.replicas.breaker import Breaker
from modelyard.delivery.replicas.replica import Replica
from modelyard.delivery.replicas.rotation import Rotation
from modelyard.delivery.replicas.speed import Speed
from modelyard.delivery.timing.shared_timer import SharedTimer
from modelyard.protocols.call import Call
from modelyard.protocols.editing.model_parameters import ParameterEdit
from modelyard.protocols.neutral.events import Usage


def header_value(text: str) -> bytes:
    """A name that someone chose, made safe to stand in a header."""
    return quote(text, safe=" /:@+,;=()[]*").strip().encode()


class Model:
    def __init__(
        self,
        name: str,
        replicas: Sequence[Replica],
        card: Card,
        *,
        reliability: Reliability | None = None,
        pricing: ModelPricing | None = None,
        balancer: Balancer | None = None,
        tasks: Iterable[Task] = ("text",),
        owner: str = "modelyard",
        created: int = 0,
    ) -> None:
        self.name = name
        self.card = card
        self.pricing = pricing
        self.tasks = frozenset(tasks)
        self.owner = owner
        self.created = created
        self.reliability = reliability or Reliability()
        self.rotation = Rotation(name, replicas, self.reliability, balancer)
        self.breaker = Breaker()
        self.capacity: Capacity | None = None  # set if it has limits of its own
        self.parameters: ParameterEdit | None = None
        self.is_listed = True
        self.speed = Speed()
        self.first_checks = SharedTimer()
        self.in_flight = 0
        self.retrying: set[object] = set()  # deliveries whose retry has no response yet
        self.name_header = (b"x-vsr-selected-model", header_value(name))
        self._policies: dict[DecisionReliability | None, Policy] = {}

    @property
    def replicas(self) -> tuple[Replica, ...]:
        return self.rotation.replicas

    @property
    def state(self) -> LoadState:
        states = {replica.backend.state for replica in self.replicas}
        return "loaded" if "loaded" in states else "loading" if "loading" in states else "unloaded"

    def expected_wait(self) -> float:
        return min((replica.backend.expected_wait() for replica in self.replicas), default=0.0)

    async def catch_up(self, replica: Replica, failure: AttemptFailed) -> bool:
        """Whether the replica refused because it is another model by now. If so, the rotation knows."""
        return False

    def policy(self, override: DecisionReliability | None) -> Policy:
        policy = self._policies.get(override)
        if policy is None:
            policy = self._policies[override] = merge_policy(self.reliability, override)
        return policy

    def cost(self, usage: Usage) -> float | None:
        """In the currency of its pricing, if it has any."""
        return self.pricing.cost(usage) if self.pricing else None


class ModelSource(Protocol):
    """Models by name. Nothing here starts or contacts one."""

    def find(self, name: str, task: Task) -> Model | None:
        """The model that a request for this task means by the name."""

    def find_unnamed(self, call: Call) -> Model | None:
        """The model for a call that names none, or a name that its lane ignores: usually the active one."""

    def listed(self, task: Task) -> Iterable[Model]:
        """Those that are advertised for the task now, in the order to show them."""
