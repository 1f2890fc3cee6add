"""What every plugin provides."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from modelyard.config.specs import Config
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Plan, Stage
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.errors import Headers
from modelyard.protocols.exchange import Edit
from modelyard.routing.decisions.recipe import CompiledDecision, CompiledRecipe
from modelyard.routing.signals.signal import Resources

S = TypeVar("S")


@dataclass(frozen=True)
class PluginSetup:
    """The decision that a plugin belongs to."""

    config: Config
    recipe: CompiledRecipe
    decision: CompiledDecision
    resources: Resources


class Plugin(Generic[S]):
    def __init__(self, settings: S, place: PluginSetup) -> None:
        self.settings = settings
        self.place = place

    async def load(self) -> None:
        """Runs once, before any request. Raises UserError."""

    async def edit(self, call: Call, model: Model) -> Edit | None:
        """The change to what this model is sent, in whichever dialect its backend turns out to speak."""
        return None

    def stage(self) -> Stage | None:
        """For a plugin that answers by itself or reads the reply."""
        return None


async def answer(plan: Plan, sink: Sink, path: bytes, headers: Headers, body: bytes) -> None:
    """Reply with no backend. A stream is sent whole."""
    await sink.send(200, [*headers, *plan.headers, (b"x-vsr-response-path", path)], body)
