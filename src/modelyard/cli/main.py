"""The `modelyard` command. Commands import what they need when they run, so that `--help` is quick."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from modelyard.base.problems import UserError
from modelyard.cli import (
    audit,
    backup,
    config,
    dashboard,
    engines,
    keys,
    kube,
    local,
    nodes,
    prices,
    route,
    serve,
    sharing,
    teams,
    tune,
    usage,
    weights,
)
from modelyard.cli.doctor import command as doctor

app = typer.Typer(
    help="One address for all your AI models.", no_args_is_help=True, pretty_exceptions_enable=False
)
_FOR_MODELS = (weights, engines, local, tune, sharing)
_FOR_TEAMS = (keys, teams, usage, audit)
for commands in (
    serve,
    dashboard,
    *_FOR_MODELS,
    nodes,
    config,
    route,
    *_FOR_TEAMS,
    backup,
    prices,
    doctor,
    kube,
):
    app.add_typer(commands.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"modelyard {version('modelyard')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Imports create many objects and little garbage. At the default threshold, GC took a third of a command.
    gc.set_threshold(100_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it looks for them in every installed package
    # FastAPI imports pydantic.v1 if it can, only to reject its models. Blocking that saves start-up time.
    sys.modules["pydantic.v1"] = None  # type: ignore[assignment]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows, a pipe cannot take every character
    try:
        app(prog_name="modelyard")
    except (UserError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # skips the full collection at exit
