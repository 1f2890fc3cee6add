"""Ollama leaves out the oldest turns of a conversation that does not fit, and its clients rely on that."""

import math
from collections.abc import Sequence
from itertools import accumulate

from modelyard.protocols.errors import ContextOverflow


def positions_kept(roles: Sequence[str], sizes: Sequence[int], refusal: ContextOverflow) -> list[int]:
    """Whole turns go, so that no tool result loses its call. System messages and the last turn stay."""
    starts = [0, *(at for at, role in enumerate(roles) if role == "user")]
    droppable = (0 if role == "system" else size for role, size in zip(roles, sizes, strict=True))
    before, surplus = [0, *accumulate(droppable)], sum(sizes) * _surplus_share(refusal)
    first = next((at for at in starts if before[at] >= surplus), starts[-1])
    return [at for at, role in enumerate(roles) if at >= first or role == "system"]


def _surplus_share(refusal: ContextOverflow) -> float:
    """Leaves a quarter of the window for the answer.

    The cut moves in quarters too, so that several turns in a row start alike and find the engine's cache.
    """
    size, limit = refusal.prompt_tokens, refusal.limit
    if not size or not limit:
        return 0.5
    if size < limit:  # only the output cap is too large, which is the client's to lower
        return 0.0
    quarter = limit / 4
    return (math.ceil(size / quarter) - 3) * quarter / size
