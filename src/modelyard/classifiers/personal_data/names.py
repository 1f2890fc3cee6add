"""Tells a name that says something of a person from one that is only a subject.

A full name counts, and so does a given name, unless it is a famous person's or belongs to a school exercise.
A place, an organization or any other lone name counts only beside words that tie it to someone: "the capital
of France" and "Dijkstra's algorithm" identify nobody.
"""

import gzip
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from modelyard.classifiers.phrases import read_labelled

LISTS = Path(__file__).parents[1] / "data" / "names.v1.json.gz"

_REACH = 60
_PEOPLE = (
    "patient|customer|client|employee|applicant|candidate|student|tenant|colleague|coworker|boss|manager"
    "|friend|neighbou?r|wife|husband|partner|son|daughter|mother|father|mom|dad|sister|brother"
)
_LEADS = {
    "PERSON": (
        r"mr|mrs|ms|miss|dr|prof|dear|hi|hello|regards|sincerely|named?|called|i am|i'm|this is"
        rf"|{_PEOPLE}"
        r"|tell|ask|call|email|contact|invite|remind"
    ),
    "GPE": r"lives?|lived|living|born|resides?|resident|residing|moved|address|home|hometown|(?:am|i'm) from",
    "ORGANIZATION": r"work(?:s|ed|ing)? (?:at|for)|employer|employed|employee|job at|stud(?:y|ies|ent) at"
    r"|(?:patient|treated|account) (?:at|with)",
}
_LED_BY = {
    kind: re.compile(rf"(?<![a-z])(?<!_(?!name))(?:{words})\b[^=(){{}}>]*$", re.I)
    for kind, words in _LEADS.items()
}
# After these words a name counts as personal, even if it is famous or in an exercise.
_INTRODUCED = re.compile(
    rf"""(?i)(?:\b(?:(?:my|our) (?:\w+ )?(?:{_PEOPLE})|my name is|patient|customer|employee|dear)"""
    r"""|name)[,:" ]+$"""
)
_PERSONAL_NEWS = re.compile(r"(?:'s)? (?:lives|works|salary|phone|email|address|was diagnosed|is pregnant)\b")
_CITED = re.compile(
    r"(?:'s)? (?:\((?:1[5-9]|20)\d\d\)|et al\b)|'s (?:algorithm|law|theorem|rule|theory|disease)"
)
_WORD = r"[A-ZÀ-ÞĀ-ŽΑ-ΩА-Я][^\W\d_]{1,30}(?:-[A-Z][^\W\d_]{1,30})?\b"
_RUN = re.compile(
    rf"\b{_WORD}(?:(?:(?: [A-ZÀ-Þ]\.?){{1,2}}|(?: (?:van|von|der?|da|del|della|di|la|le|bin"
    rf"|al)){{0,2}}) {_WORD}){{0,7}}"
)
_NEVER_A_NAME = re.compile(
    "(?i)the|this|that|these|those|if|in|on|for|an|as|at|it|is|no|not|of|or|and|to|you|your|we|our|any|all"
    "|with|by|from|when|what|how|why|none|true|false|elif|april|june|august|(?:mon|tues|wednes|thurs"
    "|fri|satur|sun)day"
)
_ANNOUNCED_NAME = re.compile(
    r"\b(?:(?i:(?:my|his|her|last|first|maiden) name(?: is|'s))|MRS?\.?|DEAR|mrs?\."
    r"|ms\.)(?: [^\W\d_]{2,30}\b){1,3}"
)
_LETTERS = re.compile(r"[^\W\d_]{3,}")
_CODE = re.compile(r"[={}_\[\]/\\]|\w\(|\w\.[a-z]{2}")
_MISCASED_PAIR = re.compile(r"\b(?=([^\W\d_]{3,30})\b((?: [^\W\d_]\.?)?[ \t,]([^\W\d_]{2,30})\b)?)")
_OPTIONS = re.compile(r"(?<!\S)\(?A[.)] .{1,400}? \(?B[.)] .{1,400}? \(?C[.)] .{1,400}? \(?D[.)] [^.]{1,80}")
_ASKS_FOR_A_NUMBER = re.compile(
    r"(?i)\b(?:how (?:many|much|long|old|far|fast|tall)|calculate|what(?:'s| is| was"
    r"| will be) (?:the|his|her|their)"
    r"|what (?:percent|fraction)|find the)"
)
_NUMBER = re.compile(r"(?i)\d+|\b(?:two|three|four|five|six|seven|eight|nine|ten|twice|half|dozen)\b")
_OWN_AFFAIRS = re.compile(r"\b(?:I|[Mm]y|[Ww]e|[Oo]ur)\b")
_ASKS = re.compile(r"(?i)\?|\b(?:following|answer|choose|which)\b")
_LONG_AGO = re.compile(r"(?<![$\d])(?:1[0-8]\d\d|19[0-2]\d)s?\b|\bcentury\b|\bB\.?C\.?E\b")
_LONGEST_QUIZ = 3000
_LONGEST_WORD_PROBLEM = 1200


