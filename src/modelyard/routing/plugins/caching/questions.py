"""When two requests ask the same thing in other words.

An embedding barely moves when a number, a name, a "not", a capital or a punctuation mark changes, and the
answer changes altogether. So those particulars must be equal, and a question that differs from another in a
word or two, or only adds to it, is taken for a different one. Only what remains is left to similarity.
"""

import re
import zlib
from collections import Counter

_TOKENS = re.compile(r"\w+(?:'\w+)?|[-.,!?](?=\w)|[^\w\s.,!?'\"]")
_PLAIN_WORD = re.compile(r"[A-Za-z]+(?:'[A-Za-z]+)?")
_SPACED_WORDS = re.compile(r"(\s*)(\S+)")
_OPENING_MANNERS = re.compile(r"\A(?:(?:[Pp]lease|[Hh]i|[Hh]ello)[,.!]? )+")
# "5!", "cd ." and "a.." end in more than a sentence's last mark.
_CLOSING = re.compile(r"(?<=\w)(?:[,.?]? (?:[Pp]lease|[Tt]hanks)[.?!]?|[.?])\Z")
_QUOTED = re.compile(r"""(?<!\w)(["'`])(.+?)\1(?!\w)""")
_NEGATIONS = re.compile(r"\w+n't|(?:ca|wo|do|does|did|is|are|was|were|has|have|had|\w+ould)nt|cannot|not")
_DECISIVE = frozenset(
    """no never none nothing nobody neither nor non without except unless avoid
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand
    million billion trillion dozen half double twice first second third fourth fifth sixth seventh eighth
    ninth tenth last next previous before after more less most least above below over under on off up down
    today tomorrow yesterday true false and or""".split()  # noqa: SIM905
)
# These start sentences, so a capital does not make them names.
_OPENERS = frozenset(
    """i i'm i'd a an the what what's which who who's whom when where where's why how how's is are was were do
    does did can could would will should may please tell explain describe give show list name write help
    in for my it it's there hi hello thanks""".split()  # noqa: SIM905
)
_MANNERS = frozenset({"please", "hi", "hello", "thanks"})
# Not "when", "was" or "can", nor "to" or "in": each of those asks something else.
_FILLERS = frozenset(
    "i me a an the what which is are be do does have has tell explain some that this exactly".split()  # noqa: SIM905
)
_IDLE_START = re.compile(r"^(?:(?:can|could|would|will) you|(how|where) (?:can|could|to)) ")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|e?s|e)$")
_CONTRACTED_IS = re.compile(r"\b(what|who|where|how|it)'s")
_WORDS_PER_REPLACEMENT = 5


def particulars(text: str) -> list[str]:
    """Numbers, names, negations, quotations, punctuation and indentation, in order and exactly as written.

    Words in other scripts count too: an English embedder reads them all alike.
    """
    found = [match[2] for match in _QUOTED.finditer(text)]
    pieces = _SPACED_WORDS.findall(_without_frame(text))
    words = ["", *(word for _, word in pieces), ""]
    for (space, word), before, after in zip(pieces, words, words[2:], strict=False):
        if space not in ("", " ") or (space and not before):
            found.append(space + word)
        elif not _PLAIN_WORD.fullmatch(word) or _is_operator(before) or _is_operator(after):
            found.append(word)
        elif _NEGATIONS.fullmatch(word):
            found.append("not")
        elif word in _DECISIVE or not (word.islower() or _is_capital_by_custom(word, before)):
            found.append(word)
    return found


def _without_frame(text: str) -> str:
    """Without the manners around it and its last mark. A lone line's indentation says nothing."""
    text = text.replace("’", "'").rstrip()
    return _CLOSING.sub("", _OPENING_MANNERS.sub("", text if "\n" in text else text.lstrip()))


def _is_operator(word: str) -> bool:
    return bool(word) and not any(map(str.isalnum, word))


def _is_capital_by_custom(word: str, before: str) -> bool:
    """True of a first "It", but not of "IT", nor of "May" within a sentence."""
    starts_sentence = not before or before.endswith((".", "?", "!"))
    is_opener = word.lower() in _OPENERS and word == word.capitalize()
    return is_opener and (starts_sentence or word.partition("'")[0] == "I")


def plain_form(text: str) -> str:
    """Without the manners and punctuation that would move its embedding."""
    words = (word for word in _tokens(text.lower()) if word not in _MANNERS)
    return _CONTRACTED_IS.sub(r"\1 is", " ".join(words)) or text


def wording(text: str) -> list[int]:
    """Its telling words in order, as checksums too short to be read back."""
    words = (word for word in _IDLE_START.sub(r"\1 ", plain_form(text)).split() if word not in _FILLERS)
    return [zlib.crc32(_ENDING.sub("", word).encode()) & 0xFFFF for word in words]


def is_near_miss(first: list[int], second: list[int]) -> bool:
    """The same words in another order ("miles to km"), with more added, or with a few replaced."""
    replaced = min(len(first), len(second)) - (Counter(first) & Counter(second)).total()
    return first != second and replaced <= max(len(first) // _WORDS_PER_REPLACEMENT, 1)


def _tokens(text: str) -> list[str]:
    return _TOKENS.findall(text.replace("’", "'"))
