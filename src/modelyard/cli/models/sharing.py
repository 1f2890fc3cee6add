"""`modelyard export`, `resolve` and `prune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import unquote

import typer

from modelyard.base.problems import UserError, nearest
from modelyard.cli.connect.master import own_master
from modelyard.cli.control_client import ControlClient
from modelyard.cli.options import ConfigOption, ModelsOption, NodeOption, load_document
from modelyard.cli.output import printable, remark
from modelyard.cli.progress import showing_progress

if TYPE_CHECKING:
    from modelyard.config.schema.document import Document
    from modelyard.kcpps.config import Kcpps
    from modelyard.local.assets.export import Export

app = typer.Typer()


@app.command()
def export(
    model: Annotated[str, typer.Argument(metavar="ID", help="A model's ID, or a .kcpps file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write.", show_default="standard output")
    ] = None,
    node: NodeOption = None,
    url: Annotated[str | None, typer.Option(help="Leave it to this running gateway.")] = None,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Write a config in portable form: hashes in place of paths, and no secrets."""
    from modelyard.base.files import write_atomically

    if url or node:
        exported, file = (
            _export_by(ControlClient(url, config) if url else own_master(config), model, node),
            None,
        )
    else:
        exported, file = _export_here_or_on_a_node(model, config, models)
    if output and output.is_dir():
        output /= file.name if file else f"{Path(model).name}.kcpps"
    if file and output and output.exists() and output.samefile(file):
        raise UserError(f"{output} is the config itself, and its paths would be lost. Name another file.")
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
    from modelyard.cluster.files.lacking import needed_elsewhere
    from modelyard.local.assets.unused import find_unused

    total, document = 0, load_document(config, models)
    found = list(find_unused(document))
    for unused, node in zip(found, needed_elsewhere(document, found), strict=True):
        if node:
            remark(*(f'{file} stays, since "{node}" has yet to fetch it.' for file in unused.sizes))
            continue
        if delete and not unused.delete():
            remark(*(f"{file} is being written, and stays." for file in unused.sizes))
            continue
        for file, size in unused.sizes.items():
            total += size
            print(printable(f"{file} ({readable_size(size)}, {unused.origin or 'no known origin'})"))
    amount = readable_size(total)
    if not total:
        remark("There is nothing to prune.")
    elif delete:
        remark(f"Freed {amount}.")
    else:
        remark(f"No known config names these {amount}. To remove them, add --delete.")


def _export_here_or_on_a_node(
    name: str, config: Path | None, models: Path | None
) -> tuple["Export", Path | None]:
    """With the config's file, if this machine has one."""
    from modelyard.local.assets.export import export_config
    from modelyard.local.assets.index import HashIndex

    document, kcpps = load_document(config, models), None
    try:
        kcpps = _read(name, document)
        with showing_progress() as progress:
            return export_config(kcpps, HashIndex(), progress), kcpps.file
    except UserError as error:
        master = None if Path(name).is_file() else own_master(config, models)
        if master is None:
            raise
        try:
            return _export_by(master, name, None), kcpps.file if kcpps else None
        except UserError as elsewhere:
            raise UserError(f"{error}\nNor could the cluster export it: {elsewhere}") from None


def _export_by(gateway: ControlClient | None, name: str, node: str | None) -> "Export":
    from modelyard.local.assets.export import Export

    if gateway is None:
        raise UserError("--node needs a cluster's master. Run this on its machine, or name it with --url.")
    answer = gateway.download("site/model-assets/export", {"id": name, "node_id": node or ""})
    return Export(
        answer.content, list(filter(None, unquote(answer.headers.get("x-left-out", "")).split(","))), []
    )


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
