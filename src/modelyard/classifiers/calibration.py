"""Puts similarities on the scale that documents' thresholds were written for.

Those thresholds were fitted to an embedder whose cosines run much higher than all-MiniLM-L6-v2's.
`fitting/calibrate.py` finds the numbers here. A model that a document names keeps its own cosines.
"""

from dataclasses import dataclass

USUAL_THRESHOLD = 0.75
USUAL_REASK_THRESHOLD = 0.8


@dataclass(frozen=True)
class Scale:
    related: float = USUAL_THRESHOLD  # the raw cosine that maps to an embedding rule's default threshold
    repeated: float = USUAL_REASK_THRESHOLD  # the raw cosine that maps to a reask rule's default threshold
    margin_gain: float = 1.0  # scales the difference between two cosines
    unrelated: float = -1.0  # below this, differences between cosines are noise

    def similarity(self, cosine: float) -> float:
        return _rescaled(cosine, self.related, USUAL_THRESHOLD)

    def repetition(self, cosine: float) -> float:
        return _rescaled(cosine, self.repeated, USUAL_REASK_THRESHOLD)


def _rescaled(cosine: float, ours: float, theirs: float) -> float:
    """Piecewise-linear mapping through (0, 0), (ours, theirs) and (1, 1)."""
    if cosine <= ours:
        return cosine * theirs / ours
    return min(1.0, theirs + (cosine - ours) * (1 - theirs) / (1 - ours))


OWN_COSINES = Scale()
BUILT_IN = Scale(related=0.45, repeated=0.7, margin_gain=1.0, unrelated=0.3)
# `fitting/score_languages.py` finds the cosines that are as rare as those; `repeated` is extrapolated.
MULTILINGUAL_SCALE = Scale(related=0.53, repeated=0.75, margin_gain=1.0, unrelated=0.39)
