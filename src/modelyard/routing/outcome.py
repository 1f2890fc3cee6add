"""What a recipe made of a request, with its reasons."""

from msgspec import Struct, field

from modelyard.delivery.plan import Candidate, Stage
from modelyard.protocols.errors import Headers
from modelyard.routing.decisions.evaluation import Confidence, Evaluation, Grounds
from modelyard.routing.decisions.recipe import CompiledDecision, CompiledRecipe
from modelyard.routing.selection.selector import Option


class RoutingOutcome(Struct):
    """`Router` fills it in step by step, so that a preview can explain a refusal. Others only read it."""

    recipe: CompiledRecipe
    evaluation: Evaluation  # holds the signals that were read, and can read the rest
    decision: CompiledDecision | None = None  # None where the default model answers
    confidence: Confidence | None = None
    unknown_policies: dict[str, str] = field(default_factory=dict)  # by decision, where a signal failed
    options: list[Option] = field(default_factory=list)  # every model considered, kept or not, and why
    candidates: list[Candidate] = field(
        default_factory=list
    )  # best first; none if the decision answers with `fast_response`
    stages: tuple[Stage, ...] = ()  # what the conversation memory and the selector do around delivery
    headers: Headers = field(default_factory=list)

    @property
    def grounds(self) -> Grounds:
        return Grounds(self.evaluation.readings, self.confidence)
