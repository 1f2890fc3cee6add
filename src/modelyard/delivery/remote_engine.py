"""A backend whose engine another gateway runs. Kept here so that standalone imports no cluster code."""

from abc import abstractmethod

from modelyard.base.task import Task
from modelyard.delivery.backend import Backend
from modelyard.protocols.call import Call


class RemoteEngine(Backend):
    """Its lease loads and holds nothing: the machine that owns the engine does both for each request."""

    is_private = True
    size: int  # of the model's weights
    config_filename: str | None
    image_filename: str | None

    @abstractmethod
    async def load(self, call: Call) -> None:
        """Load what serving the call would."""

    @abstractmethod
    async def unload(self) -> None: ...

    @abstractmethod
    def running(self, task: Task) -> Backend | None:
        """If it is loaded, a backend that reaches it with no queue and no load."""
