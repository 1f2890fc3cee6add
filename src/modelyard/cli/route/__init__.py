"""`modelyard route`. Each command has a module of its own."""

import typer

from modelyard.cli.route.collect import collect
from modelyard.cli.route.fit import fit
from modelyard.cli.route.preview import preview
from modelyard.cli.route.probe import probe
from modelyard.cli.route.score import score

app = typer.Typer(
    name="route", help="See where requests would go, and learn where they should.", no_args_is_help=True
)
for command in (preview, probe, collect, fit, score):
    app.command()(command)
