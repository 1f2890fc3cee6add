"""A machine as the registry sees it, and how to choose among machines."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import cast

from modelyard.base.task import Task
from modelyard.cluster.messages import Failure, LogLines, ModelOffer, Resident
from modelyard.delivery.backend import Backend
from modelyard.delivery.replicas.balancing import soonest
from modelyard.delivery.replicas.replica import Replica
from modelyard.kcpps.unload_policy import Lane
from modelyard.local.status import YardStatus
from modelyard.protocols.call import Call

IN_USE_SECONDS = 300.0  # a model that was used this recently is likely to be asked for again


class ClusterHost(ABC):
    id: str
    url: str
    is_home = False
    is_available: bool
    records: Mapping[str, ModelOffer]  # by local ID

    @abstractmethod
    def backend(self, record: ModelOffer, name: str) -> "HostedBackend":
        """For one of the record's local names. The same object for as long as the record is unchanged."""

    @abstractmethod
    def residents(self) -> Mapping[str, Resident]:
        """By local ID."""

    @abstractmethod
    def failures(self) -> Mapping[str, Failure]:
        """By local ID."""

    @abstractmethod
    def work(self) -> int:
        """Requests that are running or queued."""

    @abstractmethod
    def expected_loads(self) -> Iterable[Task]:
        """The tasks of loads that were chosen for it, and that its residents may not show yet."""

    @abstractmethod
    async def check(self) -> None:
        """Bring its records up to date now."""

    @abstractmethod
    async def status(self) -> YardStatus: ...

    @abstractmethod
    async def logs(self, name: str, after: int) -> LogLines: ...

    @abstractmethod
    async def load(self, name: str, unload_first: Collection[Lane] = ()) -> None: ...

    @abstractmethod
    async def unload(self, lanes: Collection[Lane], name: str | None = None) -> None: ...

    def crowding(self, task: Task) -> float:
        """What a load for the task might push out: 0 for nothing, 1 an idle model, up to 2 one in use."""
        if any(compete(task, other) for other in self.expected_loads()):
            return 2
        return max(
            (
                2 - min(resident.idle_seconds / IN_USE_SECONDS, 1)
                for resident in self.residents().values()
                if any(compete(task, other) for other in resident.states)
            ),
            default=0,
        )


class HostedBackend(Backend):
    """A backend on a known machine."""

    host: ClusterHost
    local_name: str
    task: Task  # its main task

    def rank(self) -> tuple[int, float, float]:
        """Lower is better. A load goes where it pushes out least, or two models could swap for ever."""
        state = self.state
        crowding = self.host.crowding(self.task) if state == "unloaded" else 0
        return ("loaded", "loading", "unloaded").index(state), crowding, self.expected_wait()


def compete(task: Task, other: Task) -> bool:
    """Whether their models displace each other, on a machine with no memory budget."""
    return (task == "image") == (other == "image")


def with_fewest_swaps(replicas: Sequence[Replica], call: Call) -> Replica:
    best = soonest(replicas, call)
    if best.backend.state != "unloaded":
        return best
    return min(replicas, key=lambda replica: cast(HostedBackend, replica.backend).rank())
