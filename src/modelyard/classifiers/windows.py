"""Cuts text to fit a small model: a sample for ranking, or overlapping windows for guards."""

import re
import unicodedata
from collections.abc import Iterator

SAMPLE_CHARACTERS = 640
OVERLAP = 120
_SENTENCE_CHARACTERS = 200
_SHORTEST_SENTENCE = 24
# JSON inside a JSON string has its backslashes doubled.
_ESCAPE = re.compile(r'\\\\{0,6}(?:([nrt"/])|u(?![dD][89a-fA-F])([0-9a-fA-F]{4}))')
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "/": "/"}
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。\n])")


def sample(text: str) -> str:
    """The start and the end of a text, where a prompt's instructions usually are."""
    if len(text) > SAMPLE_CHARACTERS:
        half = SAMPLE_CHARACTERS // 2
        head, tail = (" ".join(end.split()) for end in (text[: 4 * half], text[-4 * half :]))
        if len(text) > 8 * half or len(text := " ".join(text.split())) > SAMPLE_CHARACTERS:
            return f"{head[: half - 1]} {tail[-half:]}"
    return " ".join(text.split())


def plain(text: str) -> str:
    """Normalises text as a model would read it: no JSON escapes, styled letters or invisible characters."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda match: _ESCAPED[match[1]] if match[1] else chr(int(match[2], 16)), text)
    return text if text.isascii() else _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))


def overlapping(text: str, size: int, overlap: int = OVERLAP) -> Iterator[str]:
    """Windows that end between words where they can. Appending to a text changes only its last ones."""
    overlap, start = min(size // 4, overlap), 0
    while len(text) - start > size:
        space = text.rfind(" ", start + size - overlap, start + size)
        end = space if space > 0 else start + size
        yield text[start:end]
        start = text.find(" ", end - overlap, end - overlap // 2) + 1 or end - overlap
    if start < len(text):
        yield text[start:]


def passages(text: str, size: int) -> list[str]:
    return list(overlapping(" ".join(text.split()), size))


def sentences(text: str) -> list[str]:
    """Each sentence, plus a sample of the whole.

    Mean pooling over a long text would hide one bad sentence.
    """
    found, pending = [sample(text)], ""
    for sentence in _SENTENCE_END.split(text):
        pending = " ".join([*pending.split(), *sentence.split()])
        if len(pending) >= _SHORTEST_SENTENCE:
            found += overlapping(pending, _SENTENCE_CHARACTERS)
            pending = ""
    return [each for each in dict.fromkeys([*found, pending]) if each]
