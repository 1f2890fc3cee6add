"""What routing made of a request, with its reasons."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import field

from modelyard.delivery.plan import Plan
from modelyard.routing.decisions.evaluation import Confidence, Evaluation
from modelyard.routing.selection.selector import Option

if TYPE_CHECKING:
    from modelyard.routing.decisions.recipe import CompiledDecision, CompiledRecipe


class RoutedPlan(Plan, kw_only=True):
    """It has no candidates if the decision answers by itself, with `fast_response`."""

    recipe: CompiledRecipe
    evaluation: Evaluation  # holds the signals that were read, and can read the rest
    decision: CompiledDecision | None = None  # None where the default model answers
    confidence: Confidence | None = None
    unknown_policies: dict[str, str] = field(default_factory=dict)  # by decision, where a signal failed
    options: list[Option] = field(default_factory=list)  # every model considered, kept or not, and why
