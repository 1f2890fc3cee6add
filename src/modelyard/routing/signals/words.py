"""Finding words in any script, in linear time.

RE2 knows only ASCII word boundaries, and a Unicode class at each end of a thousand keywords is too large
to compile. So the text is marked instead: every other character that ends a word gets a NUL on both
sides, and after that a boundary is any ASCII character but a letter, a digit or `_`. Marking is slow, so a
first pass, in which whatever is not ASCII passes for a boundary, finds the pieces that are worth it.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

import re2

from modelyard.base.problems import UserError

_BOUNDARY = r"[\x00-/:-@\[-^`{-\x7f]"
_LIKELY_BOUNDARY = r"\W"
_IN_WORD = f"[^{_BOUNDARY[1:]}"
_HAN = "\u2e80-\u2fdf\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_has_han = re.compile(f"[{_HAN}]").search
# Scripts that put no space between words, or that attach particles to them.
_UNSPACED = (
    f"[{_HAN}\u0e00-\u0fff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u30ff\uac00-\ud7af\uff66-\uff9f]"
)
is_unspaced = re.compile(_UNSPACED).search
# Runs that may need boundary marks. Common alphabets are excluded only for speed.
_UNUSUAL = re.compile(
    "[^\x00-\x7f\xc0-\xd6\xd8-\xf6\xf8-\u024f\u03a3-\u03ce\u0400-\u0481\u05d0-\u05ea\u0620-\u064a]+"
)
# Long texts are processed in pieces, so that the thread releases the GIL to the event loop.
_PIECE = 1 << 15
_PIECE_TO_NORMALIZE = 256  # sorting a run of accents is quadratic in its length
_PIECE_TO_MARK = 2048
_MOST_CHARACTERS_KEPT = 1 << 16
_WORD_CLASS = r"\pL\pM\pN_"
_PATTERN_TOKEN = re.compile(r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]])*\]|\(\?[\w<-]*[:>)]|.", re.S)
_AUTOMATON_BYTES = 64 << 20


def _is_in_word(character: str) -> bool:
    return character == "_" or unicodedata.category(character)[0] in "LMN"


class _Table(dict[int, str]):
    """For `str.translate`, filled in as characters are met."""

    def __init__(self, replace: Callable[[str], str]) -> None:
        self._replace = replace

    def __missing__(self, code: int) -> str:
        replacement = self._replace(chr(code))
        if len(self) < _MOST_CHARACTERS_KEPT:
            self[code] = replacement
        return replacement


_MARKS = _Table(lambda it: it if _is_in_word(it) and not is_unspaced(it) else f"\0{it}\0")
_SPACES = _Table(lambda it: f" {it} " if is_unspaced(it) else it if _is_in_word(it) else " ")


def _pieces(text: str, size: int = _PIECE) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = max(text.find(" ", start + size, start + 2 * size), start + size)
        yield text[start:end]
        start = end


def folded(text: str, case_sensitive: bool) -> str:
    """Normalises text to NFC and, unless `case_sensitive`, case-folds it."""
    if text.isascii():
        return text if case_sensitive else text.lower()
    pieces = map(_composed, _pieces(text))
    return "".join(pieces if case_sensitive else (piece.casefold() for piece in pieces))


def _composed(text: str) -> str:
    if unicodedata.is_normalized("NFC", text):
        return text
    return "".join(unicodedata.normalize("NFC", piece) for piece in _pieces(text, _PIECE_TO_NORMALIZE))


def marked(text: str) -> str:
    if text.isascii():
        return text
    return "".join(_UNUSUAL.sub(lambda run: run[0].translate(_MARKS), piece) for piece in _pieces(text))


def words_of(text: str) -> Iterator[list[str]]:
    """Yields the words in batches. In scripts without spaces, each character counts as a word."""
    return (piece.translate(_SPACES).split() for piece in _pieces(text))


def linear_options(case_sensitive: bool = True) -> re2.Options:
    options = re2.Options()
    options.case_sensitive = case_sensitive
    options.never_capture = True
    options.log_errors = False
    options.max_mem = _AUTOMATON_BYTES
    return options


def in_any_script(pattern: str) -> str:
    r"""A pattern that is not ASCII, with `\w`, and `\b` at an end of an alternative, knowing every script.

    RE2 has no look-around, so such a boundary takes up a character.
    """
    if pattern.isascii():
        return pattern
    tokens = _PATTERN_TOKEN.findall(pattern)

    def widened(before: str, token: str, after: str) -> str:
        starts, ends = before == "|" or before[0] == "(", after in ("|", ")")
        if token == r"\b" and (starts or ends):
            return f"(?:^|$|[^{_WORD_CLASS}]|{_UNSPACED})"
        if token[0] == "[":
            return re.sub(r"\\.", lambda it: _WORD_CLASS if it[0] == r"\w" else it[0], token)
        return f"[{_WORD_CLASS}]" if token == r"\w" else token

    return "".join(map(widened, ["|", *tokens], tokens, [*tokens[1:], "|"]))


class Patterns:
    """Many RE2 patterns, all tried in one pass."""

    def __init__(self, patterns: Sequence[str], case_sensitive: bool = True) -> None:
        self._set = re2.Set.SearchSet(linear_options(case_sensitive))
        for pattern in patterns:
            self._set.Add(pattern)
        try:
            self._set.Compile()
        except re2.error as error:
            raise UserError(
                f"{len(patterns)} keywords and patterns are too large to compile together. "
                "Use fewer, or lower counts in repetitions such as {1,1000}."
            ) from error

    def hits(self, text: str) -> list[int]:
        return self._set.Match(text) or []


class Literals:
    """Keywords that match as whole words. A non-alphanumeric end, as in `c++`, needs no boundary."""

    def __init__(self, keywords: Sequence[str], case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        written = [folded(keyword, case_sensitive) for keyword in keywords]
        self._keywords = list(map(marked, written))
        self._in_marked = Patterns([_whole_word(keyword, _BOUNDARY) for keyword in self._keywords])
        self._likely = Patterns([_whole_word(keyword, _LIKELY_BOUNDARY) for keyword in written])
        self._overlap = max(map(len, written), default=0) + 1

    def hits(self, text: str) -> Collection[int]:
        return self._hits(self._prepared(text))

    def count(self, text: str) -> int:
        text = self._prepared(text)
        if not (keywords := [self._keywords[index] for index in self._hits(text)]):
            return 0
        text = marked(text)
        return sum(1 for keyword in keywords if keyword for _ in _occurrences(keyword).finditer(text))

    def _prepared(self, text: str) -> str:
        return f"\0{folded(text, self._case_sensitive)}\0"

    def _hits(self, text: str) -> Collection[int]:
        if text.isascii():
            return self._in_marked.hits(text)
        found: set[int] = set()
        step = max(_PIECE_TO_MARK, self._overlap)
        for start in range(0, len(text), step):
            piece = text[start : start + step + self._overlap]
            if not found.issuperset(self._likely.hits(piece)):
                found.update(self._in_marked.hits(marked(piece)))
        return found


def _bounded_ends(keyword: str) -> tuple[bool, bool]:
    if not keyword or _has_han(keyword):
        return False, False
    return _is_in_word(keyword[0]), _is_in_word(keyword[-1])


def _whole_word(keyword: str, boundary: str) -> str:
    starts, ends = _bounded_ends(marked(keyword))
    return f"{boundary * starts}{re2.escape(keyword)}{boundary * ends}"


@lru_cache(maxsize=4096)
def _occurrences(keyword: str) -> re.Pattern[str]:
    """Uses look-around, since adjacent matches may share a boundary. A literal cannot backtrack."""
    (starts, ends), literal = _bounded_ends(keyword), re.escape(keyword)
    return re.compile(literal + f"(?<!{_IN_WORD}{literal})" * starts + f"(?!{_IN_WORD})" * ends)
