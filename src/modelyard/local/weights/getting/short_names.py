"""Finds the repository that a name such as `qwen3:8b` means, among its maker's and well-known publishers'."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from modelyard.base.problems import UserError
from modelyard.local.weights.getting.hub import ListedRepository, list_repositories
from modelyard.local.weights.getting.pulled import Reference
from modelyard.local.weights.quants import quant_of

# Anyone may upload a file under a famous name, so nobody else's is chosen.
_PUBLISHERS = ("ggml-org", "unsloth", "bartowski", "lmstudio-community")
_MAKERS = {
    "Qwen": "qwen qwq",
    "google": "gemma codegemma embeddinggemma",
    "microsoft": "phi",
    "mistralai": "mistral ministral devstral magistral codestral mixtral",
    "ibm-granite": "granite",
    "HuggingFaceTB": "smollm",
    "LiquidAI": "lfm",
    "allenai": "olmo",
    "tiiuae": "falcon",
    "nomic-ai": "nomic",
    "mixedbread-ai": "mxbai",
    "NousResearch": "hermes",
    "openbmb": "minicpm",
    "LGAI-EXAONE": "exaone",
}
# One repository holds all the sizes, or voices, of each of these.
_COLLECTIONS = {"whisper": "ggerganov/whisper.cpp", "piper": "rhasspy/piper-voices"}
_WORD = re.compile(
    r"(?<![a-z])[ae]\d+(?:\.\d+)?b\b|(?:\d+x)?\d+(?:\.\d+)?[bm]\b"  # sizes: a3b, e4b, 8x7b, 135m
    r"|\bv\d[\d.]*|\d+(?:\.\d+)?|[a-z]+"
)
_SIZE = re.compile(r"e?[\dx.]+[bm]")
_CHAT_WORDS = {"instruct", "it", "chat"}
# Words that a short name leaves out: a date, a revision, active parameters. Any other marks another model.
_IMPLIED = re.compile(r"instruct|it|chat|hf|gguf|\d{4}|v[\d.]+|a[\d.]+b|distill|qwen|llama")
_MOST_OF_EACH = 500


def resolve_short_name(short: Reference) -> list[Reference]:
    """The repositories to try, the best first. Raises UserError if there is none."""
    family, tag = short.repository.lower(), short.wanted
    if family in _COLLECTIONS:
        return [Reference(_COLLECTIONS[family], tag)]
    quant = quant_of(tag)
    name = _words(family)
    details = _words(re.sub(rf"(?i)fp(16|32)|{re.escape(quant)}", "", tag) if quant else tag)
    stem = next((word for word in name if word.isalpha()), family)
    owners = [*(maker for maker, families in _MAKERS.items() if stem in families.split()), *_PUBLISHERS]
    with ThreadPoolExecutor(len(owners)) as threads:
        listings = list(threads.map(lambda it: list_repositories(stem, it, _MOST_OF_EACH), owners))
    matches = [each for listing in listings for each in listing if _is_meant(each, name, details)]
    if not matches:
        raise UserError(
            f"None of {', '.join(owners)} has a GGUF of {short}. See `modelyard search {family}`, and pull "
            "OWNER/REPO; or use `modelyard add` for a file that you already have."
        )
    # With no size in the name, take the most downloaded one's.
    size = _size(max(matches, key=lambda each: each.downloads))
    matches = [each for each in matches if _size(each) == size]
    matches.sort(key=lambda each: (each.is_gated, _CHAT_WORDS.isdisjoint(_words(each.name))))
    return [Reference(each.name, quant) for each in matches]


def _words(text: str) -> list[str]:
    return [word.removesuffix(".0") for word in _WORD.findall(text.lower().replace("_", "-"))]


def _size(repository: ListedRepository) -> str | None:
    return next(filter(_SIZE.fullmatch, _words(repository.name.partition("/")[2])), None)


def _is_meant(repository: ListedRepository, name: Sequence[str], details: Sequence[str]) -> bool:
    # Some put the maker first, as in `Qwen_Qwen3-8B` and `Meta-Llama-3.1-8B`.
    title = re.sub(r"(?i)^([a-z-]+_)?(meta-)?", "", repository.name.partition("/")[2])
    # A distilled model names the one that it is built on, as in `DeepSeek-R1-0528-Qwen3-8B`.
    words = _words(title)
    rest = _words(re.sub(r"\b(qwen|llama) [\d.]+ ", "", " ".join(words[len(name) :])))
    wanted = set(details) - _CHAT_WORDS
    if words[: len(name)] != list(name) or not wanted <= set(rest):
        return False
    return all(word in wanted or _SIZE.fullmatch(word) or _IMPLIED.fullmatch(word) for word in rest)
