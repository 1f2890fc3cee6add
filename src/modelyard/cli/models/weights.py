"""`modelyard pull` and `add`."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.base.problems import UserError
from modelyard.cli.options import ConfigOption, ModelsOption, load_document
from modelyard.cli.output import printable, remark
from modelyard.cli.progress import showing_progress

if TYPE_CHECKING:
    from modelyard.config.schema.document import Document
    from modelyard.local.weights.configs import Added

app = typer.Typer()

_NameOption = Annotated[str | None, typer.Option(help="The ID that clients will ask for.")]
_LEAST_CONTEXT = 256  # engines round a smaller one up to this


def _tokens(written: str) -> int:
    match = re.fullmatch(r"(\d{1,9})\s*(k?)", re.sub(r"(?<=\d)[,_](?=\d{3})", "", written.strip().lower()))
    tokens = int(match[1]) * (1024 if match[2] else 1) if match else 0
    if tokens < _LEAST_CONTEXT:
        raise typer.BadParameter(f"write a number of tokens from {_LEAST_CONTEXT} up, such as 32768 or 32k.")
    return tokens


ContextOption = Annotated[
    int | None,
    typer.Option(
        parser=_tokens,
        metavar="TOKENS",
        help="The context size, such as 32k.",
        show_default="chosen for speed",
    ),
]


@app.command()
def pull(
    repository: Annotated[
        str,
        typer.Argument(
            metavar="OWNER/REPO[:QUANT]",
            help="A Hugging Face repository, or a name such as qwen3:8b.",
            show_default=False,
        ),
    ],
    name: _NameOption = None,
    context: ContextOption = None,
    update: Annotated[bool, typer.Option("--update", help="Look for a newer commit.")] = False,
    no_engine: Annotated[
        bool, typer.Option("--no-engine", help="Install no engine for a reranker, transcriber or voice.")
    ] = False,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Download a model from Hugging Face and write its .kcpps."""
    pull_into(
        load_document(config, models),
        repository,
        name,
        context=context,
        update=update,
        installs_engine=not no_engine,
    )


@app.command()
def add(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE|FOLDER|PROVIDER/MODEL...",
            help="Model files, folders to search for them, or hosted models.",
            show_default=False,
        ),
    ] = None,
    library: Annotated[
        str | None, typer.Option("--from", metavar="ollama|lmstudio|hf", help="Add that program's models.")
    ] = None,
    mmproj: Annotated[Path | None, typer.Option(help="The model's projector.")] = None,
    name: _NameOption = None,
    context: ContextOption = None,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Add models that you already have, whose files stay where they are, or hosted ones."""
    from modelyard.local.weights.configs import ConfigFolder
    from modelyard.local.weights.libraries import scan_library
    from modelyard.local.weights.scan import scan_path

    if not paths and not library:
        raise UserError("Name a file or a folder, or use --from ollama, lmstudio or hf.")
    if paths and not library and not (paths := _add_hosted(paths, name, config, context or mmproj)):
        return
    folder = ConfigFolder.of(load_document(config, models))
    if library:
        scans = [scan_library(library, path) for path in paths or ()] or [scan_library(library)]
    else:
        scans = [scan_path(path) for path in paths or ()]
    found = [files for scan in scans for files in scan.models]
    skipped = [reason for scan in scans for reason in scan.skipped]
    if (name or mmproj) and len(found) > 1:
        raise UserError(f"--name and --mmproj are for one model, and there are {len(found)}. Name one file.")
    usable = 0
    for files in found:
        try:
            chosen = replace(files.named(name), projector=mmproj or files.projector)
            _report(folder.add(chosen, context))
            usable += 1
        except UserError as error:
            skipped.append(str(error))
    if not usable:
        hint = "" if library else " For a folder of Ollama's, add `--from ollama`."
        raise UserError("\n".join(skipped) or f"No GGUF, whisper.cpp or Piper model was found there.{hint}")
    remark(*(f"Skipped: {reason}" for reason in skipped))


def _add_hosted(paths: list[Path], name: str | None, config: Path | None, local_option: object) -> list[Path]:
    """Adds those that name a provider's model, and returns the others."""
    absent = [path for path in paths if not os.path.lexists(path)]
    if not absent:
        return paths
    from modelyard.config.editing.hosted import add_hosted, is_hosted_name

    hosted = [path for path in absent if is_hosted_name(path.as_posix())]
    if hosted and local_option:
        raise UserError(f"{hosted[0].as_posix()} is hosted. Leave out --context and --mmproj.")
    if hosted and name and len(paths) > 1:
        raise UserError(f"--name is for one model, and there are {len(paths)}.")
    for path in hosted:
        added = add_hosted(path.as_posix(), config, name)
        lines = [f"{added.id} (hosted by {added.provider}): in {added.file}", *added.notes]
        print(*map(printable, lines), sep="\n  ", flush=True)
    return [path for path in paths if path not in hosted]


def pull_into(
    document: "Document",
    reference: str,
    name: str | None = None,
    *,
    context: int | None = None,
    update: bool = False,
    installs_engine: bool = True,
) -> "Added":
    from modelyard.local.weights.configs import ConfigFolder
    from modelyard.local.weights.getting.pull import pull_model

    with showing_progress() as progress:
        files = pull_model(reference, progress, update=update)
    added = ConfigFolder.of(document).add(files.named(name), context)
    _report(added)
    # llama.cpp may have to be compiled, so `serve` and `run` get it for the other kinds.
    if installs_engine and added.kind not in ("chat", "embedding"):
        _install_engine(added, document)
    return added


def _install_engine(added: "Added", document: "Document") -> None:
    from modelyard.local.install.installer import Installer
    from modelyard.local.install.needed import missing_engine

    if engine := missing_engine(added, document):
        with showing_progress() as progress:
            Installer(engine, progress, remark).install_fastest()
        print(f"Installed {engine}.", flush=True)


def _report(added: "Added") -> None:
    context = f", context {added.context}" if added.context else ""
    verb = "wrote" if added.is_new else "already in"
    lines = [f"{added.id} ({added.kind}{context}): {verb} {added.file}", *added.notes]
    print(*map(printable, lines), sep="\n  ", flush=True)
