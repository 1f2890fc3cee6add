"""`modelyard config` and `catalog`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from modelyard.base.problems import InvalidFile, UserError
from modelyard.base.shell import shell_words
from modelyard.cli.options import (
    USUAL_FILE,
    ConfigFile,
    ExtprocAddressOption,
    GatewayOption,
    HostOption,
    PortOption,
)
from modelyard.cli.output import print_json, remark

app = typer.Typer()
config_app = typer.Typer(help="Write, check and update the YAML document.", no_args_is_help=True)
app.add_typer(config_app, name="config")


@config_app.command()
def validate(
    config: ConfigFile = USUAL_FILE,
    gateway: GatewayOption = "standalone",
) -> None:
    """Report everything that is wrong with a document, contacting nothing."""
    from modelyard.config.load import load_config
    from modelyard.kcpps.discovery import read_folders

    loaded = load_config(config, gateway=gateway)
    local = read_folders(loaded.document.models.folders)
    # An invalid .kcpps file disables only its own model, so it is a warning here.
    warnings = [*loaded.warnings, *(replace(problem, severity="warning") for problem in local.problems)]
    remark(*warnings)
    counts = (
        ("provider model", len(loaded.models)),
        ("local model", len({*local.configs, *loaded.document.models.declared})),
        ("warning", len(warnings)),
    )
    print(f"{config} is valid:", ", ".join(f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in counts) + ".")
    prices = ((name, model.pricing) for name, model in loaded.models.items())
    if unpriced := [name for name, pricing in prices if pricing and pricing.is_missing]:
        print(
            f"No price is known for {', '.join(unpriced)}. Give them pricing to count and budget their cost."
        )
    if loaded.is_older_shape:
        print("It has the older shape of v0.3; `modelyard config migrate` rewrites it.")


@config_app.command()
def envoy(
    config: ConfigFile = USUAL_FILE,
    host: HostOption = None,
    port: PortOption = None,
    extproc_address: ExtprocAddressOption = None,
) -> None:
    """Print the configuration for an Envoy that you run yourself. It holds no key."""
    from modelyard.envoy.rendering import render
    from modelyard.server.options import ServeOptions

    loaded = ServeOptions(config, host, port, gateway="extproc").load()
    remark(*loaded.warnings)
    print(render(loaded, extproc_address), end="")


@config_app.command()
def migrate(
    config: ConfigFile = USUAL_FILE,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="File to write.", show_default="NAME.migrated.yaml")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")] = False,
) -> None:
    """Rewrite a document of the older shape into a new file, keeping its comments."""
    from modelyard.base.files import write_atomically
    from modelyard.config.compat.migrate import migrate as rewrite
    from modelyard.config.load import load_config, load_config_text, read_file

    original = read_file(config)
    loaded = load_config_text(original, config)
    if not loaded.is_older_shape:
        print(f"{config} has the present shape already.")
        return
    output = output or config.with_suffix(f".migrated{config.suffix}")
    _refuse_to_replace(output, force=force)
    # The output holds the same secrets, so it is world-readable only if the original is.
    write_atomically(output, rewrite(original, loaded).encode(), private=not config.stat().st_mode & 0o004)
    print(f"Wrote {output}.")
    try:
        load_config(output)
    except InvalidFile as invalid:
        errors = "\n".join(str(problem) for problem in invalid.problems if problem.severity == "error")
        raise UserError(
            f"The present shape is stricter. Put these right before serving it:\n{errors}"
        ) from None


@config_app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="The config file of a LiteLLM proxy or of llama-swap.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="File to write.", show_default="standard output")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")] = False,
) -> None:
    """Turn a LiteLLM or llama-swap file into a document, and list what was not carried over."""
    from modelyard.base.files import write_atomically
    from modelyard.config.importing.conversion import check_result, convert_file

    converted = convert_file(file)
    if output is None:
        typer.echo(converted.text.encode(), nl=False)  # a document is UTF-8, whatever the locale
    elif output.exists() and output.samefile(file):
        raise UserError(f"{output} is the file that is being imported. Name another with --output.")
    else:
        _refuse_to_replace(output, force=force)
        write_atomically(output, converted.text.encode(), private=converted.is_private)
    if converted.losses:
        remark("Not carried over, or changed:")
        remark(*(f"  {each.located}" for each in converted.losses))
    if converted.unneeded:
        remark(f"Not needed here: {', '.join(converted.unneeded)}.")
    unset, errors = check_result(converted.text, output)
    if unset:
        remark(f"Set these variables before serving: {', '.join(unset)}.")
    if errors:
        raise UserError("\n".join(["Put these right before serving the new document:", *map(str, errors)]))
    if output is not None:
        print(f"Wrote {output}. To serve it where {converted.source.name}'s clients look:")
        port = converted.source.port
        print(f"  modelyard serve --config {shell_words(output)} --host 0.0.0.0 --port {port}")


def _refuse_to_replace(output: Path, *, force: bool) -> None:
    if output.exists() and not force:
        raise UserError(f"{output} exists. Name another file with --output, or replace it with --force.")


@config_app.command()
def schema() -> None:
    """Print the document's JSON Schema, for editors."""
    from modelyard.config.json_schema import json_schema

    print_json(json_schema())


@config_app.command()
def init(
    output: Annotated[
        Path, typer.Option("--output", "-o", "--config", "-c", help="File to write.")
    ] = USUAL_FILE,
) -> None:
    """Write a starter document. An existing file is never replaced."""
    from importlib.resources import files

    starter = files("modelyard.config").joinpath("starter.yaml").read_bytes()
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        with output.open("xb") as file:
            file.write(starter)
    except FileExistsError:
        raise UserError(f"{output} exists. Name another file with --output.") from None
    command = f"modelyard serve --config {shell_words(output)}"
    print(f"Wrote {output}. Put your model's address in it, then run: {command}")


@app.command()
def catalog(
    word: Annotated[str, typer.Argument(help="Part of a name, provider or capability.")] = "",
) -> None:
    """Search the built-in models, providers and reasoning families."""
    from modelyard.config.catalog.search import search

    print(search(word))
