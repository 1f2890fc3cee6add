"""The `modelyard` command. Commands import what they need when they run, so that `--help` is quick."""

from typing import Annotated

import typer

from modelyard.cli import config, prices, route
from modelyard.cli.chat import command as chat
from modelyard.cli.doctor import command as doctor
from modelyard.cli.launch import command as launch
from modelyard.cli.models import engines, library, loading, sharing, tune, weights
from modelyard.cli.running import backup, dashboard, kube, nodes, serve
from modelyard.cli.service import command as service
from modelyard.cli.startup.help import CommandsByTask
from modelyard.cli.startup.process import run_command
from modelyard.cli.team import audit, keys, teams, usage

app = typer.Typer(
    cls=CommandsByTask,
    help="One address for all your AI models.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
_FOR_MODELS = (weights, library, engines, loading, tune, sharing)
_FOR_TEAMS = (keys, teams, usage, audit)
# `TASKS` in startup/help.py gives each command its place in `--help`.
for commands in (
    chat,
    launch,
    service,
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
    run_command(lambda: app(prog_name="modelyard"))
