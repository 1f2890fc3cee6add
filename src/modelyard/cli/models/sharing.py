"""`modelyard export`, `resolve` and `prune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelyard.base.problems import UserError, nearest
from modelyard.cli.control_client import ControlClient
from modelyard.cli.options import ConfigOption, ModelsOption, load_document
from modelyard.cli.output import printable, remark
from modelyard.cli.progress import showing_progress

if TYPE_CHECKING:
    from modelyard.config.schema.document import Document
    from modelyard.kcpps.config import Kcpps

app = typer.Typer()


@app.command()
def export(
    model: Annotated[str, typer.Argument(metavar="ID", help="A local model's ID, or a .kcpps file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write.", show_default="standard output")
    ] = None,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Write a config in portable form: hashes in place of paths, and no secrets."""
    from modelyard.base.files import write_atomically
    from modelyard.local.assets.export import export_config
    from modelyard.local.assets.index import HashIndex

    kcpps = _read(model, load_document(config, models))
    if output and output.is_dir():
        output /= kcpps.file.name
    if output and output.exists() and output.samefile(kcpps.file):
        raise UserError(f"{output} is the config itself, and its paths would be lost. Name another file.")
    with showing_progress() as progress:
        exported = export_config(kcpps, HashIndex(), progress)
    if output is None:
        sys.stdout.buffer.write(exported.content)
    elif output.exists() and not output.is_file():  # a device or a pipe
        output.write_bytes(exported.content)
    else:
        write_atomically(output, exported.content)
        remark(f"Wrote {output}.")
    if exported.left_out:
        remark(f"Left out, as private or as a path on this machine: {', '.join(exported.left_out)}.")
    if exported.without_origin:
        names = ", ".join(exported.without_origin)
        remark(f"Not known to be on Hugging Face, so the receiver needs a copy or a cluster peer: {names}.")


@app.command()
def resolve(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A portable .kcpps file, or a model's ID.")],
    url: Annotated[
        str | None, typer.Option(help="Leave it to this running gateway, which can also ask its peers.")
    ] = None,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Find or download the files that a portable config names. The config is not changed."""
    if url:
        order = {"id": Path(file).stem if file.lower().endswith(".kcpps") else file}
        rows = ControlClient(url, config).post("site/model-assets/resolve", order)["results"]
    else:
        document = load_document(config, models)
        rows = _resolve_here(_read(file, document), document)
    for row in rows:
        if row["resolved"]:
            print(printable(f"{row['field']}: {row['path']} ({row['source']})"))
    if failures := dict.fromkeys(row["failure"] for row in rows if not row["resolved"]):
        raise UserError("\n".join(map(printable, failures)))
    if not rows:
        print("It names no file by hash or by a Hugging Face address, so there is nothing to resolve.")


@app.command()
def prune(
    delete: Annotated[bool, typer.Option("--delete", help="Delete what is listed.")] = False,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """List what was downloaded or converted, and no model uses."""
    from modelyard.base.sizes import readable_size
    from modelyard.local.assets.unused import find_unused

    total = 0
    for unused in find_unused(load_document(config, models)):
        if delete and not unused.delete():
            remark(*(f"{file} is being written, and stays." for file in unused.sizes))
            continue
        for file, size in unused.sizes.items():
            total += size
            print(printable(f"{file} ({readable_size(size)}, {unused.origin or 'no known origin'})"))
    amount = readable_size(total)
    if delete:
        remark(f"Freed {amount}.")
    elif total:
        remark(f"No known config names these {amount}. To remove them, add --delete.")
    else:
        remark("Every download is in use.")


def _resolve_here(kcpps: "Kcpps", document: "Document") -> list[dict[str, Any]]:
    from functools import cache

    from modelyard.kcpps.config import MODEL_KEYS
    from modelyard.kcpps.discovery import read_folders
    from modelyard.local.assets.index import HashIndex
    from modelyard.local.assets.needs import needs_of
    from modelyard.local.assets.resolver import Found, Resolver
    from modelyard.local.assets.results import result_rows

    configs = cache(lambda: read_folders(document.models.folders).configs.values())
    resolver = Resolver(document, HashIndex(), configs)
    needs = needs_of(kcpps, document, "llama_sdcpp", MODEL_KEYS)
    hint = "" if document.cluster.role == "standalone" else " Peers are asked only with --url."
    outcomes: list[list[Found] | UserError] = []
    with showing_progress() as progress:
        for need in needs:
            try:
                outcomes.append(resolver.resolve(need, progress))
            except UserError as error:
                outcomes.append(UserError(f'"{need.bundle.key}": {error}{hint}'))
    return result_rows(needs, outcomes)


def _read(name: str, document: "Document") -> "Kcpps":
    from modelyard.kcpps.discovery import read_folders
    from modelyard.kcpps.reading import read_kcpps

    is_file_name = name.lower().endswith((".kcpps", ".kcppt"))
    if is_file_name and Path(name).exists():
        return read_kcpps(Path(name))
    folder = document.models.folder_for_new()
    listing = read_folders(document.models.folders)
    for model in (name, name[: -len(".kcpps")]) if is_file_name else (name,):
        if model in listing.invalid:
            raise listing.invalid[model]
        if model in listing.configs:
            return listing.configs[model]
    guess = nearest(name, listing.configs)
    remedy = f'Did you mean "{guess}"?' if guess else "Name a .kcpps file, or its folder with --models."
    raise UserError(f'There is no config "{name}", here or in {folder}. {remedy}')
