"""A model's `cmd`: its arguments, and what they say about the engine."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from modelyard.config.importing.llama_swap.macros import Macros, escaped
from modelyard.config.importing.source import Settings

_IS_FOR_WINDOWS = re.compile(r"""\A\s*"?(?:[A-Za-z]:\\|[^\s"]*\.(?:exe|bat|cmd)\b)|\s"?[A-Za-z]:\\\w""", re.I)
_WORDS = {
    "rerank": r"rerank",
    "embeddings": r"embed|\bbge\b|minilm",
    "transcription": r"whisper|parakeet|\basr\b|\bstt\b|transcri",
    "speech": r"tts\b|\btts|kokoro|chatterbox|speech",
    "image": r"sd-server|stable.diffusion|comfyui|\bflux|\bsdxl",
}


def without_comments(text: str) -> str:
    lines = (line for line in text.splitlines() if not line.strip().startswith("#"))
    return "\n".join(line.strip()[:-1] if line.strip().endswith("\\") else line for line in lines)


def read_command(model: Settings, key: str, macros: Macros) -> list[str]:
    """As in llama-swap, no shell reads it."""
    text = without_comments(macros.fill(without_comments(model.text(key) or ""), model, key))
    try:
        arguments = _split_for_windows(text) if _IS_FOR_WINDOWS.search(text) else shlex.split(text)
    except ValueError:
        model.error(key, "a quote in this command is never closed", "Close it.")
        return []
    if "\xa0" in text:
        model.lose(
            key, "a no-break space does not separate arguments", "Retype the spaces, and import again."
        )
    for before, argument in pairwise(arguments):
        if (variable := re.fullmatch(r"\$\{env\.(\w+)\}", argument)) and not before.startswith("-"):
            model.lose(key, f"{variable[1]} is one argument here", "If it holds several, write them out.")
    return [*map(escaped, arguments)]


def _split_for_windows(text: str) -> list[str]:
    """A backslash escapes only a quote."""
    lexer = shlex.shlex(text.replace('\\"', "\0"), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape, lexer.quotes = True, "", "", '"'
    return [each.replace("\0", '"') for each in lexer]


def port_in(arguments: Sequence[str]) -> str | None:
    match = re.search(r"--(?:listen-)?port[ =]([0-9]{1,5})\b", " ".join(arguments))
    return match[1] if match else None


def tasks_of(name: str, arguments: Sequence[str]) -> list[str]:
    """llama-swap passes on any route, so its file does not say. The command and the name nearly always do."""
    line = " ".join(arguments)
    named = [task for task, words in _WORDS.items() if re.search(words, name, re.I)]
    if re.search(r"--rerank|--pooling[ =]rank|--task[ =]score", line):
        return ["rerank"]
    if re.search(r"--embeddings?\b|--task[ =]embed|--runner[ =]pooling", line):
        is_only_that = named or re.search(r"pooling|--task|embed(?!dings?\b)", line, re.I)
        return ["rerank" if "rerank" in named else "embeddings"] if is_only_that else ["text", "embeddings"]
    if re.search(r"llama-server|llama\.cpp:server", line):
        return ["text"]
    # Flags and their values say little: a chat model may have --embed-device or lie in /srv/whisper.
    programs = " ".join(each.rpartition("/")[2] for each in arguments if not each.startswith("-"))
    used = [task for task, words in _WORDS.items() if re.search(words, programs, re.I)]
    return named[:1] or used[:1] or ["text"]
