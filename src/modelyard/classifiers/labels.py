"""Interprets models' labels, whatever their spelling."""

import re
from collections.abc import Collection

from modelyard.classifiers.interfaces import ModelFailed, Scores

_HARMLESS = frozenset({"safe", "benign", "ok", "normal", "legit", "legitimate", "neutral", "label 0"})
_ENTITY_TYPES = {"PER": "PERSON", "ORG": "ORGANIZATION", "LOC": "GPE", "LOCATION": "GPE", "MISC": "", "O": ""}


def label_key(label: str) -> str:
    return label.casefold().replace("_", " ").replace("-", " ")


def is_harmless(label: str) -> bool:
    return label_key(label) in _HARMLESS


def harm(scores: Scores, harmful: Collection[str]) -> float:
    """The sum for the `harmful` labels, or if none are given, for all that are not known to be harmless."""
    by_key = {label_key(label): score for label, score in scores.items()}
    wanted = by_key.keys() & set(map(label_key, harmful)) if harmful else by_key.keys() - _HARMLESS
    if not wanted:
        raise ModelFailed(f"The model's labels ({', '.join(scores)}) include none that means harm.")
    if not harmful and len(wanted) == len(by_key) > 1:
        raise ModelFailed(f"It is unclear which of {', '.join(scores)} mean harm. List them in the document.")
    return min(1.0, sum(by_key[key] for key in wanted))


def entity_type(label: str) -> str:
    """The config's entity type for a model's label. Empty if the label marks nothing personal."""
    bare = re.sub("^[BIESLU]-", "", label.upper())
    return _ENTITY_TYPES.get(bare, bare)
