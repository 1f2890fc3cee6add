"""Gets a model from Hugging Face: a GGUF as it is, or safetensors converted to one.

A repeated pull must be quick and work offline, so the hub's client and the converter are imported late.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from modelyard.base.folders import models_folder
from modelyard.base.long_paths import extended, plain_if_short
from modelyard.base.problems import UserError
from modelyard.base.progress import Progress, silent
from modelyard.local.weights.configs import ModelFiles
from modelyard.local.weights.disk import sole_writer
from modelyard.local.weights.pulled import PullRecord, Reference, read_pulls, record_pull
from modelyard.local.weights.quants import (
    choose_model,
    choose_projector,
    gguf_files,
    gguf_models,
    model_stem,
    shard_names,
)

if TYPE_CHECKING:
    from modelyard.local.weights.hub import Repository

_REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
_SITE = r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/"
_NAME = re.compile(
    rf"(?:hf://|{_SITE})?{_REPOSITORY}(?:@(?P<revision>\w[\w.-]*))?(?:(?(revision)[:/]|:)(?P<wanted>.+))?"
)
_PAGE = re.compile(
    rf"(?:{_SITE})?{_REPOSITORY}(?:/(?:tree|blob|resolve)/(?P<revision>\w[\w.%-]*)(?:/(?P<wanted>[^?#]+?))?)?"
    r"/?(?:[?#].*)?"
)


def parse_reference(text: str) -> Reference:
    """From `OWNER/REPO[@REVISION][:QUANT]`, a page's address or a portable file's origin."""
    page = _PAGE.fullmatch(text.strip())
    match = page or _NAME.fullmatch(text.strip())
    revision = unquote(match["revision"] or "") if match else ""
    if match is None or ".." in revision:
        raise UserError(
            f"{text!r} is not a Hugging Face repository. Write OWNER/REPO or OWNER/REPO:QUANT, "
            "or use `modelyard add` for a file that you already have."
        )
    wanted = unquote(match["wanted"] or "") if page else match["wanted"] or ""
    return Reference(
        match["repository"], "" if wanted == "latest" else wanted, "" if revision == "main" else revision
    )


def pull_model(text: str, progress: Progress = silent, *, update: bool = False) -> ModelFiles:
    """Blocks. What was pulled before is used as it is, unless `update` asks for the newest commit."""
    reference = parse_reference(text)
    earlier = [each for each in read_pulls() if each.reference.means(reference)]
    pull = None if update else next((each for each in reversed(earlier) if each.is_on_disk), None)
    if pull is None:
        from modelyard.local.weights.hub import Repository

        found = Repository.look_up(reference.repository, reference.revision or None, progress)
        pull = (_download if _candidates(found, reference) else _convert)(found, reference, progress)
        record_pull(pull)
    return ModelFiles(pull.name, Path(pull.shards[0]), Path(pull.projector) if pull.projector else None)


def _candidates(repository: "Repository", reference: Reference) -> list[str]:
    """The files to choose from. Draft models count only if a file was asked for by name."""
    return (gguf_files if reference.wanted.lower().endswith(".gguf") else gguf_models)(repository.files)


def _download(repository: "Repository", reference: Reference, progress: Progress) -> PullRecord:
    wanted = reference.wanted
    model = choose_model(repository.name, _candidates(repository, reference), wanted or None)
    shards, projector = shard_names(model), choose_projector(repository.files, model)
    paths = [*map(str, repository.download([*shards, *filter(None, [projector])], progress))]
    name = model_stem(model) if wanted.lower().endswith(".gguf") else _name(repository, wanted)
    return PullRecord(reference, repository.commit, name, paths[: len(shards)], projector and paths[-1])


def _convert(repository: "Repository", reference: Reference, progress: Progress) -> PullRecord:
    from modelyard.local.weights.convert.conversion import prepare_conversion

    conversion = prepare_conversion(repository, reference.wanted or None)
    filename = f"{_name(repository, conversion.quant)}.gguf"
    target = extended(models_folder()) / repository.name / repository.commit[:12] / filename
    with sole_writer(target.with_name(f".{filename}.lock"), filename, progress):
        if not target.exists():
            for left_by_a_kill in target.parent.glob(f".{filename}.*.partial"):
                left_by_a_kill.unlink()
            repository.download(conversion.weight_files, progress)
            conversion.run(target, progress)
    return PullRecord(
        reference, repository.commit, _name(repository, reference.wanted), [str(plain_if_short(target))]
    )


def _name(repository: "Repository", quant: str) -> str:
    name = re.sub(r"(?i)[-_.]gguf$", "", repository.name.partition("/")[2])
    return name if quant.upper() in name.upper() else f"{name}-{quant.upper()}"
