"""What a fitted router reads of a prompt: hashed words and word pairs, and a few counts.

Fitted files depend on every detail here, so any change needs a new version of that format.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BUCKET_BITS = 18
BUCKETS = 1 << _BUCKET_BITS
COUNTS = 10
_MOST_CHARACTERS = 2000
# From here up come scripts that put no spaces between words, so each character is a word.
_FIRST_IDEOGRAPH = 0x2E80
_SPACE, _NEWLINE, _LETTER, _DIGIT, _OPERATOR, _COMMA, _STOP, _OTHER = range(8)
_MARKS = {"\n": _NEWLINE, ",": _COMMA, ".": _STOP} | dict.fromkeys("=+*/^\\$<>_{}", _OPERATOR)
_MIXER = 0x9E3779B97F4A7C15


def _kind(character: str) -> int:
    if character.isalpha():
        return _LETTER
    return _DIGIT if character.isdigit() else _MARKS.get(character, _SPACE if character.isspace() else _OTHER)


_KINDS = np.array([*map(_kind, map(chr, range(_FIRST_IDEOGRAPH))), _OTHER], np.uint8)
_LONGEST_TEXT = 2 * _MOST_CHARACTERS  # lower case may be longer
_POWERS = np.cumprod(np.full(_LONGEST_TEXT, _MIXER, np.uint64))
_INVERSE_POWERS = np.cumprod(np.full(_LONGEST_TEXT, pow(_MIXER, -1, 1 << 64), np.uint64))


class Features(NamedTuple):
    buckets: Array  # of its words and word pairs, each once
    counts: Array


def features_of(prompt: str) -> Features:
    """Of a long prompt, only the length, the start and the end are read."""
    half = _MOST_CHARACTERS // 2
    text = prompt if len(prompt) <= _MOST_CHARACTERS else f"{prompt[:half]} {prompt[-half + 1 :]}"
    text = text.strip().lower().replace("\r\n", "\n") or " "
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    kinds = _KINDS.take(codes, mode="clip")
    # A word is a run of letters, a run of digits, or one mark.
    is_start = kinds > _DIGIT
    is_start[0] = True
    is_start[1:] |= kinds[1:] != kinds[:-1]
    starts = is_start.nonzero()[0]
    # A polynomial hash of each run. The inverse power cancels the run's position in the text.
    runs = np.add.reduceat(codes * _POWERS[: len(codes)], starts) * _INVERSE_POWERS[starts]
    run_kinds = kinds[starts]
    words = runs[run_kinds > _NEWLINE]
    words ^= words >> 29
    words *= _MIXER
    terms = np.concatenate([words, (words[:-1] ^ (words[1:] >> 7)) * _MIXER]) >> (64 - _BUCKET_BITS)
    terms.sort()
    buckets = np.concatenate([terms[:1], terms[1:][terms[1:] != terms[:-1]]]).astype(np.intp)
    characters, run_counts = (np.bincount(each, minlength=_OTHER + 1).tolist() for each in (kinds, run_kinds))
    counts = [
        math.log1p(len(prompt)),
        math.log1p(len(text.partition("\n")[0])),
        math.log1p(run_counts[_DIGIT]),
        *(math.log1p(characters[kind]) for kind in (_NEWLINE, _OPERATOR, _COMMA, _STOP)),
        characters[_DIGIT] / len(text),
        math.log(len(text) / (1 + run_counts[_SPACE] + run_counts[_NEWLINE])),
        len(buckets) / (1 + len(terms)),
    ]
    return Features(buckets, np.array(counts, np.float32))
