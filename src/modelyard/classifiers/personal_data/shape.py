"""A `Shape` is a pattern that recognises one way of writing a type of personal data."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Shape(NamedTuple):
    type: str
    score: float
    hint: str  # a cheap, case-insensitive RE2 prefilter that must match before `pattern` is tried
    pattern: str  # every repetition is bounded, so a search takes linear time
    confirm: Callable[..., object] = bool  # validates a match, given its named groups or else its whole text
    second_hint: str = ""  # another prefilter that must match too
    is_labelled: bool = False  # `hint` is a label, which may also be a table's column heading


# Word boundaries that also split `snake_case` and `camelCase`.
WORD_STARTS = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
WORD_ENDS = r"(?:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
# From a label to a value that starts a later line, as in a form or indented JSON.
NEXT_LINE = r"""[^\d\n]{0,25}\n[\s>*_"'`|\[-]{0,40}(?:<\w{1,8}>|"?value"?: ?"?)?[A-Z]{0,5}?"""
_SAME_LINE = r"[^\d\n]{0,30}?|[^\d\n]{0,12}[ ._\t]{19,60}[^\d\n]{0,4}?"


def spelt_any_way(words: str) -> str:
    """Lets "birth date" stand for `birth_date`, `birth-date` and `birthDate` too."""
    return words.replace(" ", "[ _.-]?")


def labelled(
    kind: str,
    words: str,
    value: str,
    confirm: Callable[[str], object] = bool,
    score: float = 0.9,
    hint: str = r"\d[ ()./-]*\d[ ()./-]*\d[ ()./-]*\d[ ()./-]*\d",
) -> Shape:
    """A value that says too little by itself, and so counts only after one of these words.

    `hint` is for the value, which usually has five digits or more.
    """
    words = spelt_any_way(words)
    gap = rf"(?:{_SAME_LINE}|{NEXT_LINE})"
    pattern = rf"{WORD_STARTS}(?i:{words}){WORD_ENDS}{gap}(?P<value>{value})"
    return Shape(kind, score, f"(?:{words})(?-i:[^a-z]|$)", pattern, confirm, hint, is_labelled=True)


def digits_of(text: str) -> str:
    return re.sub("[^0-9]", "", text)


def has_digits(least: int, most: int) -> Callable[[str], bool]:
    return lambda text: least <= len(digits_of(text)) <= most
