"""Tells a turn that leans on the one before it from one that names its own subject."""

from itertools import pairwise

_LONGEST = 60
_MOST_WORDS = 8
_MOST_BYTES_WITHOUT_WORDS = 18  # six CJK characters
_PUNCTUATION = ".,!?;:…'\"。，！？、"
_DEMONSTRATIVES = frozenset(["this", "that", "these", "those"])
# In a short turn, these point back at what was said before.
_POINTING_BACK = _DEMONSTRATIVES | frozenset(
    """it it's that's them same again instead too continue proceed ahead more also
    yes yeah ok okay sure thanks""".split()  # noqa: SIM905
)
# These name no subject: "fix this bug" points back, and "review this contract" does not.
_GENERAL = _POINTING_BACK | frozenset(
    """a an the and or but so as in into on to for with without from up out by at of now please then first
    here is was are isn't does doesn't did didn't will would won't can can't should not still all just really
    work works worked look looks seems sounds mean means makes helps helped fails failed broke gives fixed
    one ones way part bit thing things step steps line lines point time idea approach option answer version
    result results output change changes bug bugs error errors issue issues problem test tests file files
    code function method work case better shorter longer simpler faster clearer further right wrong true
    correct""".split()  # noqa: SIM905
)


def is_follow_up(turn: str) -> bool:
    """Whether a turn says too little to be routed alone: "go on", "commit it", "run the tests"."""
    if len(turn) > _LONGEST:
        return False
    words = [word.strip(_PUNCTUATION) for word in turn.lower().split()]
    if any(word in _DEMONSTRATIVES and _names_a_subject(after) for word, after in pairwise(words[1:])):
        return False
    if len(words) <= _MOST_WORDS and not _POINTING_BACK.isdisjoint(words):
        return True
    if not turn.isascii():
        return len(turn.encode()) <= _MOST_BYTES_WITHOUT_WORDS
    starts_afresh = "?" in turn or "a" in words or "an" in words
    return len(words) <= (1 if starts_afresh else 3)


def _names_a_subject(word: str) -> bool:
    return bool(word) and word not in _GENERAL and not word.endswith("ly")
