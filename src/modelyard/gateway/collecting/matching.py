"""Whether a reply gives an expected answer.

Only its final answer counts, since the right one often turns up in working that ends on a wrong one.
"""

import re
import unicodedata
from contextlib import suppress
from fractions import Fraction

_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_ANNOUNCED = re.compile(r"(?i)\banswer(?: is\b:?| ?:)\s*(?=(\S.{0,500}))")
_LATEX_FRACTION = re.compile(r"\\d?frac\{(\d+)\}\{(\d+)\}")
_NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
_NUMBER = re.compile(
    r"(?:(?<![\w)])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+|/\d+)?|(?<![\w.])\.\d+)(?:e[-+]?\d\d?\b)?"
)
_CHOICE = re.compile(r"(?<![\w'])(?:\(([A-J])\)|([B-HJ])\b|([AI])(?=[).:,]|\s*$|\s+is\b))", re.MULTILINE)
_VERDICTS = {"yes": True, "true": True, "no": False, "false": False}


def gives_answer(reply: str, expected: str, prompt: str = "") -> bool:
    reply, expected = _plain(reply), _plain(expected)
    marked = _BOXED.findall(reply) or _ANNOUNCED.findall(reply)
    final = marked[-1] if marked else reply
    if _NUMBER.fullmatch(number := expected.strip("$%€£ ").rstrip(".")) and (wanted := _numbers(number)):
        return _final_number(final, bool(marked), _plain(prompt)) == wanted[0]
    if letter := re.fullmatch(r"\(?([A-J])[).]?", expected):
        choices = ["".join(each) for each in _CHOICE.findall(final)] or [final.strip("(). \n").upper()]
        return choices[0 if marked or _CHOICE.match(final) else -1] == letter[1]
    words, wanted_words = _words(final), _words(expected)
    if (verdict := _VERDICTS.get(" ".join(wanted_words))) is not None:
        return next((_VERDICTS[each] for each in words if each in _VERDICTS), None) is verdict
    if not wanted_words:
        return expected in final
    return f" {' '.join(wanted_words)} " in f" {' '.join(words)} "


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").replace("**", "")
    return _LATEX_FRACTION.sub(r"\1/\2", text).replace("-$", "-").strip()


def _words(text: str) -> list[str]:
    """Operators and brackets count as words, and so does each character of a script without spaces."""
    return re.findall(
        r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+|[+#^=<>\[\]]", text.casefold()
    )


def _numbers(text: str) -> list[Fraction]:
    numbers = []
    for each in _NUMBER.findall(text):
        with suppress(ValueError, ZeroDivisionError):
            numbers.append(Fraction(each.replace(",", "")))
    return numbers


def _final_number(text: str, is_marked: bool, prompt: str) -> Fraction | None:
    sentences = [each for each in re.split(r"\n|(?<=[.!?])\s", text) if _NUMBER.search(each)]
    if not sentences:
        spelt = [_NUMBER_WORDS.index(each) for each in _words(text) if each in _NUMBER_WORDS]
        return Fraction(spelt[0]) if spelt else None
    sentence = sentences[0 if is_marked else -1]
    numbers = _numbers(sentence.rpartition("=")[2]) or _numbers(sentence)
    if is_marked or "=" in sentence:
        return next(iter(numbers), None)
    # In "there are 21 days in 3 weeks", the 3 only repeats the question.
    given = set(_numbers(prompt))
    return next(reversed([each for each in numbers if each not in given] or numbers), None)