class Names:
    def __init__(self, vocabulary: Iterable[str]) -> None:
        """`vocabulary` is a cased model's. It tells common words ("mark") from names ("patricia")."""
        lists = json.loads(gzip.decompress(LISTS.read_bytes()))
        more_famous = read_labelled(LISTS.with_name("famous.txt")).values()
        self._vocabulary = frozenset(vocabulary)
        self._given = frozenset(name for name in lists["given"] if not _NEVER_A_NAME.fullmatch(name))
        self._surnames = frozenset(lists["surnames"])
        self._famous = frozenset([*lists["famous"], *(name.lower() for each in more_famous for name in each)])

    def excerpts(self, text: str) -> Iterator[str]:
        """The passages that may hold a personal name. Only these go to the model, which is slow."""
        text = " ".join(" ".join(map(self._recased, text.split("\n"))).split())
        text = self._without_subjects(_ANNOUNCED_NAME.sub(lambda match: match[0].title(), text))
        start = end = 0
        for run in _RUN.finditer(text):
            if self._may_count(run):
                if run.start() - _REACH > end:
                    yield text[start:end]
                    start = text.find(" ", run.start() - _REACH, run.start()) + 1 or run.start() - _REACH
                end = max(
                    text.find(" ", run.end() + _REACH // 3, run.end() + _REACH), run.end() + _REACH // 3
                )
        yield text[start:end]

    def is_personal(self, kind: str, text: str, start: int, end: int) -> bool:
        if kind == "PERSON":
            words = _LETTERS.findall(name := text[start:end])
            if name.islower() or not re.search(r"\w\w", name) or _CITED.match(text, end):
                return False
            if " " in name or any(self._names_someone(word.lower()) for word in words):
                return True
        return _is_tied(kind, text, start, end)

    def has_name_in_another_script(self, text: str) -> bool:
        """The model reads only Latin letters, so for Greek and Cyrillic the lists decide."""
        runs = (run[0].lower().split() for run in _RUN.finditer(text) if run[0] > "Ͱ")
        return any(len(words) > 1 and not self._given.isdisjoint(words) for words in runs)

    def is_listed(self, name: str) -> bool:
        """Whether the name lists confirm a name that the model is unsure of."""
        words = _LETTERS.findall(name.lower())
        listed = [word for word in words if word in self._given or word in self._surnames]
        return len(listed) >= min(2, len(words)) and not self._vocabulary.issuperset(listed)

    def _names_someone(self, word: str) -> bool:
        """Whether the word alone is a personal name. Surnames in the model's vocabulary are often famous."""
        is_rare = self._vocabulary.isdisjoint((word, word.title())) and len(word) > 4
        return word in self._given or (is_rare and word in self._surnames)

    def _may_count(self, run: re.Match[str]) -> bool:
        words = [word for word in run[0].split() if not _NEVER_A_NAME.fullmatch(word)]
        titled = [word.lower() for word in words if not word.isupper()]
        if any(map(self._names_someone, titled)):
            if (
                len(words) > 1
                or titled[0] not in self._vocabulary
                or run.string[run.start() - 2 : run.start() - 1].islower()
            ):
                return True
        elif len(titled) > 1 and not self._vocabulary.issuperset(titled):
            return True
        return bool(words) and any(
            _is_tied(kind, run.string, run.end() - len(words[-1]), run.end()) for kind in _LEADS
        )

    def _recased(self, line: str) -> str:
        """Restores the capitals of names in all-lower or all-upper prose, since the model relies on case."""
        is_one_case = line.isupper() or line[1:].replace("I ", "").replace("I'", "").islower()
        if not is_one_case or _CODE.search(line):
            return line
        words = set(_LETTERS.findall(line.lower()))
        if self._given.isdisjoint(words) and self._surnames.isdisjoint(words - self._vocabulary):
            return line
        letters = list(line)
        for pair in _MISCASED_PAIR.finditer(line):
            if end := self._end_of_name(pair):
                letters[pair.start() : end] = [each[0] for each in line[pair.start() : end].title()][
                    : end - pair.start()
                ]
        return "".join(letters)

    def _end_of_name(self, pair: re.Match[str]) -> int:
        first, last = pair[1].lower(), (pair[3] or "").lower()
        if first not in self._given:
            return pair.end(2) if last in self._surnames and self._vocabulary.isdisjoint((first, last)) else 0
        is_word, is_word_next = first in self._vocabulary, not last or last in self._vocabulary
        if last in self._surnames and not (is_word and is_word_next):
            return pair.end(2)
        if is_word or len(first) < 4:
            return 0
        is_known = len(first) > 5 or first.title() in self._vocabulary
        return pair.end(2) if not is_word_next else pair.end(1) if is_known else 0

    def _without_subjects(self, text: str) -> str:
        """Lower-cases famous people and the characters of exercises, so that the model does not tag them."""
        is_quiz = len(text) < _LONGEST_QUIZ and bool(_ASKS.search(text) and _OPTIONS.search(text))
        if is_quiz:
            text = _OPTIONS.sub(lambda options: options[0].lower(), text)
        is_history = is_quiz and bool(_LONG_AGO.search(text))
        is_exercise = is_quiz or _is_word_problem(text)
        famous: set[str] = set()

        def hide(run: re.Match[str]) -> str:
            if _INTRODUCED.search(text, max(0, run.start() - _REACH // 2), run.start()):
                return run[0]
            words = run[0].lower().split()
            while len(words) > 1 and not self._is_famous(words) and self._is_title(words[0], words[1:]):
                del words[0]
            if (is_history or self._is_famous(words)) and not _INTRODUCED.match(run[0].split()[0] + " "):
                famous.update(words)
            elif len(words) > 1 or not (is_exercise or words[0] in famous):
                return run[0]
            return run[0].lower()

        return _RUN.sub(hide, text)

    def _is_famous(self, words: list[str]) -> bool:
        return " ".join(words) in self._famous or (
            len(words) > 2 and f"{words[0]} {words[-1]}" in self._famous
        )

    def _is_title(self, word: str, rest: list[str]) -> bool:
        """Whether the word only precedes the name, as a title or the first word of a sentence does."""
        return (word in self._vocabulary and word not in self._given) or (
            len(rest) > 1 and self._is_famous(rest)
        )


def _is_word_problem(text: str) -> bool:
    return (
        len(text) < _LONGEST_WORD_PROBLEM
        and bool(_ASKS_FOR_A_NUMBER.search(text))
        and len(_NUMBER.findall(text)) > 1
        and not _OWN_AFFAIRS.search(text)
    )


def _is_tied(kind: str, text: str, start: int, end: int) -> bool:
    if kind == "PERSON" and _PERSONAL_NEWS.match(text, end):
        return True
    reach = _REACH // 3 if kind == "PERSON" else _REACH
    return _LED_BY[kind].search(text, max(0, start - reach), start) is not None
