"""What every plugin provides."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from modelyard.config.schema.routing.decisions import Decision
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.schema.routing.recipes import RecipeRouting
from modelyard.config.specs import Config
from modelyard.delivery.plan import Plan, Stage
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.editing.edits import RequestEdit
from modelyard.protocols.errors import Headers
from modelyard.routing.decisions.evaluation import Grounds
from modelyard.routing.resources import Resources
from modelyard.routing.signals.view import View

S = TypeVar("S")


@dataclass(frozen=True)
class PluginSetup:
    """The decision that a plugin belongs to."""

    config: Config
    recipe: str
    routing: RecipeRouting  # the recipe's
    decision: Decision
    refs: tuple[ModelRef, ...]  # empty where the default model answers
    resources: Resources


class Plugin(Generic[S]):
    def __init__(self, settings: S, setup: PluginSetup) -> None:
        self.settings = settings
        self.setup = setup

    async def load(self) -> None:
        """Runs once, before any request. Raises UserError."""

    async def edits(self, view: View, so_far: Call) -> list[RequestEdit]:
        """What to change in a request, for whichever model and dialect. Asked once, before qualification.

        `view` is the request as the client sent it, and `so_far` as the earlier plugins' edits leave it.
        """
        return []

    def stage(self, grounds: Grounds) -> Stage | None:
        """For a plugin that answers by itself or reads the reply."""
        return None

    def unshared_state(self) -> str | None:
        """What it keeps in this process alone, in words for the user. If any, workers do not route."""
        return None


async def answer(plan: Plan, sink: Sink, path: bytes, headers: Headers, body: bytes) -> None:
    """Reply with no backend. A stream is sent whole."""
    await sink.send(200, [*headers, *plan.headers, (b"x-vsr-response-path", path)], body)
