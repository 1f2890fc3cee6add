"""Gets a model from Hugging Face: an engine's own files as they are, or safetensors converted.

A repeated pull must be quick and work offline, so the hub's client and the converter are imported late.
"""

import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import msgspec

from modelyard.base.long_paths import plain_if_short
from modelyard.base.problems import UserError
from modelyard.base.progress import Progress, silent
from modelyard.local.assets.index import HashIndex
from modelyard.local.weights.configs import ModelFiles
from modelyard.local.weights.disk import sole_writer
from modelyard.local.weights.getting.damage import is_whole
from modelyard.local.weights.getting.pulled import PullRecord, Reference, read_pulls, record_pull
from modelyard.local.weights.getting.speech_files import choose_speech_files, speech_files, speech_model_name
from modelyard.local.weights.owned import conversions_folder, note_downloads
from modelyard.local.weights.quants import (
    NoSuchQuant,
    choose_model,
    choose_projector,
    gguf_files,
    gguf_models,
    model_stem,
    quant_of,
    shard_names,
)

if TYPE_CHECKING:
    from modelyard.local.weights.getting.hub import Repository

_REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
_SITE = r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/"
_NAME = re.compile(
    rf"(?:hf://|{_SITE})?{_REPOSITORY}(?:@(?P<revision>\w[\w.-]*))?(?:(?(revision)[:/]|:)(?P<wanted>.+))?"
)
_PAGE = re.compile(
    rf"(?:{_SITE})?{_REPOSITORY}(?:/(?:tree|blob|resolve)/(?P<revision>\w[\w.%-]*)(?:/(?P<wanted>[^?#]+?))?)?"
    r"/?(?:[?#].*)?"
)
_SHORT_NAME = re.compile(r"([a-z][a-z0-9._-]*)(?<!\.gguf)(?<!\.bin)(?::([\w.-]+))?", re.I)


def parse_reference(text: str) -> Reference:
    """From `OWNER/REPO[@REVISION][:QUANT]`, a short name, a page's address or a portable file's origin."""
    if short := _SHORT_NAME.fullmatch(text.strip()):
        return Reference(short[1], "" if short[2] == "latest" else short[2] or "")
    page = _PAGE.fullmatch(text.strip())
    match = page or _NAME.fullmatch(text.strip())
    revision = unquote(match["revision"] or "") if match else ""
    if match is None or ".." in revision:
        raise UserError(
            f"{text!r} is not a Hugging Face repository. Write OWNER/REPO, OWNER/REPO:QUANT or a name "
            "such as qwen3:8b, or use `modelyard add` for a file that you already have."
        )
    wanted = unquote(match["wanted"] or "") if page else match["wanted"] or ""
    return Reference(
        match["repository"], "" if wanted == "latest" else wanted, "" if revision == "main" else revision
    )


def pull_model(text: str, progress: Progress = silent, *, update: bool = False) -> ModelFiles:
    """Blocks. What was pulled before is used, unless it is damaged or `update` asks for the newest commit."""
    reference = parse_reference(text)
    earlier = [each for each in read_pulls() if each.reference.means(reference)]
    pull = None if update else next((each for each in reversed(earlier) if each.is_on_disk), None)
    index = HashIndex()
    if pull is None or not all(is_whole(file, progress, index) for file in pull.files):
        pull = (_get_by_short_name if reference.is_short else _get)(reference, progress)
        record_pull(pull)
    projector = Path(pull.projector) if pull.projector else None
    notes = (f"Chose {pull.chosen} for {reference}.",) if pull.chosen else ()
    return ModelFiles(pull.name, Path(pull.shards[0]), projector, notes=notes)


def pulled_name(text: str) -> str | None:
    """The name that the last pull of this reference gave its model."""
    with contextlib.suppress(UserError):
        reference = parse_reference(text)
        return next((each.name for each in reversed(read_pulls()) if each.reference.means(reference)), None)
    return None


def _get(reference: Reference, progress: Progress) -> PullRecord:
    from modelyard.local.weights.getting.hub import Repository

    found = Repository.look_up(reference.repository, reference.revision or None, progress)
    names_speech_file = reference.wanted.lower().endswith((".bin", ".onnx"))
    if _candidates(found, reference) and not names_speech_file:
        return _download(found, reference, progress)
    # Old text models have names like whisper.cpp's, so the repository must say what it holds.
    if speech_files(found.files) and (
        names_speech_file or re.search("whisper|piper|voice", found.name, re.I)
    ):
        names = choose_speech_files(found.name, found.files, reference.wanted)
        is_nameless = Path(names[0]).stem.startswith("ggml-model")
        name = _name(found, "") if is_nameless else speech_model_name(names[0])
        return PullRecord(reference, found.commit, name, _fetch(found, names, progress))
    return _convert(found, reference, progress)


def _get_by_short_name(short: Reference, progress: Progress) -> PullRecord:
    from modelyard.local.weights.getting.short_names import resolve_short_name

    refusals = []
    for reference in resolve_short_name(short):
        try:
            pull = _get(reference, progress)
        except NoSuchQuant as error:  # makers publish fewer quants than others do
            refusals.append(error)
            continue
        chosen = Reference(reference.repository, reference.wanted or quant_of(Path(pull.shards[0]).name))
        return msgspec.structs.replace(pull, reference=short, name=str(short), chosen=chosen)
    raise refusals[0]


def _candidates(repository: "Repository", reference: Reference) -> list[str]:
    """The files to choose from. Draft models count only if a file was asked for by name."""
    return (gguf_files if reference.wanted.lower().endswith(".gguf") else gguf_models)(repository.files)


def _download(repository: "Repository", reference: Reference, progress: Progress) -> PullRecord:
    wanted = reference.wanted
    model = choose_model(repository.name, _candidates(repository, reference), wanted or None)
    shards, projector = shard_names(model), choose_projector(repository.files, model)
    paths = _fetch(repository, [*shards, *filter(None, [projector])], progress)
    name = model_stem(model) if wanted.lower().endswith(".gguf") else _name(repository, wanted)
    return PullRecord(reference, repository.commit, name, paths[: len(shards)], projector and paths[-1])


def _fetch(
    repository: "Repository", names: list[str], progress: Progress, part_of: Path | None = None
) -> list[str]:
    note_downloads((repository.snapshot / name for name in names), part_of)
    return list(map(str, repository.download(names, progress)))


def _convert(repository: "Repository", reference: Reference, progress: Progress) -> PullRecord:
    from modelyard.local.weights.convert.conversion import Conversion, settings_files

    folder = conversions_folder(repository.name, repository.commit)
    _fetch(repository, settings_files(repository), silent, folder)
    conversion = Conversion(repository.snapshot, repository.name, reference.wanted or None)
    filename = f"{_name(repository, conversion.quant)}{conversion.suffix}"
    target = folder / filename
    with sole_writer(target.with_name(f".{filename}.lock"), filename, progress):
        if not is_whole(target, progress, HashIndex()):
            for left_by_a_kill in target.parent.glob(f".{filename}.*.partial"):
                left_by_a_kill.unlink()
            _fetch(repository, conversion.weight_files, progress, folder)
            conversion.run(target, progress)
    return PullRecord(
        reference, repository.commit, _name(repository, reference.wanted), [str(plain_if_short(target))]
    )


def _name(repository: "Repository", quant: str) -> str:
    name = re.sub(r"(?i)[-_.]gguf$", "", repository.name.partition("/")[2])
    return name if quant.upper() in name.upper() else f"{name}-{quant.upper()}"
