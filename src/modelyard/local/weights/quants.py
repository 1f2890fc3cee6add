"""Which files of a repository or folder make up the model that was asked for."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from modelyard.base.problems import UserError
from modelyard.kcpps.assets import shards

_QUANT = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d(?:_(?!mtp|i1)[a-z0-9]{1,3}(?![a-z0-9]))*|BF16|FP?16|FP?32|(?:MX|NV)FP4(?:_MOE)?)(?![a-z0-9])",
    re.IGNORECASE,
)
_PROJECTOR = re.compile(r"mmproj|projector", re.I)
# Small files that work only beside a model: drafters for speculation, and adapters.
_COMPANION_WORDS = {"mtp", "eagle", "eagle3", "dflash", "dspark", "draft", "drafter", "assistant", "lora"}
_COMPANION_FOLDER = re.compile(rf"({'|'.join(_COMPANION_WORDS)})([-_](head|model|module))?s?", re.I)
_DRAFTER_PREFIX = re.compile(r"(mtp|eagle3|dflash|dspark)[-_]", re.I)
_SAME_MODEL_WORDS = {"imatrix", "imat", "i1"}  # these describe the quantization, not the model
_REPACKED = ("Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8")  # llama.cpp no longer loads these
_FLOATS = ("F16", "BF16", "F32")
NAMELESS = ("", "model", "ggml-model")  # base names that do not identify a model
# Four bits is the usual trade-off. Failing that, more bits are safer than fewer.
_PREFERRED = (
    *("Q4_K_M", "Q4_K", "IQ4_NL", "IQ4_XS", "Q4", "MXFP4", "NVFP4", "IQ4"),
    *("Q5_K_M", "Q5_K", "Q5", "Q6", "Q8", "F16", "BF16"),
    *("Q3", "IQ3", "F32", "Q2", "IQ2", "TQ2", "IQ1", "TQ1", "Q1"),
)
_BY_EXACTNESS = ("Q8_0", "Q6", "Q5_K_M", "Q5", *_PREFERRED[:8])  # more than eight bits gain nothing
_PREFERRED_PROJECTORS = ("F16", "BF16", "Q8", "F32")


class NoSuchQuant(UserError):
    pass


def quant_of(name: str) -> str:
    """The last quant that a path names, in upper case, or nothing."""
    return str(next(reversed(_QUANT.findall(name)), "")).upper().replace("FP16", "F16").replace("FP32", "F32")


def shard_names(name: str) -> list[str]:
    return [shard.as_posix() for shard in shards(Path(name))]


def model_stem(name: str) -> str:
    """A file's name without folder, shard number and suffix."""
    return re.sub(r"(?i)(-\d{5}-of-\d{5})?\.(gguf|bin)$", "", Path(name).name)


def base_name(name: str) -> str:
    """A file's name without quant, shard number, suffix and projector mark: the same for all of a model's."""
    words = _words(_QUANT.sub("", model_stem(name)).lower().replace("mmproj", ""))
    return "-".join(word for word in words if word not in _SAME_MODEL_WORDS)


def gguf_files(files: Iterable[str]) -> list[str]:
    """The first shard of each that is neither a projector nor calibration data."""
    ggufs = {shard_names(name)[0] for name in files if name.lower().endswith(".gguf")}
    return sorted(name for name in ggufs if not (_PROJECTOR.search(Path(name).name) or _is_calibration(name)))


def gguf_models(files: Iterable[str]) -> list[str]:
    """The main models among `gguf_files`: no draft models or adapters."""
    ggufs = [name for name in gguf_files(files) if not _DRAFTER_PREFIX.match(Path(name).name)]
    base_names = {*map(base_name, ggufs)}
    return [name for name in ggufs if not _is_companion(name, base_names)] or ggufs


def _is_calibration(name: str) -> bool:
    """Whether it is an importance matrix. A model quantized with one may have "imatrix" in its name too."""
    before, mark, after = model_stem(name).lower().partition("imatrix")
    return bool(mark) and not (before and (quant_of(after) or quant_of(name) not in ("", *_FLOATS)))


def _is_companion(name: str, base_names: set[str]) -> bool:
    """Whether it is a draft model or adapter.

    Main models have such words too, as in `NAME-MTP-Q4_0`, so it counts only if plain `NAME` is beside it.
    """
    if any(map(_COMPANION_FOLDER.fullmatch, Path(name).parent.parts)):
        return True
    words = _words(base_name(name))
    marks = (index for index, word in enumerate(words) if word in _COMPANION_WORDS)
    return any({"-".join(words[:at]), "-".join(words[:at] + words[at + 1 :])} & base_names for at in marks)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name)


def choose_model(repository: str, models: Sequence[str], wanted: str | None) -> str:
    """`wanted` is a quant or a file's name."""
    if wanted is None:
        quant = quant_of(min(models, key=lambda name: _rank(name, _PREFERRED)))
    else:
        quant = shard_names(wanted)[0].upper()
    matches = (
        [name for name in models if name.upper() == quant]
        or [name for name in models if quant in (Path(name).name.upper(), quant_of(name))]
        or [name for name in models if quant_of(name) in (f"UD-{quant}", f"{quant}_QAT")]
    )
    if not matches:
        offered = ", ".join(sorted({quant_of(name) or name for name in models}))
        raise NoSuchQuant(f"{repository} has no {wanted}. It has: {offered}.")
    if len({(base_name(Path(name).parent.name), base_name(name)) for name in matches}) > 1:
        raise UserError(
            f"{repository} holds several models. Name one, as in {repository}:{matches[0]}. "
            f"It has: {', '.join(matches)}."
        )
    return min(matches, key=len)  # the whole file, where it is also offered in shards


def choose_projector(files: Sequence[str], model: str) -> str | None:
    """The model's projector. Never one from another model's folder, which may load and give wrong results."""
    homes = Path(model).parents
    foreign = {Path(name).parent for name in gguf_models(files)} - {*homes}
    found = (name for name in files if re.search(r"(?i)(mmproj|projector)[^/]*\.gguf$", name))
    projectors = [name for name in found if Path(name).parent not in foreign]
    nearest = next(
        filter(None, ([n for n in projectors if Path(n).parent == it] for it in homes)), projectors
    )
    own = [name for name in nearest if base_name(name) == base_name(model)]
    is_one_models = len({*map(base_name, nearest)} - {*NAMELESS}) <= 1
    return min(own or (nearest if is_one_models else ()), key=projector_rank, default=None)


def by_quality(models: Iterable[str]) -> tuple[list[str], list[str]]:
    """Those of four to eight bits, the most exact first; and all of them, the usual choice first."""
    usual = sorted(models, key=lambda name: _rank(name, _PREFERRED))
    good = [name for name in usual if _rank(name, _BY_EXACTNESS)[0] < len(_BY_EXACTNESS)]
    return sorted(good, key=lambda name: _rank(name, _BY_EXACTNESS)), usual


def projector_rank(name: str) -> tuple[int, str]:
    return _rank(name, _PREFERRED_PROJECTORS)


def _rank(name: str, preferred: Sequence[str]) -> tuple[int, str]:
    quant = quant_of(name).removeprefix("UD-")
    if quant in _REPACKED:
        return len(preferred) + 1, name
    return next((n for n, start in enumerate(preferred) if quant.startswith(start)), len(preferred)), name
