"""Tells when a text is in a language that a model cannot read.

A language identifier alone takes short English prompts and code for other languages. So it is shown only the
prose, and is believed only where that prose has few of the commonest English words.
"""

import asyncio
import re
import threading
from collections.abc import Collection
from typing import Any

# In a short text, rare languages would draw probability away from their widely written neighbours.
WIDELY_WRITTEN = frozenset(
    """ar bg bn ca cs da de el en es et fa fi fr he hi hr hu id it ja ko lt lv nl no pl pt ro ru
    sk sl sr sv sw ta te th tl tr uk ur vi zh""".split()  # noqa: SIM905
)
_IN_OTHER_SCRIPTS = frozenset(
    "am ar bn fa gu he hi hy ja ka km kn ko lo ml my or pa si ta te th ur zh".split()  # noqa: SIM905
)
_IDENTIFIED = WIDELY_WRITTEN | _IN_OTHER_SCRIPTS
IN_EUROPEAN_SCRIPTS = WIDELY_WRITTEN - _IN_OTHER_SCRIPTS  # Latin, Greek and Cyrillic
_CODE = re.compile(r"(?s)```.*?(?:```|$)|`[^`\n]*`")
_CODE_MARK = re.compile(r"""[{}=\\_]|\w[(\[]|["']:""").search
_PUNCTUATION = ".,;:!?¿¡\"'“”„«»()"
_LATIN_WORD = re.compile(r"[A-Za-zÀ-ɏḀ-ỿ][a-zß-öø-ɏḀ-ỿ]*(?:['’-][a-zß-ɏ]+)*").fullmatch
# Letters after the Latin blocks, less those of mathematics and the symbols between.
_OTHER_SCRIPT = re.compile("[\u0386-\u03ce]{3,}|[\u0400-\u1cff\u3040-\u9fff\uac00-\ud7af]+")
_FEWEST_WORDS = 3
_FEWEST_WORDS_BESIDE_CODE = 4
_LEAST_PROSE_SHARE = 0.5
_FEWEST_BYTES = 6
_MOST_READABLE_CHANCE = 0.025
# Frequent in English, and rare in the other widely written languages.
_ENGLISH = frozenset(
    """the and with what what's how why who which when where this that these those you your from it it's is
    are be been have does can could would should please about not but there they their she his of my if or
    write make give tell explain fix""".split()  # noqa: SIM905
)
_MOST_ENGLISH_SHARE = 0.15


_identifiers: dict[frozenset[str], Any] = {}
_loading = threading.Lock()


def identifier(languages: frozenset[str]) -> Any:
    """Blocks while it loads."""
    with _loading:
        if languages not in _identifiers:
            from py3langid.langid import MODEL_FILE, LanguageIdentifier

            loaded = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
            loaded.set_languages(sorted(languages.intersection(loaded.labels)))
            _identifiers[languages] = loaded
    return _identifiers[languages]


async def language_outside(readable: Collection[str], text: str) -> str | None:
    """The code of a short text's language, if that is clearly none of the readable ones."""
    prose = _CODE.sub(" ", text.lower() if text.isupper() else text)
    words = [word for line in prose.splitlines() for word in _prose_words(line)]
    latin, other = " ".join(words), " ".join(_OTHER_SCRIPT.findall(prose))
    if len(other.encode()) >= max(_FEWEST_BYTES, len(latin)):
        language = (await _chances(other))[0][0]
        return None if language in readable else language
    if not _may_be_foreign(words):
        return None
    chances = await _chances(latin)
    is_readable = sum(chance for code, chance in chances if code in readable) > _MOST_READABLE_CHANCE
    return None if is_readable else chances[0][0]


def _may_be_foreign(words: list[str]) -> bool:
    """Names and addresses, which are mostly capitalised, say nothing of a text's language."""
    if len(set(words)) < _FEWEST_WORDS or sum(map(str.islower, words)) < max(2, len(words) / 3):
        return False
    return sum(word.lower() in _ENGLISH for word in words) <= _MOST_ENGLISH_SHARE * len(words)


async def _chances(text: str) -> list[tuple[str, float]]:
    """Likeliest first. The identifier is large, so it is loaded only when a text raises a doubt."""
    if _IDENTIFIED not in _identifiers:
        await asyncio.to_thread(identifier, _IDENTIFIED)
    chances: list[tuple[str, float]] = _identifiers[_IDENTIFIED].rank(text)
    return chances


def _prose_words(line: str) -> list[str]:
    """A line's words, or none if it looks like code or data. A sentence may have a formula in it."""
    tokens = [
        token for each in line.split() if (token := each.strip(_PUNCTUATION)) and not token[0].isdigit()
    ]
    words = [token for token in tokens if _LATIN_WORD(token)]
    fewest = _FEWEST_WORDS_BESIDE_CODE if _CODE_MARK(line) else 2
    is_prose = sum(len(word) > 1 for word in words) >= fewest and len(words) > _LEAST_PROSE_SHARE * len(
        tokens
    )
    return words if is_prose else []
