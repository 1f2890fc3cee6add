"""What selectors know of a model: its quality, price and speed. None means that there is no data."""

import math
from collections.abc import Collection, Mapping, Sequence

from modelyard.config.catalog import OPERATOR_RATING
from modelyard.protocols.neutral.events import Usage
from modelyard.routing.qualification import is_local
from modelyard.routing.selection.selector import Option
from modelyard.routing.signals.view import View

_DEFAULT_INDICES = ("vllm-sr/intelligence@1.0.0", OPERATOR_RATING, "vllm-sr/general@1.0.0")
_DEFAULT_OUTPUT_TOKENS = 500


def qualities(options: Sequence[Option], index: str | None = None) -> list[float | None]:
    """Each model's score on one index: `index`, or else the one that rates the most models."""
    ratings = []
    for option in options:
        ref, quality = option.candidate and option.candidate.ref, option.model.card.quality
        if ref and ref.reasoning_effort:
            ratings.append(quality.get(ref.reasoning_effort) or _operator_rating(quality.get("", {})))
        else:
            mode = "enabled" if ref and ref.use_reasoning else "disabled"
            ratings.append({**quality.get("", {}), **quality.get(mode, {})})
    known = [*_DEFAULT_INDICES, *sorted({name for rating in ratings for name in rating})]
    chosen = index or max(known, key=lambda name: sum(name in rating for rating in ratings))
    return [rating.get(chosen) for rating in ratings]


def _operator_rating(rating: Mapping[str, float]) -> Mapping[str, float]:
    """A benchmark holds for one reasoning effort, but the operator's rating holds for all."""
    return {OPERATOR_RATING: rating[OPERATOR_RATING]} if OPERATOR_RATING in rating else {}


def output_tokens(view: View, expected: int | None = None) -> int:
    asked = view.call.request.max_output_tokens
    return min(filter(None, (asked, expected)), default=_DEFAULT_OUTPUT_TOKENS)


def costs(options: Sequence[Option], view: View, expected_output: int | None = None) -> list[float | None]:
    """The estimated cost of this request on each model. A local model with no price is free."""
    usage = Usage(view.input_tokens, output_tokens(view, expected_output))
    return [0.0 if not it.model.pricing and is_local(it.model) else it.model.cost(usage) for it in options]


def percentile(samples: Collection[float], rank: int) -> float | None:
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1] if samples else None


def spread(values: Sequence[float | None], *, lower_is_better: bool = False) -> list[float]:
    """From 0 for the worst to 1 for the best. Equal values get 0.5, and missing ones 0."""
    known = [value for value in values if value is not None]
    best, worst = max(known, default=0), min(known, default=0)
    if lower_is_better:
        best, worst = worst, best
    return [0 if it is None else 0.5 if best == worst else (it - worst) / (best - worst) for it in values]
